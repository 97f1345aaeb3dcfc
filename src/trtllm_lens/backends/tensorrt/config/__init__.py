"""Build, plugin and model configurations."""
