"""What the C++ run time allocates beside an engine, before it sizes the KV cache."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.deployment import Build, Flags
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.dims import largest_shape
from trtllm_lens.graph.facts import Facts
from trtllm_lens.results import NCCL, MemoryPart

_INDEX = 4  # The bytes of a token id, a count or a log probability.
_HALF = 2
_TOP_K_CANDIDATES = 1024 * 8  # The largest k, for each of 8 thread blocks (samplingTopKKernels.h).
_CACHED_STEPS = 8  # Of generation logits (runtimeBuffers.h).
_LAMPORT_TOKENS = 16  # customAllReduceKernels.h
# These lie in the host's memory, or are counted as the KV cache and the recurrent state.
_NOT_BUFFERS = ("host_", "past_", "cross_past_")


def logits_of(facts: Facts) -> int | None:
    return next((tensor for tensor in facts.outputs if facts.network.tensors[tensor].name == "logits"), None)


def runtime_buffers(facts: Facts, build: Build) -> Iterator[MemoryPart]:
    inputs = sum(
        facts.largest_bytes(tensor)
        for tensor in facts.inputs
        if tensor not in facts.weights and not facts.network.tensors[tensor].name.startswith(_NOT_BUFFERS)
    )
    # Each pipeline stage has a batch of its own in flight, with its own buffers.
    stages = build.parallelism.pp_size
    yield MemoryPart("input buffers", stages * inputs, ("max_batch_size", "max_seq_len"))
    if build.flags:
        yield from _decoding(facts, build, build.flags)
        if size := _all_reduce(build, build.flags):
            yield MemoryPart("all-reduce buffers", size, ("tp_size",))
    if facts.network.world_size > 1:
        yield NCCL


def _decoding(facts: Facts, build: Build, flags: Flags) -> Iterator[MemoryPart]:
    """As `createBuffers` and `createDecoder` in trtGptModelInflightBatching.cpp."""
    model = build.model
    allocations, stages, has_beams = build.release.allocations, build.parallelism.pp_size, flags.max_beam_width > 1
    logits = logits_of(facts)
    words = largest_shape(facts.dims[logits])[-1] if logits is not None and facts.dims[logits] else 0
    decodes = 0 < model.vocab_size <= words  # A classifier has logits too.
    if not decodes and stages == 1:
        return
    requests = flags.max_batch_size * stages
    sequences = requests * flags.max_beam_width
    # Two tables in each slot. A decoder has four, and seven more for beams. An earlier stage has two for beams.
    tables = 2 + allocations.spare_token_tables + ((4 + 7 * has_beams) if decodes else 2)
    size = tables * sequences * flags.max_seq_len * _INDEX
    yield MemoryPart("token tables", size, ("max_batch_size", "max_seq_len"))
    if logits is None or not decodes:
        return
    item = DTYPE_BITS[facts.network.tensors[logits].dtype] // 8
    # For each row: a copy of the logits, the penalties' counts, and the sampler's workspace.
    row = words * (2 * item + _INDEX * allocations.penalty_counts * (1 + has_beams))
    row += _TOP_K_CANDIDATES * (_INDEX + item)
    bias = requests * words * item
    other_stages = (sequences - sequences // stages) * words * item
    size = sequences * (1 + flags.max_draft_len) * row + bias + other_stages
    yield MemoryPart("decoder buffers", size, ("max_batch_size",))
    if flags.gather_generation_logits:
        size = _CACHED_STEPS * sequences * words * item
        yield MemoryPart("gathered logits", size, ("gather_generation_logits", "max_batch_size"))


def _all_reduce(build: Build, flags: Flags) -> int:
    """As `AllReduceBuffers` in ipcUtils.cpp, or `initializeUserBuffer` in tllmRuntime.cpp."""
    model = build.model
    ranks, hidden = build.parallelism.tp_size, model.hidden_size
    if ranks == 1:
        return 0
    step = flags.max_num_tokens * hidden * _HALF
    if flags.user_buffer:
        return 2 * step
    whole = flags.max_batch_size * flags.max_beam_width * flags.max_seq_len * hidden // ranks * 4
    peer = min(whole, build.release.allocations.all_reduce_bytes[ranks > 2])
    return ranks * (2 * peer + 3 * _LAMPORT_TOKENS * hidden * _HALF) + step * bool(flags.gemm_allreduce_plugin)
