"""Time as an overlay: measured in an engine, or estimated for a workload."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from trtllm_lens.analysis.breakdown import time_breakdown
from trtllm_lens.analysis.timing.calibration import layer_caveat
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.analysis.timing.usage import Usage
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.ops.cost import Workload
from trtllm_lens.printable import time_text
from trtllm_lens.render.overlay import NO_OVERLAY, Mark, Overlay

# The least share of the total time that each colour stands for.
_HEAT = ((0.20, "#d7301f"), (0.10, "#fc8d59"), (0.05, "#fdbb84"), (0.01, "#fee8c8"), (0.0, "#f4f4f2"))
HEAT_LEGEND = tuple(
    Mark(colour, f"{share:.0%} of the time or more" if share else "under 1%", fill=True) for share, colour in _HEAT
)


def heat_mark(share: float, note: str) -> Mark:
    return Mark(next(colour for least, colour in _HEAT if share >= least), note, share, fill=True)


def with_times(network: Network, usage: Usage, workload: Workload, overlay: Overlay | None = None) -> Overlay:
    """A card shows the time of its work in all blocks, even those drawn apart. The overlay's own marks stay."""
    overlay, timer, gpu = overlay or NO_OVERLAY, StepTimer(network, nested=False), usage.gpu_for(network)
    step, times = timer.step(gpu, workload), timer.layers(gpu, workload)
    # A layer with no time of its own is part of a neighbour's kernel. One that has no cost rule keeps its colour.
    timed = set(Facts.of(network).compute).difference(timer.untimed_layers)
    breakdown = time_breakdown(Facts.of(network), times)

    def summed(layers: Sequence[int]) -> Mark | None:
        entries = breakdown.in_layers(layers)
        here, (ms, blocks, bound) = breakdown.summed(entries), breakdown.summed(breakdown.same_work(entries))
        if ms < step.ms / 1000:
            return None if timed.isdisjoint(layers) else heat_mark(0, "")
        note = f"~{time_text(ms)}, {ms / step.ms:.1%}: {bound}"
        if blocks > here.blocks:
            note += f", in all {blocks} blocks; {here.amount / step.ms:.1%} in these {here.blocks}"
        return heat_mark(ms / step.ms, note)

    said = (
        f"{usage.title_of(workload)} on {gpu.name}: about {time_text(step.ms)}. "
        "A card gives its time in all its blocks, its share, and what bounds it."
    )
    notes = [said, layer_caveat(gpu, step.untimed, step.unmeasured), *overlay.notes]
    return dataclasses.replace(overlay, legend=[*HEAT_LEGEND, *overlay.legend], notes=notes, summed=summed)
