"""Attention as TensorRT-LLM's GPTAttention plugin: RoPE, the KV cache, the scores and their softmax in one layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention_weights import AttentionWeights
from trtllm_lens.backends.tensorrt.embedded.layers.positions import long_rope_scale
from trtllm_lens.backends.tensorrt.embedded.places import Place
from trtllm_lens.backends.tensorrt.embedded.quant_modes import quant_mode
from trtllm_lens.backends.tensorrt.embedded.quantization.fp4 import FP4_MAX
from trtllm_lens.dtypes import TYPE_IDS

_CAUSAL_MASK = 1

# The plugin finds its inputs by position. Those that a build lacks are left out (gptAttentionPlugin.h, IdxEntry).
_REQUEST_INPUTS = (
    "sequence_length",
    "host_past_key_value_lengths",
    "host_max_attention_window_sizes",
    "host_sink_token_length",
    "context_lengths",
    "cache_indirection",
    "host_request_types",
    "kv_cache_block_offsets",
    "host_kv_cache_block_offsets",
    "host_kv_cache_pool_pointers",
    "host_kv_cache_pool_mapping",
)
_DRAFT_INPUTS = (
    "spec_decoding_generation_lengths",
    "spec_decoding_packed_mask",
    "spec_decoding_position_offsets",
    "spec_decoding_use",
)

# The fields of features that no embedded family has: vision tokens, block sparsity, cross attention, latent attention.
_UNUSED_FEATURES = {
    "vision_start": -1,
    "vision_length": -1,
    "unfuse_qkv_gemm": 0,
    "block_sparse_block_size": 64,
    "block_sparse_homo_head_pattern": 0,
    "block_sparse_num_local_blocks": 16,
    "block_sparse_vertical_stride": 8,
    "do_cross_attention": 0,
    "max_distance": 0,
    "has_full_attention_mask": 0,
    "is_mla_enabled": 0,
    "q_lora_rank": 0,
    "kv_lora_rank": 0,
    "qk_nope_head_dim": 0,
    "qk_rope_head_dim": 0,
    "v_head_dim": 0,
    "skip_attn": 0,
}


def attend_with_plugin(module: AttentionWeights, qkv: Value, bias: Value | None = None) -> Value:
    net, parameters, quantization = module.net, module.context.parameters, module.config.quantization
    given = net.inputs
    drafts = _DRAFT_INPUTS[0] in given
    takes_fp8 = quantization.quant_algo in module.traits.fp8_attention_algos
    if module.plugins.use_fp8_context_fmha and not takes_fp8 and not module.quantizer:
        fix = "Use --use_fp8_context_fmha disable, or quantize the model to FP8."
        raise module.failure("--use_fp8_context_fmha needs an FP8 model.", fix, "flag-conflict")
    if module.plugins.fuse_fp4_quant and not module.fp4_scale:
        problem = f"--fuse_fp4_quant hands FP4 to {module.dense.path}, which is not quantized with NVFP4."
        raise module.failure(problem, "Use --fuse_fp4_quant disable.", "flag-conflict")
    if module.fp4_scale and module.plugins.gemm_plugin != "nvfp4" and not module.plugins.gemm_allreduce_plugin:
        problem = "With --fuse_fp4_quant, attention's output has a layout that only a GEMM plugin reads."
        raise module.failure(problem, "Use --gemm_plugin nvfp4, or --fuse_fp4_quant disable.", "flag-conflict")
    if drafts and module.quantizer:
        problem = f"Speculative decoding does not work with {quantization.quant_algo}."
        raise module.failure(problem, "Remove --max_draft_len, or use another quant_algo.", "flag-conflict")
    tables = [name for name in module.heads.positions.tables if name in parameters]
    long_tables = [] if module.quantizer else [f"long_rope_{name}" for name in tables]
    inputs = [
        qkv,
        *map(given.get, _REQUEST_INPUTS),
        given.get(f"past_key_value_{module.block}"),
        *(_cache_scales(module) if "cache_indirection" in given else ()),
        *_output_scales(module),
        *(parameters[name].value for name in tables),
        module.alibi_slopes.value.cast(_slope_type(module)) if module.alibi_slopes else None,
        given.get("host_context_lengths"),
        bias,
        *map(given.get, _DRAFT_INPUTS),
        *(parameters[name].value for name in long_tables if name in parameters),
        given["host_runtime_perf_knobs"],
        given["host_context_progress"],
        module.logn_scaling.value if module.logn_scaling else None,
    ]
    fields = {
        **_head_fields(module),
        **_position_fields(module),
        **_build_fields(module, drafts),
        "qkv_bias_enabled": int(bias is not None),
        **_UNUSED_FEATURES,
    }
    context, *more = net.plugin("GPTAttention", fields, inputs)
    if module.fp4_scale:
        context = Scaled(context, more.pop(0))
    if more:
        net.presents[module.block] = more[0]
    return context


def _cache_scales(module: AttentionWeights) -> Iterator[Value]:
    """Into a quantized KV cache, and out of it."""
    if module.kv_scale:
        yield module.kv_reciprocal.value if module.kv_reciprocal else 1.0 / module.kv_scale.value
        yield module.kv_scale.value


def _output_scales(module: AttentionWeights) -> Iterator[Value]:
    """For output in FP8, and in FP4. The FP8 scale of an NVFP4 model is derived from its FP4 one."""
    if module.output_scale:
        is_fp4 = module.config.quantization.quant_algo == "NVFP4" or module.plugins.gemm_plugin == "nvfp4"
        yield module.output_scale.value / FP4_MAX if is_fp4 else module.output_scale.value
    if module.fp4_scale:
        yield module.fp4_scale.value


def _slope_type(module: AttentionWeights) -> str:
    """ALiBi slopes take the type of the attention's input, and float16 where that is int8."""
    if module.quantizer:
        return "float16" if module.quantizer.dtype == "int8" else module.quantizer.dtype
    return module.config.dtype


def _head_fields(module: AttentionWeights) -> dict[str, Any]:
    mapping, heads, traits = module.mapping, module.heads, module.traits
    all_keys = module.config.num_key_value_heads
    return {
        "layer_idx": heads.cache_index,
        "num_heads": heads.queries,
        "num_kv_heads": heads.keys,
        **({} if traits.has_dynamic_cache_pools else {"layer_idx_in_cache_pool": heads.cache_index}),
        **({"num_kv_heads_origin": all_keys} if traits.attention_knows_all_kv_heads else {}),
        "head_size": heads.size,
        "unidirectional": 1,
        "mask_type": _CAUSAL_MASK,
        "q_scaling": float(heads.q_scaling * heads.depth_scaling),
        "attn_logit_softcapping_scale": float(heads.softcap),
        "tp_size": mapping.tp_size,
        "tp_rank": Place.TP_RANK if heads.tells_tp_rank else 0,
        "cp_size": mapping.cp_size if heads.context_parallel else 1,
        "cp_rank": Place.CP_RANK if heads.context_parallel else 0,
        "cp_group": Place.CP_GROUP if heads.context_parallel else 0,
    }


def _position_fields(module: AttentionWeights) -> dict[str, Any]:
    heads, positions, release = module.heads, module.heads.positions, module.config.release
    scale = 1.0 if module.quantizer else long_rope_scale(module.config)
    return {
        "position_embedding_type": release.position_embedding_types.index(positions.kind),
        "rotary_embedding_dim": positions.rotary_size(heads.size),
        "rotary_embedding_base": float(positions.base),
        "rotary_embedding_scale_type": release.rotary_scaling_types.index(positions.scaling_type),
        "rotary_embedding_scale": positions.scaling_factor,
        "rotary_embedding_short_m_scale": scale,
        "rotary_embedding_long_m_scale": scale,
        "rotary_embedding_max_positions": module.config.max_position_embeddings,
        "rotary_embedding_original_max_positions": positions.original_length,
        "use_logn_scaling": int(heads.logn_scaling),
    }


def _build_fields(module: AttentionWeights, drafts: bool) -> dict[str, Any]:
    build, plugins = module.context.build, module.plugins
    lookahead = build.speculative_decoding_mode == SPECULATIVE_MODES["lookahead_decoding"]
    return {
        "type_id": TYPE_IDS[plugins.dtype_of("gpt_attention_plugin") or plugins.dtype],
        "context_fmha_type": 2 if plugins.bert_context_fmha_fp32_acc else int(plugins.context_fmha),
        "use_paged_context_fmha": int(plugins.use_paged_context_fmha),
        "use_fp8_context_fmha": int(plugins.use_fp8_context_fmha),
        **({"fuse_fp4_quant": int(plugins.fuse_fp4_quant)} if module.traits.attention_can_output_fp4 else {}),
        "remove_input_padding": int(plugins.remove_input_padding),
        "max_context_length": build.max_input_len,
        "use_cache": int(build.kv_cache_type != "DISABLED"),
        "paged_kv_cache": int(build.kv_cache_type == "PAGED"),
        "tokens_per_block": plugins.tokens_per_block,
        "kv_cache_quant_mode": int(quant_mode(module.config.quantization)),
        "pos_shift_enabled": int(plugins.streamingllm),
        "dense_context_fmha": int(plugins.streamingllm),
        "is_spec_decoding_enabled": int(drafts),
        "spec_decoding_is_generation_length_variable": int(drafts and lookahead),
        "spec_decoding_max_generation_length": build.max_draft_len + 1 if drafts else int(not module.quantizer),
    }
