"""The line of `trtllm-bench`, as the `trtllm-serve` deployment that it starts and the workload that it sends."""
