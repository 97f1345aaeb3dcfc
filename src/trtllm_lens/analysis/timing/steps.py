"""The time of one step of one rank: a roofline for each kernel, and what the step costs besides."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from trtllm_lens.analysis.timing.calibration import Constants, calibration
from trtllm_lens.analysis.timing.kernels import Launch, find_launches
from trtllm_lens.analysis.timing.speeds import link_between, peak_tflops, speed_of
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.network import Network
from trtllm_lens.ops import OpKind
from trtllm_lens.ops.cost import Cost, NoCost, Workload
from trtllm_lens.ops.cost_rules import cost_of
from trtllm_lens.spec.gpus import Gpu

Bound = Literal["compute", "memory", "link", "launch"]
BOUNDS: tuple[Bound, ...] = ("compute", "memory", "link", "launch")
_SLOW_LINK_LATENCY = 3  # How much longer a collective waits without NVLink. It is assumed: no measured run had one.
_KEPT_WORKLOADS = 1024
_Table = NDArray[np.float64]


class LayerTime(Struct, frozen=True):
    ms: float
    bound: Bound
    flops: float
    memory_bytes: float
    wire_bytes: float


class StepTime(Struct, frozen=True):
    """`overhead_ms` is the part of `ms` that is in no layer. The `untimed` operators are in neither."""

    ms: float
    bound: Bound
    parts: dict[Bound, float]
    overhead_ms: float
    flops: float
    memory_bytes: float
    wire_bytes: float
    untimed: tuple[str, ...]


class _Demand(NamedTuple):
    """What a step asks of a GPU before any fitted constant, with a column for each kind of launch that has a cost."""

    launches: list[Launch]
    untimed: tuple[str, ...]
    counts: _Table
    amounts: _Table  # FLOPs, bytes moved and bytes on the wire.
    ideal_ms: _Table  # The same at the published speeds.
    waits: _Table  # Kernels, calls of experts, experts read, and doublings of a collective's ranks.
    one_shot: _Table  # For an all-reduce, how many times more it sends if it goes to all ranks at once. Else 1.
    rates: NDArray[np.intp]  # Which efficiency of compute and of memory holds.


class StepTimer:
    """A network's kernels, ready to be timed for any GPU and workload. It keeps no hold of the network.

    With `nested`, a generation step is timed on the network's own recording of one, where it has that.
    """

    def __init__(self, network: Network, nested: bool = True) -> None:
        steps = {"context": network} | ({"generation": network.generation} if nested and network.generation else {})
        self._launches = {name: find_launches(step) for name, step in steps.items()}
        self._modules = {name: [layer.module for layer in step.layers] for name, step in steps.items()}
        self._demands: dict[tuple[Gpu, Workload], _Demand] = {}
        self._has_experts = any(launch.kind is OpKind.EXPERTS for launch in self._launches["context"])
        self._is_eager = network.conventions.is_eager
        deployment = backend_of(network).deployment_of(network)
        self.layout, self.max_num_tokens = deployment.parallelism, deployment.limits.max_num_tokens

    def network_of(self, workload: Workload) -> str:
        """Whose layers `layers` counts: "context" for the network's own, or "generation" for the nested one's."""
        return workload.name if workload.name in self._launches else "context"

    @property
    def untimed_layers(self) -> tuple[int, ...]:
        """Those of the network's own layers whose cost is not known."""
        unknown = [launch for launch in self._launches["context"] if _cost(launch, Workload.context(1, 1)) is None]
        return tuple(sorted(index for launch in unknown for index in launch.layers))

    def step(self, gpu: Gpu, workload: Workload, constants: Constants | None = None) -> StepTime:
        """The host prepares a step while the GPU runs the one before, so the slower of the two sets the pace."""
        constants = constants or calibration().constants
        demand = self._demand(gpu, workload, constants)
        totals: list[float] = (_parts(demand, constants) @ demand.counts).tolist()
        busy = sum(totals) + (constants.step_us + constants.request_us * workload.requests) / 1e3
        calls = float(demand.waits[0] @ demand.counts) if self._is_eager and workload.prompts else 0
        host = (constants.host_call_us * calls + constants.host_request_us * workload.requests) / 1e3
        overhead = max(busy, host) - sum(totals)
        totals[-1] += overhead
        parts = dict(zip(BOUNDS, totals, strict=True))
        flops, moved, sent = (demand.amounts @ demand.counts).tolist()
        return StepTime(
            sum(totals), max(parts, key=parts.__getitem__), parts, overhead, flops, moved, sent, demand.untimed
        )

    def layers(self, gpu: Gpu, workload: Workload) -> dict[int, LayerTime]:
        """By the layer's index. One that costs nothing, or is fused into another, is left out."""
        times = {}
        for launch, column in self._columns(gpu, workload):
            times.update(dict.fromkeys(launch.layers, _layer_time(column)))
        return dict(sorted(times.items()))

    def modules(self, gpu: Gpu, workload: Workload) -> dict[str, LayerTime]:
        """By the path of the innermost module."""
        paths, sums = self._modules[self.network_of(workload)], dict[str, _Table]()
        for launch, column in self._columns(gpu, workload):
            for index in launch.layers:
                sums[paths[index]] = sums.get(paths[index], 0) + column
        return {path: _layer_time(sums[path]) for path in dict.fromkeys(paths) if path in sums}

    def _columns(self, gpu: Gpu, workload: Workload) -> Iterable[tuple[Launch, _Table]]:
        demand = self._demand(gpu, workload, constants := calibration().constants)
        return zip(demand.launches, np.vstack([_parts(demand, constants), demand.amounts]).T, strict=True)

    def _demand(self, gpu: Gpu, workload: Workload, constants: Constants) -> _Demand:
        if self._has_experts:
            workload = replace(workload, skew=constants.expert_skew)
        if (gpu, workload) not in self._demands:
            if len(self._demands) >= _KEPT_WORKLOADS:
                self._demands.clear()
            launches = self._launches[self.network_of(workload)]
            self._demands[gpu, workload] = _demand(launches, gpu, workload, self.layout.gpus_per_node)
        return self._demands[gpu, workload]


def _cost(launch: Launch, workload: Workload) -> Cost | None:
    try:
        return cost_of(launch.call, workload)
    except NoCost:
        return None


def _demand(launches: list[Launch], gpu: Gpu, workload: Workload, gpus_per_node: int) -> _Demand:
    memory = speed_of(gpu).memory
    timed, untimed, rows, rates = [], [], [], []
    for launch in launches:
        if (cost := _cost(launch, workload)) is None:
            untimed.append(launch.call.op)
            continue
        link, doublings = 1.0, 0.0
        if cost.wire_bytes:
            link, is_nvlink = link_between(gpu, cost.ranks, gpus_per_node)
            doublings = math.log2(len(cost.ranks)) * (1 if is_nvlink else _SLOW_LINK_LATENCY)
        peak = peak_tflops(gpu, cost.arithmetic)
        speeds = (peak * 1e9, memory * 1e6, link * 1e6)
        amounts = (cost.flops, cost.memory_bytes, cost.wire_bytes)
        waits = (0 if launch.joined else cost.launches, cost.experts > 0, cost.experts, doublings)
        one_shot = len(cost.ranks) / 2 if launch.kind is OpKind.ALL_REDUCE else 1
        timed.append(launch)
        rows.append(
            (len(launch.layers), *amounts, *(a / s for a, s in zip(amounts, speeds, strict=True)), *waits, one_shot)
        )
        rates.append(_rates(launch, peak == speed_of(gpu).tflops16))
    table = np.array(rows, dtype=float).reshape(-1, 12).T
    chosen = np.array(rates, dtype=np.intp).reshape(-1, 2).T
    return _Demand(
        timed, tuple(dict.fromkeys(untimed)), table[0], table[1:4], table[4:7], table[7:11], table[11], chosen
    )


_EFFICIENCIES = (
    *("gemm_compute", "expert_compute", "attention_compute"),
    *("memory", "packed_memory", "cache_memory"),
)


def _rates(launch: Launch, is_widened: bool) -> tuple[int, int]:
    packed = any(DTYPE_BITS.get(argument.value_type) == 4 for argument in launch.call.inputs if argument.is_weight)
    if launch.kind is OpKind.ATTENTION:
        names = "attention_compute", "cache_memory"
    elif launch.kind is OpKind.EXPERTS:
        names = "expert_compute", "packed_memory" if packed and is_widened else "memory"
    else:
        names = "gemm_compute", "packed_memory" if packed else "memory"
    return _EFFICIENCIES.index(names[0]), _EFFICIENCIES.index(names[1])


def _parts(demand: _Demand, constants: Constants) -> _Table:
    """The milliseconds of one call of each launch, with a row for each of `BOUNDS`.

    Compute and memory overlap, though not fully where they are close. Their time goes to the larger.
    """
    compute, memory = demand.ideal_ms[:2] / np.array([getattr(constants, name) for name in _EFFICIENCIES])[demand.rates]
    busy = np.cbrt(compute**3 + memory**3)
    computing = busy * (compute > memory)
    kernels, expert_calls, experts, doublings = demand.waits
    sending = demand.ideal_ms[2] / constants.link
    sending = np.minimum(sending * demand.one_shot, sending + doublings * (constants.second_shot_us / 1e3))
    link = sending + doublings * (constants.link_us / 1e3)
    launch = (kernels * constants.launch_us + expert_calls * constants.experts_us + experts * constants.expert_us) / 1e3
    return np.array([computing, busy - computing, link, launch])


def _layer_time(column: _Table) -> LayerTime:
    flops, moved, sent = column[len(BOUNDS) :].tolist()
    parts = column[: len(BOUNDS)]
    return LayerTime(float(parts.sum()), BOUNDS[int(parts.argmax())], flops, moved, sent)
