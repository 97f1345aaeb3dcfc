"""What changed in each release of `trtllm-serve`, oldest first. docs/contributing.md says how to add a release.

Numbers are pull requests of NVIDIA/TensorRT-LLM. One may be in the first release after it was opened. It is taken to
be in the first one a week after its last review, or where no review was seen, three weeks after it was opened.
"""

from typing import Annotated, Any

from msgspec import Meta

from trtllm_lens.backends.pytorch.releases.option_types import (
    GONE,
    Amount,
    Bytes,
    Share,
    Table,
    each,
    for_eagle,
    list_of,
    names,
    one_of,
)
from trtllm_lens.backends.pytorch.releases.record import (
    ALL_SMS,
    BLACKWELL,
    DATA_CENTRE_BLACKWELL,
    FROM_ADA,
    HOPPER,
    UNDATED,
    Differences,
)
from trtllm_lens.spec.quantization import BLOCK_FP8, FLAT_MODELOPT, NVFP4
from trtllm_lens.spec.validation import Count, Size

_FIRST = "1.0.0rc0"
_BACKENDS_THAT_STAY = "AUTO CUTLASS CUTEDSL TRTLLM DEEPGEMM VANILLA TRITON"
_LATER_BACKENDS = "DENSEGEMM MARLIN MEGAMOE_DEEPGEMM MEGAMOE_CUTEDSL"
_Shares = list[Annotated[float, Meta(gt=0, description="a number above 0")]]
_SPECULATION = "MTP Eagle Eagle3 NGram DraftTarget UserProvided AUTO SaveState"
_LATER_SPECULATION = f"{_SPECULATION} Draft_Target User_Provided DFlash PARD SA"
# The manifest lists 16-bit and 32-bit types too, which `validate_and_set_kv_cache_quant` then refuses.
_CACHE_TYPES = "auto fp8 nvfp4"

HISTORY = (
    # The release notes of 1.1.
    Differences(
        "1.1.0rc5",
        maybe_since="1.1.0rc0",
        architectures=names("""
            GptOssForCausalLM HunYuanDenseV1ForCausalLM HunYuanMoEV1ForCausalLM SeedOssForCausalLM
        """),
        options={"kv_connector_config": Table | None, "sampler_type": str},
        attention_sms=ALL_SMS,
    ),
    # The options and flags of the entries up to 1.3.0rc3 are read from that release's source. No earlier one was read,
    # so where each of them came is an estimate, and the releases before it are in doubt.
    Differences(
        "1.1.0",
        maybe_since=_FIRST,
        flags={"enable_chunked_prefill": bool},
        options={
            **each(bool, "mm_encoder_only return_perf_metrics enable_lm_head_tp_in_adp"),
            **each(GONE, "enable_trtllm_sampler use_torch_sampler enable_mixed_sampler"),
            "perf_metrics_max_requests": int,
            "batch_wait_timeout_ms": Amount,
            "batch_wait_timeout_iters": Size,
            "batch_wait_max_tokens_ratio": Share,
            "kv_cache_config": {
                "dtype": one_of(_CACHE_TYPES),
                "mamba_ssm_cache_dtype": one_of("auto float16 bfloat16 float32"),
                "max_gpu_total_bytes": Bytes,
                "attention_dp_events_gather_period_ms": int,
            },
            "moe_config": {
                "backend": one_of("CUTLASS CUTEDSL WIDEEP TRTLLM DEEPGEMM VANILLA TRITON"),
                "disable_finalize_fusion": bool,
            },
            "torch_compile_config": {"capture_num_tokens": list[Count] | None},
            "cache_transceiver_config": {"backend": one_of("DEFAULT UCX NIXL MPI") | None},
            "speculative_config": {
                "max_concurrency": int | None,
                "load_format": str | None,
                **for_eagle({"eagle3_layers_to_capture": list[int] | None}),
            },
        },
    ),
    Differences("1.1.0", maybe_since="1.1.0rc0", checkpoint_formats={"mxfp4"}),
    Differences(
        "1.2.0",
        maybe_since=_FIRST,
        architectures=names("""
            DeepseekV32ForCausalLM Glm4MoeForCausalLM MistralLarge3ForCausalLM NemotronH_Nano_VL_V2
            PixtralForConditionalGeneration Qwen3NextForCausalLM Qwen3VLForConditionalGeneration
            Qwen3VLMoeForConditionalGeneration Starcoder2ForCausalLM
        """),
        flags={
            **each(str, "revision custom_module_dirs custom_tokenizer chat_template tool_parser"),
            **each(str, "disagg_cluster_uri otlp_traces_endpoint media_io_kwargs"),
            "cp_size": int,
        },
        options={
            **each(str | None, "custom_tokenizer otlp_traces_endpoint ray_worker_extension_cls"),
            **each(bool, "enable_sleep sampler_force_async_worker disable_flashinfer_sampling"),
            **each(Table | None, "env_overrides ray_placement_config disagg_cluster"),
            "pp_partition": list[int] | None,
            "orchestrator_type": one_of("rpc ray") | None,
            "kv_cache_config": {"tokens_per_block": int},
            "moe_config": {"use_low_precision_moe_combine": bool},
            "nvfp4_gemm_config": {"allowed_backends": list_of("cutlass cublaslt cutedsl cuda_core")},
            "cache_transceiver_config": {
                "backend": one_of("DEFAULT UCX NIXL MOONCAKE MPI") | None,
                **each(Count | None, "kv_transfer_timeout_ms kv_transfer_sender_future_timeout_ms"),
            },
            "speculative_config": {
                "decoding_type": one_of("MTP Eagle NGram DraftTarget UserProvided AUTO SaveState Medusa Lookahead"),
                "max_total_draft_tokens": int | None,
                "draft_len_schedule": dict[str, Size] | None,
                "acceptance_window": Size | None,
                "acceptance_length_threshold": Amount | None,
                "allow_advanced_sampling": bool,
                "decoding_type=MTP": {
                    "mtp_eagle_one_model": bool,
                    **each(int, "begin_thinking_phase_token end_thinking_phase_token"),
                },
                **for_eagle({"eagle3_model_arch": str}),
                "decoding_type=SaveState": {
                    **each(str, "output_directory file_prefix"),
                    "write_interval": int,
                    "eagle3_layers_to_capture": list[int] | None,
                    "eagle_choices": list[list[int]] | None,
                },
            },
            "sparse_attention_config": {
                "algorithm": one_of("rocket dsa skip_softmax"),
                "seq_len_threshold": int | None,
                "algorithm=rocket": {
                    **each(int | None, "window_size kernel_size topk prompt_budget page_size"),
                    "topr": float | None,
                    "kt_cache_dtype": str | None,
                },
                "algorithm=dsa": {
                    **each(int | None, "index_n_heads index_head_dim index_topk indexer_max_chunk_size"),
                    "skip_indexer_for_short_seqs": bool,
                },
                "algorithm=skip_softmax": {"threshold_scale_factor": float | Table | None},
            },
        },
    ),
    Differences("1.2.0", maybe_since="1.2.0rc3", all_to_all_needs_more_ranks=False),  # 8950
    Differences("1.2.0", maybe_since="1.1.0rc0", buffers_whole_blocks=True, refuses_sink_tokens=True),
    Differences(
        "1.3.0rc3",
        maybe_since="1.2.0rc0",
        architectures=["ExaoneMoEForCausalLM", "MiniMaxM2ForCausalLM"],
        flags={"grpc": bool},
        auto_expert_backends={"GptOssForCausalLM": {90: "TRITON", **dict.fromkeys(DATA_CENTRE_BLACKWELL, "TRTLLM")}},
        options={
            "model_kwargs": Table | None,
            "max_stats_len": int,
            "kv_cache_config": {"use_kv_cache_manager_v2": bool, "max_util_for_resume": Share},
            "moe_config": {"backend": one_of(f"{_BACKENDS_THAT_STAY} WIDEEP")},
            "speculative_config": {
                "decoding_type": one_of(f"{_SPECULATION} Medusa Lookahead"),
                "speculative_model": str | None,
            },
            "layer_wise_benchmarks_config": {
                "calibration_mode": one_of("NONE MARK COLLECT"),
                "calibration_file_path": str | None,
                "calibration_layer_indices": list[int] | None,
            },
        },
    ),
    Differences("1.3.0rc3", maybe_since="1.1.0rc1", sms_without_attention={"Attention with sinks": ()}),
    Differences("1.3.0rc3", maybe_since="1.1.0rc0", sms_without_attention={"Latent attention": (80, 86, 89)}),  # 6538
    Differences(
        "1.3.0rc3",
        maybe_since="1.2.0rc1",
        checkpoint_formats={"compressed-tensors FP8 per channel", "compressed-tensors FP8 per block"},
    ),
    Differences("1.3.0rc3", maybe_since=_FIRST, limits_expert_backends=True),
    Differences("1.3.0rc4", balanced_architectures=()),  # No later list was read, so any model is taken to be in it.
    Differences(  # Any release that serves them follows their windows.
        "1.3.0rc4",
        windowed_architectures=names("""
            Gemma4ForCausalLM Gemma4ForConditionalGeneration Gemma4UnifiedForConditionalGeneration
        """),
    ),
    Differences("1.3.0rc6", maybe_since="1.3.0rc5", reads_state_dtype=True),  # 11582
    Differences(  # 11035
        "1.3.0rc7",
        maybe_since="1.3.0rc4",
        turns_block_reuse_off=True,
        options={"fail_fast_on_attention_window_too_large": GONE},
    ),
    Differences("1.3.0rc7", maybe_since="1.3.0rc5", flags={"kv_cache_dtype": str}, overrides_cache_type=True),  # 11487
    Differences("1.3.0rc8", maybe_since="1.3.0rc7", expert_kernels={"CUTLASS": {BLOCK_FP8: (90, 120)}}),  # 11502
    Differences(  # NVIDIA's guide to Nemotron 3 on a DGX Spark sets these for 1.3.0rc9.
        "1.3.0rc9",
        maybe_since="1.3.0rc4",
        options={"kv_cache_config": {"mamba_ssm_stochastic_rounding": bool, "mamba_ssm_philox_rounds": int}},
    ),
    Differences("1.3.0rc9", maybe_since="1.3.0rc6", flags={"served_model_name": str}),  # 11711
    Differences(  # 12105
        "1.3.0rc11",
        maybe_since="1.3.0rc8",
        flags={"enable_attention_dp": bool, "hf_revision": str},
        options={"hf_revision": str | None},
    ),
    Differences("1.3.0rc11", maybe_since="1.3.0rc4", schedules_drafts_within={"Eagle3"}),  # 10860, before 12262
    Differences(  # The announcement of 1.3.0rc16 names these models.
        "1.3.0rc16",
        maybe_since="1.3.0rc4",
        architectures=names("""
            Exaone4_5_ForConditionalGeneration Gemma4ForCausalLM Gemma4ForConditionalGeneration LagunaForCausalLM
            Qwen3_5ForCausalLM Qwen3_5ForConditionalGeneration Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration
        """),
    ),
    Differences(  # 14282
        "1.3.0rc18",
        maybe_since="1.3.0rc15",
        auto_expert_backends={BLOCK_FP8: dict.fromkeys(DATA_CENTRE_BLACKWELL, "TRTLLM")},
    ),
    Differences("1.3.0rc18", maybe_since="1.3.0rc17", widens_nvfp4={"NemotronHForCausalLM": HOPPER}),  # 14775
    Differences("1.3.0rc18", maybe_since="1.3.0rc9", mtp_reads_max_draft_len=True),  # 12341
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", mtp_model_types=(), caches_each_draft_run=False),
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", sends_recurrent_state=True),  # 10934, 12150, and published recipes
    Differences("1.3.0rc19", maybe_since="1.3.0rc17", typed_flags_win=True),  # 14812
    Differences("1.3.0rc22", maybe_since="1.3.0rc4", sends_cache_under_overlap=True),  # Published recipes do so.
    Differences("1.3.0rc22", maybe_since="1.3.0rc8", reuses_recurrent_state=True),  # 12185
    Differences(  # 13476
        "1.3.0rc22", maybe_since="1.3.0rc13", expert_kernels={"MARLIN": {NVFP4: HOPPER}}
    ),
    # tensorrt_llm/usage/llm_args_golden_manifest.json at dbeb971, and trtllm_serve_cli.yaml in
    # tests/unittest/api_stability/references at 9e7f85f. Both are taken to be older than 1.3.0rc22, whose
    # recipes add an option.
    Differences(
        "1.3.0rc22",
        maybe_since="1.3.0rc4",
        architectures=["GlmMoeDsaForCausalLM"],
        takes_any_graph_sizes=True,
        flags={
            **each(bool, "telemetry no_telemetry allow_request_chat_template enable_visual_gen"),
            **each(str, "agent_types middleware post_processor_hook visual_gen_args"),
            **each(float, "agent_percentage video_pruning_rate"),
        },
        expert_kernels={
            "DENSEGEMM": {NVFP4: DATA_CENTRE_BLACKWELL},
            "MEGAMOE_DEEPGEMM": {"W4A8_MXFP4_MXFP8": DATA_CENTRE_BLACKWELL},
        },
        options={
            **each(bool, "enable_early_first_token_response enable_energy_metrics enable_resource_governor"),
            **each(bool, "enable_speculative_beam_history_d2h encode_only use_cute_dsl_bf16_bmm"),
            **each(bool, "use_cute_dsl_bf16_gemm use_cute_dsl_blockscaling_bmm use_cute_dsl_blockscaling_mm"),
            **each(int | None, "encoder_max_batch_size encoder_max_num_tokens"),
            **each(Table | None, "dwdp_config gms_config mx_config prometheus_metrics_config reorder_policy_config"),
            **each(Table | None, "sleep_config ray_worker_nsight_options"),
            "telemetry_config": Any,
            "video_pruning_rate": float | None,
            "enable_sleep": GONE,
            "load_format": one_of("auto dummy vision_only gms AUTO DUMMY VISION_ONLY GMS"),
            "attention_dp_config": {
                **each(bool, "enable_kv_cache_aware_routing kv_cache_routing_account_for_in_transfer"),
                **each(bool, "kv_cache_routing_cold_start_warmup kv_cache_routing_conversation_affinity"),
                **each(float, "kv_cache_routing_fair_share_multiplier kv_cache_routing_load_balance_weight"),
                "kv_cache_routing_match_rate_threshold": float,
                "kv_cache_routing_max_sessions": int,
            },
            "cache_transceiver_config": {
                "kv_transfer_poll_interval_ms": Count | None,
                "kv_cache_bounce_size_mb": int,
                "transceiver_runtime": one_of("CPP PYTHON") | None,
            },
            "cuda_graph_config": {
                "mode": one_of("decode encode"),
                **each(Size, "max_num_token max_seq_len"),
                **each(list[Count] | None, "num_tokens seq_lens"),
            },
            "kv_cache_config": {
                **each(bool, "enable_kv_pool_rebalance enable_swa_scratch_reuse"),
                **each(int, "disk_prefetch_num_reqs iteration_stats_interval mamba_state_cache_interval"),
                "avg_seq_len": Count | None,
                "block_reuse_policy": str,
                "disk_cache_size": Bytes | None,
                "disk_cache_path": str | None,
                "free_gpu_memory_fraction": float | None,
                "kv_cache_event_hash_algo": one_of("auto v1_block_key v2_sha256 v2_sha256_64"),
                "pool_ratio": _Shares | None,
                "onboard_blocks": GONE,
            },
            "moe_config": {"backend": one_of(f"{_BACKENDS_THAT_STAY} WIDEEP DENSEGEMM MARLIN MEGAMOE_DEEPGEMM")},
            "nvfp4_gemm_config": {"allowed_backends": list_of("cutlass cublaslt cutedsl cuda_core marlin")},
            "scheduler_config": {
                **each(bool, "enable_prefix_aware_scheduling use_python_scheduler"),
                "context_chunking_policy": one_of("FIRST_COME_FIRST_SERVED EQUAL_PROGRESS FORCE_CHUNK") | None,
                "waiting_queue_policy": one_of("fcfs priority"),
            },
            # The manifest does not say which algorithm or decoding type a key is for, so each is taken for all.
            "sparse_attention_config": {
                "algorithm": one_of("rocket dsa skip_softmax deepseek_v4 minimax_m3"),
                **each(bool, "enable_heuristic_topk indexer_rope_interleave skip_indexer_for_short_seqs"),
                **each(bool, "sparse_disable_index_value use_cute_dsl_paged_mqa_logits use_cute_dsl_topk"),
                **each(int, "q_split_threshold sparse_block_size sparse_index_dim sparse_init_blocks"),
                **each(int, "sparse_local_blocks sparse_num_index_heads sparse_topk_blocks"),
                **each(int | None, "index_n_heads index_head_dim index_topk indexer_max_chunk_size window_size"),
                "compress_ratios": list[int],
                "indexer_k_dtype": one_of("fp8 fp4"),
                "sparse_score_type": one_of("max"),
                "target_sparsity": float | Table | None,
            },
            "speculative_config": {
                "decoding_type": one_of(f"{_LATER_SPECULATION} Medusa Lookahead"),
                **each(bool, "enable_global_pool use_rejection_sampling"),
                **each(int | None, "global_pool_size mask_token_id max_matching_ngram_size dynamic_tree_max_topK"),
                "use_dynamic_tree": bool | None,
                "sa_config": {"enable_global_pool": bool, "threshold": int},
                "target_layer_ids": list[int] | None,
                "decoding_type=MTP": {"num_nextn_predict_layers": Count | None},
            },
        },
    ),
    Differences("1.3.0rc23", maybe_since="1.3.0rc4", sm120_fp8_head_sizes={64, 128}),  # Report 17911
    Differences(  # 12262, before 16888
        "1.3.0rc23", maybe_since="1.3.0rc9", schedules_drafts_within=names("MTP DraftTarget PARD DFlash SA")
    ),
    Differences(  # Recipes for 1.3.0rc24.
        "1.3.0rc24",
        maybe_since="1.3.0rc16",
        architectures=["DeepseekV4ForCausalLM"],
        flags={"num_serve_frontends": int},
        options={
            "num_serve_frontends": int,
            "kv_cache_config": {
                "block_reuse_config": {
                    "policy": one_of("all_reusable per_request per_conversation"),
                    "max_num_turns": int,
                },
                "mamba_state_config": Table | None,
            },
        },
    ),
    Differences("1.3.0rc24", maybe_since="1.3.0rc23", expert_kernels={"MARLIN": {NVFP4: (89, 90)}}),  # 16749
    Differences(  # 17293
        "1.3.0rc25",
        maybe_since="1.3.0rc24",
        widens_nvfp4=each((89, 90), "Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration"),
    ),
    Differences("1.3.0rc25", maybe_since="1.3.0rc23", v2_architectures=["GptOssForCausalLM"]),  # 16942
    Differences(  # 17681
        "1.3.0rc26", maybe_since="1.3.0rc25", nvfp4_latent_caches=["DeepseekV32ForCausalLM", "GlmMoeDsaForCausalLM"]
    ),
    Differences("1.3.0rc29", maybe_since="1.3.0rc26", nvfp4_latent_caches=["DeepseekV4ForCausalLM"]),  # 18723
    Differences("1.3.0rc29", maybe_since="1.3.0rc26", v2_follows_windows=True),  # 18767
    # The manifest and llmapi/llm_args.py at 0004396, which is newer than 1.3.0rc22.
    Differences(
        "1.3.0rc29",
        maybe_since="1.3.0rc22",
        expert_kernels={"MEGAMOE_CUTEDSL": {NVFP4: DATA_CENTRE_BLACKWELL}},
        options={
            **each(bool, "disable_mm_encoder enable_encoder_decoder_mixed_cuda_graph enable_in_graph_sampling"),
            **each(bool, "enable_low_latency_host_dispatch enable_mla_skip_correction use_fine_grained_sync"),
            **each(Table | None, "encoder_cuda_graph_config kv_cache_compression_config multimodal_config"),
            **each(GONE, "sampler_type disable_flashinfer_sampling video_pruning_rate"),
            "checkpoint_io_policy": one_of("auto native rank_striped_read_ahead"),
            "generation_config": one_of("auto trtllm"),
            "mla_skip_correction_threshold": float,
            "prefill_capture_num_tokens": list[int] | None,
            "prefill_cuda_graph_backend": one_of("disabled piecewise breakable"),
            "attention_dp_config": {"kv_cache_routing_new_conv_placement": one_of("round_robin least_queued")},
            "cache_transceiver_config": {
                "enable_pipelined_transfer": bool,
                "transceiver_runtime": one_of("CPP PYTHON auto") | None,
            },
            "kv_cache_config": {
                **each(int, "kv_pool_rebalance_check_interval kv_pool_rebalance_min_sampled_kv_caches"),
                **each(float, "kv_pool_rebalance_cooldown_secs kv_pool_rebalance_moving_average_decay"),
                "kv_pool_rebalance_ratio_threshold": float,
                "kv_pool_rebalance_target_ratio_update_interval": int,
                "block_reuse_policy": GONE,
                "dtype": one_of(f"{_CACHE_TYPES} fp8_ds_mla"),
                "fp8_context_mla_kv_len_cap": int | None,
                "kv_events_config": Table | None,
                "use_kv_cache_manager_v2": bool | one_of("auto"),
            },
            "moe_config": {"backend": one_of(f"{_BACKENDS_THAT_STAY} {_LATER_BACKENDS}")},
            "sparse_attention_config": {
                "algorithm": one_of("rocket dsa skip_softmax deepseek_v4 minimax_m3 qsa"),
                **each(bool, "use_gvr_emission use_self_sampling_topk"),
                **each(int | None, "num_attention_heads num_key_value_heads"),
                "implementation": one_of("triton msa"),
                "index_share_for_mtp_iteration": bool | None,
                "indexer_kv_dtype": one_of("bf16 fp8"),
            },
            "speculative_config": {
                "decoding_type": one_of(f"{_LATER_SPECULATION} DSpark"),
                **each(GONE, "acceptance_window acceptance_length_threshold"),
                **each(int | None, "acceptance_rate_window_size block_size markov_rank"),
                "acceptance_rate_threshold": float | None,
                "advanced_sampling_mode": one_of("full no_topk no_topp no_topk_no_topp"),
                "attention_backend": one_of("VANILLA TRTLLM"),
                "enable_penalty": bool,
                "markov_head_type": one_of("vanilla gated rnn") | None,
            },
        },
    ),
    # These are in the same commits, and no older one was read for them.
    Differences(
        "1.3.0rc29",
        maybe_since="1.3.0rc4",
        takes_empty_file=True,
        never_null=("kv_cache_config", "moe_config", "lora_config", "nvfp4_gemm_config", "attention_dp_config"),
        options={
            **each(str | None, "internal_request_auth_key post_processor_hook"),
            "allow_request_chat_template": bool,
        },
    ),
    # The list of supported models, and the guide to the expert back ends, at 00458fc.
    Differences(
        "1.4.0rc1",
        maybe_since="1.3.0rc4",
        architectures=names("""
            AfmoeForCausalLM Cohere2ForCausalLM DeepseekV41ForCausalLM DeepseekV41ForConditionalGeneration
            ExaoneMoeForCausalLM Gemma4UnifiedForConditionalGeneration Glm5NextForConditionalGeneration
            KimiK25ForConditionalGeneration KimiK31ForConditionalGeneration KimiK3ForConditionalGeneration
            KimiLinearForCausalLM MiniCPMV4_6ForConditionalGeneration MiniMaxM3SparseForCausalLM
            MiniMaxM3SparseForConditionalGeneration NemotronNASForCausalLM Qwen4ExpForCausalLM
            Qwen4ExpForConditionalGeneration Step3p5ForCausalLM Step3p7ForConditionalGeneration
        """),
        expert_kernels={
            "CUTEDSL": {NVFP4: BLACKWELL, BLOCK_FP8: ()},
            "TRTLLM": {"": DATA_CENTRE_BLACKWELL},
        },
    ),
    Differences("1.4.0rc1", maybe_since="1.3.0rc22", falls_back_to_cutlass=True),
    Differences(  # trtllm_serve_cli.yaml at 081a86b.
        "1.4.0rc1",
        maybe_since="1.3.0rc19",
        flags={
            **each(str, "generation_config grpc_protocol report_addr"),
            **each(int, "num_input_processor_workers num_media_load_workers"),
            "fail_fast_on_attention_window_too_large": GONE,
        },
    ),
    Differences("1.4.0rc1", maybe_since="1.3.0rc28", flags={"set": list, "enable_locality_domains": bool}),  # 19555
    # The manifest at 0e2f470, in a fork that follows the main branch. Some of these may never have been merged.
    Differences(
        "1.4.0rc1",
        maybe_since="1.3.0rc25",
        options={
            **each(bool, "enable_locality_domains enable_return_routed_experts enable_tokenization_cache"),
            **each(bool, "enable_wide_ep_fault_tolerance mnnvl_allreduce_fp8_payload per_request_spec_decode_stats"),
            **each(int | None, "serve_frontend_affinity_port_stride serve_graceful_shutdown_timeout_s"),
            "iter_perf_stats_interval": int,
            "lm_head_output_dtype": one_of("auto float32"),
            "modeling_v2": one_of("off auto require"),
            "replicate_embedding": bool,
            "watermark_config": Table | None,
            "attention_dp_config": {
                **each(bool, "enable_kv_balanced_admission enable_packed_sync"),
                "kv_cache_routing_new_conv_placement": one_of("round_robin least_queued least_tokens"),
            },
            "cache_transceiver_config": {"agent_bounce_buffer_enable": bool, "agent_bounce_params": Table | None},
            "cuda_graph_config": {"extra_model_inputs": Any},
            "kv_cache_config": {
                **each(int, "mixed_precision_first_n mixed_precision_last_n"),
                "block_reuse_config": {"enable_branch_snapshot": bool, "swa_endpoint_rewind_tokens": int},
                "cold_tier_offload_min_priority": int | None,
                "dtype": one_of(f"{_CACHE_TYPES} fp8_ds_mla mixed_nvfp4_fp8 mixed_nvfp4_float16 mixed_nvfp4_bfloat16"),
                "kv_pool_rebalance_config": Table | None,
            },
            "moe_config": {"backend": one_of(f"{_BACKENDS_THAT_STAY} {_LATER_BACKENDS} CUTEDSL_FC12")},
            "scheduler_config": {
                "context_scheduling_policy": one_of("fcfs shortest_uncached_first"),
                "context_starvation_iterations": int | None,
                "gen_preemption": Table | None,
            },
            "sparse_attention_config": {
                "algorithm": one_of("rocket dsa skip_softmax deepseek_v4 minimax_m3 qsa csa2"),
                **each(bool, "enable_kv_cache_offload fuse_qkv_index_projection gvr_deterministic_topk"),
                **each(bool | None, "use_fp8_staging uses_spcompress"),
                "kv_cache_offload_config": Table | None,
            },
            "speculative_config": {
                **each(bool, "enable_confidence_scheduling enable_fused_confidence_scheduler"),
                **each(int | None, "context_recompute_tail spec_dec_variant"),
                "attention_backend": one_of("VANILLA TRTLLM FA4 AUTO CUTEDSL"),
                "confidence_min_predicted_gain": float,
                "draft_lm_head_dtype": one_of("auto mxfp8"),
                "draft_moe_dtype": one_of("auto nvfp4"),
                "moe_backend": one_of(f"{_BACKENDS_THAT_STAY} {_LATER_BACKENDS} CUTEDSL_FC12") | None,
                "skip_ctx_buffer_budget_check": bool,
            },
            "torch_compile_config": {"compile_only_piecewise_graphs": bool},
        },
    ),
    Differences(  # 13559, 14468
        "1.4.0rc1",
        maybe_since="1.3.0rc4",
        checkpoint_formats={
            *("modelopt", FLAT_MODELOPT, "mxfp8", "nvfp4"),
            *("compressed-tensors NVFP4", "compressed-tensors MXFP4"),
        },
        linear_algos={"MXFP8", "W4A16_NVFP4"},
        expert_algos={"MXFP8", "W4A16_NVFP4"},
    ),
    Differences("1.4.0rc1", maybe_since="1.3.0rc25", sms_without_attention={"Sparse latent attention": (80, 86, 89)}),
)
# Limits that were last seen in the release before `maybe_since`. From that one on they are warnings.
UNSEEN = (
    Differences(
        UNDATED,
        maybe_since="1.3.0rc4",
        checkpoint_formats={
            "fp8 per tensor, static",
            "fp8 in blocks of 32×32",
            "compressed-tensors in several formats",
        },
        only_in_trtllm_attention=("attention sinks",),
        sms_without_attention={"Latent attention": ()},
        ada_fp8_head_sizes={64, 128, 256},
        lists_every_algo=False,
        drafts_apart=("NGram", "AUTO", "SaveState"),
        reads_any_group=True,
        nvfp4_cache_needs_fp8_output=False,
        attention_sms=tuple(sorted((*ALL_SMS, 87, 101, 107, 110))),  # The Jetsons, and one that the main branch names.
        buffers_whole_blocks=False,
        refuses_sink_tokens=False,
        limits_kv_connector=False,
        limits_expert_backends=False,
    ),
    Differences(UNDATED, maybe_since="1.3.0rc13", only_in_trtllm_attention=()),  # Report 13156
    Differences(UNDATED, maybe_since="1.3.0rc23", sms_without_attention={"A head size over 256": ()}),  # Report 17052
    Differences(UNDATED, maybe_since="1.3.0rc23", nvfp4_cache_sms=BLACKWELL),  # Report 10241
    Differences(UNDATED, maybe_since="1.3.0rc25", linear_kernels={BLOCK_FP8: FROM_ADA}),  # Report 17126
    Differences(UNDATED, maybe_since="1.3.0rc25", sm120_fp8_head_sizes={256}),  # Report 17911
)
