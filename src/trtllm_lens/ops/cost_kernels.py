"""The work of each family of kernels, from its sizes alone. Calls and measured kernels both go by it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

from trtllm_lens.ops.cost import Work, Workload
from trtllm_lens.ops.fields import Attending

GEMM = "GEMM"
EXPERTS = "experts"
ELEMENTWISE = "elementwise"
ALL_REDUCE = "all-reduce"
ALL_TO_ALL = "all-to-all"
GATHER_OR_SCATTER = "gather or scatter"
SPARSE_ATTENTION = "sparse attention"
TOKEN_SELECTION = "token selection"

ACTIVATION_BYTES = 2
# The variance of the experts' popularity, whose mean is 1. A few experts take most of a large batch, so the load
# varies more than the chance of being chosen at all. Both suit the routing under which the kernels were measured.
CHOICE_SKEW = 1.2
LOAD_SKEW = 2.0
_TILE = 128  # The rows that a tensor core's tile holds.
_DEPTH_UNIT = 1024
_USUAL_HEAD = 128
_LARGEST_GROUP = 32  # With more heads on one KV head, generation was measured to be several times slower.
_SPLIT_KEYS = 2048  # A longer cache is shared out among groups of threads.
_INDEX_BYTES = 4  # Of a key's score, or of its place in the cache.
_FLOPS_PER_STATE_BYTE = 3  # A recurrence decays, updates and reads each 16-bit value of its state.


class Operands(NamedTuple):
    """A product's arithmetic, the bits of a weight, and whether FP8 weights have a scale for each block."""

    arithmetic: str
    weight_bits: int
    has_blocks: bool = False

    @property
    def is_narrow(self) -> bool:
        return self.arithmetic not in ("float16", "float32")

    @property
    def format(self) -> str:
        if not self.is_narrow:
            return f"W{self.weight_bits}A16" if self.weight_bits < 16 else "16-bit"
        if self.weight_bits == 4:
            return "NVFP4" if self.arithmetic == "fp4" else "W4A8"
        if self.arithmetic == "int8":
            return "INT8"
        return "block FP8" if self.has_blocks else "FP8"


def elementwise_work(moved: float) -> Work:
    return Work(ELEMENTWISE, streamed=moved)


def gemm_work(
    operands: Operands,
    *,
    rows: int,
    columns: float,
    depth: float,
    weights: float,
    data: float,
    result: float,
    quantizes: bool,
) -> Work:
    """`weights`, `data` and `result` are bytes."""
    return Work(
        GEMM,
        operands.format,
        arithmetic=operands.arithmetic,
        flops=2 * rows * columns * depth,
        idle_flops=2 * (-rows % _TILE) * columns * depth,
        streamed=weights,
        inputs=data,
        outputs=result,
        scratch=data if quantizes else 0,
        quantizes=quantizes,
        depth=depth / _DEPTH_UNIT,
    )


class ExpertShare(NamedTuple):
    """The experts that a rank has `held` of the `total`. Its part of one has `values` weights, which take `bytes`."""

    held: int
    total: int
    top_k: int
    hidden_size: int
    values: int
    bytes: float
    is_balanced: bool = False  # A load balancer evens out the ranks' rows.


def _busiest(ranks: int) -> float:
    """By how many standard deviations the largest of so many draws exceeds their mean (Blom's estimate)."""
    return NormalDist().inv_cdf((ranks - 0.375) / (ranks + 0.25))


def touched_experts(held: int, total: int, top_k: int, tokens: int, skew: float = 0) -> float:
    """Of the `held` experts, those that get a token if each chooses `top_k` of `total`.

    A step waits for the rank that has most to read, so where experts are spread over ranks this is that rank's.
    """
    missed = 1 - min(top_k / total, 1)  # By one token.
    if skew and missed:  # The experts' popularity follows a gamma distribution.
        share = 1 - missed * (1 - skew * (tokens - 1) * math.log(missed)) ** (-1 / skew)
    else:
        share = 1 - missed**tokens
    spread = math.sqrt(held * share * (1 - share))
    return float(min(held * share + _busiest(max(total // held, 1)) * spread, held, tokens * top_k))


def experts_work(operands: Operands, backend: str, share: ExpertShare, tokens: int) -> Work:
    """That of the busiest rank. A row is one token at one of its experts."""
    held, total, top_k, hidden = share[:4]
    excess = 0 if share.is_balanced else _busiest(max(total // held, 1)) * math.sqrt(LOAD_SKEW / held)
    touched = touched_experts(held, total, top_k, tokens, CHOICE_SKEW)
    rows = max(tokens * min(top_k * held / total * (1 + excess), top_k, held), touched)
    inner = share.values / hidden  # The widths of an expert's products, together.
    return Work(
        EXPERTS,
        operands.format,
        backend,
        operands.arithmetic,
        flops=2 * rows * share.values,
        idle_flops=2 * max(touched * _TILE - rows / 2, touched * _TILE / 2) * share.values,
        streamed=touched * share.bytes,
        inputs=rows * hidden * ACTIVATION_BYTES,
        outputs=rows * inner * ACTIVATION_BYTES,
        scratch=min(tokens, rows) * hidden * ACTIVATION_BYTES,
        depth=(hidden + inner / 3) / _DEPTH_UNIT,
        pieces=held * hidden / _DEPTH_UNIT,
    )


def _pairs(length: float, limit: float) -> float:
    """The pairs of a query and a key in a causal prompt, where a query sees at most `limit` keys."""
    seen = min(length, limit)
    return seen * (seen + 1) / 2 + (length - seen) * seen


def _spans(heads: Attending) -> list[tuple[float, int]]:
    """Each part of what a query sees: the most tokens that it spans, and how many of them share an entry."""
    if heads.compression:
        return [(heads.window, 1), (heads.chosen * heads.compression or math.inf, heads.compression)]
    return [(min(heads.window or math.inf, heads.chosen or math.inf), 1)]


def _keys(heads: Attending, length: int) -> float:
    """The entries of the cache that a query sees with so many tokens behind it."""
    return sum(min(length, span) / shared for span, shared in _spans(heads))


def _prompt_pairs(heads: Attending, workload: Workload) -> float:
    if not heads.causal:
        return workload.prompts * workload.input_len**2
    end = workload.read + workload.input_len
    pairs = sum((_pairs(end, span) - _pairs(workload.read, span)) / shared for span, shared in _spans(heads))
    return workload.prompts * pairs


def _cache_format(heads: Attending) -> str:
    return "FP8" if heads.cache_bits < 16 else "16-bit"


def _variant(heads: Attending, length: int) -> str:
    """Each has kernels of its own. Not every GPU has a quick one for each size of head."""
    if heads.chosen:
        return "sparse"
    if 0 < heads.window < length:
        return "windowed"
    if heads.latent_width or heads.key_size == _USUAL_HEAD:
        return ""
    return "narrow-head" if heads.key_size < _USUAL_HEAD else "wide-head"


def attention_work(heads: Attending, workload: Workload) -> tuple[Work, ...]:
    """One kernel reads the step's prompts, and another serves the requests that generate."""
    if heads.keeps or heads.compression or (heads.chosen and heads.latent_width):
        return tuple(_sparse_work(heads, phase) for phase in _phases(heads, workload))

    name = "latent attention" if heads.latent_width else "attention"
    width, kernels = heads.key_size + heads.value_size, []
    cache = _cache_format(heads)
    if workload.prompts:
        end, tokens = workload.read + workload.input_len, workload.prompts * workload.input_len
        pairs = _prompt_pairs(heads, workload)
        prompts = Work(
            f"prompt {name}",
            cache,
            _variant(heads, end),
            arithmetic=heads.arithmetic,
            flops=2 * heads.queries * pairs * width,
            idle_flops=2 * heads.queries * tokens * _TILE * width,
            scores=heads.queries * pairs,
            streamed=heads.cache_bytes * workload.prompts * _keys(heads, workload.read),
            inputs=tokens * heads.queries * width * ACTIVATION_BYTES,
            outputs=tokens * heads.cache_bytes,
            depth=_keys(heads, end) * width / 256 / _DEPTH_UNIT,
            pieces=workload.prompts * heads.queries,
        )
        kernels.append(prompts)
    if workload.generating:
        # In generation, latent attention works on the cache as it is stored, and widens no key or value.
        width, seen = heads.latent_width or width, _keys(heads, workload.cached)
        queries, cached = heads.queries * (1 + workload.drafts), workload.generating * seen
        tokens = workload.generating * (1 + workload.drafts)
        kv_heads = max(8 * heads.cache_bytes / heads.cache_bits / width, 1)
        is_large_group = not heads.latent_width and heads.queries > _LARGEST_GROUP * kv_heads
        generation = Work(
            f"generation {name}",
            cache,
            "large-group" if is_large_group else _variant(heads, workload.cached),
            arithmetic=heads.arithmetic,
            flops=2 * queries * cached * width,
            scores=queries * cached,
            streamed=heads.cache_bytes * cached,
            inputs=tokens * heads.queries * width * ACTIVATION_BYTES,
            outputs=tokens * heads.cache_bytes,
            depth=min(seen, _SPLIT_KEYS) / _DEPTH_UNIT,
            pieces=workload.generating * kv_heads,
        )
        kernels.append(generation)
    return tuple(kernels)


class _Phase(NamedTuple):
    """The prompts of a step, or its requests that generate. Each `reads` so many entries of the cache."""

    name: str
    requests: int
    tokens: int
    pairs: float
    reads: float


def _phases(heads: Attending, workload: Workload) -> Iterator[_Phase]:
    if requests := workload.prompts:
        reads = _keys(heads, workload.read + workload.input_len)
        yield _Phase("prompt", requests, requests * workload.input_len, _prompt_pairs(heads, workload), reads)
    if requests := workload.generating:
        tokens, reads = requests * (1 + workload.drafts), _keys(heads, workload.cached)
        yield _Phase("generation", requests, tokens, tokens * reads, reads)


def _sparse_work(heads: Attending, phase: _Phase) -> Work:
    """Of sparse attention, or of the indexer before it.

    Each token has keys of its own, so a tile holds one token's heads, and the cache is used as it is stored.
    """
    written = phase.tokens * heads.cache_bytes
    if phase.reads <= heads.keeps:  # All are kept, so none is scored.
        return elementwise_work(written)
    width = heads.latent_width or heads.key_size + heads.value_size
    return Work(
        f"{phase.name} {TOKEN_SELECTION if heads.keeps else SPARSE_ATTENTION}",
        _cache_format(heads),
        "compressed" if heads.compression else "",
        heads.arithmetic,
        flops=2 * heads.queries * phase.pairs * width,
        idle_flops=2 * (-heads.queries % _TILE) * phase.pairs * width,
        streamed=phase.requests * phase.reads * heads.cache_bytes,
        inputs=phase.tokens * heads.queries * width * ACTIVATION_BYTES,
        outputs=written,
        scratch=phase.pairs * _INDEX_BYTES,
        depth=phase.reads / _DEPTH_UNIT,
        pieces=phase.tokens,
    )


def recurrence_work(is_delta_rule: bool, state: float, per_token: float, workload: Workload) -> tuple[Work, ...]:
    """Each request's `state` is read and written once. `per_token` are the bytes of a token's activations."""
    phases = (
        ("prompt recurrence", workload.prompts, workload.input_len),
        ("generation recurrence", workload.generating, 1 + workload.drafts),
    )
    return tuple(
        Work(
            family,
            "delta rule" if is_delta_rule else "scan",
            flops=_FLOPS_PER_STATE_BYTE * requests * length * state,
            streamed=2 * requests * state,
            inputs=requests * length * per_token,
            depth=length / _DEPTH_UNIT,
        )
        for family, requests, length in phases
        if requests
    )


def collective_work(kind: str, ranks: int, sent: float) -> Work:
    """Those that only move data are one family, so that either stands in where the other was not measured."""
    family, variant = (kind, "") if kind == ALL_REDUCE else ("exchange", kind)
    return Work(family, variant=variant, wire=sent, hops=math.log2(ranks))
