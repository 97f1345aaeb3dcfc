"""A build's resolved settings by name, and which of them the models of time and memory follow."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.base import Setting
from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES, BuildConfig
from trtllm_lens.backends.tensorrt.config.effects import flat_settings
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.spec.deployment import DEFAULT_KV_FRACTION, KV_FRACTION

# These steer a run, repeat another setting, or are filled in from the machine or from a table by one front end alone.
_LEFT_OUT = (
    *("dry_run", "visualize_network", "dtype", "paged_kv_cache", "explicitly_disable_gemm_plugin"),
    *("cluster_key", "cluster_info", "trtllm_modules_to_hf_modules"),
)
# The build works these out where they are left open. The plugins follow from the checkpoint.
_FILLED_IN = frozenset(
    (
        *("opt_num_tokens", "max_input_len", "nccl_plugin", "paged_state", "fp8_rowwise_gemm_plugin"),
        *("weight_only_quant_matmul_plugin", "weight_only_groupwise_quant_matmul_plugin", "qserve_gemm_plugin"),
        *("smooth_quant_gemm_plugin", "layernorm_quantization_plugin", "rmsnorm_quantization_plugin"),
        *("quantize_per_token_plugin", "quantize_tensor_plugin"),
    )
)
# The figures follow these through the layers, the tensors' sizes or the cache. The others choose among kernels for
# the same work, or act in the engine's build or at run time.
_MODELLED = frozenset(
    (
        *("max_batch_size", "max_num_tokens", "max_seq_len", "max_input_len", "tokens_per_block", "kv_cache_type"),
        *("reduce_fusion", "use_fused_mlp", "gemm_swiglu_plugin", "norm_quant_fusion", "fuse_fp4_quant"),
        *("pp_reduce_scatter", "gather_context_logits", "max_prompt_embedding_table_size", "nccl_plugin"),
    )
)
_MODE_NAMES = {number: name for name, number in SPECULATIVE_MODES.items()}


def settings_of(build: Build) -> dict[str, Setting]:
    """A network does not record what the user chose, so a setting counts as chosen where it is not the default."""
    if build.unread or not build.build_config:
        return {}
    settings = {name: Setting(value, repr(value), is_modelled=True) for name, value in _of_the_checkpoint(build)}
    fraction = build.cache.fraction
    settings[KV_FRACTION] = Setting(fraction, repr(fraction), DEFAULT_KV_FRACTION, is_modelled=True)
    defaults = flat_settings(BuildConfig().all_settings()) | dict(build.release.plugin_defaults)
    for name, stored in flat_settings(build.build_config).items():
        if name not in (*_LEFT_OUT, *settings):
            value, default = _one_spelling(build, name, stored), defaults.get(name)
            is_open = value == default or (name in _FILLED_IN and name not in build.given)
            settings[name] = Setting(value, "" if is_open else repr(value), default, name in _MODELLED)
    return settings


def _of_the_checkpoint(build: Build) -> list[tuple[str, Any]]:
    layout, checkpoint = build.parallelism, build.checkpoint
    return [
        *((name, getattr(layout, name)) for name in ("tp_size", "pp_size", "cp_size")),
        ("moe_ep_size", layout.expert_split[1]),
        ("kv_cache_quant_algo", build.quantization.kv_cache_algo or None),
        ("group_size", build.quantization.group_size if build.quantization.algo else None),
        ("logits_dtype", build.model_config.get("logits_dtype") or "float32"),
        ("use_parallel_embedding", checkpoint.use_parallel_embedding),
        ("embedding_sharding_dim", checkpoint.embedding_sharding_dim),
    ]


def _one_spelling(build: Build, name: str, value: Any) -> Any:
    """Of the ways in which users and releases write the same thing."""
    if name.endswith("_plugin") and value == build.checkpoint.dtype:
        return "auto"
    if name == "kv_cache_type" and isinstance(value, str):
        return value.lower()
    if name == "speculative_decoding_mode" and isinstance(value, int):
        return _MODE_NAMES.get(value)
    if name == "lora_target_modules" and isinstance(value, list):
        return sorted(map(str, value))
    return value
