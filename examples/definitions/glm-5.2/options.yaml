enable_attention_dp: true
enable_lm_head_tp_in_adp: true
max_batch_size: 16
max_num_tokens: 128
enable_chunked_prefill: true
speculative_config:
  decoding_type: MTP
  max_draft_len: 3
