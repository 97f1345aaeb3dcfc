"""TensorRT-LLM's PyTorch back end as a front end: its own code, recorded on the meta device."""
