"""Attention in TensorRT's own layers, for builds without the attention plugin. Input is always padded."""

from __future__ import annotations

import math

from trtllm_lens.backends.tensorrt.embedded.functional.compute import (
    activation,
    dequantize,
    matmul,
    quantize,
    softmax,
    where,
)
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import (
    concat,
    expand,
    halves,
    resized,
    sections,
    size_of,
    sizes,
    window,
)
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention_weights import AttentionWeights
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module

_HEADS_FIRST = (0, 2, 1, 3)  # Swaps [batch, token, head, size] and [batch, head, token, size].


def attend_with_layers(module: AttentionWeights, qkv: Value) -> Value:
    heads = module.heads
    if module.quantizer:
        raise unsupported(f"--gpt_attention_plugin disable with {module.config.quantization.quant_algo}")
    if heads.logn_scaling or heads.positions.kind not in ("rope_gpt_neox", "learned_absolute"):
        scheme = "use_logn_attn" if heads.logn_scaling else heads.positions.kind
        raise unsupported(f"--gpt_attention_plugin disable with {scheme}")
    past = module.net.inputs.get(f"past_key_value_{module.block}")
    if module.qkv.out_features != sum(heads.widths):
        problem = "Weight-only quantization pads the QKV GEMM here, and only the attention plugin can read that."
        raise module.failure(problem, "Use --gpt_attention_plugin auto.", "flag-conflict")
    if heads.queries % heads.keys:
        problem = f"A rank's {heads.queries} attention heads do not divide among its {heads.keys} KV heads."
        raise module.failure(problem, "Correct num_key_value_heads, or change tp_size.", "heads-not-divisible")
    parts = zip(sections(qkv, heads.widths), (heads.queries, heads.keys, heads.keys), strict=True)
    query, key, value = (part.reshape(0, 0, count, heads.size) for part, count in parts)
    if heads.positions.is_rotary:
        sines, cosines = _angles(module, heads, query, past)
        query, key = (_rotated(part, heads, sines, cosines) for part in (query, key))
    query, key, value = (part.permute(*_HEADS_FIRST) for part in (query, key, value))
    if past is not None:
        key, value = _extend_cache(module, past, key, value)
    if heads.queries // heads.keys > 1:
        key, value = (_repeated_heads(part, heads) for part in (key, value))

    scale = heads.q_scaling * heads.depth_scaling**2 * math.sqrt(heads.size)
    transposed_key = key.permute(0, 1, 3, 2)
    if module.traits.scores_in_float32:
        query, transposed_key = query.cast("float32"), transposed_key.cast("float32")
    scores = (
        matmul(query / scale, transposed_key) if heads.scales_query_first else matmul(query, transposed_key) / scale
    )
    if heads.softcap:
        scores = heads.softcap * activation(scores / heads.softcap, "TANH")
    weights = softmax(scores + _mask(module, query, key).cast(scores.dtype)).cast(value.dtype)
    return matmul(weights, value, wide=False).permute(*_HEADS_FIRST).reshape(0, 0, heads.widths[0])


def _angles(module: Module, heads: Heads, query: Value, past: Value | None) -> tuple[Value, Value]:
    """The table's rows for these tokens: from the start for a prompt, after the cached ones for a single token."""
    net, width = module.net, heads.positions.rotary_size(heads.size)
    table = module.context.parameters["embed_positions"].value.cast(query.dtype)
    tokens = size_of(query, 1)
    first = 0 if past is None else where(tokens > 1, tokens.like(0), size_of(past, 3))
    return halves(window(table, sizes(net, 0, first, 0), sizes(net, 1, tokens, width)), width)


def _rotated(x: Value, heads: Heads, sines: Value, cosines: Value) -> Value:
    width = heads.positions.rotary_size(heads.size)
    turning = window(x, (0, 0, 0, 0), resized(x, 3, width - heads.size))
    resting = window(x, (0, 0, 0, width), resized(x, 3, -width))
    sines, cosines = (concat([angles.reshape(0, 0, 1, width // 2)] * 2, 3) for angles in (sines, cosines))
    half = resized(turning, 3, -width // 2)
    first = window(turning, (0, 0, 0, 0), half)
    second = window(turning, sizes(x.net, 0, 0, 0, size_of(turning, 3) / 2), half)
    return concat([turning * cosines + concat([0 - second, first], 3) * sines, resting], 3)


def _extend_cache(module: AttentionWeights, past: Value, key: Value, value: Value) -> tuple[Value, Value]:
    net, heads, batch = module.net, module.heads, size_of(past, 0)
    scale = module.kv_scale.value if module.kv_scale else None
    if scale:
        past = dequantize(past, scale, key.dtype)
    past_shape = sizes(net, batch, heads.keys, size_of(past, 3), heads.size)
    past_key, past_value = (part.view(past_shape, 4) for part in halves(past, 2, axis=1))
    key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    entry_shape = sizes(net, batch, 1, heads.keys, size_of(key, 2), heads.size)
    present = concat([key.view(entry_shape, 5), value.view(entry_shape, 5)], 1)
    net.presents[module.block] = quantize(present, scale, module.config.kv_dtype) if scale else present
    return key, value


def _repeated_heads(x: Value, heads: Heads) -> Value:
    """Each KV head once for every query head that shares it."""
    net, copies = x.net, heads.queries // heads.keys
    batch, tokens = size_of(x, 0), size_of(x, 2)
    single = x.view(sizes(net, batch, heads.keys, 1, tokens, heads.size), 5)
    repeated = expand(single, resized(single, 2, copies - 1), 2)
    return repeated.view(sizes(net, batch, heads.keys * copies, tokens, heads.size), 4)


def _mask(module: Module, query: Value, key: Value) -> Value:
    """Minus infinity for padding and for later tokens, and zero elsewhere."""
    net, length = module.net, module.config.get("max_position_embeddings")
    queries, keys = size_of(query, 2), size_of(key, 2)
    triangle = net.table((1, 1, length, length), "float32")
    causal = window(triangle, sizes(net, 0, 0, keys - queries, 0), sizes(net, 1, 1, queries, keys))
    given = net.inputs["attention_mask"]
    batch, tokens = size_of(given, 0), size_of(given, 1)
    rows = expand(given.view(sizes(net, batch, 1, 1, tokens), 4), sizes(net, batch, 1, queries, tokens), 2)
    return where(rows.equals(0), causal.like(-math.inf), causal.like(0)) + causal
