"""The time of one step of one rank: its kernels, and what the GPU and the host need besides."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.timing.calibration import Constants, calibration
from trtllm_lens.analysis.timing.curves import (
    NVLINK,
    PCIE,
    Curves,
    Factors,
    Table,
    fitted_curves,
    ideal_terms,
    microseconds,
)
from trtllm_lens.analysis.timing.kernels import Launch, find_launches
from trtllm_lens.analysis.timing.speeds import link_between, speed_of
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.graph.network import Network
from trtllm_lens.ops import OpKind, operator_named
from trtllm_lens.ops.cost import Cost, NoCost, Work, Workload
from trtllm_lens.ops.cost_rules import cost_of
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import Gpu

Bound = Literal["compute", "memory", "link", "launch"]
BOUNDS: tuple[Bound, ...] = ("compute", "memory", "link", "launch")
_NETWORK_HOP_US = 8  # For each doubling of the ranks of a collective between nodes. It is assumed, not measured.
_KEPT_WORKLOADS = 1024


class LayerTime(Struct, frozen=True):
    ms: float
    bound: Bound
    flops: float
    memory_bytes: float
    wire_bytes: float


class StepTime(Struct, frozen=True):
    """`overhead_ms` is the part of `ms` that is in no layer, and `host_ms` the part of that in which the GPU waits.

    The `untimed` operators are left out. The `unmeasured` kernels are timed by the curves of others.
    """

    ms: float
    bound: Bound
    parts: dict[Bound, float]
    overhead_ms: float
    flops: float
    memory_bytes: float
    wire_bytes: float
    untimed: tuple[str, ...]
    host_ms: float = 0
    unmeasured: tuple[str, ...] = ()


class _Kernels(NamedTuple):
    """A step's kernels. `columns` has one call of each launch: its milliseconds by bound, then its three amounts.

    A call's whole time stands under what bounds most of it, so a module and a step have the bound of their layers.
    """

    launches: list[Launch]
    columns: Table
    totals: list[float]
    calls: int  # Those that the host makes, where no CUDA graph holds the step.
    untimed: tuple[str, ...]
    unmeasured: tuple[str, ...]


class StepTimer:
    """A network's kernels, ready to be timed for any GPU and workload. It keeps no hold of the network.

    With `nested`, a generation step is timed on the network's own recording of one, where it has that.
    """

    def __init__(self, network: Network, nested: bool = True, curves: Curves | None = None) -> None:
        steps = {"context": network} | ({"generation": network.generation} if nested and network.generation else {})
        self._launches = {name: find_launches(step) for name, step in steps.items()}
        self._modules = {name: [layer.module for layer in step.layers] for name, step in steps.items()}
        self._thresholds = [threshold for step in steps.values() if step.step for threshold in step.step.thresholds]
        self._curves, self._timed = curves, dict[tuple[Gpu, Workload], _Kernels]()
        deployment: Deployment = backend_of(network).deployment_of(network)
        self.layout, self.limits, self.stepping = deployment.parallelism, deployment.limits, deployment.stepping
        self._draft_runs = self.stepping.draft_runs if network.conventions.is_definition else 1  # A recording has all.
        self.left_out = backend_of(network).left_out(network, deployment)

    def network_of(self, workload: Workload) -> str:
        """Whose layers `layers` counts: "context" for the network's own, or "generation" for the nested one's."""
        return workload.name if workload.name in self._launches else "context"

    @property
    def untimed_layers(self) -> tuple[int, ...]:
        """Those of the network's own layers whose cost is not known."""
        unknown = [launch for launch in self._launches["context"] if _cost(launch, Workload.context(1, 1)) is None]
        return tuple(sorted(index for launch in unknown for index in launch.layers))

    @cached_property
    def families(self) -> set[str]:
        """Those of the kernels that read a prompt."""
        costs = [_cost(launch, Workload.context(1, 1)) for launch in self._launches["context"]]
        return {work.family for cost in costs if cost for work in cost.kernels}

    def is_launched_by_host(self, workload: Workload) -> bool:
        """Whether Python makes each of the step's calls, since no CUDA graph or engine holds them."""
        if self.stepping.graph_batches is None:
            return False
        return bool(workload.prompts) or not self.stepping.graph_for(workload.generating)

    def step(self, gpu: Gpu, workload: Workload, constants: Constants | None = None) -> StepTime:
        """The host launches kernels while the GPU runs others. The overlap scheduler also prepares steps then."""
        constants = constants or calibration().constants
        kernels = self._kernels(gpu, workload)
        *by_bound, flops, moved, sent = kernels.totals
        sampling = (constants.step_us + constants.request_us * workload.requests) / 1e3
        busy = sum(by_bound) + sampling
        launching = constants.host_call_us * kernels.calls / 1e3 if self.is_launched_by_host(workload) else 0
        preparing = (constants.host_step_us + constants.host_request_us * workload.requests) / 1e3
        ms = max(busy, launching + preparing) if self.stepping.overlaps else max(busy, launching) + preparing
        overhead = sampling + ms - busy
        parts = dict(zip(BOUNDS, by_bound, strict=True))
        parts["launch"] += overhead
        bound = max(parts, key=parts.__getitem__)
        return StepTime(ms, bound, parts, overhead, flops, moved, sent, kernels.untimed, ms - busy, kernels.unmeasured)

    def layers(self, gpu: Gpu, workload: Workload) -> dict[int, LayerTime]:
        """By the layer's index. One that costs nothing, or is fused into another, is left out."""
        times = {}
        for launch, column in self._columns(gpu, workload):
            times.update(dict.fromkeys(launch.layers, _layer_time(column)))
        return dict(sorted(times.items()))

    def modules(self, gpu: Gpu, workload: Workload) -> dict[str, LayerTime]:
        """By the path of the innermost module."""
        paths, sums = self._modules[self.network_of(workload)], dict[str, Table]()
        for launch, column in self._columns(gpu, workload):
            for index in launch.layers:
                sums[paths[index]] = sums.get(paths[index], 0) + column
        return {path: _layer_time(sums[path]) for path in dict.fromkeys(paths) if path in sums}

    def _columns(self, gpu: Gpu, workload: Workload) -> Iterable[tuple[Launch, Table]]:
        kernels = self._kernels(gpu, workload)
        return zip(kernels.launches, kernels.columns.T, strict=True)

    def _kernels(self, gpu: Gpu, workload: Workload) -> _Kernels:
        if (gpu, workload) not in self._timed:
            if len(self._timed) >= _KEPT_WORKLOADS:
                self._timed.clear()
            self._timed[gpu, workload] = self._time_kernels(gpu, self._padded(workload), self._runs_of_draft(workload))
        return self._timed[gpu, workload]

    def _runs_of_draft(self, workload: Workload) -> int:
        most = max(self.limits.max_draft_len, 1)
        return math.ceil(self._draft_runs * self.stepping.drafted(workload.requests, most) / most)

    def _padded(self, workload: Workload) -> Workload:
        """A batch is filled up to its CUDA graph's with requests that have nothing in the cache."""
        if workload.prompts or not (batch := self.stepping.graph_for(workload.generating)):
            return workload
        return replace(workload, generating=batch, cached=workload.cached * workload.generating // batch)

    def _unrecorded(self, workload: Workload) -> Iterator[str]:
        """The attention that a step runs only with more tokens than were recorded, such as an indexer's scores."""
        for threshold in self._thresholds:
            if threshold.step == self.network_of(workload) and threshold.above < workload.read + workload.tokens:
                names = (entry.rpartition(" ")[2] for entry in threshold.added)
                yield from (name for name in names if operator_named(name).kind is OpKind.ATTENTION)

    def _time_kernels(self, gpu: Gpu, workload: Workload, draft_runs: int) -> _Kernels:
        launches, columns, calls = list[Launch](), [], 0.0
        untimed, unmeasured = dict.fromkeys(self._unrecorded(workload)), dict[str, None]()
        # A draft model's later runs each add one token to every request.
        drafting = Workload.generation(workload.requests, workload.cached or workload.input_len)
        for launch in self._launches[self.network_of(workload)]:
            if not (runs := draft_runs if launch.drafts else 1):
                continue
            if (column := self._time_call(launch, gpu, workload, unmeasured)) is None:
                untimed[launch.call.op] = None
                continue
            if runs > 1 and (later := self._time_call(launch, gpu, drafting, unmeasured)) is not None:
                column += (runs - 1) * later
            launches.append(launch)
            columns.append(column)
            if not launch.joined:
                calls += len(launch.layers) * runs * launch.call.around.share
        table = np.array(columns).reshape(-1, len(BOUNDS) + 3).T
        times = table[: len(BOUNDS)]
        times[:] = times.sum(0) * np.eye(len(BOUNDS))[:, times.argmax(0)]
        totals = (table @ np.array([len(launch.layers) for launch in launches])).tolist()
        return _Kernels(launches, table, totals, round(calls), tuple(untimed), tuple(unmeasured))

    def _time_call(self, launch: Launch, gpu: Gpu, workload: Workload, unmeasured: dict[str, None]) -> Table | None:
        """A column of `_Kernels`. It adds its kernels to `unmeasured` where others stand in for them."""
        if (cost := _cost(launch, workload)) is None:
            return None
        us = np.zeros(len(BOUNDS))
        for work in cost.kernels:
            parts, is_measured = self._time_kernel(work._replace(starts=0) if launch.joined else work, cost.ranks, gpu)
            us += parts
            if not is_measured:
                unmeasured[f"{_name(work)} on {gpu.name}"] = None
        return (
            np.array([*us / 1e3, cost.flops, cost.memory_bytes, cost.wire_bytes], np.float64) * launch.call.around.share
        )

    def _time_kernel(self, work: Work, ranks: tuple[int, ...], gpu: Gpu) -> tuple[Table, bool]:
        """Its microseconds by bound, and whether such kernels were measured."""
        link, nodes = 1.0, 1
        if work.wire:
            link, is_nvlink = link_between(gpu, ranks, self.layout.gpus_per_node)
            nodes = 1 if is_nvlink else len({rank // self.layout.gpus_per_node for rank in ranks})
            work = work._replace(format=NVLINK if is_nvlink or (nodes > 1 and speed_of(gpu).nvlink) else PCIE)
        curve = (self._curves or fitted_curves()).nearest(work, gpu)
        factors = curve.factors if nodes == 1 else _across_nodes(curve.factors)
        terms, values = np.array([ideal_terms(work, gpu, link)]).T, np.array([msgspec.structs.astuple(factors)]).T
        return microseconds(terms, values)[:, 0], nodes == 1 and curve.fits(work, gpu)


def _across_nodes(factors: Factors) -> Factors:
    return replace(factors, hops=factors.hops + _NETWORK_HOP_US)


def _name(work: Work) -> str:
    family = work.family.removeprefix("prompt ").removeprefix("generation ")
    return " ".join(filter(None, (work.format, work.variant, family)))


def _cost(launch: Launch, workload: Workload) -> Cost | None:
    try:
        return cost_of(launch.call, workload)
    except NoCost:
        return None


def _layer_time(column: Table) -> LayerTime:
    flops, moved, sent = column[len(BOUNDS) :].tolist()
    parts = column[: len(BOUNDS)]
    return LayerTime(float(parts.sum()), BOUNDS[int(parts.argmax())], flops, moved, sent)
