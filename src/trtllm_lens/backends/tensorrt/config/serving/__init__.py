"""What a `trtllm-serve` line says: its flags, its YAML file and its model."""
