"""The config fields that each model family adds, with the defaults of TensorRT-LLM's config classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields

MAX_EXPERTS = 65536

_ROTARY_SCALING_NUMBERS = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")

FamilyFields = dict[str, Any]


def _switches(section: ConfigFields, **defaults: bool) -> FamilyFields:
    return {name: section.switch(name, default) for name, default in defaults.items()}


def _optional_numbers(section: ConfigFields, *names: str) -> FamilyFields:
    return {name: section.number(name, allow_zero=True) if section.has(name) else None for name in names}


def _rotary(section: ConfigFields) -> FamilyFields:
    scaling = None
    if section.has("rotary_scaling"):
        nested = section.section("rotary_scaling")
        scaling = dict(nested.data)
        kind = "rope_type" if nested.has("rope_type") and not nested.has("type") else "type"
        scaling[kind] = nested.text(kind, wanted=f"one of {', '.join(section.release.rotary_scaling_types)}").lower()
        scaling |= {name: nested.number(name) for name in _ROTARY_SCALING_NUMBERS if nested.has(name)}
    return {"rotary_base": section.number("rotary_base", 10000.0), "rotary_scaling": scaling}


def _moe(section: ConfigFields, normalization_mode: int = 1) -> FamilyFields:
    """The `moe` object, or the `moe_*` fields that stood for it before TensorRT-LLM 0.11."""
    moe, prefix = (section.section("moe"), "") if section.has("moe") else (section, "moe_")
    experts = moe.integer(f"{prefix}num_experts", 0, least=0, most=MAX_EXPERTS)
    top_k = moe.integer(f"{prefix}top_k", 0, least=0, most=MAX_EXPERTS)
    if (experts == 0) != (top_k == 0):
        wanted = "the number of experts that a token visits" if experts else f"0, or set {prefix}num_experts"
        raise moe.error(f"{prefix}top_k", wanted)
    mode_key = f"{prefix}normalization_mode"
    mode = moe.integer(mode_key, normalization_mode if prefix else 1, least=0, most=4)
    nested = section.section("moe")
    fields = {
        "num_experts": experts,
        "shared_expert_intermediate_size": nested.integer("shared_expert_intermediate_size", 0, least=0),
        "top_k": top_k,
        "normalization_mode": None if moe.data.get(mode_key, mode) is None else mode,
        "sparse_mixer_epsilon": nested.number("sparse_mixer_epsilon", 0.01, allow_zero=True),
        "tp_mode": nested.integer("tp_mode", 0, least=0),
        "device_limited_n_group": nested.integer("device_limited_n_group", 0, least=0),
        "device_limited_topk_group": nested.integer("device_limited_topk_group", 0, least=0),
        "device_limited_routed_scaling_factor": nested.number("device_limited_routed_scaling_factor", 1.0),
    }
    return {"moe": fields}


def _llama(section: ConfigFields) -> FamilyFields:
    return {
        **_switches(section, mlp_bias=False, attn_bias=False, residual_mlp=False),
        **_switches(section, disable_weight_only_quant_plugin=False, remove_duplicated_kv_heads=False),
        **_switches(section, fc_after_embed=False, use_input_layernorm_in_first_layer=True, use_last_layernorm=True),
        **_rotary(section),
        **_moe(section),
        "layer_idx_offset": section.integer("layer_idx_offset", 0, least=0),
        **(_multipliers(section) if "llama.multipliers" in section.release.converter_reads else {}),
    }


def _multipliers(section: ConfigFields) -> FamilyFields:
    """What Granite added to Llama's config."""
    names = ("embedding_multiplier", "attention_multiplier", "residual_multiplier", "output_multiplier_scale")
    return {**{name: section.number(name, 1.0) for name in names}, **_switches(section, has_partial_lora_mask=False)}


def _qwen(section: ConfigFields) -> FamilyFields:
    return {
        **_switches(section, mlp_bias=False, attn_bias=True),
        **_switches(section, disable_weight_only_quant_plugin=False, use_logn_attn=False),
        **_rotary(section),
        **_moe(section, normalization_mode=0),
        "num_labels": section.integer("num_labels", 1),
        **(_dense_blocks(section) if "qwen.mlp_only_layers" in section.release.converter_reads else {}),
    }


def _dense_blocks(section: ConfigFields) -> FamilyFields:
    """Which blocks of a Qwen MoE have no experts. The config keeps that, and the model does not look."""
    return {
        "mlp_only_layers": section.numbers("mlp_only_layers") if section.has("mlp_only_layers") else [],
        "decoder_sparse_step": section.integer("decoder_sparse_step", 1),
    }


def _gemma(section: ConfigFields) -> FamilyFields:
    return {**_switches(section, mlp_bias=False, attn_bias=False), **_rotary(section), "inter_layernorms": False}


def _gemma2(section: ConfigFields) -> FamilyFields:
    return {
        **_gemma(section),
        **_optional_numbers(section, "final_logit_softcapping", "attn_logit_softcapping"),
        "inter_layernorms": True,
        "query_pre_attn_scalar": section.number("query_pre_attn_scalar"),
    }


def _gemma3(section: ConfigFields) -> FamilyFields:
    pattern = "_sliding_window_pattern"  # It followed transformers, which once had no underscore there.
    return {
        **_gemma(section),
        **_optional_numbers(section, "final_logit_softcapping"),
        "inter_layernorms": True,
        "query_pre_attn_scalar": section.number("query_pre_attn_scalar"),
        pattern: section.integer(pattern[1:] if section.has(pattern[1:]) and not section.has(pattern) else pattern),
        "rope_local_base_freq": section.number("rope_local_base_freq"),
        "sliding_window": section.integer("sliding_window") if section.has("sliding_window") else None,
    }


def _gpt(section: ConfigFields) -> FamilyFields:
    return {
        **_switches(section, bias=True, apply_query_key_layer_scaling=False),
        **_switches(section, inner_layernorm=False, norm_before_bmm1=False),
        **_optional_numbers(section, "embedding_scale"),
        **_rotary(section),
        **_moe(section),
        "gpt_variant": section.text("gpt_variant", "gpt2"),
        "q_scaling": section.number("q_scaling", 1.0),
        "rotary_pct": section.number("rotary_pct", 1.0, allow_zero=True),
    }


def _falcon(section: ConfigFields) -> FamilyFields:
    norms = "num_ln_in_parallel_attn"
    return {
        **_switches(section, bias=False, parallel_attention=False, new_decoder_architecture=False),
        norms: section.integer(norms, most=2) if section.has(norms) else None,
        "rotary_base": section.number("rotary_base", 10000.0),
    }


_READERS: dict[str, Callable[[ConfigFields], FamilyFields]] = {
    "llama": _llama,
    "qwen": _qwen,
    "gemma": _gemma,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "phi3": _rotary,
    "gpt": _gpt,
    "falcon": _falcon,
}


def family_fields(family: str, section: ConfigFields) -> FamilyFields:
    return _READERS[family](section)
