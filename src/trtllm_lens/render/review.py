"""A comparison of two deployments as the sections of a report, the weightiest first."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from trtllm_lens.analysis.diff.deployments import Comparison
from trtllm_lens.analysis.diff.figures import KV_TOKENS, NEEDED_BYTES, Figure
from trtllm_lens.analysis.diff.gate import Outcome
from trtllm_lens.analysis.diff.parts import Part
from trtllm_lens.analysis.diff.report import change_lines, closing
from trtllm_lens.analysis.diff.settings import SettingChange
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.graph.modules import leaf
from trtllm_lens.printable import both, clip, counted, format_bytes, time_text
from trtllm_lens.render.sections import Line, Section, finding_line
from trtllm_lens.terminal import TextStyle, number_ranges

_SIDES = ("A", "B")
_FIGURE_COLUMNS = (*_SIDES, "change")
_LAYER_STYLES: dict[str, TextStyle] = {"added": "green", "removed": "red", "changed": "yellow"}
_FINDING_LEADS = {"came": "New", "remark": "New", "stays": "Remaining"}
_CAUSES = {"given": "", "release": "the release's default", "derived": "follows from the others"}
_LONGEST_VALUE = 40
_NONE = "none"


def review_sections(comparison: Comparison, with_findings: bool = True) -> list[Section]:
    memory = [x for x in comparison.memory if x.before != x.after or x.name in (NEEDED_BYTES, KV_TOKENS)]
    gpus = both(dict.fromkeys(gpu.name for gpu in comparison.gpus))
    return [
        _heading(comparison.old, comparison.new),
        Section("Settings", (*_SIDES, ""), [_setting_row(change) for change in comparison.settings]),
        _findings(comparison) if with_findings else Section(""),
        Section(f"Memory on {gpus}", _FIGURE_COLUMNS, [*map(_figure_row, memory)], numeric=_FIGURE_COLUMNS),
        _speed(comparison),
        _fusions(comparison),
        _parts(comparison),
        _layers(comparison),
        Section("", lines=[Line(note) for note in comparison.notes]),
    ]


def gate_section(outcomes: Sequence[Outcome]) -> Section:
    rows = [(outcome.limit, "passed" if outcome.passed else "FAILED", outcome.found) for outcome in outcomes]
    return Section("Limits", ("result", "found"), rows)


def headline(comparison: Comparison, outcomes: Sequence[Outcome]) -> str:
    """The answer in a sentence or two. What the figures leave out is never passed over."""
    failed = sum(not outcome.passed for outcome in outcomes)
    if outcomes:
        answer = f"The change breaks {failed} of {counted(len(outcomes), 'limit')}." if failed else "The limits hold."
    else:
        answer = "The deployments are the same." if comparison.same else "The deployments differ."
    if unmodelled := sum(not change.is_modelled for change in comparison.settings):
        answer += f" The figures leave out the effect of {counted(unmodelled, 'setting')}."
    return answer


def _heading(old: Side, new: Side) -> Section:
    """What the sides share is said once."""
    origins = _origin(old), _origin(new)
    if origins[0] == origins[1]:
        texts = [f"A: {old.label}", f"B: {new.label}", f"Both: {origins[0]}"]
    else:
        texts = [f"A: {old.label} ({origins[0]})", f"B: {new.label} ({origins[1]})"]
    return Section("", lines=[*map(Line, texts)])


def _origin(side: Side) -> str:
    backend = " ".join(filter(None, [backend_of(side.request).title, "back end", side.release]))
    if not side.networks:
        return backend
    first = side.first
    model = f"{first.name}, rank {number_ranges(side.networks)} of {first.world_size}"
    return "; ".join([model, backend, first.source] if side.deployment else [model, first.source])


def _setting_row(change: SettingChange) -> tuple[str, ...]:
    remarks = [_CAUSES[change.cause], "" if change.is_modelled else "effect not modelled"]
    return clip(change.name), *_value_texts(change.before, change.after), "; ".join(filter(None, remarks))


def _value_texts(*values: Any) -> list[str]:
    """Long values that begin alike are shown from just before the place where they part."""
    texts = [_NONE if x is None else x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in values]
    skipped = len(os.path.commonprefix(texts)) - _LONGEST_VALUE // 4  # noqa: RUF071 (they are no paths)
    if skipped > 0 and max(map(len, texts)) > _LONGEST_VALUE:
        texts = [f"…{text[skipped:]}" for text in texts]
    return [clip(text, _LONGEST_VALUE) for text in texts]


def _findings(comparison: Comparison) -> Section:
    lines = []
    for change in comparison.findings:
        finding = change.finding
        if change.kind == "went":
            lines.append(Line(f"Gone {finding.severity}: {finding.message} [{finding.code}]", "green"))
        else:
            lines.append(finding_line(finding, _FINDING_LEADS[change.kind]))
    return Section("Findings", lines=lines)


def _figure_row(figure: Figure) -> tuple[str, ...]:
    def text(value: float | None) -> str:
        if value is None:
            return _NONE
        return {"bytes": format_bytes, "ms": time_text, "count": "{:,.0f}".format}[figure.unit](value)

    change = figure.change
    if change is None:
        change_text = ""
    elif change >= 9:
        change_text = f"{change + 1:,.0f} times"
    else:
        change_text = f"{change:+.1%}" if change else "same"
    return figure.title, text(figure.before), text(figure.after), change_text


def _speed(comparison: Comparison) -> Section:
    usage = comparison.usage
    if usage is None:
        return Section("")
    title = f"{counted(usage.concurrency, 'user')}, {usage.input_len:,} in, {usage.output_len:,} out"
    rows, remarks = [*map(_figure_row, comparison.speed)], [Line(text, "dim") for text in comparison.speed_remarks]
    return Section(title, _FIGURE_COLUMNS, rows, remarks, _FIGURE_COLUMNS)


def _fusions(comparison: Comparison) -> Section:
    rows = []
    for change in comparison.fusions:
        counts = ["not surveyed" if count is None else str(count) for count in (change.before, change.after)]
        verdict = "" if None in (change.before, change.after) else "lost" if change.is_lost else "gained"
        rows.append((change.title, *counts, ": ".join(filter(None, [verdict, change.reason]))))
    return Section("Fusions", (*_SIDES, ""), rows, numeric=_SIDES)


def _parts(comparison: Comparison) -> Section:
    def modules(part: Part) -> str:
        return ", ".join(dict.fromkeys(map(leaf, part.modules))) or _NONE

    def weights(part: Part) -> str:
        return format_bytes(part.weight_bytes) if part.weight_bytes else "shared" if part.modules else _NONE

    def collectives(part: Part) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in part.collectives.items()) or _NONE

    def either_side(before: str, after: str) -> str:
        return before if before == after else f"{before} → {after}"

    rows = [
        (
            pair.name,
            either_side(weights(pair.before), weights(pair.after)),
            either_side(collectives(pair.before), collectives(pair.after)),
            either_side(modules(pair.before), modules(pair.after)),
        )
        for pair in comparison.parts
    ]
    return Section("Modules", ("weights", "collectives", "names"), rows)


def _layers(comparison: Comparison) -> Section:
    difference = comparison.difference
    if difference is None:
        return Section("")
    lines = [Line(text, _LAYER_STYLES[kind]) for kind, text in change_lines(difference)]
    return Section("Layers" if lines else "", lines=[*lines, *map(Line, closing(difference))], is_listing=bool(lines))
