"""What differs between two deployments, and between their networks."""
