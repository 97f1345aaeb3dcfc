"""The build's limits against the model's, against each other, and against 32-bit indices."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec.structs import asdict

from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.backends.tensorrt.config.resolve import rope_length_factor
from trtllm_lens.backends.tensorrt.deployment import Build, Flags
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.dims import largest_shape, volume
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block
from trtllm_lens.ops.plugins.attention import DecoderAttentionFields
from trtllm_lens.ops.sizes import Dim, Dims
from trtllm_lens.results import Finding
from trtllm_lens.spec.deployment import Change

INT32_MAX = 2**31 - 1


def check_lengths(build: Build, flags: Flags) -> Iterator[Finding]:
    yield from _positions(build, flags)
    if flags.remove_input_padding and flags.max_num_tokens:
        yield from _prompts(build, flags)
        yield from _batch(flags)


def _positions(build: Build, flags: Flags) -> Iterator[Finding]:
    checkpoint = build.checkpoint
    trained, kind = checkpoint.max_position_embeddings, checkpoint.position_embedding_type
    if not trained or flags.streamingllm or kind == "relative":
        return
    factor = rope_length_factor({name: value for name, value in asdict(checkpoint.rotary_scaling).items() if value})
    limit = math.ceil(trained * factor)
    if flags.max_seq_len - flags.max_draft_len > limit:
        scaled = f" × RoPE scaling {factor:g}" if factor != 1 else ""
        outcome = "Later positions have no embedding" if kind == "learned_absolute" else "Accuracy may fall beyond it"
        message = f"max_seq_len {flags.max_seq_len} is over max_position_embeddings {trained}{scaled}. {outcome}."
        fix = f"Use --max_seq_len {limit} or less."
        yield Finding("sequence-too-long", "warning", "", message, fix, changes=(Change(max_seq_len=limit),))


def _prompts(build: Build, flags: Flags) -> Iterator[Finding]:
    tokens, quantization = flags.max_num_tokens, build.quantization
    if flags.use_paged_context_fmha or not flags.context_fmha:
        return
    refused = f"A prompt of more than max_num_tokens {tokens} is refused at run time"
    kv_types = ("", "FP8") if quantization.algo in build.release.kernels.fp8_fmha_algos else ("",)
    can_chunk = flags.is_paged and not flags.streamingllm and quantization.kv_cache_algo in kv_types
    chunks = ", or --use_paged_context_fmha enable, with chunked context at run time" * can_chunk
    if tokens < flags.max_input_len:
        message = f"{refused}, though max_input_len is {flags.max_input_len}."
        fix = f"Use --max_num_tokens {flags.max_input_len}{chunks}."
        changes: tuple[Change, ...] = (Change(max_num_tokens=flags.max_input_len),)
        if can_chunk:
            changes += (Change(use_paged_context_fmha=True),)
        yield Finding("prompt-limit", "warning", "", message, fix, changes=changes)
    elif tokens < flags.max_seq_len - flags.max_draft_len - 1:
        message = f"{refused}, though max_seq_len is {flags.max_seq_len}."
        fix = f"For longer ones use more --max_num_tokens{chunks}."
        yield Finding("prompt-limit", "note", "", message, fix, is_routine="max_seq_len" not in build.given)


def _batch(flags: Flags) -> Iterator[Finding]:
    step = flags.max_batch_size * flags.max_beam_width
    if flags.max_num_tokens < step:
        beams = f" × max_beam_width {flags.max_beam_width}" if flags.max_beam_width > 1 else ""
        message = (
            f"max_num_tokens {flags.max_num_tokens} is under max_batch_size {flags.max_batch_size}{beams}, so a batch "
            "never fills, though its buffers are allocated."
        )
        filled = max(flags.max_num_tokens // flags.max_beam_width, 1)
        fix = f"Use --max_num_tokens {step}, or --max_batch_size {filled}."
        changes = (Change(max_num_tokens=step), Change(max_batch_size=filled))
        yield Finding("batch-limit", "warning", "", message, fix, changes=changes)


def check_volumes(facts: Facts, flags: Flags | None) -> Iterator[Finding]:
    """One finding for the tensors that grow with the tokens, and one for those that grow with the batch."""
    layers, dims = facts.network.layers, facts.dims
    large: dict[bool, list[tuple[int, Dims]]] = {}
    for index in facts.compute:
        for tensor in layers[index].outputs:
            sizes = dims[tensor]
            if volume(sizes) > INT32_MAX and any(isinstance(size, Dim) for size in sizes):
                large.setdefault(any("tokens" in str(size) for size in sizes), []).append((index, sizes))
    for by_tokens, found in large.items():
        first, sizes = found[0]
        most = max(volume(sizes) for _, sizes in found)
        others = f" So do {len(found) - 1} more tensors, of up to {most:,}." if len(found) > 1 else ""
        message = (
            f"At the largest profile the output is {list(largest_shape(sizes))}: {volume(sizes):,} elements, which "
            f"reaches 2^31.{others} Many TensorRT operators and plugins fail on such a tensor."
        )
        fix, changes = _smaller("max_num_tokens" if by_tokens else "max_batch_size", flags, most)
        indices = tuple(dict.fromkeys(index for index, _ in found))
        yield Finding(
            "tensor-volume", "warning", any_block(layers[first].module), message, fix, indices, changes=changes
        )


def check_continuous_cache(facts: Facts, call: Call, flags: Flags | None) -> Iterator[Finding]:
    """A block's cache is addressed by a 32-bit byte offset, which must reach its last keys (kvCacheUtils.h)."""
    if not isinstance(call.fields, DecoderAttentionFields) or call.fields.paged_kv_cache:
        return
    inputs = [tensor for tensor in facts.network.layers[call.layers[0]].inputs if tensor in facts.inputs]
    for tensor in inputs:
        cache = facts.network.tensors[tensor]
        if len(cache.shape) == 5 and (shape := largest_shape(facts.dims[tensor])) and shape[0]:
            whole = math.prod(shape) * DTYPE_BITS[cache.dtype] // 8
            if whole - whole // (2 * shape[0]) > INT32_MAX:
                message = (
                    f"A block's continuous KV cache is {list(shape)} at a full batch: {whole:,} bytes. "
                    "Past 2^31 the plugin stops with 'kv cache is too large'."
                )
                fix, changes = _smaller("max_batch_size", flags, whole)
                fix += " A paged cache has no such limit."
                yield call.finding("kv-cache-too-large", "warning", message, fix, *changes)


def _smaller(setting: str, flags: Flags | None, amount: int) -> tuple[str, tuple[Change, ...]]:
    if flags and (most := getattr(flags, setting) * INT32_MAX // amount):
        return f"Use --{setting} {most} or less.", (Change(**{setting: most}),)
    return f"Lower --{setting} or the sequence lengths by a factor of more than {amount / INT32_MAX:.3g}.", ()
