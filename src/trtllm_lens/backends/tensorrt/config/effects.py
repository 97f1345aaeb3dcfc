"""Settings that were asked for but leave the network as it would be without them, and why."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES
from trtllm_lens.backends.tensorrt.config.resolve import reduce_fusion_obstacle
from trtllm_lens.releases.release import Release
from trtllm_lens.spec.notes import Note

GROUPS = ("lora_config", "auto_parallel_config", "plugin_config")
_ENGINE_ONLY = (
    "force_num_profiles",
    "input_timing_cache",
    "monitor_memory",
    "output_timing_cache",
    "profiling_verbosity",
    "use_refit",
    "use_strip_plan",
    "weight_sparsity",
    "weight_streaming",
)
_LATER = {
    **dict.fromkeys(_ENGINE_ONLY, "to the engine build"),
    **dict.fromkeys(("gather_generation_logits", "gpus_per_node"), "at run time"),
}
_LORA = ("lora_ckpt_source", "lora_dir", "lora_target_modules", "max_lora_rank")
_MODES_OF_DRAFTS_ALONE = [SPECULATIVE_MODES[m] for m in ("draft_tokens_external", "medusa", "explicit_draft_tokens")]
_RECURRENT = ("MambaForCausalLM", "RecurrentGemmaForCausalLM")


def flat_settings(build_config: Mapping[str, Any]) -> dict[str, Any]:
    """A build config's settings by their bare names, whichever group each is in."""
    flat = dict(build_config)
    for group in GROUPS:
        inner = flat.pop(group, None)
        flat = {**inner, **flat} if isinstance(inner, Mapping) else flat
    return flat


def idle_settings(model: Mapping[str, Any], build: Mapping[str, Any], given: Collection[str]) -> list[Note]:
    """A note for each given setting that leaves the network as it is. It reads plain configs, from any front end."""
    settings = flat_settings(build)
    reasons = dict(_reasons(model, settings))
    notes = []
    for name in sorted(given):
        if name in reasons and (settings.get(name) or name == "opt_num_tokens"):  # Turning it off asks for nothing.
            notes.append(Note(name, "no-effect", f"{name} has no effect: {reasons[name]}."))
        elif name in reasons:
            notes.append(Note(name, "harmless", f"{name} would have no effect anyway: {reasons[name]}."))
        elif name in _LATER:
            notes.append(Note(name, "later", f"{name} has no effect on the network: it applies {_LATER[name]}."))
    if "max_input_len" in given and settings.get("remove_input_padding") and settings.get("context_fmha"):
        message = "max_input_len is ignored with packed input and context FMHA: max_num_tokens limits a prompt."
        notes.append(Note("max_input_len", "harmless", message))
    if "gemm_plugin" in given and settings.get("gemm_plugin") == "fp8" and not _is_fp8(model):
        message = f"gemm_plugin is {model.get('dtype')}, not fp8: the model is not quantized to FP8."
        notes.append(Note("gemm_plugin", "overridden", message))
    if "gemm_plugin" in given and settings.get("gemm_plugin") == "nvfp4" and not _is_nvfp4(model):
        notes.append(Note("gemm_plugin", "no-effect", "gemm_plugin nvfp4 has no effect: the model is not NVFP4."))
    cautions = _cautions(model, settings)
    return notes + [Note(name, "caution", text) for name, text in cautions if name in given and name not in reasons]


def _cautions(model: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Plugins that change the network, but not as their names promise."""
    if settings.get("gemm_allreduce_plugin") and (model.get("mapping") or {}).get("tp_size", 1) == 1:
        yield "gemm_allreduce_plugin", "gemm_allreduce_plugin replaces GEMMs, but tp_size is 1: it has nothing to sum."
    skipped = sorted(set(settings.get("lora_target_modules") or ()) - {"attn_q", "attn_k", "attn_v"})
    if settings.get("dora_plugin") and skipped and _has_own_gemms(model):
        yield "dora_plugin", f"dora_plugin skips weight-only quantized layers: {', '.join(skipped)} get plain LoRA."


def _has_own_gemms(model: Mapping[str, Any]) -> bool:
    """Whether its quantized layers have code of their own, which knows neither DoRA nor the GEMM that sums."""
    quantization = model.get("quantization") or {}
    algo = str(quantization.get("quant_algo"))
    is_rowwise = algo == "FP8_PER_CHANNEL_PER_TOKEN" and not quantization.get("use_meta_recipe")
    return is_rowwise or algo.startswith(("W8A16", "W4A16", "W4A8_AWQ")) or algo.endswith("_PLUGIN")


def with_reason(note: Note, model: Mapping[str, Any], release: Release) -> Note:
    """TensorRT-LLM itself turns reduce fusion off without saying why."""
    if (note.setting, note.kind) != ("reduce_fusion", "overridden"):
        return note
    mapping = model.get("mapping") or {}
    reason = reduce_fusion_obstacle(
        str(model.get("architecture")), mapping.get("tp_size", 1), mapping.get("pp_size", 1), release
    )
    if not reason or reason in note.message:
        return note
    return Note(note.setting, note.kind, f"{note.message.rstrip('.')}: {reason}.")


def _reasons(model: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    architecture = str(model.get("architecture"))
    quant_algo = (model.get("quantization") or {}).get("quant_algo")
    mapping = model.get("mapping") or {}
    sharded = mapping.get("world_size", 1) > 1

    yield "opt_batch_size", "the profiles follow max_batch_size"
    yield from _attention_reasons(settings)
    if mapping.get("pp_size", 1) == 1:
        yield "pp_reduce_scatter", "there is one pipeline stage"
    if not settings.get("lora_plugin"):
        for name in _LORA:
            yield name, "lora_plugin is disabled"
    elif not settings.get("lora_dir"):
        yield "lora_ckpt_source", "no lora_dir is given"
    if not settings.get("lora_plugin"):
        yield "dora_plugin", "lora_plugin is disabled"
    if _has_own_gemms(model) and (model.get("quantization") or {}).get("exclude_modules") is None:
        yield "gemm_allreduce_plugin", f"the layers of {quant_algo} do not use it"
    if settings.get("world_size", 1) == 1:
        yield "cluster_key", "only auto_parallel reads it"
    if not sharded:
        yield "nccl_plugin", "a single rank has no collectives"
    if not settings.get("remove_input_padding"):
        yield "opt_num_tokens", "remove_input_padding is disabled"
    if not settings.get("max_draft_len") and settings.get("speculative_decoding_mode") in _MODES_OF_DRAFTS_ALONE:
        yield "speculative_decoding_mode", "max_draft_len is 0"
    if not _has_experts(model):
        yield "moe_plugin", "the model has no experts"
    if architecture not in _RECURRENT:
        yield "mamba_conv1d_plugin", "the model has no recurrent layers"
        yield "paged_state", "the model has no recurrent layers"
    if architecture.endswith(("ForCausalLM", "LMHeadModel")) and "mllama" not in architecture.lower():
        yield "bert_attention_plugin", "the model has no encoder"
        yield "max_encoder_input_len", "the model has no encoder"
    yield "fp8_rowwise_gemm_plugin", "the checkpoint's quantization alone turns that plugin on"
    if not _is_fp8(model):
        yield "low_latency_gemm_plugin", "the model is not quantized to FP8"
    if not settings.get("use_fp8_context_fmha") and quant_algo not in ("FP8", "W4A8_AWQ", "NVFP4", "MIXED_PRECISION"):
        yield "use_fp8_context_fmha", "the model is not quantized to FP8"
    if model.get("hidden_act") not in (None, "silu", "gelu"):
        yield "use_fused_mlp", f"only a gated MLP with silu or gelu is fused, and hidden_act is {model['hidden_act']}"
    if quant_algo not in (None, "NO_QUANT", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MIXED_PRECISION"):
        yield "use_fused_mlp", f"the MLP is never fused with {quant_algo}"


def _attention_reasons(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if settings.get("kv_cache_type") not in (None, "PAGED"):
        yield "tokens_per_block", "the KV cache is not paged"
        yield "use_paged_context_fmha", "the KV cache is not paged"
    if not (settings.get("context_fmha") or settings.get("bert_context_fmha_fp32_acc")):
        yield "use_paged_context_fmha", "context_fmha is disabled"
    if not settings.get("gpt_attention_plugin"):
        for name in ("use_paged_context_fmha", "use_fp8_context_fmha", "tokens_per_block"):
            yield name, "gpt_attention_plugin is disabled"


def _has_experts(model: Mapping[str, Any]) -> bool:
    moe = model.get("moe")
    return bool((isinstance(moe, Mapping) and moe.get("num_experts")) or model.get("moe_num_experts"))


def _is_nvfp4(model: Mapping[str, Any]) -> bool:
    return (model.get("quantization") or {}).get("quant_algo") in ("NVFP4", "NVFP4_AWQ", "MIXED_PRECISION")


def _is_fp8(model: Mapping[str, Any]) -> bool:
    return (model.get("quantization") or {}).get("quant_algo") in ("FP8", "MIXED_PRECISION")
