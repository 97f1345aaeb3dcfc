max_batch_size: 8
cuda_graph_config: null
disable_overlap_scheduler: true
kv_cache_config:
  free_gpu_memory_fraction: 0.1
  enable_block_reuse: false
