"""The settings that a build really uses: what TensorRT-LLM derives, overrides and rejects (builder.py)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from trtllm_lens.backends.tensorrt.config.build import NO_SPECULATION, BuildConfig
from trtllm_lens.errors import BuildError
from trtllm_lens.releases import Release
from trtllm_lens.spec.notes import Note

if TYPE_CHECKING:
    from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig

_GROUPWISE = ("W4A16_AWQ", "W4A8_AWQ", "W4A16_GPTQ", "W8A16_GPTQ")
_PER_CHANNEL = ("W8A16", "W4A16")
_WITH_FP8_FMHA = ("FP8", "W4A8_AWQ", "NVFP4")


class Resolved(Struct, frozen=True):
    """The settings with nothing left open, and how they came to differ from those asked for."""

    build_config: BuildConfig
    notes: tuple[Note, ...]


def resolve(model: PretrainedConfig, asked: BuildConfig) -> Resolved:
    """Settle a build's settings for this model. `asked` is checked and left as it is."""
    build = BuildConfig.from_dict(asked.to_dict())
    build.plugin_config.stated = asked.plugin_config.stated
    build.plugin_config.take_defaults(model.release)
    build.plugin_config.dtype = model.dtype
    build.use_fused_mlp = build.use_fused_mlp and build.plugin_config.use_fused_mlp
    _reject_conflicts(model, build)
    notes: list[Note] = []
    fmha = settle_context_fmha if model.release.settles_context_fmha else _paged_fmha
    for step in (_kv_cache, _sequence_length, _token_counts, _reduce_fusion, _draft_tokens, fmha, _fp4, _nccl):
        step(model, build, notes)
    _quantization_plugins(model, build)
    return Resolved(build, tuple(notes))


def rope_length_factor(rotary_scaling: dict[str, Any] | None) -> float:
    """How far RoPE scaling stretches `max_position_embeddings`. Some kinds have it counted in already."""
    scaling = rotary_scaling or {}
    if scaling.get("type", scaling.get("rope_type")) in ("su", "longrope", "llama3"):
        return 1
    return float(scaling.get("factor") or 1)


def _override(notes: list[Note], settings: Any, name: str, value: Any, reason: str) -> None:
    asked = getattr(settings, name)
    if asked != value:
        setattr(settings, name, value)
        notes.append(Note(name, "overridden", f"{name} is {_shown(value)}, not {_shown(asked)}: {reason}."))


def _shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "enabled" if value else "disabled"
    return str(value)


def _conflict(problem: str, fix: str) -> BuildError:
    return BuildError(problem, fix, code="flag-conflict")


def _reject_conflicts(model: PretrainedConfig, build: BuildConfig) -> None:
    plugins = build.plugin_config
    if plugins.streamingllm and not model.release.has_streaming_llm:
        raise _conflict(f"{model.release.title} refuses --streamingllm, which it no longer has.", "Remove it.")
    for name, architecture in (("streamingllm", "LlamaForCausalLM"), ("pp_reduce_scatter", "MixtralForCausalLM")):
        if getattr(plugins, name) and model.architecture != architecture:
            raise _conflict(
                f"--{name} works only on {architecture}, and this model is {model.architecture}.", f"Remove --{name}."
            )
    for name in ("gemm_swiglu_plugin", "low_latency_gemm_swiglu_plugin"):
        if getattr(plugins, name) and not build.use_fused_mlp:
            raise _conflict(f"--{name} needs the fused MLP.", "Remove it, or use --use_fused_mlp enable.")
    if plugins.manage_weights and _weight_only(model) and model.get("disable_weight_only_quant_plugin", False):
        raise _conflict(
            "--fast_build cannot manage weight-only quantized weights without their plugin.",
            "Remove --fast_build, or set disable_weight_only_quant_plugin to false.",
        )


def _weight_only(model: PretrainedConfig) -> bool:
    return model.quantization.quant_algo in _GROUPWISE + _PER_CHANNEL


def _kv_cache(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    plugins = build.plugin_config
    if build.kv_cache_type is None:
        build.kv_cache_type = "CONTINUOUS" if plugins.paged_kv_cache is False else "PAGED"
    paged = build.kv_cache_type == "PAGED"
    if plugins.paged_kv_cache not in (None, paged):
        raise _conflict(
            f"kv_cache_type {build.kv_cache_type.lower()} contradicts paged_kv_cache {_shown(plugins.paged_kv_cache)}.",
            "Keep kv_cache_type and remove paged_kv_cache.",
        )
    plugins.paged_kv_cache = paged
    plugins.paged_state = False


def _sequence_length(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    if build.max_seq_len is None:
        factor = rope_length_factor(model.get("rotary_scaling", None))
        build.max_seq_len = math.ceil((model.max_position_embeddings or 2048) * factor)
        origin = "max_position_embeddings" if model.max_position_embeddings else "the default"
        scaled = f" times the RoPE scaling of {factor:g}" if factor != 1 else ""
        notes.append(Note("max_seq_len", "routine", f"max_seq_len is {build.max_seq_len}: {origin}{scaled}."))
    _override(notes, build, "max_input_len", min(build.max_input_len, build.max_seq_len), "max_seq_len is its cap")


def _token_counts(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    assert build.max_seq_len is not None
    plugins = build.plugin_config
    full_batch = build.max_batch_size * build.max_seq_len
    if not plugins.remove_input_padding:
        if build.max_num_tokens is not None or build.opt_num_tokens is not None:
            _override(notes, build, "max_num_tokens", full_batch, "padded input holds max_batch_size × max_seq_len")
        return

    build.max_num_tokens = build.max_num_tokens or full_batch
    opt_was_given = build.opt_num_tokens is not None
    if not opt_was_given and not plugins.multiple_profiles:
        build.opt_num_tokens = min(build.max_batch_size * build.max_beam_width, build.max_num_tokens)
    if build.max_num_tokens > full_batch:
        _override(notes, build, "max_num_tokens", full_batch, "max_batch_size × max_seq_len is its cap")
    if plugins.context_fmha:
        floor, reason = plugins.tokens_per_block, "context FMHA needs at least tokens_per_block"
    else:
        floor, reason = build.max_input_len, "without context FMHA it must hold max_input_len"
    _override(notes, build, "max_num_tokens", max(build.max_num_tokens, floor), reason)
    if build.opt_num_tokens is not None:
        capped = min(build.opt_num_tokens, build.max_num_tokens)
        _override(notes if opt_was_given else [], build, "opt_num_tokens", capped, "max_num_tokens is its cap")


def reduce_fusion_obstacle(architecture: str, tp_size: int, pp_size: int, release: Release) -> str | None:
    """Why TensorRT-LLM turns reduce fusion off for this model, if it does."""
    if tp_size == 1:
        return "tp_size is 1, so there is no all-reduce to fuse"
    if pp_size != 1 and release.reduce_fusion_needs_one_stage:
        return f"it needs pp_size 1, and pp_size is {pp_size}"
    if architecture not in release.reduce_fusion_architectures:
        return f"TensorRT-LLM has it for Llama, Gemma 2 and Medusa, not for {architecture}"
    return None


def _reduce_fusion(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    plugins = build.plugin_config
    if obstacle := reduce_fusion_obstacle(
        model.architecture, model.mapping.tp_size, model.mapping.pp_size, model.release
    ):
        _override(notes, plugins, "reduce_fusion", False, obstacle)
    if not plugins.reduce_fusion:
        _override(notes, plugins, "user_buffer", False, "it needs reduce_fusion")


def _draft_tokens(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    assert build.max_seq_len is not None
    if not (build.max_draft_len and model.release.has_last_network):
        _override(notes, build, "max_draft_len", model.get("max_draft_len", build.max_draft_len), "the model sets it")
    if build.speculative_decoding_mode == NO_SPECULATION:
        return
    _override(notes, build, "max_seq_len", build.max_seq_len + build.max_draft_len, "draft tokens are added")
    needed = max(build.max_num_tokens or 0, build.max_batch_size * (build.max_draft_len + 1))
    _override(notes, build, "max_num_tokens", needed, "every request needs room for its draft tokens")


def _paged_fmha(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    plugins, quantization = build.plugin_config, model.quantization
    kv_type = quantization.kv_cache_quant_algo
    if not plugins.use_paged_context_fmha or kv_type is None:
        return
    if kv_type == "INT8" or quantization.quant_algo != "FP8":
        unless = " unless the model is FP8 too" if kv_type == "FP8" else ""
        raise BuildError(
            f"--use_paged_context_fmha does not work with an {kv_type} KV cache{unless}.",
            "Use --use_paged_context_fmha disable, or a KV cache that is not quantized.",
            code="paged-fmha-kv-type",
        )
    _override(notes, plugins, "use_fp8_context_fmha", True, "paged context FMHA needs it for an FP8 KV cache")


def settle_context_fmha(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    """Both are on by default here, so only a change to what the user stated is a warning."""
    plugins, algo, kv_type = build.plugin_config, model.quantization.quant_algo, model.quantization.kv_cache_quant_algo
    paged, fp8 = "use_paged_context_fmha", "use_fp8_context_fmha"
    stated = plugins.stated

    def settle(name: str, value: bool, reason: str) -> None:
        if name in stated:
            _override(notes, plugins, name, value, reason)
        elif getattr(plugins, name) != value:
            setattr(plugins, name, value)
            if name == paged or algo in _WITH_FP8_FMHA:
                notes.append(Note(name, "derived", f"{name} is {_shown(value)}: {reason}."))

    if plugins.streamingllm:
        settle(paged, False, "StreamingLLM does not work with it")
    if not plugins.context_fmha:
        settle(fp8, False, "context_fmha is disabled")
        settle(paged, False, "context_fmha is disabled")
    elif algo not in _WITH_FP8_FMHA:
        settle(fp8, False, "it needs a model that is quantized with FP8, W4A8_AWQ or NVFP4")
        if kv_type == "FP8":
            settle(paged, False, "an FP8 KV cache needs FP8 context FMHA for it")
    elif plugins.use_paged_context_fmha:
        settle(fp8, kv_type == "FP8", "with paged context FMHA, it is on exactly where the KV cache is FP8")
    if kv_type == "INT8":
        settle(paged, False, "it does not work with an INT8 KV cache")


def _fp4(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    plugins, is_nvfp4 = build.plugin_config, model.quantization.is_nvfp4
    if plugins.reduce_fusion:
        _override(notes, plugins, "norm_quant_fusion", False, "reduce_fusion takes its place")
    elif model.architecture != "LlamaForCausalLM" or not is_nvfp4:
        _override(notes, plugins, "norm_quant_fusion", False, "it needs a LlamaForCausalLM with NVFP4")
    if is_nvfp4 and not plugins.explicitly_disable_gemm_plugin:
        reported = notes if plugins.gemm_plugin else []
        _override(reported, plugins, "gemm_plugin", "nvfp4", "an NVFP4 model takes that plugin unless it is disabled")


def _nccl(model: PretrainedConfig, build: BuildConfig, notes: list[Note]) -> None:
    plugins = build.plugin_config
    if model.mapping.world_size == 1:
        plugins.nccl_plugin = None
    else:
        reported = [] if plugins.nccl_plugin == "auto" else notes
        _override(reported, plugins, "nccl_plugin", model.dtype, "collectives always run in the model's type")


def _quantization_plugins(model: PretrainedConfig, build: BuildConfig) -> None:
    plugins, algo = build.plugin_config, model.quantization.quant_algo or ""
    typed: list[str] = []
    if _weight_only(model) and not model.get("disable_weight_only_quant_plugin", False):
        typed = ["weight_only_groupwise_quant_matmul" if algo in _GROUPWISE else "weight_only_quant_matmul"]
    elif algo.startswith("W8A8_SQ") and algo.endswith("_PLUGIN") and plugins.smooth_quant_plugins:
        typed = ["smooth_quant_gemm", "rmsnorm_quantization", "layernorm_quantization"]
        plugins.quantize_per_token_plugin = plugins.quantize_tensor_plugin = True
    elif algo.startswith("W4A8_QSERVE"):
        typed = ["qserve_gemm", "rmsnorm_quantization"]
        plugins.quantize_per_token_plugin = True
    elif algo == "FP8_PER_CHANNEL_PER_TOKEN":
        typed = ["fp8_rowwise_gemm", "rmsnorm_quantization"]
        typed += ["layernorm_quantization"] if model.release.has_last_network else []
        plugins.quantize_per_token_plugin = plugins.quantize_tensor_plugin = True
    for name in typed:
        setattr(plugins, f"{name}_plugin", model.dtype)
