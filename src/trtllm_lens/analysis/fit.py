"""Whether a deployment fits a GPU, how much KV cache it is left with, and the fewest such GPUs that it would fit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from trtllm_lens.backends.choice import backend_of
from trtllm_lens.errors import BuildError
from trtllm_lens.printable import format_bytes
from trtllm_lens.results import (
    PARALLELISM_CODES,
    STAGE_CODES,
    CachePool,
    Finding,
    Fit,
    Memory,
    MemoryPart,
    Review,
    Verdict,
)
from trtllm_lens.spec.deployment import CacheSettings, Change, Deployment
from trtllm_lens.spec.gpus import SYSTEM_BYTES, Gpu
from trtllm_lens.spec.parallelism import NODE_SIZE, layouts

# The reviews of a deployment's first and last rank, or None where they cannot be built here. It raises BuildError for
# one that has no network. Unless its second argument asks for the whole model, that may be cut to a few blocks.
TrialBuild = Callable[[Deployment, bool], Sequence[Review] | None]

_MOST_RANKS = 64
_ESTIMATE_ERROR = 1 << 30  # No log of the PyTorch back end shows an estimate that was too high by more.
# A user who sets both has said what load the GPU is to carry.
_LOAD_LIMITS = frozenset({"max_batch_size", "max_seq_len"})


def no_trial(deployment: Deployment, whole: bool) -> None:
    return None


def measure_fit(ranks: Sequence[Memory], deployment: Deployment, gpu: Gpu) -> Fit:
    """The tokens that are left are those of the blocks with the longest window."""
    limits, block = deployment.limits, max(deployment.cache.tokens_per_block, 1)
    needed = max(rank.needed_bytes for rank in ranks)
    rooms = [_pool_tokens(rank, deployment.cache, gpu) for rank in ranks if rank.pools]
    fit = Fit(gpu, needed <= gpu.memory_bytes, needed, min((room[-1][1] for room in rooms), default=None))
    fit = replace(fit, uncounted=_uncounted(ranks))
    if not (rooms and limits.max_seq_len):
        return fit
    sequences, lengths = [], [limits.max_seq_len]
    for pool, tokens in itertools.chain(*rooms):
        window = min(pool.window or limits.max_seq_len, limits.max_seq_len)
        sequences.append(sequences_held(tokens, window, block, limits.max_beam_width))
        if not sequences[-1]:
            lengths.append(tokens // max(limits.max_beam_width, 1))
    return replace(fit, sequences=min(sequences), sequence_length=limits.max_seq_len, longest_held=min(lengths))


def _uncounted(ranks: Sequence[Memory]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(what for rank in ranks for what in rank.uncounted))


def _pool_tokens(memory: Memory, cache: CacheSettings, gpu: Gpu) -> list[tuple[CachePool, int]]:
    """As `configure_kv_cache_capacity` in pyexecutor/_util.py. kvCacheManager.cpp gives the pools equal shares."""
    budget = int(max(gpu.memory_bytes - memory.needed_bytes, 0) * (cache.fraction * cache.usable))
    caps = (cache.max_bytes, cache.max_tokens * (memory.kv_bytes_per_token or 0))
    share, block = min([budget, *filter(None, caps)]) // len(memory.pools), max(cache.tokens_per_block, 1)
    return [(pool, share // (pool.bytes_per_token * block) * block) for pool in memory.pools]


def sequences_held(tokens: int, length: int, tokens_per_block: int = 1, beams: int = 1) -> int:
    """How many requests of `length` tokens a cache of `tokens` holds at once. Each beam takes whole blocks."""
    block = max(tokens_per_block, 1)
    return tokens // block // (-(-max(length, 1) // block) * max(beams, 1))


def scaled_memory(ranks: Sequence[Memory], old: Deployment, new: Deployment) -> list[Memory]:
    """A guess at the memory of a changed deployment, from its number of GPUs and its batch."""
    share = old.parallelism.world_size / new.parallelism.world_size
    batch = max(new.limits.max_batch_size, 1) / max(old.limits.max_batch_size, 1)
    return [
        replace(
            rank,
            weights_bytes=int(rank.weights_bytes * share),
            state_bytes=int(rank.state_bytes * share * batch),
            logits_bytes=int(rank.logits_bytes * batch)
            if "max_batch_size" in rank.logits_settings
            else rank.logits_bytes,
            pools=tuple(replace(x, bytes_per_token=max(int(x.bytes_per_token * share), 1)) for x in rank.pools),
        )
        for rank in ranks
    ]


def smallest_parallelism(
    ranks: Sequence[Memory], deployment: Deployment, gpu: Gpu, trial: TrialBuild
) -> tuple[int, int] | None:
    """The tp_size and pp_size of the fewest GPUs that serve, with tensor parallelism first and within a node.

    It takes many trials, so it is sought only where they are quick.
    """
    backend, present = backend_of(deployment), deployment.parallelism
    if deployment.unread or not backend.is_quick:
        return None
    for layout in layouts(range(1, _MOST_RANKS // present.cp_size + 1), NODE_SIZE):
        changed = deployment.changed(Change(tp_size=layout.tp_size, pp_size=layout.pp_size))
        memory: Sequence[Memory] = scaled_memory(ranks, deployment, changed)
        if min(rank.weights_bytes for rank in memory) > 1.5 * gpu.memory_bytes:
            continue
        if any(found.code in PARALLELISM_CODES or found.code in STAGE_CODES for found in backend.foresee(changed)):
            continue
        if (layout.tp_size, layout.pp_size) != (present.tp_size, present.pp_size):
            try:
                memory = [review.memory_on(gpu) for review in trial(changed, True) or ()] or memory
            except BuildError:
                continue
        if measure_fit(memory, deployment, gpu).serves:
            return layout.tp_size, layout.pp_size
    return None


def check_fit(fit: Fit, ranks: Sequence[Memory], deployment: Deployment) -> Iterator[Finding]:
    backend, batch = backend_of(deployment), deployment.limits.max_batch_size
    fullest = max(ranks, key=lambda rank: rank.needed_bytes)
    if fit.gpu.shares_memory:
        message = (
            f"{fit.gpu.name} shares its memory with the operating system, for which {format_bytes(SYSTEM_BYTES)} is "
            "set aside. Files that the system has cached, such as the checkpoint, can take far more from the KV cache."
        )
        fix = f"To count only what is free on yours, give that as the GPU: --gpu 100GB:sm{fit.gpu.sm}."
        yield Finding("caution", "note", "", message, fix)
    if not fit.fits:
        is_certain = backend.least_bytes(deployment, fullest) - _ESTIMATE_ERROR > fit.gpu.memory_bytes
        message = _overflow_text(fit, fullest, backend.drivers(deployment))
        shortage = Finding("does-not-fit", "error" if is_certain else "warning", "", message)
    elif fit.sequences == 0:
        shortage = Finding("kv-cache-short", "warning", "", backend.short_cache_text(deployment, fit))
    elif _LOAD_LIMITS.issubset(deployment.given) and fit.sequences and fit.sequences < batch:
        message = (
            f"The KV cache that is left on {fit.gpu.name} holds {fit.sequences} of the {batch} sequences of "
            f"{fit.sequence_length} tokens that max_batch_size and max_seq_len allow. The others would wait."
        )
        shortage = Finding("batch-exceeds-cache", "note", "", message)
    else:
        return
    yield backend.relieve(deployment, shortage, fit, fullest)


def _overflow_text(fit: Fit, memory: Memory, settings: Mapping[str, object]) -> str:
    """The two largest parts, each with those of `settings` that drive it."""
    first, second = (_part_text(part, settings) for part in sorted(memory.parts, key=lambda part: -part.bytes)[:2])
    return (
        f"Rank {memory.rank} needs about {format_bytes(memory.needed_bytes)} before any KV cache, and {fit.gpu.name} "
        f"has {format_bytes(fit.gpu.memory_bytes)}. The largest part is {first}, and the next is {second}."
    )


def _part_text(part: MemoryPart, settings: Mapping[str, object]) -> str:
    drivers = ", ".join(f"{name} {settings[name]}".strip() for name in part.settings if name in settings)
    return f"{format_bytes(part.bytes)} of {part.name}" + (f" ({drivers})" if drivers else "")


def fit_lines(verdict: Verdict) -> list[str]:
    """A verdict's fit in words, for the terminal and the page."""
    first, *others = _fit_lines(verdict)
    if uncounted := _uncounted(verdict.memory):
        first += f" That leaves out {'; '.join(uncounted)}."
    return [first, *others]


def _fit_lines(verdict: Verdict) -> list[str]:
    fit = verdict.fit
    if fit is None:
        kernels = f"Needs SM {verdict.least_sm} or later. " if verdict.least_sm else ""
        serving = ", ".join(verdict.serving_gpus) or "none of the usual GPUs"
        return [f"{kernels}Should fit: {serving}. See more with --gpu NAME."]
    needed = f"about {format_bytes(fit.needed_bytes)} of {format_bytes(fit.gpu.memory_bytes)}"
    line = f"{'Fits' if fit.fits else 'Does not fit'} the memory of {fit.gpu.name}: {needed}"
    if fit.fits and any(_lacks_kernels(finding) for finding in verdict.findings):
        return [f"{fit.gpu.name} has the memory, {needed}, but not the kernels in this release."]
    if fit.fits and fit.kv_tokens_left is not None:
        line += f", which leaves about {fit.kv_tokens_left:,} tokens of KV cache"
    if fit.fits and fit.sequences is not None:
        line += f": {fit.sequences:,} sequence{'s' * (fit.sequences != 1)} of {fit.sequence_length:,} tokens"
    if not fit.smallest:
        return [f"{line}."]
    smallest = f"TP {fit.smallest[0]} × PP {fit.smallest[1]}"
    return [f"{line}.", f"The smallest parallelism that fits, with one sequence of max_seq_len: {smallest}."]


def _lacks_kernels(finding: Finding) -> bool:
    return finding.code == "gpu-too-new" or (finding.code == "gpu-lacks-kernel" and finding.severity == "error")
