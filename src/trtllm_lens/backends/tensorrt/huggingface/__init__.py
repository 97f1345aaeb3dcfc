"""Hugging Face configs, turned into the checkpoint config that a release's converters would write."""
