"""One file for each model family: what its decoder block holds and how data flows through it."""
