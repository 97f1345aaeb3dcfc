"""What becomes of each flag of `trtllm-build`, and of its converters, on the PyTorch back end.

Upstream's guide (pull request 15767) says only that nothing is built or converted any more. The counterparts are those
of llmapi/llm_args.py and docs/source/features in 1.3.0rc3.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES
from trtllm_lens.backends.tensorrt.config.converter_flags import INERT_SWITCHES, INERT_VALUES, SWITCHES
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.releases.history import GONE
from trtllm_lens.spec.deployment import KV_FRACTION

FateKind = Literal["carried over", "no longer needed", "no counterpart"]


@dataclass(frozen=True)
class Fate:
    """`flags` and `options` carry it over, the latter by their dotted keys in the YAML file. `advice` says the rest."""

    kind: FateKind
    advice: str = ""
    flags: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)


# From a flag's value, and the build that it is part of.
_Rule = Callable[[Any, Build], Fate]


def fate_of(name: str, value: Any, build: Build, export: str) -> Fate:
    """`name` is a flag or a setting of the build config. `value` is false for whatever is turned off.

    `export` is the format in which the weights are to be served, or empty for none.
    """
    if name in _OF_THE_WEIGHTS:
        return _weights(build.quantization.algo, export)
    if name in _RULES:
        return _RULES[name](value, build)
    if name in GONE:
        return _needless(f"trtllm-build itself dropped it in {GONE[name].went}.")
    if name.endswith(("_plugin", "_plugins")):
        return _needless("There are no plugins. The back end chooses each kernel itself.")
    return _lacking("No counterpart is known. Look for one among the options of trtllm-serve.")


def _needless(advice: str) -> Fate:
    return Fate("no longer needed", advice)


def _lacking(advice: str) -> Fate:
    return Fate("no counterpart", advice)


def _always(fate: Fate) -> _Rule:
    return lambda value, build: fate


def _as_flag(name: str) -> _Rule:
    return lambda value, build: Fate("carried over", flags={name: value})


def _as_option(key: str) -> _Rule:
    return lambda value, build: Fate("carried over", options={key: value})


def _lost_if_on(advice: str) -> _Rule:
    return lambda value, build: _lacking(advice) if value else _needless("It is off there too.")


def _lost_if_off(advice: str) -> _Rule:
    return lambda value, build: _needless(advice) if value else _lacking(f"{advice} It cannot be turned off.")


def _experts(value: Any, build: Build) -> Fate:
    if not build.model.experts:
        return _needless("The model has no experts.")
    return Fate("carried over", flags={"ep_size": build.parallelism.expert_split[1]})


def _context_parallelism(value: Any, build: Build) -> Fate:
    if value == 1:
        return _needless("It is off there too.")
    ranks = build.parallelism.stage_size
    return _lacking(f"The server does not split a prompt in this way. For as many GPUs, use --tp_size {ranks}.")


def _longest_prompt(value: Any, build: Build) -> Fate:
    if build.limits.max_num_tokens and value > build.limits.max_num_tokens:
        advice = "A prompt of more than max_num_tokens runs in pieces."
        return Fate("carried over", advice, options={"enable_chunked_prefill": True})
    return _needless("max_seq_len and max_num_tokens limit a prompt.")


def _longest_answer(value: Any, build: Build) -> Fate:
    return Fate("carried over", "It counts the prompt too.", flags={"max_seq_len": build.limits.max_seq_len})


def _cache_layout(value: Any, build: Build) -> Fate:
    return _lost_if_off("The KV cache is always paged.")(value is True or str(value).upper() == "PAGED", build)


def _weights(old: str, new: str) -> Fate:
    if not old:
        return _needless("The weights are not quantized.")
    if old == new:
        return Fate("carried over", f"The checkpoint states its format: serve an export in {new}.")
    nearest = f"The nearest that does is {new}." if new else "Serve the unquantized model."
    return _lacking(f"No export of this model in {old} runs there. {nearest}")


def _cache_type(value: Any, build: Build) -> Fate:
    algo, fp8 = build.quantization.kv_cache_algo, {"kv_cache_config.dtype": "fp8"}
    if not algo:
        return _needless("The KV cache is not quantized.")
    if algo == "INT8":
        return Fate("no counterpart", "There is no INT8 cache. An FP8 one, of the same size, stands in.", options=fp8)
    return Fate("carried over", options={"kv_cache_config.dtype": algo.lower()})


def _adapters(key: str) -> _Rule:
    def rule(value: Any, build: Build) -> Fate:
        if not (build.flags and build.flags.lora_plugin):
            return _needless("Without --lora_plugin, the engine took no adapters either.")
        if key == "lora_dir" and len(value) > 1:
            advice = "The server starts with one adapter. A request names any other."
            return Fate("carried over", advice, options={"lora_config.lora_dir": value[:1]})
        return Fate("carried over", options={f"lora_config.{key}": value})

    return rule


def _lora(value: Any, build: Build) -> Fate:
    return Fate("carried over", options={"enable_lora": True}) if value else _needless("It is off there too.")


def _speculation(value: Any, build: Build) -> Fate:
    number = (build.build_config or {}).get("speculative_decoding_mode")
    mode = next((name for name in SPECULATIVE_MODES if SPECULATIVE_MODES[name] == number), None)
    if mode is None:
        return _needless("The engine did not speculate.")
    return _lacking(f"{_DRAFTERS[mode]} Give it a max_draft_len there.")


def _generation_logits(value: Any, build: Build) -> Fate:
    advice = "A request asks for the prompt's with return_context_logits."
    return Fate("carried over", advice, options={"gather_generation_logits": True})


_EAGLE = "Train or fetch an EAGLE-3 draft, and set speculative_config with decoding_type: Eagle3 and speculative_model."
_DRAFTERS = {
    "draft_tokens_external": "The server runs the draft model itself: set speculative_config with decoding_type: "
    "DraftTarget, and that model as speculative_model.",
    "lookahead_decoding": "The nearest that needs no draft model is speculative_config with decoding_type: NGram.",
    **dict.fromkeys(("medusa", "explicit_draft_tokens", "eagle"), _EAGLE),
}
_OF_THE_WEIGHTS = (
    *("quant_algo", "qformat", "group_size", "awq_block_size", "smoothquant", "weight_only_precision"),
    *(name for name in SWITCHES if not name.endswith("kv_cache")),
)
_OF_THE_CACHE = ("kv_cache_quant_algo", "kv_cache_dtype", "int8_kv_cache", "fp8_kv_cache")
_OF_THE_ENGINE = (
    *("output_dir", "workers", "dry_run", "visualize_network", "input_timing_cache", "output_timing_cache"),
    *("profiling_verbosity", "monitor_memory", "strip_plan", "use_strip_plan", "fast_build", "manage_weights"),
    *("refit", "use_refit", "cluster_key", "strongly_typed"),
)
_OF_PROFILES = ("multiple_profiles", "opt_num_tokens", "opt_batch_size", "force_num_profiles")
_FUSIONS = (
    *("reduce_fusion", "use_fused_mlp", "norm_quant_fusion", "fuse_fp4_quant", "gemm_swiglu_plugin"),
    "low_latency_gemm_swiglu_plugin",
)
_SAME_FLAGS = ("tp_size", "pp_size", "max_batch_size", "max_num_tokens", "max_seq_len", "max_beam_width")
_RULES: dict[str, _Rule] = {
    **{name: _as_flag(name) for name in (*_SAME_FLAGS, "gpus_per_node", "log_level", KV_FRACTION)},
    **dict.fromkeys(("moe_ep_size", "moe_tp_size", "ep_size"), _experts),
    "cp_size": _context_parallelism,
    "auto_parallel": lambda value, build: _lost_if_on("Choose --tp_size and --pp_size, as with `plan`.")(
        value > 1, build
    ),
    "max_input_len": _longest_prompt,
    "max_output_len": _longest_answer,
    "tokens_per_block": _as_option("kv_cache_config.tokens_per_block"),
    **dict.fromkeys(("kv_cache_type", "paged_kv_cache"), _cache_layout),
    **dict.fromkeys(_OF_THE_CACHE, _cache_type),
    **dict.fromkeys(
        (*INERT_VALUES, *INERT_SWITCHES), _always(_needless("Nothing is converted. An export is calibrated."))
    ),
    **dict.fromkeys(_OF_THE_ENGINE, _always(_needless("No engine is built."))),
    **dict.fromkeys(_OF_PROFILES, _always(_needless("There are no profiles. Kernels are tuned as the server starts."))),
    **dict.fromkeys(_FUSIONS, _always(_needless("The back end fuses by itself, where it has the kernel."))),
    **dict.fromkeys(
        ("use_parallel_embedding", "embedding_sharding_dim"),
        _always(_needless("Each model's code says how its embedding is split.")),
    ),
    "dtype": _always(_needless("The model runs in the type that its config.json names.")),
    "logits_dtype": _always(_needless("The model's code chooses the logits' type.")),
    "remove_input_padding": _lost_if_off("A batch's tokens are always packed."),
    "context_fmha": _lost_if_off("Attention over the prompt is always fused."),
    "paged_state": _always(_needless("The server keeps a recurrent model's state itself.")),
    "use_paged_context_fmha": _always(
        _needless("Block reuse, which is on, and chunked prefill turn it on themselves.")
    ),
    "use_fp8_context_fmha": _always(_needless("It follows from the KV cache's type.")),
    "bert_context_fmha_fp32_acc": _lost_if_on("Attention's kernels choose their own precision."),
    "user_buffer": _lost_if_on("User buffers come only with torch.compile. To try that, set torch_compile_config: {}."),
    "gemm_allreduce_plugin": _lost_if_on("No option fuses them. allreduce_strategy chooses the all-reduce's kernel."),
    "pp_reduce_scatter": _lost_if_on("Stages send their whole result. Remove it."),
    "streamingllm": _lost_if_on("For a sliding window with no sink tokens, set kv_cache_config.max_attention_window."),
    "weight_streaming": _lost_if_on("The weights must fit the GPUs. Use more of them, or a quantized export."),
    "weight_sparsity": _lost_if_on("Sparse weights run as dense ones."),
    "enable_debug_output": _lost_if_on("Record a module's results with `trtllm-lens trace` or PyTorch's hooks."),
    "max_encoder_input_len": _always(_needless("Nothing is sized for it ahead of time.")),
    "use_mrope": _always(_needless("The model's config says which RoPE it has.")),
    "max_prompt_embedding_table_size": _lost_if_on(
        "There is no prompt tuning. A multimodal model needs no table: serve its Hugging Face model whole."
    ),
    "gather_context_logits": _always(_needless("A request asks for them, with return_context_logits.")),
    "gather_generation_logits": _as_option("gather_generation_logits"),
    "gather_all_token_logits": _generation_logits,
    "lora_plugin": _lora,
    **{
        name: _adapters(name)
        for name in (
            "lora_dir",
            "lora_ckpt_source",
            "lora_target_modules",
            "max_lora_rank",
            "max_loras",
            "max_cpu_loras",
        )
    },
    "dora_plugin": _lost_if_on("Only plain LoRA adapters load. Merge a DoRA adapter into the weights."),
    **dict.fromkeys(("speculative_decoding_mode", "max_draft_len"), _speculation),
    **dict.fromkeys(
        ("model_cls_file", "model_cls_name"),
        _always(_lacking("Write the model for the PyTorch back end, and name its folder with --custom_module_dirs.")),
    ),
}
