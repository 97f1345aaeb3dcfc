"""A workload as a user gives it, and where a network's time goes under it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.timing.calibration import caveat, layer_caveat
from trtllm_lens.analysis.timing.serving import Server, ServingTime, users_in_cache
from trtllm_lens.analysis.timing.speeds import has_speed
from trtllm_lens.analysis.timing.steps import StepTime, StepTimer
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.graph.modules import with_block
from trtllm_lens.graph.network import Network
from trtllm_lens.ops.cost import Workload
from trtllm_lens.printable import counted, time_text
from trtllm_lens.results import Memory
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import GPUS, Gpu, find_gpu

_USUAL_GPU = "H100"
_SAMPLING = "(sampling and gaps)"
_HOST = "(waiting for the host)"


class Usage(Struct, frozen=True):
    """`concurrency` users, who each keep one request of these lengths open. `gpu` is the one that they named.

    `acceptance_length` is the tokens that a step with draft tokens gives each of them, where they know that.
    Where the prompts differ, `input_len` is their mean, beside the `longest_prompt`.
    """

    input_len: int
    output_len: int
    concurrency: int
    gpu: Gpu | None = None
    acceptance_length: float | None = None
    longest_prompt: int = 0

    def gpu_for(self, network: Network) -> Gpu:
        return self.gpu or GPUS.get(str((network.build_config or {}).get("gpu")), GPUS[_USUAL_GPU])

    def server(self, stages: Sequence[Network], deployment: Deployment | None = None) -> Server:
        """`stages` has a rank of each pipeline stage. With fewer, the last that is given stands for the others.

        `deployment` is for one with settings that its networks do not record.
        """
        require_length(stages[0], self)
        gpu, reviews = require_speed(self.gpu_for(stages[0])), [review(network) for network in stages]
        memory = [reviewed.memory_on(gpu) for reviewed in reviews]
        return self._server([*map(StepTimer, stages)], memory, deployment or reviews[0].deployment, gpu)

    def _server(self, timers: list[StepTimer], memory: Sequence[Memory], deployment: Deployment, gpu: Gpu) -> Server:
        fit = users_in_cache(memory, deployment, gpu, self.input_len + self.output_len)
        return Server(timers + timers[-1:] * (deployment.parallelism.pp_size - len(timers)), gpu, fit)

    def requests(self, timers: list[StepTimer], memory: Sequence[Memory], deployment: Deployment) -> RequestTimes:
        """As `serving`, for a run that has kept only each stage's timer and each rank's memory."""
        gpu = self.gpu or deployment.gpu or GPUS[_USUAL_GPU]
        server = self._server(timers, memory, deployment, gpu)
        time = server.serve(self.input_len, self.output_len, self.concurrency, self.acceptance_length)
        said = caveat(gpu, unmeasured=server.unmeasured(self.input_len, self.output_len, self.concurrency))
        said += (
            f" The first token's time holds {time_text(time.front_end_ms)} for the server's front end, a fitted figure."
        )
        figures = time.ttft_ms, time.tpot_ms, time.tokens_per_second
        return RequestTimes(self.concurrency, time.running, *figures, said)

    def serving(self, stages: Sequence[Network]) -> ServingTime:
        """A request's times and the throughput, within the deployment's batch and cache and under its options."""
        return self.server(stages).serve(self.input_len, self.output_len, self.concurrency, self.acceptance_length)

    def steps(self, network: Network) -> tuple[Workload, Workload]:
        return self.steps_of(self.server([network]))

    def steps_of(self, server: Server) -> tuple[Workload, Workload]:
        """One prompt, and a token for each user that a rank serves at once, half way through the answer."""
        batch = server.batch(server.running(self.concurrency))
        return server.chunk(self.input_len)[0], server.generating(batch, self.input_len + self.output_len // 2)

    def title_of(self, workload: Workload) -> str:
        if workload.name != "context":
            drafts = f", with {counted(workload.drafts, 'draft token')} each" if workload.drafts else ""
            return f"A generation step for {counted(workload.requests, 'user')}{drafts}"
        if workload.input_len < self.input_len:
            return f"A context step for {workload.input_len:,} tokens of one {self.input_len:,}-token prompt"
        return f"The context step of one {self.input_len:,}-token prompt"

    def times(self, network: Network) -> tuple[StepTime, StepTime]:
        server = self.server([network])
        context, generation = (server.stages[0].step(server.gpu, workload) for workload in self.steps_of(server))
        return context, generation

    def change(self, before: Network, after: Network) -> TimeChange:
        old, new = self.times(before), self.times(after)
        served = self.serving([before]), self.serving([after])
        untimed = tuple(dict.fromkeys(name for time in served for name in time.untimed))
        said = " ".join([*served[1].notes, caveat(self.gpu_for(after), untimed, served[1].unmeasured)])
        requests = served[0].request_ms, served[1].request_ms
        return TimeChange((old[0].ms, new[0].ms), (old[1].ms, new[1].ms), requests, said)


class RequestTimes(Struct, frozen=True):
    """What `concurrency` users see of the whole deployment, which serves `running` of them at once."""

    concurrency: int
    running: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_second: float
    caveat: str

    def __str__(self) -> str:
        return (
            f"With {counted(self.concurrency, 'user')}: about {time_text(self.ttft_ms)} to the first token, "
            f"{time_text(self.tpot_ms)} for each later one, and {self.tokens_per_second:,.0f} tokens a second in all."
        )


class TimeChange(Struct, frozen=True):
    """The estimated time of each step in one network, and in another. `request` is a user's whole answer."""

    context_ms: tuple[float, float]
    generation_ms: tuple[float, float]
    request_ms: tuple[float, float]
    caveat: str

    @property
    def saving(self) -> float:
        """As a share of a request's time."""
        return 1 - self.request_ms[1] / self.request_ms[0]

    def __str__(self) -> str:
        steps = (("context step", self.context_ms), ("generation step", self.generation_ms))
        parts = [f"{name} ~{time_text(old)} → ~{time_text(new)}" for name, (old, new) in steps]
        return f"{abs(self.saving):.1%} {'less' if self.saving >= 0 else 'more'} time a request: {', '.join(parts)}"


class ModuleShare(Struct, frozen=True):
    """The time of a module in all the blocks, and what bounds most of it."""

    module: str
    ms: float
    share: float
    bound: str


class StepShares(Struct, frozen=True):
    """One step of one rank, with the costliest modules first. The `untimed` operators are left out of `ms`."""

    rank: int
    step: str
    title: str
    gpu: str
    ms: float
    bound: str
    modules: tuple[ModuleShare, ...]
    untimed: tuple[str, ...]
    caveat: str


def read_usage(given: Mapping[str, Any], gpu: str | None = None, acceptance_length: Any = None) -> Usage:
    if missing := [name for name, value in given.items() if value is None]:
        raise InputError(f"--{missing[0]} is not given. A workload takes --input_len, --output_len and --concurrency.")
    named = None if gpu is None else require_speed(find_gpu(str(gpu)))
    prompt, answer, users = (read_count(name, value) for name, value in given.items())
    return Usage(prompt, answer, users, named, read_acceptance_length(acceptance_length))


def read_acceptance_length(value: Any) -> float | None:
    if value is None:
        return None
    try:
        length = float(str(value))
    except ValueError:
        length = math.nan
    if not 1 <= length < math.inf:
        raise InputError(f"--acceptance_length is {str(value)[:40]}. Use a number from 1, such as 2.4.")
    return length


def read_count(name: str, value: Any, most: int = 2**31 - 1) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and 0 < int(text) <= most):
        raise InputError(f"--{name} is {text[:40]}. Use a whole number from 1 to {most:,}.")
    return int(text)


def require_speed(gpu: Gpu) -> Gpu:
    if not has_speed(gpu):
        known = ", ".join(name for name, other in GPUS.items() if has_speed(other))
        raise Unsupported(f"The speed of {gpu.name} is not known, so no time can be estimated. Use one of {known}.")
    return gpu


def require_length(network: Network, usage: Usage) -> None:
    longest, length = (network.build_config or {}).get("max_seq_len"), usage.input_len + usage.output_len
    if isinstance(longest, int) and 0 < longest < length:
        raise InputError(
            f"--input_len and --output_len come to {length:,} tokens, and max_seq_len is {longest:,}. Lower them."
        )


def step_shares(network: Network, usage: Usage) -> tuple[StepShares, ...]:
    """The context step, then the generation step."""
    server = usage.server([network])
    timer, gpu = server.stages[0], server.gpu
    steps = {workload: timer.step(gpu, workload) for workload in usage.steps_of(server)}
    untimed = tuple(dict.fromkeys(name for step in steps.values() for name in step.untimed))
    unmeasured = tuple(dict.fromkeys(name for step in steps.values() for name in step.unmeasured))
    notes = server.notes(usage.input_len, usage.concurrency, usage.acceptance_length)
    said = " ".join([*notes, layer_caveat(gpu, untimed, unmeasured)])
    found = []
    for workload, step in steps.items():
        by_bound = {_SAMPLING: {"launch": step.overhead_ms - step.host_ms}, _HOST: {"launch": step.host_ms}}
        for module, time in timer.modules(gpu, workload).items():
            parts = by_bound.setdefault(with_block(module) or "(top level)", {})
            parts[time.bound] = parts.get(time.bound, 0) + time.ms
        modules = [
            ModuleShare(module, ms, ms / step.ms, max(parts, key=parts.__getitem__))
            for module, parts in by_bound.items()
            if (ms := sum(parts.values()))
        ]
        modules.sort(key=lambda entry: -entry.ms)
        names = network.rank, workload.name, usage.title_of(workload), gpu.name
        found.append(StepShares(*names, step.ms, step.bound, tuple(modules), step.untimed, said))
    return tuple(found)
