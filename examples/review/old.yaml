max_batch_size: 2048
kv_cache_config:
  free_gpu_memory_fraction: 0.9
