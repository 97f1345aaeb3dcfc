"""The process in which `transformers` defines a model, whole and unquantized, and one step of it is recorded."""
