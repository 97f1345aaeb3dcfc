"""What the attention plugin and its kernels refuse (gptAttentionCommon.cpp, unless another file is named)."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.calls import Call, readable
from trtllm_lens.backends.tensorrt.rules.hardware import WITHOUT_FP8_FMHA, fallback_finding
from trtllm_lens.ops.fields import FP8_QDQ, INT4_WEIGHTS, NVFP4
from trtllm_lens.ops.plugins.attention import HEAD_SIZES, LATENT_SIZES, DecoderAttentionFields
from trtllm_lens.printable import either
from trtllm_lens.results import Finding
from trtllm_lens.spec.deployment import Change

_SOFTCAPPED_HEAD_SIZES = (128, 256)

_ALGO_BITS = {"FP8": FP8_QDQ, "W4A8_AWQ": INT4_WEIGHTS, "NVFP4": NVFP4}

_WITHOUT_PLUGIN = Change(gpt_attention_plugin=None, remove_input_padding=False, kv_cache_type="CONTINUOUS")
_WITHOUT_PAGED_FMHA = (
    Change(use_paged_context_fmha=False),
    Change(use_paged_context_fmha=False, use_fp8_context_fmha=False),
)


def check_attention(call: Call) -> Iterator[Finding]:
    if isinstance(call.fields, DecoderAttentionFields):
        for rule in (_heads, _fused, _paged, _latent):
            yield from readable(rule(call, call.fields))


def _heads(call: Call, fields: DecoderAttentionFields) -> Iterator[Finding]:
    size = fields.head_size
    if fields.is_mla_enabled or not size:
        return
    if size not in HEAD_SIZES and (fields.use_cache or size not in fields.release.kernels.context_head_sizes):
        message = f"The head size is {size}, but the attention kernels take only {', '.join(map(str, HEAD_SIZES))}."
        yield call.finding("head-size", "error", message, "Do without the plugin.", _WITHOUT_PLUGIN)
    elif fields.attn_logit_softcapping_scale > 0 and size not in _SOFTCAPPED_HEAD_SIZES:
        message = f"The head size is {size}, but the kernels that soft-cap attention logits take only 128 and 256."
        yield call.finding("head-size", "error", message, "Use a model with one of those head sizes.", _WITHOUT_PLUGIN)
    elif fields.asks_fmha and fields.rotary_embedding_dim % 8:  # unfusedAttentionKernels_2_template.h
        message = f"RoPE covers {fields.rotary_embedding_dim} values of a head, but context FMHA needs a multiple of 8."
        yield call.finding("rotary-size", "error", message, "Use --context_fmha disable.", Change(context_fmha=False))
    if fields.num_kv_heads and fields.num_heads % fields.num_kv_heads:  # fmhaRunner.cpp
        message = f"{fields.num_heads} query heads cannot share {fields.num_kv_heads} KV heads evenly."
        yield call.finding("head-groups", "error", message, "Check num_key_value_heads and tp_size.")


def _in_fp8_model(fields: DecoderAttentionFields) -> bool:
    return any(fields.kv_cache_quant_mode & _ALGO_BITS[algo] for algo in fields.release.kernels.fp8_fmha_algos)


def _fused(call: Call, fields: DecoderAttentionFields) -> Iterator[Finding]:
    fix = "Use --use_fp8_context_fmha disable."
    if fields.use_fp8_context_fmha and not _in_fp8_model(fields):  # layers/attention.py
        message = f"use_fp8_context_fmha needs a model with quant_algo {either(fields.release.kernels.fp8_fmha_algos)}."
        yield call.finding("fp8-fmha", "error", message, fix, *WITHOUT_FP8_FMHA)
    elif fields.use_fp8_context_fmha and not fields.asks_fmha:
        message = "use_fp8_context_fmha needs context_fmha, on a float16 or bfloat16 model."
        yield call.finding("fp8-fmha", "error", message, fix, *WITHOUT_FP8_FMHA, Change(context_fmha=True))
    elif fields.context_fmha_type and not fields.runs_fmha and not fields.is_mla_enabled:
        if fields.asks_fmha:
            cause = f"head size {fields.head_size}"
        else:
            cause = "float32" if fields.type_id == "float32" else "relative positions"
        yield replace(fallback_finding(call.module, f"for {cause}"), layers=call.layers)


def _paged(call: Call, fields: DecoderAttentionFields) -> Iterator[Finding]:
    size = fields.tokens_per_block
    if not fields.paged_kv_cache:
        return
    if size & (size - 1):  # kvCacheUtils.h
        message = f"tokens_per_block is {size}, but the paged KV cache needs a power of 2."
        below = 1 << size.bit_length() >> 1
        nearest = (Change(tokens_per_block=other) for other in (below, 2 * below) if 1 < other < 2**31)
        yield call.finding("tokens-per-block", "error", message, "Use --tokens_per_block 64.", *nearest)
    if not (fields.use_paged_context_fmha and fields.asks_fmha):
        return
    fix = "Use --use_paged_context_fmha disable."
    if fields.kv_dtype == "int8":
        message = "Paged context FMHA cannot read an INT8 KV cache."
        yield call.finding("paged-fmha-kv-type", "error", message, fix, *_WITHOUT_PAGED_FMHA)
    elif fields.kv_dtype == "fp8" and not _in_fp8_model(fields):
        algos = either(fields.release.kernels.fp8_fmha_algos)
        message = f"Paged context FMHA reads an FP8 KV cache only in a model with quant_algo {algos}."
        yield call.finding("paged-fmha-kv-type", "error", message, fix, *_WITHOUT_PAGED_FMHA)
    if fields.pos_shift_enabled:
        message = "Paged context FMHA fails at run time as soon as streamingllm is given sink tokens."
        yield call.finding("paged-fmha-streaming", "warning", message, fix, _WITHOUT_PAGED_FMHA[0])


def _latent(call: Call, fields: DecoderAttentionFields) -> Iterator[Finding]:
    if not fields.is_mla_enabled:
        return
    if (sizes := (fields.kv_lora_rank, fields.qk_rope_head_dim)) != LATENT_SIZES:
        message = (
            f"kv_lora_rank is {sizes[0]} and qk_rope_head_dim {sizes[1]}, "
            f"but latent attention takes only {LATENT_SIZES[0]} and {LATENT_SIZES[1]}."
        )
        yield call.finding("latent-attention", "error", message, "Use a model with those sizes.")
        return
    needed = {
        "bfloat16": (fields.type_id == "bfloat16", Change(dtype="bfloat16")),  # fmha_cubin.h has no other type.
        "context FMHA": (fields.context_fmha_type, Change(context_fmha=True)),
        "a paged KV cache": (fields.paged_kv_cache, Change(kv_cache_type="PAGED")),
        "packed input": (fields.remove_input_padding, Change(remove_input_padding=True)),
    }
    if lacking := {name: settings for name, (has, settings) in needed.items() if not has}:
        names = " and ".join(lacking)
        message = f"Latent attention works only with {names}."
        change = functools.reduce(Change.then, lacking.values())
        yield call.finding("latent-attention", "error", message, f"Build with {names}.", change)
