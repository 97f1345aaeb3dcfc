"""A TensorRT-LLM checkpoint's shards, checked from their headers alone."""
