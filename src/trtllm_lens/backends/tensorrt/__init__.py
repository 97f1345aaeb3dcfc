"""The TensorRT back end: `trtllm-build`, and the engines that it makes."""
