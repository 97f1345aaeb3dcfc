"""The terms in which a release's options are written down, and the options that 1.0 is taken to have.

A table maps each key to its type, to the table of its group, or to GONE. A table under `key=value` holds the keys that
its group has only with that value. A group of type `Table` is known, and its keys are not judged.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta

from trtllm_lens.spec.validation import Count, Size

GONE = None
Table = dict[str, Any]
Bytes = Annotated[int, Meta(ge=0, description="a whole number of bytes, with no unit")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Amount = Annotated[float, Meta(ge=0, description="a number from 0")]


def names(words: str) -> list[str]:
    return words.split()


def each(kind: Any, words: str) -> Table:
    return dict.fromkeys(words.split(), kind)


def one_of(words: str) -> Any:
    return Literal[tuple(words.split())]


def list_of(words: str) -> Any:
    description = f"a list of some of {', '.join(words.split())}"
    return Annotated[list[one_of(words)], Meta(min_length=1, description=description)]  # type: ignore[misc]


def for_eagle(keys: Table) -> Table:
    """The PyTorch back end reads `Eagle` as `Eagle3`."""
    return dict.fromkeys(("decoding_type=Eagle", "decoding_type=Eagle3"), keys)


# These are read from llmapi/llm_args.py of 1.3.0rc3. Those that may have come after 1.0 are in history.py.
FIRST_OPTIONS: Table = {
    **each(str, "model dtype attn_backend"),
    **each(str | None, "backend tokenizer revision tokenizer_revision postprocess_tokenizer_dir reasoning_parser"),
    **each(int, "tensor_parallel_size pipeline_parallel_size context_parallel_size"),
    **each(int, "num_postprocess_workers garbage_collection_gen0_threshold"),
    **each(int | None, "gpus_per_node moe_cluster_parallel_size moe_tensor_parallel_size moe_expert_parallel_size"),
    **each(int | None, "max_batch_size max_input_len max_seq_len max_beam_width max_num_tokens"),
    **each(int | None, "iter_stats_max_iterations request_stats_max_iterations"),
    **each(bool, "skip_tokenizer_init trust_remote_code enable_attention_dp enable_lora enable_chunked_prefill"),
    **each(bool, "gather_generation_logits disable_overlap_scheduler enable_autotuner enable_min_latency"),
    **each(bool, "enable_iter_perf_stats enable_iter_req_stats print_iter_log enable_layerwise_nvtx_marker"),
    **each(bool, "force_dynamic_quantization fail_fast_on_attention_window_too_large"),
    **each(bool, "enable_trtllm_sampler use_torch_sampler enable_mixed_sampler"),
    **each(Any, "batched_logits_processor decoding_config checkpoint_loader _mpi_session"),
    **each(Table | None, "cp_config lora_config"),
    "checkpoint_format": str | None,
    "stream_interval": Count,
    "tokenizer_mode": one_of("auto slow"),
    "load_format": one_of("auto dummy vision_only AUTO DUMMY VISION_ONLY"),
    "guided_decoding_backend": one_of("xgrammar llguidance") | None,
    "allreduce_strategy": one_of("AUTO NCCL UB MINLATENCY ONESHOT TWOSHOT LOWPRECISION MNNVL NCCL_SYMMETRIC") | None,
    "kv_cache_config": {
        **each(bool, "enable_block_reuse onboard_blocks enable_partial_reuse copy_on_partial_reuse use_uvm"),
        **each(int | None, "max_tokens sink_token_length secondary_offload_min_priority"),
        "max_attention_window": list[int] | None,
        "free_gpu_memory_fraction": float,
        "cross_kv_cache_fraction": float | None,
        "host_cache_size": Bytes | None,
        "event_buffer_max_size": int,
        "dtype": one_of("auto fp8"),
    },
    "cuda_graph_config": {"batch_sizes": list[int] | None, "max_batch_size": Size, "enable_padding": bool},
    "moe_config": {
        "backend": one_of("CUTLASS CUTEDSL WIDEEP TRTLLM DEEPGEMM VANILLA"),
        "max_num_tokens": int | None,
        "load_balancer": Table | str | None,
    },
    "attention_dp_config": {"enable_balance": bool, **each(Size, "timeout_iters batching_wait_iters")},
    "torch_compile_config": {
        **each(bool, "enable_fullgraph enable_inductor enable_piecewise_cuda_graph enable_userbuffers"),
        "max_num_streams": Count,
    },
    "scheduler_config": {
        "capacity_scheduler_policy": one_of("MAX_UTILIZATION GUARANTEED_NO_EVICT STATIC_BATCH"),
        "context_chunking_policy": one_of("FIRST_COME_FIRST_SERVED EQUAL_PROGRESS") | None,
        "dynamic_batch_config": {
            **each(bool, "enable_batch_size_tuning enable_max_num_tokens_tuning"),
            "dynamic_batch_moving_average_window": int,
        },
    },
    "cache_transceiver_config": {
        "backend": one_of("DEFAULT UCX NIXL MPI default ucx nixl mpi") | None,
        "max_tokens_in_buffer": int | None,
    },
    "peft_cache_config": {
        **each(int, "num_host_module_layer num_device_module_layer optimal_adapter_size max_adapter_size"),
        **each(int, "num_put_workers num_ensure_workers num_copy_streams"),
        **each(int, "max_pages_per_block_host max_pages_per_block_device"),
        "device_cache_percent": float,
        "host_cache_size": Bytes,
        "lora_prefetch_dir": str | None,
    },
    "speculative_config": {
        "decoding_type": one_of("MTP Eagle NGram DraftTarget UserProvided AUTO Medusa Lookahead"),
        "max_draft_len": int | None,
        "speculative_model_dir": str | None,
        "decoding_type=MTP": {
            **each(int, "relaxed_topk num_nextn_predict_layers_from_model_config"),
            **each(bool, "use_relaxed_acceptance_for_thinking use_mtp_vanilla"),
            "num_nextn_predict_layers": Count,
            "relaxed_delta": float,
        },
        **for_eagle(
            {
                **each(bool | None, "greedy_sampling use_dynamic_tree eagle3_one_model"),
                **each(int | None, "dynamic_tree_max_topK num_eagle_layers max_non_leaves_per_layer"),
                "eagle_choices": list[list[int]] | str | None,
                "posterior_threshold": float | None,
            }
        ),
        "decoding_type=NGram": {
            "max_matching_ngram_size": Count,
            **each(bool, "is_keep_all is_use_oldest is_public_pool"),
        },
        "decoding_type=UserProvided": each(Any, "drafter resource_manager"),
        "decoding_type=Medusa": {"medusa_choices": list[list[int]] | None, "num_medusa_heads": int | None},
        "decoding_type=Lookahead": each(Count, "max_window_size max_ngram_size max_verification_set_size"),
    },
}
