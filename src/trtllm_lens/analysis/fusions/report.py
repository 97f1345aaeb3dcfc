"""The fusions as a table and as JSON."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from trtllm_lens.analysis.fusions.survey import Fusion, Survey
from trtllm_lens.printable import printable
from trtllm_lens.terminal import TextStyle, paint, table

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import TimeChange

_HEADER = ("fusion", "state", "times", "stands for")
_STYLES: dict[str, TextStyle] = {"applied": "green", "partly": "green", "not applied": "yellow"}
_TEXT_WIDTH = 78
_MAX_PLACES = 4


class Trial(Struct, frozen=True):
    """What came of building with a fusion's flags. `detail` says why it failed, or why it was not tried.

    `gain` is what the flags alone would save, where a workload was given.
    """

    outcome: Literal["verified", "failed", "unverified"]
    detail: str = ""
    gain: TimeChange | None = None


def state_of(fusion: Fusion) -> str:
    if not fusion.count:
        return "not applied" if fusion.checked else "not checked"
    return "partly" if fusion.missed else "applied"


def in_order(fusions: Survey, trials: Mapping[str, Trial]) -> list[Fusion]:
    """The applied fusions, then those that the model could have, by their gain, then those that it has no use for."""
    gains = {name: trial.gain for name, trial in trials.items() if trial.gain}
    by_gain = sorted(fusions, key=lambda fusion: -gains[fusion.name].saving if fusion.name in gains else 1)
    return sorted(by_gain, key=lambda fusion: (not fusion.count, not fusion.relevant, not fusion.checked))


def table_lines(fusions: Survey, trials: Mapping[str, Trial]) -> list[str]:
    ordered = in_order(fusions, trials)
    rows = [
        (fusion.title, state_of(fusion), str(fusion.count), fusion.meaning if fusion.relevant else f"({fusion.reason})")
        for fusion in ordered
    ]
    header, *lines = table(_HEADER, rows, numeric=("times",))
    indent = " " * (len(lines[0]) - len(rows[0][-1]))
    found = [header]
    for fusion, line in zip(ordered, lines, strict=True):
        if not (fusion.relevant and fusion.checked):
            found.append(paint(line, "dim"))
            continue
        found.append(paint(line, _STYLES[state_of(fusion)]))
        for label, text in _details(fusion, trials.get(fusion.name)):
            found += _wrapped(f"{indent}{label:<8}", text)
    for doubt in dict.fromkeys(doubt for fusion in fusions for doubt in fusion.doubts):
        found.append(printable(f"Not checked: {doubt}."))
    return found + list(dict.fromkeys(trial.gain.caveat for trial in trials.values() if trial.gain))


def _wrapped(lead: str, text: str) -> list[str]:
    """Flags stay on one line, to be copied."""
    if lead.strip() in ("flags:", "YAML:"):
        return [lead + printable(text)]
    parts = textwrap.wrap(printable(text), _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [(lead if position == 0 else " " * len(lead)) + part for position, part in enumerate(parts)]


def _details(fusion: Fusion, trial: Trial | None) -> Iterator[tuple[str, str]]:
    if fusion.count:
        yield "where:", _listed(fusion.where)
    if fusion.count and fusion.missed:
        yield "not in:", _listed(fusion.missed_where)
    if fusion.reason:
        yield "why:", fusion.reason
    if trial:
        yield from change_details(fusion, trial)


def change_details(fusion: Fusion, trial: Trial) -> Iterator[tuple[str, str]]:
    """What would bring the fusion about, and what came of trying it, each line with its label."""
    if not fusion.change:
        return
    flags = " ".join(fusion.spelling.flags)
    options = json.dumps(fusion.spelling.options) if fusion.spelling.options else ""  # JSON is YAML.
    if trial.outcome == "failed":
        yield "tried:", f"{' '.join(filter(None, (flags, options)))}, which does not work here: {trial.detail}"
        return
    yield from ((label, text) for label, text in (("flags:", flags), ("YAML:", options)) if text)
    remarks = ["Verified by building with them." if trial.outcome == "verified" else f"Unverified: {trial.detail}"]
    if fusion.spelling.conversion:
        remarks.append("The checkpoint must be converted again.")
    yield "", " ".join([*remarks, fusion.caveat])
    if trial.gain:
        yield "gain:", f"{trial.gain}{', on the converted checkpoint' if fusion.spelling.conversion else ''}."


def _listed(places: tuple[str, ...]) -> str:
    more = f" and {len(places) - _MAX_PLACES} more" if len(places) > _MAX_PLACES else ""
    return ", ".join(places[:_MAX_PLACES]) + more


def as_data(fusions: Survey, trials: Mapping[str, Trial]) -> list[dict[str, Any]]:
    """An object for each fusion, in a fixed order."""
    return [
        {
            "name": fusion.name,
            "title": fusion.title,
            "stands_for": fusion.meaning,
            "applied": bool(fusion.count) if fusion.checked else None,
            "count": fusion.count,
            "where": fusion.where,
            "missed": fusion.missed,
            "missed_where": fusion.missed_where,
            "reason": fusion.reason or None,
            "suggestion": _suggestion(fusion, trials.get(fusion.name)),
        }
        | ({"not_checked": fusion.doubts} if fusion.doubts else {})
        for fusion in fusions
    ]


def _suggestion(fusion: Fusion, trial: Trial | None) -> dict[str, Any] | None:
    if not (fusion.change and trial):
        return None
    data: dict[str, Any] = {
        "flags": list(fusion.spelling.flags),
        "needs_conversion": bool(fusion.spelling.conversion),
        "outcome": trial.outcome,
        "detail": trial.detail or None,
        "caveat": fusion.caveat or None,
    }
    if trial.gain:
        data["gain"] = {**msgspec.to_builtins(trial.gain), "saving": trial.gain.saving}
    if fusion.spelling.options:
        data["options"] = fusion.spelling.options
    return data
