"""The limits that a change must keep to, and whether it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from trtllm_lens.analysis.diff.deployments import Comparison
from trtllm_lens.analysis.diff.figures import KV_TOKENS, NEEDED_BYTES, THROUGHPUT, TPOT, TTFT
from trtllm_lens.errors import InputError
from trtllm_lens.printable import both, either


class FigureLimit(NamedTuple):
    """A limit in percent on how far a figure may move the wrong way, which is `less` or `more`."""

    figure: str
    direction: str
    subject: str
    needs_workload: bool = False


class Event(NamedTuple):
    """Something that must not happen. `find` names each time that it does."""

    title: str
    find: Callable[[Comparison], list[str]]


class Outcome(Struct, frozen=True):
    """`name` is the limit's flag or its word in `--fail_on`. `limit` says it in words, and `found` what B does."""

    name: str
    limit: str
    passed: bool
    found: str


def _new_codes(comparison: Comparison, *severities: str) -> list[str]:
    new = [change.finding for change in comparison.findings if change.kind in ("came", "remark")]
    return [finding.code for finding in new if finding.severity in severities]


FIGURE_LIMITS = {
    "max_kv_cache_drop": FigureLimit(KV_TOKENS, "less", "KV cache"),
    "max_memory_rise": FigureLimit(NEEDED_BYTES, "more", "memory before the KV cache"),
    "max_throughput_drop": FigureLimit(THROUGHPUT, "less", "throughput", needs_workload=True),
    "max_ttft_rise": FigureLimit(TTFT, "more", "time to the first token", needs_workload=True),
    "max_tpot_rise": FigureLimit(TPOT, "more", "time a token", needs_workload=True),
}
EVENTS = {
    "new_error": Event("no new error", lambda comparison: _new_codes(comparison, "error")),
    "new_warning": Event("no new warning or error", lambda comparison: _new_codes(comparison, "error", "warning")),
    "lost_fusion": Event("no fusion lost", lambda comparison: [x.title for x in comparison.fusions if x.is_lost]),
    "not_modelled": Event(
        "no change whose effect is not modelled",
        lambda comparison: [x.name for x in comparison.settings if not x.is_modelled],
    ),
}


class Gate(Struct, frozen=True):
    """`events` are keys of `EVENTS`. `percents` are by key of `FIGURE_LIMITS`."""

    events: tuple[str, ...]
    percents: Mapping[str, float]

    def judge(self, comparison: Comparison) -> Iterator[Outcome]:
        """A limit that cannot be judged is never passed."""
        for name in self.events:
            _require_evidence(name, comparison)
            found = EVENTS[name].find(comparison)
            yield Outcome(name, EVENTS[name].title, not found, both(dict.fromkeys(found)) if found else "none")
        for name, percent in self.percents.items():
            limit = FIGURE_LIMITS[name]
            words = f"at most {percent:g}% {limit.direction} {limit.subject}"
            yield Outcome(name, words, *_judge_figure(name, percent, comparison))


def read_gate(fail_on: str | Iterable[str] | None, percents: Mapping[str, Any], has_workload: bool) -> Gate:
    """`percents` are the values of `FIGURE_LIMITS` as they were given: 5, "5" or "5%", or None for no limit."""
    lists = [fail_on] if isinstance(fail_on, str) else fail_on or ()
    events = [word.strip().lower().replace("-", "_") for entry in lists for word in str(entry).split(",")]
    if unknown := [word for word in events if word not in EVENTS]:
        raise InputError(f"--fail_on {unknown[0][:60]} is not known. Use {either(EVENTS)}.")
    given = {name: _percent(name, value) for name, value in percents.items() if value is not None}
    if not has_workload and (timed := [name for name in given if FIGURE_LIMITS[name].needs_workload]):
        raise InputError(f"--{timed[0]} needs a workload. Add --input_len, --output_len and --concurrency.")
    return Gate(tuple(dict.fromkeys(events)), given)


def _percent(name: str, value: Any) -> float:
    try:
        number = float(str(value).removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"--{name} is {str(value)[:40]}. Use a percentage from 0, such as 5.")
    return number


def _require_evidence(event: str, comparison: Comparison) -> None:
    sides = {"A": comparison.old, "B": comparison.new}
    if event == "lost_fusion":
        lacking = [x for x, side in sides.items() if not side.networks or side.first.conventions.is_definition]
        problem = "does not show what is fused"
    else:
        lacking = [x for x, side in sides.items() if side.networks and side.deployment is None]
        problem = "records no settings"
    if lacking and comparison.new.networks:
        raise InputError(f"--fail_on {event} cannot be judged: {lacking[0]} {problem}. Remove that limit.")


def _judge_figure(name: str, percent: float, comparison: Comparison) -> tuple[bool, str]:
    limit = FIGURE_LIMITS[name]
    figure = comparison.figures.get(limit.figure)
    if not comparison.new.networks or _new_codes(comparison, "error"):
        return False, "B would not start"
    throughput = comparison.figures.get(THROUGHPUT) if limit.needs_workload else None
    if throughput and throughput.after == 0:
        return False, "B serves none of the workload"
    if not comparison.old.networks or any(x and x.before == 0 and x.after for x in (figure, throughput)):
        return True, "A has none"
    if figure is None or figure.change is None:
        letter = "B" if figure is None or figure.after is None else "A"
        raise InputError(f"--{name} cannot be judged: {letter} has no figure for the {limit.subject}. Remove the flag.")
    worse_by = 100 * (figure.change if limit.direction == "more" else -figure.change)
    found = f"{abs(figure.change):.1%} {'more' if figure.change > 0 else 'less'}" if figure.change else "no change"
    return round(worse_by, 6) <= percent, found
