"""The time of a kernel, from its work, its GPU's published speeds and a curve that was fitted to measured kernels.

benchmarks/fit_kernels.py writes the curves to curves.json.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from trtllm_lens.analysis.timing.speeds import peak_tflops, speed_of
from trtllm_lens.ops.cost import Work
from trtllm_lens.spec.gpus import Gpu

Table = NDArray[np.float64]
FILE = "curves.json"
NVLINK, PCIE = "NVLink", "PCIe"  # A collective's formats.
_FLOPS_PER_SCORE = 256  # The tensor cores do about so many in the time of one exponential.
_DATA_CENTRE = (70, 80, 90, 100, 103)  # The generations with HBM.
_USUAL_VARIANTS = ("", "CUTLASS")


class Factors(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What each term of `ideal_terms` is multiplied by. They are named after the fields of `Work`."""

    # Multiples of the time at the published speed, so 1.25 is an efficiency of 80%.
    flops: float = 0
    idle_flops: float = 0
    scores: float = 0
    streamed: float = 0
    inputs: float = 0
    outputs: float = 0
    scratch: float = 0
    wire: float = 0
    # Microseconds that compute and memory hide, where they take longer.
    least: float = 0
    least_depth: float = 0
    # Microseconds that are added.
    starts: float = 0
    quantizes: float = 0
    depth: float = 0
    pieces: float = 0
    hops: float = 0
    ramp: float = 0  # What is lost until memory or the link runs at full speed, which takes about `ramp_megabytes`.
    # The shape.
    ramp_megabytes: float = 1
    ramp_steepness: float = 1  # Above 1 the loss comes as a step, as where data outgrows the L2 cache.
    overlap: float = 1  # The norm that joins compute, memory and the least time: 1 is their sum, and 8 their largest.


class Curve(Struct, frozen=True, forbid_unknown_fields=True):
    """For one kind of kernel on the GPUs of one compute capability."""

    family: str
    format: str
    variant: str
    sm: int
    factors: Factors

    def fits(self, work: Work, gpu: Gpu) -> bool:
        """Whether it was fitted to such kernels on the GPU's generation, and does not merely stand in for them."""
        same_kernel = self.format == work.format and self.variant == (work.variant or self.variant)
        return same_kernel and _generation(self.sm) == _generation(gpu.sm)


class Curves:
    def __init__(self, curves: Sequence[Curve]) -> None:
        self.all = tuple(curves)
        self._nearest: dict[tuple[str, str, str, int], Curve] = {}

    def nearest(self, work: Work, gpu: Gpu) -> Curve:
        key = work.family, work.format, work.variant, gpu.sm
        if key not in self._nearest:
            family = [curve for curve in self.all if curve.family == work.family]
            self._nearest[key] = min(family, key=lambda curve: _distance(curve, work, gpu.sm))
        return self._nearest[key]


@cache
def fitted_curves() -> Curves:
    return Curves(msgspec.json.decode(files(__package__).joinpath(FILE).read_bytes(), type=list[Curve]))


def _generation(sm: int) -> int:
    """Blackwell has two compute capabilities for data centres, and two for other GPUs."""
    return sm // 10 * 10 if sm >= 100 else sm


def _distance(curve: Curve, work: Work, sm: int) -> float:
    """A kernel is most like the same code in another type, then like itself on another generation."""
    distance = abs(curve.sm - sm) / 100
    if _generation(curve.sm) != _generation(sm):
        distance += 2.2 if (curve.sm in _DATA_CENTRE) == (sm in _DATA_CENTRE) else 2.5
    if curve.format != work.format:
        widens = curve.format.endswith("A16"), work.format.endswith("A16")
        distance += 4 if widens[0] != widens[1] else 2 if ("4" in curve.format) == ("4" in work.format) else 2.1
    if curve.variant != work.variant:
        distance += 3 if curve.variant in _USUAL_VARIANTS else 3.5
    return distance


def ideal_terms(work: Work, gpu: Gpu, link: float = 1) -> tuple[float, ...]:
    """In the order of `Factors`, with data and FLOPs as microseconds at the published speeds. `link` is in GB/s.

    The last is the megabytes that the ramp is measured against.
    """
    speed = speed_of(gpu)
    peak, memory, starts = peak_tflops(gpu, work.arithmetic) * 1e6, speed.memory * 1e3, work.starts
    return (
        *(work.flops / peak, work.idle_flops / peak, work.scores * _FLOPS_PER_SCORE / (speed.tflops16 * 1e6)),
        *(work.streamed / memory, work.inputs / memory, work.outputs / memory, work.scratch / memory),
        work.wire / (link * 1e3),
        *(starts, starts * work.depth),
        *(starts, starts * work.quantizes, starts * work.depth, work.pieces, work.hops),
        work.hops if work.wire else starts,
        (work.streamed + work.wire) / 1e6,
    )


def microseconds(terms: Table, factors: Table) -> Table:
    """Rows for compute, memory, the link and the launch. Both tables have a column for each kernel.

    Compute, memory and the least time overlap, though not fully where they are close. Their time goes to the largest.
    """
    times = terms[:-1] * factors[:-3]
    flops, idle_flops, scores, streamed, inputs, outputs, scratch, wire, least, least_depth = times[:10]
    megabytes, steepness, overlap = factors[-3:]
    waits, ramp = times[10:-1].sum(axis=0), times[-1] * -np.expm1(-((terms[-1] / megabytes) ** steepness))
    rivals = np.array([flops + idle_flops + scores, streamed, least + least_depth])
    busy = (rivals**overlap).sum(axis=0) ** (1 / overlap)
    compute, memory, launch = (np.where(rivals.argmax(axis=0) == row, busy, 0) for row in range(3))
    parts = np.array([compute, memory + inputs + outputs + scratch + ramp, wire, launch + waits])
    is_collective = terms[7] > 0  # All of its time is the link's.
    return np.where(is_collective, np.outer([0, 0, 1, 0], parts.sum(axis=0)), parts)
