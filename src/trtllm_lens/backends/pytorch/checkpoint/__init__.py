"""A Hugging Face checkpoint's own tensors, known from the headers of its files and never from their data."""
