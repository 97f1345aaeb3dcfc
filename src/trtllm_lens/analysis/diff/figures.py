"""The memory, the capacity and the speed of two deployments, side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.analysis.fit import measure_fit
from trtllm_lens.spec.gpus import Gpu

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.serving import Server
    from trtllm_lens.analysis.timing.usage import Usage

Unit = Literal["bytes", "count", "ms"]

NEEDED_BYTES, KV_TOKENS = "needed_bytes", "kv_tokens"
THROUGHPUT, TTFT, TPOT = "tokens_per_second", "ttft_ms", "tpot_ms"


class Figure(Struct, frozen=True):
    """One quantity of each deployment. It is None for a side that has no such figure."""

    name: str
    title: str
    unit: Unit
    before: float | None
    after: float | None

    @property
    def change(self) -> float | None:
        """As a share of `before`: -0.25 for a quarter less. None where that cannot be said."""
        if self.before is None or self.after is None:
            return None
        return 0 if self.before == self.after else self.after / self.before - 1 if self.before else None

    @property
    def differs(self) -> bool:
        return self.before != self.after and self.before is not None and self.after is not None


class _Reading(NamedTuple):
    name: str
    title: str
    unit: Unit
    value: float


def memory_figures(old: Side, new: Side, gpus: tuple[Gpu, Gpu]) -> list[Figure]:
    return _paired(list(_memory(old, gpus[0])), list(_memory(new, gpus[1])))


def speed_figures(old: Side, new: Side, gpus: tuple[Gpu, Gpu], usage: Usage) -> tuple[list[Figure], list[str]]:
    """The figures under a workload, and what must be said of them."""
    remarks: list[str] = []
    before = list(_speed("A", old, gpus[0], usage, remarks))
    after = list(_speed("B", new, gpus[1], usage, remarks))
    return _paired(before, after), list(dict.fromkeys(reversed(remarks)))[::-1]  # What holds for both comes last.


def _paired(old: list[_Reading], new: list[_Reading]) -> list[Figure]:
    before, after = ({reading.name: reading.value for reading in side} for side in (old, new))
    named = {reading.name: reading for reading in (*old, *new)}
    return [Figure(name, x.title, x.unit, before.get(name), after.get(name)) for name, x in named.items()]


def _memory(side: Side, gpu: Gpu) -> Iterator[_Reading]:
    """The bytes are the fullest rank's. The cache is summed over the ranks of attention DP, which each have one."""
    ranks, deployment = side.verdict.memory, side.deployment
    if not ranks:
        return
    fullest = max(ranks, key=lambda rank: rank.needed_bytes)
    yield _Reading("gpus", "GPUs", "count", side.first.world_size)
    yield _Reading("weights_bytes", "weights a GPU", "bytes", fullest.weights_bytes)
    if deployment is None:
        return
    yield _Reading(NEEDED_BYTES, "memory before the KV cache", "bytes", fullest.needed_bytes)
    if fullest.kv_bytes_per_token is not None:
        yield _Reading("kv_bytes_per_token", "KV cache a token and GPU", "bytes", fullest.kv_bytes_per_token)
    fit, batches = side.verdict.fit or measure_fit(ranks, deployment, gpu), deployment.parallelism.batches
    if fit.kv_tokens_left is not None:
        yield _Reading(KV_TOKENS, "tokens of KV cache", "count", fit.kv_tokens_left * batches)
    if fit.sequences is not None:
        held = min(fit.sequences, deployment.limits.max_batch_size or fit.sequences)
        yield _Reading("sequences", "longest sequences at once", "count", held * batches)


def _speed(letter: str, side: Side, gpu: Gpu, usage: Usage, remarks: list[str]) -> Iterator[_Reading]:
    if not (side.networks and side.deployment):
        return
    length, longest = usage.input_len + usage.output_len, side.deployment.limits.max_seq_len
    server = None if 0 < longest < length else replace(usage, gpu=gpu).server(side.stages, side.deployment)
    if server is None:
        refusal = f"a request has {length:,} tokens, and max_seq_len is {longest:,}"
    elif server.fit == 0:
        refusal = f"its KV cache on {gpu.name} has no room for one request"
    elif 0 < server.limits.max_num_tokens < usage.input_len and any(x.code == "prompt-limit" for x in side.findings):
        refusal = f"a prompt is over max_num_tokens {server.limits.max_num_tokens:,}, with no chunked prefill"
    else:
        yield from _served(letter, server, usage, remarks)
        return
    remarks.append(f"{letter} serves none of this workload: {refusal}.")
    yield _Reading(THROUGHPUT, "tokens a second", "count", 0)


def _served(letter: str, server: Server, usage: Usage, remarks: list[str]) -> Iterator[_Reading]:
    from trtllm_lens.analysis.timing.calibration import caveat

    time = server.serve(usage.input_len, usage.output_len, usage.concurrency, usage.acceptance_length)
    remarks += [*(f"{letter}: {note}" for note in time.notes), caveat(server.gpu, time.untimed, time.unmeasured)]
    yield _Reading(THROUGHPUT, "tokens a second", "count", time.tokens_per_second)
    yield _Reading(TTFT, "time to the first token", "ms", time.ttft_ms)
    yield _Reading(TPOT, "time a token", "ms", time.tpot_ms)
    yield _Reading("running", "users served at once", "count", time.running)
