"""Command lines that were published in 2025 and 2026, on two-block stand-ins for their models.

A line holds the converter's flags and then `trtllm-build`'s, without the paths, and with target modules in place
of an adapter's folder. Those of 1.3.0rc3 are from the READMEs in its `examples/` and from its `docs/`.
"""

SIZES = {"num_hidden_layers": 2, "hidden_size": 1024, "intermediate_size": 2048, "num_key_value_heads": 8}
EXPERTS = {"moe": {"num_experts": 8, "top_k": 2}}
MODELS = {
    "llama": {},
    "mixtral": {"architecture": "MixtralForCausalLM", **EXPERTS},
    "qwen2": {"architecture": "Qwen2ForCausalLM", "qwen_type": "qwen2", "seq_length": 8192},
    "qwen3": {"architecture": "Qwen3ForCausalLM", "qwen_type": "qwen3", "seq_length": 8192, "attn_bias": False},
    "gemma": {"architecture": "GemmaForCausalLM", "hidden_act": "gelu"},
    "granite": {"architecture": "GraniteForCausalLM", "residual_multiplier": 0.22},
    "gpt": {"architecture": "GPTForCausalLM", "hidden_act": "gelu", "position_embedding_type": "learned_absolute"},
    "falcon": {"architecture": "FalconForCausalLM", "hidden_act": "gelu"},
}
FP8 = "--qformat fp8 --kv_cache_dtype fp8"
NVFP4 = "--qformat nvfp4 --kv_cache_dtype fp8"
LIMITS = "--max_input_len 512 --max_seq_len 562"
LAST = "1.3.0rc3"

# The source, the release, the model, the flags, and the words of the refusal if there is one.
LINES = [
    ("llama", LAST, "llama", "--use_weight_only --weight_only_precision int8 --gemm_plugin auto", None),
    ("llama", LAST, "llama", "--tp_size 2 --pp_size 2 --gemm_plugin auto", None),
    ("llama", LAST, "llama", "--tp_size 2 --cp_size 2 --gemm_plugin auto", None),
    ("llama", LAST, "llama", "--int8_kv_cache --use_weight_only --weight_only_precision int8 --gemm_plugin auto", None),
    (
        "llama", LAST, "llama",
        "--qformat int4_awq --awq_block_size 128 --kv_cache_dtype int8 --calib_size 32 --gemm_plugin auto", None,
    ),
    ("llama", LAST, "llama", "--smoothquant 0.5 --per_token --per_channel --gemm_plugin auto", None),
    ("llama", LAST, "llama", f"{FP8} --calib_size 512 --gemm_plugin fp8", None),
    ("llama", LAST, "llama", f"{NVFP4} --use_paged_context_fmha enable --use_fp8_context_fmha enable", None),
    (
        "llama", LAST, "llama",
        "--tp_size 8 --use_parallel_embedding --gemm_plugin auto --max_input_len 15360 --max_seq_len 16384 "
        "--max_batch_size 4", None,
    ),
    ("llama", LAST, "llama", "--gemm_plugin auto --streamingllm enable", "streamingllm"),
    ("mixtral", LAST, "mixtral", "--tp_size 8 --moe_tp_size 2 --moe_ep_size 4 --gemm_plugin float16", None),
    ("mixtral", LAST, "mixtral", f"{FP8} --calib_size 512 --tp_size 2", None),
    ("mixtral", LAST, "mixtral", f"{NVFP4} --calib_size 512 --tp_size 1", None),
    (
        "qwen", LAST, "qwen2",
        "--use_weight_only --weight_only_precision int4_gptq --per_group --gemm_plugin float16", None,
    ),
    ("gemma", LAST, "gemma", "--gemm_plugin auto --max_batch_size 8 --max_input_len 3000 --max_seq_len 3100", None),
    (
        "granite", LAST, "granite",
        f"--dtype bfloat16 {FP8} --calib_size 128 --gpt_attention_plugin bfloat16 --gemm_plugin bfloat16", None,
    ),
    ("gpt", LAST, "gpt", "--qformat int8_sq", None),
    ("gpt", LAST, "gpt", "--use_weight_only --weight_only_precision int4", None),
    ("gpt", LAST, "gpt", "--tp_size 2 --use_parallel_embedding --embedding_sharding_dim 1", None),
    ("gpt", LAST, "gpt", "--max_prompt_embedding_table_size 100", None),
    ("falcon", LAST, "falcon", "--qformat int4_awq --tp_size 2 --gemm_plugin float16", None),
    (
        "dora", LAST, "llama",
        "--gemm_plugin=auto --lora_plugin=auto --dora_plugin=enable --lora_target_modules attn_q attn_k attn_v", None,
    ),
    (
        "lookahead", LAST, "llama",
        "--gpt_attention_plugin=float16 --gemm_plugin=float16 --max_batch_size=32 --max_input_len=1024 "
        "--max_seq_len=2048 --max_beam_width=1 --max_draft_len=83 --speculative_decoding_mode=lookahead_decoding", None,
    ),
    (
        "draft_target_model", LAST, "llama",
        "--gemm_plugin=float16 --use_paged_context_fmha=enable --speculative_decoding_mode=draft_tokens_external "
        "--max_batch_size=4 --max_draft_len=10 --max_input_len=3200 --max_seq_len=4800", None,
    ),
    (
        "lora.md", LAST, "llama",
        "--remove_input_padding enable --gpt_attention_plugin float16 --context_fmha enable --paged_kv_cache enable "
        f"--gemm_plugin float16 --lora_plugin float16 --max_batch_size 128 {LIMITS} "
        "--max_lora_rank 8 --lora_target_modules attn_q attn_k attn_v", None,
    ),
    (
        "weight-streaming.md", LAST, "llama",
        f"--weight_streaming --gemm_plugin disable --max_batch_size 128 {LIMITS}", None,
    ),
    (
        "perf-benchmarking.md", LAST, "llama",
        f"--dtype bfloat16 {FP8} --tp_size 2 --use_fused_mlp enable --gpt_attention_plugin bfloat16 --max_batch_size 1 "
        "--max_seq_len 1152 --reduce_fusion enable --gemm_plugin fp8 --use_fp8_context_fmha enable "
        "--max_num_tokens 1024 --use_paged_context_fmha disable --multiple_profiles enable", None,
    ),
    (
        "NVIDIA/TensorRT-LLM#2855", "0.18.0.dev2025022500", "llama",
        f"{FP8} --use_fused_mlp enable --gpt_attention_plugin auto --max_batch_size 1 --max_seq_len 4096 "
        "--reduce_fusion enable --gemm_plugin auto --max_num_tokens 2048 --multiple_profiles disable", None,
    ),
    (
        "NVIDIA/TensorRT-LLM#5650", "1.0", "qwen3",
        "--qformat fp8 --max_batch_size 1 --max_input_len 2048 --max_seq_len 3072 --max_beam_width 1 "
        "--max_num_tokens 8192 --opt_num_tokens 3072 --kv_cache_type paged --tokens_per_block 128 "
        "--gpt_attention_plugin auto --gemm_plugin fp8 --fp8_rowwise_gemm_plugin auto --nccl_plugin auto "
        "--context_fmha enable --use_paged_context_fmha enable --use_fp8_context_fmha enable "
        "--norm_quant_fusion enable --reduce_fusion enable --use_fused_mlp enable --user_buffer enable "
        "--remove_input_padding enable --profiling_verbosity detailed", None,
    ),
    ("NVIDIA/TensorRT-LLM#3259", "0.18.0", "llama", NVFP4, None),
    (
        "theneuralbase.com", LAST, "llama",
        "--gemm_plugin float16 --gpt_attention_plugin float16 --max_batch_size 64 --max_input_len 512 "
        "--max_output_len 1024 --max_beam_width 1 --use_paged_context_fmha enable", "max_output_len",
    ),
]  # fmt: skip
