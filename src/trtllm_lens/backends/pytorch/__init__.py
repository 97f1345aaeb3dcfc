"""The PyTorch back end, which `trtllm-serve` runs by default."""
