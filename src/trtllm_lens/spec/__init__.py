"""What is asked, typed, and the same for both back ends."""
