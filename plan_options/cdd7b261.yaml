cuda_graph_config:
  enable_padding: true
  max_batch_size: 64
kv_cache_config:
  dtype: fp8
