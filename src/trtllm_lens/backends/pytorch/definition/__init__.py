"""A model as `transformers` defines it, sharded and quantized as TensorRT-LLM would. Only `child` imports PyTorch."""
