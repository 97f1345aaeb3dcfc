"""Plans as a table, for the terminal and a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from trtllm_lens.printable import counted, time_text
from trtllm_lens.render.sections import Section

if TYPE_CHECKING:
    from trtllm_lens.api.planning.results import Plan

USUAL_ROWS = 10
_BOUNDS = {"launch": "launches", "link": "the link"}


def plan_table(plans: Sequence[Plan]) -> Section:
    """A column that is empty for all of them is left out."""
    if not plans:
        return Section("")
    rows = [
        {
            "#": str(number),
            "GPU": plan.gpu,
            "ranks": plan.ranks,
            "weights": plan.quant_algo or "unquantized",
            "users": str(plan.concurrency),
            "fit": f"{plan.max_concurrency:,}",
            "~first token": time_text(plan.ttft_ms),
            "~each token": time_text(plan.tpot_ms),
            "~tokens/s/GPU": f"{plan.tokens_per_second_per_gpu:,.0f}",
            "~$/M tokens": f"{plan.dollars_per_million_tokens:.2f}" if plan.dollars_per_million_tokens else "",
            "bound by": _BOUNDS.get(plan.bound, plan.bound),
            "": _remark(plan),
        }
        for number, plan in enumerate(plans, 1)
    ]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    numeric = [name for name in header if name.startswith(("#", "~", "users", "fit"))]
    return Section(header[0], header[1:], [[row[name] for name in header] for row in rows], numeric=numeric)


def _remark(plan: Plan) -> str:
    if not plan.meets_limits:
        return "misses a limit"
    if plan.max_concurrency < plan.concurrency:
        return "users wait"
    return counted(len(plan.warnings), "warning") if plan.warnings else ""
