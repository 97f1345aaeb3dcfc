# Two prefill workers of 4 GPUs feed one decode worker of 16.
model: examples/definitions/deepseek-v3
enable_attention_dp: true
speculative_config: {decoding_type: MTP, max_draft_len: 1}
cache_transceiver_config: {backend: NIXL, max_tokens_in_buffer: 8192}
context_servers:
  num_instances: 2
  tensor_parallel_size: 4
  moe_expert_parallel_size: 4
  max_batch_size: 4
  max_num_tokens: 16384
  max_seq_len: 8448
  kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.6}
generation_servers:
  num_instances: 1
  tensor_parallel_size: 16
  moe_expert_parallel_size: 16
  max_batch_size: 128
  max_num_tokens: 256
  max_seq_len: 9472
  kv_cache_config: {dtype: fp8}
