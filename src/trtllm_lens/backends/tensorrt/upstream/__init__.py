"""The user's own TensorRT-LLM as a front end: installed, or from source with no GPU."""
