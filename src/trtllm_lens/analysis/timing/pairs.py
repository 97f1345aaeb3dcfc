"""The times of a disaggregated deployment, whose prefill workers hand each request's cache to its decode workers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.timing.serving import Server
from trtllm_lens.analysis.timing.speeds import link_between
from trtllm_lens.analysis.timing.steps import Bound, StepTime
from trtllm_lens.results import Memory

_LINK_EFFICIENCY = 0.8  # It is assumed: no transfer was measured.
_ROUNDS = 8
PAIR_CAVEAT = "Of a pair, only the decode worker's step was held against measurements."


class PairTime(Struct, frozen=True):
    """`ttft_ms` holds the wait, the prompt's steps and the `transfer_ms` of its cache. `bound` is the decode step's.

    `prefill_per_decode` is how many prefill workers keep one decode worker busy with its share of the users.
    """

    ttft_ms: float
    transfer_ms: float
    tpot_ms: float
    tokens_per_second: float
    prefill_per_decode: float
    bound: Bound
    untimed: tuple[str, ...]
    unmeasured: tuple[str, ...]


class Workers(Struct, frozen=True):
    """So many alike servers. The fullest rank of one keeps `cache_bytes` for a prompt, which it sends or receives."""

    server: Server
    count: int
    cache_bytes: float

    @classmethod
    def of(cls, server: Server, count: int, memory: Sequence[Memory], input_len: int) -> Workers:
        batch = max(server.limits.max_batch_size, 1)
        kept = [
            rank.state_bytes / batch
            + sum(x.bytes_per_token * min(x.window or input_len, input_len) for x in rank.pools)
            for rank in memory
        ]
        return cls(server, count, max(kept))

    @property
    def gpus(self) -> int:
        return self.count * self.server.layout.world_size


def estimate_pair(
    prefill: Workers,
    decode: Workers,
    input_len: int,
    output_len: int,
    users: int,
    acceptance_length: float | None = None,
) -> PairTime:
    """Each user is at one place at a time, so the rate of requests and the decode workers' batch settle together."""
    reader, writer = prefill.server, decode.server
    prompt, chunks = reader.chunk(input_len)
    together = reader.batch(reader.running(users))
    together = max(min(together, (reader.limits.max_num_tokens or input_len) // input_len), 1)
    alone, full = reader.step(prompt), reader.step(replace(prompt, prompts=together), len(reader.stages))
    read_rate = together * reader.layout.batches * len(reader.stages) / (chunks * full.ms)  # Prompts in a millisecond.
    link = link_between(reader.gpu, (0, prefill.gpus + decode.gpus - 1), reader.layout.gpus_per_node)[0]
    transfer = max(prefill.cache_bytes, decode.cache_bytes) / (link * 1e6 * _LINK_EFFICIENCY)
    front_end = reader.constants.front_end_ms(reader.running(math.ceil(users / prefill.count)))
    first = front_end + chunks * alone.ms + transfer

    def generation(running: int) -> tuple[StepTime, float]:
        """A step of so many users on one decode worker, and the time of a whole answer."""
        batch = writer.batch(running)
        step = writer.step(writer.generating(batch, input_len + output_len // 2), min(len(writer.stages), running))
        return step, step.ms * max(output_len - 1, 1) / writer.tokens_per_step(batch, acceptance_length)

    running = most = writer.running(math.ceil(users / decode.count))
    for _ in range(_ROUNDS):
        step, answer = generation(running)
        busy = min(running * decode.count / answer / (prefill.count * read_rate), 1)
        wait = busy * chunks * full.ms / 2 if users > 1 else 0  # For the step that is under way.
        rate = min(users / (first + wait + answer), prefill.count * read_rate, decode.count * most / answer)
        running = max(min(math.ceil(rate * answer / decode.count), running), 1)
    return PairTime(
        ttft_ms=users / rate - answer,
        transfer_ms=transfer,
        tpot_ms=answer / max(output_len - 1, 1),
        tokens_per_second=1e3 * rate * output_len,
        prefill_per_decode=most / generation(most)[1] / read_rate,
        bound=step.bound,
        untimed=tuple(dict.fromkeys((*full.untimed, *step.untimed))),
        unmeasured=tuple(dict.fromkeys((*full.unmeasured, *step.unmeasured))),
    )
