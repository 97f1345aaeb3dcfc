"""A workload as a user gives it, and where a network's time goes under it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from trtllm_lens.analysis.timing.calibration import caveat
from trtllm_lens.analysis.timing.speeds import has_speed
from trtllm_lens.analysis.timing.steps import StepTime, StepTimer
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.graph.modules import with_block
from trtllm_lens.graph.network import Network
from trtllm_lens.ops.cost import Workload
from trtllm_lens.printable import counted, time_text
from trtllm_lens.spec.gpus import GPUS, Gpu, find_gpu

_USUAL_GPU = "H100"


class Usage(Struct, frozen=True):
    """`concurrency` users, who each keep one request of these lengths open. `gpu` is the one that they named."""

    input_len: int
    output_len: int
    concurrency: int
    gpu: Gpu | None = None

    def gpu_for(self, network: Network) -> Gpu:
        return self.gpu or GPUS.get(str((network.build_config or {}).get("gpu")), GPUS[_USUAL_GPU])

    def steps(self, network: Network) -> tuple[Workload, Workload]:
        """One prompt, and a token for each of the rank's users, half way through the answer."""
        parallelism = backend_of(network).deployment_of(network).parallelism
        batches = parallelism.pp_size * parallelism.batches
        users, length = -(-self.concurrency // batches), self.input_len + self.output_len // 2
        return Workload.context(1, self.input_len), Workload.generation(users, length)

    def title_of(self, workload: Workload) -> str:
        if workload.name == "context":
            return f"The context step of one {self.input_len:,}-token prompt"
        return f"A generation step for {counted(workload.requests, 'user')}"

    def times(self, network: Network) -> tuple[StepTime, StepTime]:
        require_length(network, self)
        timer, gpu, (context, generation) = StepTimer(network), self.gpu_for(network), self.steps(network)
        return timer.step(gpu, context), timer.step(gpu, generation)

    def change(self, before: Network, after: Network) -> TimeChange:
        old, new = self.times(before), self.times(after)
        # While one user is answered, the prompts of all the others are read too.
        requests = [
            self.concurrency * context.ms + self.output_len * generation.ms for context, generation in (old, new)
        ]
        untimed = tuple(dict.fromkeys(name for step in (*old, *new) for name in step.untimed))
        said = caveat(self.gpu_for(after), untimed)
        return TimeChange((old[0].ms, new[0].ms), (old[1].ms, new[1].ms), (requests[0], requests[1]), said)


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


def read_usage(given: Mapping[str, Any], gpu: str | None = None) -> Usage:
    for name in (name for name, value in given.items() if value is None):
        raise InputError(f"--{name} is not given. A workload takes --input_len, --output_len and --concurrency.")
    named = None if gpu is None else require_speed(find_gpu(str(gpu)))
    prompt, answer, users = (read_count(name, value) for name, value in given.items())
    return Usage(prompt, answer, users, named)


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
    require_length(network, usage)
    timer, gpu = StepTimer(network), require_speed(usage.gpu_for(network))
    found = []
    for workload in usage.steps(network):
        step = timer.step(gpu, workload)
        by_bound: dict[str, dict[str, float]] = {"(between steps)": {"launch": step.overhead_ms}}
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
        found.append(StepShares(*names, step.ms, step.bound, tuple(modules), step.untimed, caveat(gpu, step.untimed)))
    return tuple(found)
