"""What one rank of an engine holds on its GPU. See docs/checks.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.activations import batch_of, estimate_activations, input_shape, scratch_of
from trtllm_lens.backends.tensorrt.buffers import logits_of, runtime_buffers
from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.dims import largest_shape
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.totals import totals
from trtllm_lens.ops import UNKNOWN_OPERATOR, FieldError, operator_of
from trtllm_lens.ops.plugins.attention import DecoderAttentionFields
from trtllm_lens.results import CachePool, Memory, MemoryPart


def measure_memory(facts: Facts, calls: Sequence[Call], build: Build) -> Memory:
    cache, logits = _kv_cache(facts, calls), logits_of(facts)
    gathers = bool(build.flags and build.flags.gather_context_logits)
    memory = Memory(
        rank=0,  # Identical ranks share it, and `review` gives each its number.
        weights_bytes=totals(facts).weight_bytes,
        kv_bytes_per_token=cache[0] if cache else None,
        kv_tokens_at_max=cache[1] if cache else None,
        kv_bytes_at_max=math.prod(cache) if cache else None,
        logits_bytes=0 if logits is None else facts.largest_bytes(logits),
        pools=(CachePool(None, cache[0]),) if cache and cache[0] else (),
        state_bytes=_state_bytes(calls) * batch_of(facts) * build.parallelism.pp_size,
        buffers=tuple(runtime_buffers(facts, build)),
        logits_settings=("gather_context_logits", "max_num_tokens") if gathers else ("max_batch_size",),
    )
    return with_activations(memory, facts, calls)


def with_activations(memory: Memory, facts: Facts, calls: Sequence[Call]) -> Memory:
    """The same rank, with the activations that it has if these are its calls."""
    sizes = [scratch_of(facts, call) for call in calls]
    by_layer = {index: size for call, size in zip(calls, sizes, strict=True) for index in call.layers}
    causes = ((size, call.fields.scratch_cause) for call, size in zip(calls, sizes, strict=True) if size)
    named = (MemoryPart(cause[0], size, cause[1]) for size, cause in causes if cause)
    scratch = max(named, key=lambda part: part.bytes, default=None)
    return replace(memory, activation_bytes=estimate_activations(facts, by_layer), scratch=scratch)


def _state_bytes(calls: Sequence[Call]) -> int:
    """For one request."""
    total = 0
    for call in calls:
        with suppress(FieldError):  # `find_calls` has named the field.
            total += len(call.layers) * call.fields.state(DTYPE_BITS[call.input_dtype] // 8)
    return total


def _kv_cache(facts: Facts, calls: Sequence[Call]) -> tuple[int, int] | None:
    """The bytes of one token's keys and values in all blocks, and the most tokens that the profiles allow."""
    attention = [(len(call.layers), call.fields) for call in calls if isinstance(call.fields, DecoderAttentionFields)]
    if attention:
        try:
            bits = sum(count * fields.kv_values * DTYPE_BITS[fields.kv_dtype] for count, fields in attention)
        except FieldError:
            return None
        return bits // 8, math.prod(input_shape(facts, "cache_indirection")) if bits else 0

    bits = tokens = 0
    for index in facts.inputs:
        tensor = facts.network.tensors[index]
        if tensor.name.startswith("past_key_value") and len(shape := largest_shape(facts.dims[index])) == 5:
            sequences, pair, heads, length, head_size = shape
            bits += pair * heads * head_size * DTYPE_BITS[tensor.dtype]
            tokens = max(tokens, sequences * length)
    if not bits and any(operator_of(facts.network.layers[index]) is UNKNOWN_OPERATOR for index in facts.compute):
        return None  # It may be an attention.
    return bits // 8, tokens
