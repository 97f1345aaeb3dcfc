"""What each family's converter makes of a Hugging Face config.

Each follows `from_hugging_face` in TensorRT-LLM's `models/FAMILY/config.py`, and keeps its omissions: the network to
draw is the one that would be built. `hf.reads` tells where a release has mended one.
"""

from __future__ import annotations

import math
from typing import Any

from trtllm_lens.backends.tensorrt.config.families import MAX_EXPERTS
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.releases import require
from trtllm_lens.spec.validation import MAX_LAYERS

Converted = dict[str, Any]

_KEEP_SCALES, _RENORMALIZE = 0, 1
_LONG_ROPE_FROM = 128000
_GLOBAL_EVERY = 6  # Gemma 3 has five blocks with a sliding window to each one without.
_PARTIAL_ROTARY = "phi3.partial_rotary_factor"


def _sizes(hf: HuggingFaceFields) -> Converted:
    """The sizes, and plain rotary positions, under the names that most families share."""
    heads = hf.integer("num_attention_heads")
    sizes = ("hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings")
    return {
        **{name: hf.integer(name) for name in sizes},
        "num_hidden_layers": hf.integer("num_hidden_layers", most=MAX_LAYERS),
        "num_attention_heads": heads,
        "num_key_value_heads": hf.integer("num_key_value_heads", heads),
        "position_embedding_type": "rope_gpt_neox",
        "rotary_base": hf.number("rope_theta", 10000.0),
    }


def _epsilon(hf: HuggingFaceFields, name: str) -> float:
    return hf.number(name, allow_zero=True)


def _experts(hf: HuggingFaceFields, count: str, normalization_mode: int | None) -> Converted:
    experts = hf.integer(count, 0, least=0, most=MAX_EXPERTS)
    top_k = hf.integer("num_experts_per_tok", most=experts) if experts else 0
    return {"num_experts": experts, "top_k": top_k, "normalization_mode": normalization_mode}


def _drop_switch(hf: HuggingFaceFields, name: str, instead: str, assumed: bool = False) -> None:
    if hf.switch(name, assumed) != assumed:
        hf.dropped(name, instead)


def _drop_head_dim(hf: HuggingFaceFields, fields: Converted, later_read: str = "") -> None:
    head_size = fields.get("head_size") or fields["hidden_size"] // fields["num_attention_heads"]
    if hf.optional_integer("head_dim") not in (None, head_size):
        hf.dropped("head_dim", f"heads of size {head_size}", later_read)


def _drop_rope_scaling(hf: HuggingFaceFields) -> None:
    if hf.rope_scaling():
        hf.dropped("rope_scaling", "unscaled rotary positions")


def _drop_partial_rotary(hf: HuggingFaceFields, name: str = "partial_rotary_factor", later_read: str = "") -> None:
    if hf.number(name, 1.0) != 1:
        hf.dropped(name, "rotary positions on the whole of each head", later_read)


def llama(hf: HuggingFaceFields) -> Converted:
    _drop_switch(hf, "mlp_bias", "no MLP biases")
    _drop_partial_rotary(hf)
    head_dim = hf.optional_integer("head_dim")
    fields = {
        **_sizes(hf),
        "head_size": hf.optional_integer("kv_channels") or head_dim,
        "hidden_act": hf.text("hidden_act"),
        "norm_epsilon": _epsilon(hf, "rms_norm_eps"),
        "attn_bias": hf.switch("bias") | hf.switch("attention_bias"),
        "rotary_scaling": hf.rope_scaling(),
        "residual_mlp": hf.switch("parallel_attn_mlp_res"),
        "moe": _experts(hf, "num_local_experts", None),
    }
    return fields | _multipliers(hf, fields) if hf.reads("llama.multipliers") else fields


def _multipliers(hf: HuggingFaceFields, fields: Converted) -> Converted:
    """Granite's scales. Its attention_multiplier stands in place of 1/√head_size, and TensorRT-LLM's comes on top."""
    head_size = fields["head_size"] or fields["hidden_size"] // fields["num_attention_heads"]
    attention = hf.number("attention_multiplier", 1.0)
    return {
        "embedding_multiplier": hf.number("embedding_multiplier", 1.0),
        "attention_multiplier": 1.0 if attention == 1 else attention * math.sqrt(head_size),
        "residual_multiplier": hf.number("residual_multiplier", 1.0),
        "output_multiplier_scale": 1 / hf.number("logits_scaling", 1.0),
    }


def mixtral(hf: HuggingFaceFields) -> Converted:
    return {**llama(hf), "hidden_act": "swiglu", "moe": _experts(hf, "num_local_experts", _RENORMALIZE)}


def granite_moe(hf: HuggingFaceFields) -> Converted:
    if hf.text("position_embedding_type", "rope").lower() != "rope":
        hf.dropped("position_embedding_type", "rotary positions")
    return mixtral(hf)


def qwen2(hf: HuggingFaceFields, has_bias: bool = True) -> Converted:
    head_dim = hf.optional_integer("head_dim") if hf.reads("qwen.head_dim") else None
    fields = {
        **_sizes(hf),
        "qwen_type": "qwen2",
        "head_size": hf.optional_integer("kv_channels") or head_dim,
        "attn_bias": has_bias,
        "hidden_act": hf.text("hidden_act"),
        "norm_epsilon": _epsilon(hf, "rms_norm_eps"),
        "rotary_scaling": hf.rope_scaling(),
        "seq_length": hf.integer("seq_length", 8192),
        "use_logn_attn": hf.switch("use_logn_attn"),
        "moe": _experts(hf, "num_experts", _KEEP_SCALES),
        "moe_intermediate_size": hf.integer("moe_intermediate_size", 0, least=0),
        "moe_shared_expert_intermediate_size": hf.integer("shared_expert_intermediate_size", 0, least=0),
    }
    _drop_head_dim(hf, fields, "qwen.head_dim")
    _drop_partial_rotary(hf)
    for name in ("qkv_bias", "attention_bias"):
        _drop_switch(hf, name, f"{'a' if has_bias else 'no'} bias on the QKV projection", assumed=has_bias)
    return fields


def qwen(hf: HuggingFaceFields) -> Converted:
    _drop_switch(hf, "scale_attn_weights", "scaled attention scores", assumed=True)
    _drop_partial_rotary(hf, "rotary_pct")
    return {**qwen2(hf), "qwen_type": "qwen"}


def qwen3(hf: HuggingFaceFields) -> Converted:
    return {**qwen2(hf, has_bias=False), "qwen_type": "qwen3"}


def _qwen_experts(hf: HuggingFaceFields) -> Converted:
    _drop_switch(hf, "norm_topk_prob", "expert weights that are not renormalized")
    step = hf.integer("decoder_sparse_step", 1)
    dense = hf.numbers("mlp_only_layers") if hf.has("mlp_only_layers") else []
    for name, is_set in (("decoder_sparse_step", step != 1), ("mlp_only_layers", dense)):
        if is_set:
            hf.dropped(name, "experts in every block")
    kept = {"decoder_sparse_step": step, "mlp_only_layers": dense} if hf.reads("qwen.mlp_only_layers") else {}
    return {"hidden_act": "swiglu", **kept}


def qwen2_moe(hf: HuggingFaceFields) -> Converted:
    return {**qwen2(hf), **_qwen_experts(hf), "qwen_type": "qwen2_moe"}


def qwen3_moe(hf: HuggingFaceFields) -> Converted:
    return {**qwen3(hf), **_qwen_experts(hf), "qwen_type": "qwen3_moe"}


def gemma(hf: HuggingFaceFields) -> Converted:
    if hf.text("hidden_act").lower() == "gelu_pytorch_tanh":
        hf.remark(
            "TensorRT-LLM does not fuse gate and up under hidden_act gelu_pytorch_tanh, which transformers 5 saves in "
            'place of gelu. It computes both alike, so set "hidden_act": "gelu" to have --use_fused_mlp take effect.'
        )
    return _gemma(hf)


def _gemma(hf: HuggingFaceFields) -> Converted:
    fields = {
        **_sizes(hf),
        "head_size": hf.integer("head_dim"),
        "hidden_act": hf.text("hidden_act", "gelu"),  # Later Gemmas lack it, and get TensorRT-LLM's default.
        "norm_epsilon": _epsilon(hf, "rms_norm_eps"),
    }
    if not hf.text("hidden_activation", "gelu").lower().startswith("gelu"):
        hf.dropped("hidden_activation", f"the activation {fields['hidden_act']}")
    if not hf.reads("gemma.rope_theta") and fields.pop("rotary_base") != 10000:
        hf.dropped("rope_theta", "a rotary base of 10000", "gemma.rope_theta")
    _drop_switch(hf, "use_bidirectional_attention", "causal attention")
    _drop_rope_scaling(hf)
    _drop_switch(hf, "attention_bias", "no attention biases")
    return fields


def gemma2(hf: HuggingFaceFields) -> Converted:
    caps = ("attn_logit_softcapping", "final_logit_softcapping")
    return {
        **_gemma(hf),
        **{name: hf.number(name, allow_zero=True) for name in caps if hf.has(name)},
        "query_pre_attn_scalar": hf.number("query_pre_attn_scalar"),
    }


def gemma3(hf: HuggingFaceFields) -> Converted:
    pattern = hf.integer("sliding_window_pattern", hf.integer("_sliding_window_pattern", _GLOBAL_EVERY))
    if hf.has("layer_types"):
        is_global = [kind == "full_attention" for kind in hf.texts("layer_types")]
        if is_global != [(block + 1) % pattern == 0 for block in range(len(is_global))]:
            hf.dropped("layer_types", f"the global RoPE base in one block of every {pattern}")
    if hf.number("attn_logit_softcapping", 0, allow_zero=True):
        hf.dropped("attn_logit_softcapping", "no soft cap on the attention scores")
    cap = "final_logit_softcapping"
    return {
        **_gemma(hf),
        cap: hf.number(cap, allow_zero=True) if hf.has(cap) else None,
        "query_pre_attn_scalar": hf.number("query_pre_attn_scalar"),
        "rope_local_base_freq": hf.number("rope_local_base_freq"),
        "sliding_window": hf.integer("sliding_window"),
        "_sliding_window_pattern": pattern,
    }


def phi3(hf: HuggingFaceFields) -> Converted:
    activation = hf.text("hidden_act").lower()
    fields = {
        **_sizes(hf),
        "hidden_act": "swiglu" if activation == "silu" else activation,
        "norm_epsilon": _epsilon(hf, "rms_norm_eps"),
    }
    _drop_head_dim(hf, fields)
    share = hf.number("partial_rotary_factor", 1.0)
    if hf.reads(_PARTIAL_ROTARY):
        fields["rotary_pct"] = share
    else:
        _drop_partial_rotary(hf, later_read=_PARTIAL_ROTARY)
    _drop_switch(hf, "attention_bias", "no attention biases")
    _drop_switch(hf, "mlp_bias", "no MLP biases")
    _drop_switch(hf, "lm_head_bias", "no bias on the logits")
    original = "original_max_position_embeddings"
    trained_length = hf.integer(original)
    if fields["max_position_embeddings"] < _LONG_ROPE_FROM:
        _drop_rope_scaling(hf)
        return fields
    if share != 1:  # LongRoPE has a factor for each rotated pair, so this is too few for a whole head.
        what = f"{hf.origin}: LongRoPE with {hf.prefix}partial_rotary_factor, as in Phi-4-mini,"
        require(hf.release, what, lambda release: _PARTIAL_ROTARY in release.converter_reads)
    scaling = hf.require_rope_scaling("short_factor", "long_factor")
    return {
        **fields,
        "position_embedding_type": "long_rope",
        original: scaling.get(original, trained_length) if original in hf.defaulted else trained_length,
        "longrope_scaling_short_factors": scaling["short_factor"],
        "longrope_scaling_long_factors": scaling["long_factor"],
    }


def gpt2(hf: HuggingFaceFields) -> Converted:
    _drop_switch(hf, "scale_attn_weights", "scaled attention scores", assumed=True)
    _drop_switch(hf, "scale_attn_by_inverse_layer_idx", "the same attention scale in every block")
    _drop_switch(hf, "add_cross_attention", "no cross attention")
    return {
        "gpt_variant": "gpt2",
        "vocab_size": hf.integer("vocab_size"),
        "hidden_size": hf.integer("n_embd"),
        "intermediate_size": hf.optional_integer("n_inner"),
        "num_hidden_layers": hf.integer("n_layer", most=MAX_LAYERS),
        "num_attention_heads": hf.integer("n_head"),
        "max_position_embeddings": hf.integer("n_positions"),
        "hidden_act": hf.text("activation_function"),
        "norm_epsilon": _epsilon(hf, "layer_norm_epsilon"),
        "bias": hf.switch("bias", True),
        "apply_query_key_layer_scaling": hf.switch("apply_query_key_layer_scaling"),
    }


def starcoder(hf: HuggingFaceFields) -> Converted:
    _drop_switch(hf, "multi_query", "one KV head", assumed=True)
    hf.pass_over("num_key_value_heads")  # transformers 5 derives it from multi_query.
    return {**gpt2(hf), "gpt_variant": "starcoder", "num_key_value_heads": 1}


def starcoder2(hf: HuggingFaceFields) -> Converted:
    if not hf.text("hidden_act").lower().startswith("gelu"):
        hf.dropped("hidden_act", "GELU")
    fields = {
        **_sizes(hf),
        "gpt_variant": "starcoder2",
        "hidden_act": "gelu",
        "norm_epsilon": _epsilon(hf, "norm_epsilon"),
        "bias": hf.switch("use_bias"),
        "rotary_pct": hf.number("partial_rotary_factor", 1.0),
    }
    _drop_head_dim(hf, fields)
    _drop_rope_scaling(hf)
    return fields


def falcon(hf: HuggingFaceFields) -> Converted:
    if hf.text("activation", "gelu").lower() != "gelu":
        hf.dropped("activation", "GELU")
    _drop_rope_scaling(hf)
    hf.pass_over("num_key_value_heads")  # transformers 5 derives it from the fields below.
    heads, kv_heads = hf.integer("num_attention_heads"), hf.optional_integer("num_kv_heads")
    # The first Falcon-40B configs have no field for their block's form, only a model type of their own.
    is_new = hf.switch("new_decoder_architecture") or hf.text("model_type", "falcon").lower() == "refinedweb"
    return {
        "vocab_size": hf.integer("vocab_size"),
        "hidden_size": hf.integer("hidden_size"),
        "intermediate_size": hf.optional_integer("ffn_hidden_size"),
        "num_hidden_layers": hf.integer("num_hidden_layers", most=MAX_LAYERS),
        "num_attention_heads": heads,
        "num_key_value_heads": 1 if hf.switch("multi_query") and not is_new else kv_heads,
        "max_position_embeddings": hf.integer("max_position_embeddings"),
        "position_embedding_type": "alibi_with_scale" if hf.switch("alibi") else "rope_gpt_neox",
        "rotary_base": hf.number("rope_theta", 10000.0),
        "norm_epsilon": _epsilon(hf, "layer_norm_epsilon"),
        "bias": hf.switch("bias"),
        "parallel_attention": hf.switch("parallel_attn"),
        "num_ln_in_parallel_attn": hf.optional_integer("num_ln_in_parallel_attn"),
        "new_decoder_architecture": is_new,
    }
