"""A workload's estimated times as the page reads them, in the words of the terminal."""

from __future__ import annotations

from typing import Any

from trtllm_lens.analysis.breakdown import TimedStep
from trtllm_lens.graph.facts import Facts
from trtllm_lens.printable import printable
from trtllm_lens.render.page.figures import Measure, layer_times, tree_rows


def time_measure(step: TimedStep) -> Measure:
    return Measure(step.breakdown, step.shares.step, frozenset(step.untimed))


def step_entry(facts: Facts, step: TimedStep) -> dict[str, Any]:
    """The step by module, and by layer."""
    shares, measure = step.shares, time_measure(step)
    return {
        "step": shares.step,
        "title": shares.title,
        "gpu": shares.gpu,
        "text": measure.text(shares.ms),
        "bound": shares.bound,
        "caveat": printable(shares.caveat),
        "rows": tree_rows(facts, measure),
        **layer_times(measure),
    }
