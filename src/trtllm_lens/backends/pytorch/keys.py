"""The keys that the YAML file may hold, from llmapi/llm_args.py of TensorRT-LLM 1.3.0rc3, and their earlier names."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trtllm_lens.backends.pytorch.flags import DEPLOYMENT_FLAGS
from trtllm_lens.errors import InputError


def _keys(words: str) -> tuple[str, ...]:
    return tuple(words.split())


# They leave the network and its memory as they are. Some name code to import, so none reaches a front end.
SERVER_KEYS = _keys(
    "tokenizer tokenizer_mode custom_tokenizer skip_tokenizer_init tokenizer_revision trust_remote_code "
    "fail_fast_on_attention_window_too_large batched_logits_processor iter_stats_max_iterations "
    "request_stats_max_iterations num_postprocess_workers postprocess_tokenizer_dir reasoning_parser mpi_session "
    "otlp_traces_endpoint return_perf_metrics perf_metrics_max_requests orchestrator_type "
    "garbage_collection_gen0_threshold enable_iter_perf_stats enable_iter_req_stats print_iter_log "
    "batch_wait_timeout_ms batch_wait_timeout_iters batch_wait_max_tokens_ratio stream_interval kv_connector_config "
    "ray_worker_extension_cls ray_placement_config max_stats_len disagg_cluster"
)
TENSORRT_KEYS = _keys(
    "enable_tqdm workspace enable_build_cache extended_runtime_perf_knob_config calib_config quant_config "
    "embedding_parallel_mode fast_build build_config enable_prompt_adapter max_prompt_adapter_token batching_type "
    "normalize_log_probs"
)
_PLAIN_KEYS = _keys(
    "model tensor_parallel_size dtype revision model_kwargs pipeline_parallel_size context_parallel_size "
    "gpus_per_node moe_cluster_parallel_size moe_tensor_parallel_size moe_expert_parallel_size enable_attention_dp "
    "enable_lm_head_tp_in_adp pp_partition cp_config load_format enable_lora lora_config enable_chunked_prefill "
    "guided_decoding_backend max_batch_size max_input_len max_seq_len max_beam_width max_num_tokens "
    "gather_generation_logits decoding_config backend env_overrides disable_overlap_scheduler attn_backend "
    "sampler_type sampler_force_async_worker enable_autotuner enable_layerwise_nvtx_marker enable_min_latency "
    "force_dynamic_quantization allreduce_strategy checkpoint_loader checkpoint_format mm_encoder_only enable_sleep "
    "disable_flashinfer_sampling layer_wise_benchmarks_config"
)
_GROUPS = {
    "kv_cache_config": _keys(
        "enable_block_reuse max_tokens max_attention_window sink_token_length free_gpu_memory_fraction "
        "host_cache_size onboard_blocks cross_kv_cache_fraction secondary_offload_min_priority "
        "event_buffer_max_size attention_dp_events_gather_period_ms enable_partial_reuse copy_on_partial_reuse "
        "use_uvm max_gpu_total_bytes dtype mamba_ssm_cache_dtype tokens_per_block use_kv_cache_manager_v2 "
        "max_util_for_resume"
    ),
    "cuda_graph_config": _keys("batch_sizes max_batch_size enable_padding"),
    "moe_config": _keys("backend max_num_tokens load_balancer disable_finalize_fusion use_low_precision_moe_combine"),
    "nvfp4_gemm_config": _keys("allowed_backends"),
    "attention_dp_config": _keys("enable_balance timeout_iters batching_wait_iters"),
    "torch_compile_config": _keys(
        "enable_fullgraph enable_inductor enable_piecewise_cuda_graph capture_num_tokens enable_userbuffers "
        "max_num_streams"
    ),
    "scheduler_config": _keys("capacity_scheduler_policy context_chunking_policy dynamic_batch_config"),
    "cache_transceiver_config": _keys(
        "backend max_tokens_in_buffer kv_transfer_timeout_ms kv_transfer_sender_future_timeout_ms"
    ),
    "peft_cache_config": _keys(
        "num_host_module_layer num_device_module_layer optimal_adapter_size max_adapter_size num_put_workers "
        "num_ensure_workers num_copy_streams max_pages_per_block_host max_pages_per_block_device "
        "device_cache_percent host_cache_size lora_prefetch_dir"
    ),
    "speculative_config": _keys(
        "decoding_type speculative_model_dir max_draft_len max_total_draft_tokens speculative_model max_concurrency "
        "draft_len_schedule load_format acceptance_window acceptance_length_threshold allow_advanced_sampling "
        "medusa_choices num_medusa_heads eagle_choices greedy_sampling posterior_threshold use_dynamic_tree "
        "dynamic_tree_max_topK num_eagle_layers max_non_leaves_per_layer eagle3_one_model eagle3_layers_to_capture "
        "eagle3_model_arch output_directory write_interval file_prefix drafter resource_manager "
        "max_matching_ngram_size is_keep_all is_use_oldest is_public_pool num_nextn_predict_layers "
        "use_relaxed_acceptance_for_thinking relaxed_topk relaxed_delta use_mtp_vanilla mtp_eagle_one_model "
        "num_nextn_predict_layers_from_model_config begin_thinking_phase_token end_thinking_phase_token "
        "max_window_size max_ngram_size max_verification_set_size"
    ),
    "sparse_attention_config": _keys(
        "algorithm seq_len_threshold window_size kernel_size topr topk prompt_budget page_size kt_cache_dtype "
        "index_n_heads index_head_dim index_topk indexer_max_chunk_size skip_indexer_for_short_seqs "
        "threshold_scale_factor"
    ),
}
_KNOWN = (
    *(*SERVER_KEYS, *TENSORRT_KEYS, *_PLAIN_KEYS, *_GROUPS),
    *(f"{group}.{key}" for group, keys in _GROUPS.items() for key in keys),
)
# trtllm-serve makes an object of each of these itself, and stops on a null.
_NEVER_NULL = _keys(
    "kv_cache_config moe_config speculative_config lora_config nvfp4_gemm_config attention_dp_config "
    "sparse_attention_config build_config quant_config"
)
_FLATTENED = "pytorch_backend_config"
_REPLACEMENTS = {
    "use_cuda_graph": "cuda_graph_config: {} for true, or cuda_graph_config: null for false",
    "cuda_graph_batch_sizes": "cuda_graph_config.batch_sizes",
    "cuda_graph_max_batch_size": "cuda_graph_config.max_batch_size",
    "cuda_graph_padding_enabled": "cuda_graph_config.enable_padding",
    "cuda_graph_config.padding_enabled": "cuda_graph_config.enable_padding",
    "kv_cache_dtype": "kv_cache_config.dtype",
    "moe_backend": "moe_config.backend",
    "moe_max_num_tokens": "moe_config.max_num_tokens",
    "moe_load_balancer": "moe_config.load_balancer",
    "autotuner_enabled": "enable_autotuner",
    "enable_overlap_scheduler": "disable_overlap_scheduler, with the opposite value",
    "enable_trtllm_sampler": "sampler_type: TRTLLMSampler",
    "enable_trtllm_decoder": "sampler_type: TRTLLMSampler",
    "use_torch_sampler": "sampler_type: TorchSampler",
    "torch_compile_enabled": "torch_compile_config: {}",
    "torch_compile_fullgraph": "torch_compile_config.enable_fullgraph",
    "torch_compile_inductor_enabled": "torch_compile_config.enable_inductor",
    "torch_compile_piecewise_cuda_graph": "torch_compile_config.enable_piecewise_cuda_graph",
    "torch_compile_enable_userbuffers": "torch_compile_config.enable_userbuffers",
    "speculative_config.pytorch_weights_path": "speculative_config.speculative_model",
    "speculative_config.pytorch_eagle_weights_path": "speculative_config.speculative_model",
    "speculative_config.prompt_lookup_num_tokens": "speculative_config.max_draft_len",
    "cache_transceiver_config.max_num_tokens": "cache_transceiver_config.max_tokens_in_buffer",
    "moe_ep_size": "moe_expert_parallel_size",
    "moe_tp_size": "moe_tensor_parallel_size",
    **{flag.name: flag.option for flag in DEPLOYMENT_FLAGS if flag.name != flag.option},
}
_GONE = ("mixed_sampler", "enable_mixed_sampler")
_MOST_NAMED = 8


def check_keys(options: Mapping[str, Any], origin: str, also_known: Collection[str] = ()) -> None:
    """One error for all the keys that trtllm-serve would refuse. `also_known` are names that the user's release has."""
    problems = list(_problems(options, "", also_known))
    if len(problems) > _MOST_NAMED:
        problems[_MOST_NAMED:] = [f"{len(problems) - _MOST_NAMED} more keys are not options either."]
    if problems:
        raise InputError("\n".join(f"{origin}: {problem}" for problem in problems))


def _problems(options: Mapping[str, Any], prefix: str, also_known: Collection[str]) -> Iterator[str]:
    for name, value in options.items():
        key = prefix + name
        if key in _NEVER_NULL and value is None:
            yield f"{key} is empty, and trtllm-serve stops on that. Indent its keys under it, or remove it."
        elif key in _GROUPS and isinstance(value, dict):
            yield from _problems(value, f"{key}.", also_known)
        elif key in _GROUPS and value is not None:
            yield f"{key} holds no keys. Indent them under it, such as {_GROUPS[key][0]}."
        elif key == _FLATTENED:
            yield f"{key} is gone. Move its keys to the top level."
            yield from _problems(value if isinstance(value, dict) else {}, "", also_known)
        elif key not in _KNOWN and name not in also_known:
            yield f"{key[:80]} is not an option of trtllm-serve. {_advice(key, name)}"


def _advice(key: str, name: str) -> str:
    if key in _REPLACEMENTS:
        return f"Use {_REPLACEMENTS[key]}."
    if key in _GONE:
        return "It is no longer needed: remove it."
    name = name[:80].lower().replace("-", "_").lstrip("_")
    beside = [known for known in _KNOWN if known.rpartition(".")[0] == key.rpartition(".")[0]]
    for keys, cutoff in ((beside, 1), (_KNOWN, 1), (beside, 0.7), (_KNOWN, 0.8)):
        by_name = {known.rpartition(".")[2]: known for known in reversed(keys)}
        if close := difflib.get_close_matches(name, by_name, n=1, cutoff=cutoff):
            group, _, leaf = by_name[close[0]].rpartition(".")
            return f"Did you mean {by_name[close[0]]}{f' ({leaf}, indented under {group})' * bool(group)}?"
    return "Remove it, or name a release that has it with --trtllm-source."
