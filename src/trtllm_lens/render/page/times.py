"""A workload's estimated times as the page reads them, in the words of the terminal."""

from __future__ import annotations

from typing import Any

from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.analysis.timing.usage import Usage, step_shares
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import with_block
from trtllm_lens.printable import printable, time_text


def step_times(facts: Facts, usage: Usage) -> list[dict[str, Any]]:
    """The steps that this network runs, each by module and by layer. A recording may leave one to another network."""
    network = facts.network
    timer, gpu = StepTimer(network, nested=False), usage.gpu_for(network)
    is_generation = network.step_name == "generation"
    elsewhere = "context" if is_generation else "generation" if network.generation else None
    found = []
    for workload, step in zip(usage.steps(network), step_shares(network, usage), strict=True):
        if step.step == elsewhere:
            continue
        times = timer.layers(gpu, workload)
        modules: dict[str, list[int]] = {}
        # A layer that is timed with its neighbour still keeps a link in the block that is shown.
        for index in sorted(facts.compute, key=lambda index: -times[index].ms if index in times else 0):
            modules.setdefault(with_block(network.layers[index].module) or "(top level)", []).append(index)
        rows = [
            {"name": printable(x.module), "text": f"~{time_text(x.ms)}", "share": x.share, "bound": x.bound}
            | {"layers": modules.get(x.module, [])}
            for x in step.modules
        ]
        layers = {index: (time.ms / step.ms, f"~{time_text(time.ms)}", time.bound) for index, time in times.items()}
        found.append(
            {"step": step.step, "title": step.title, "gpu": step.gpu, "text": f"~{time_text(step.ms)}"}
            | {"bound": step.bound, "caveat": printable(step.caveat), "rows": rows, "layers": layers}
            | {"untimed": timer.untimed_layers}
        )
    return found
