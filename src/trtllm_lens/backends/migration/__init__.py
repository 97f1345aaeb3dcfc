"""The move from `trtllm-build` to `trtllm-serve`. This is the one place that knows both lines."""
