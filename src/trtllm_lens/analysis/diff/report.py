"""A difference in words, and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

import msgspec

from trtllm_lens.analysis.diff.change import Detail
from trtllm_lens.analysis.diff.deployments import Comparison
from trtllm_lens.analysis.diff.networks import Difference
from trtllm_lens.analysis.diff.repeats import Repeated, own_names
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.graph.totals import Totals, totals
from trtllm_lens.printable import counted, format_bytes, format_count, printable, value_text
from trtllm_lens.results import Finding
from trtllm_lens.terminal import number_ranges

SIGNS = {"added": "+", "removed": "-", "changed": "~"}


def change_lines(difference: Difference) -> Iterator[tuple[str, str]]:
    """The kind and the text of each line. The same change in several places is one line."""
    lines: dict[tuple[str, ...], list[Repeated]] = defaultdict(list)
    for repeated, ranks in difference.changes.values():
        change = repeated.first
        everywhere = change.subject == "rank" or len(ranks) == len(difference.totals)
        where = "" if everywhere else f" [rank {number_ranges(ranks)}]"
        where += f" [{repeated.step} step]" if repeated.step else ""
        # Layers whose result alone differs only pass a change on, whatever they do.
        passes_on = change.kind == "changed" and all(detail.name == "output" for detail in repeated.details)
        said = details_text(repeated) if passes_on else _what_text(repeated)
        lines[change.kind, where, change.subject, said].append(repeated)
    for (kind, where, _, _), alike in lines.items():
        yield kind, f"{SIGNS[kind]} {change_text(*alike)}{where}"


def change_text(*alike: Repeated) -> str:
    """One change, or the same one in several places."""
    subject = alike[0].first.subject
    places = ", ".join(dict.fromkeys(repeated.place or "(root)" for repeated in alike))
    said = _what_text(alike[0])
    if subject != "layer":
        places = f"{subject}{'s' * (len(alike) > 1)} {places}"
    elif any(_what_text(repeated) != said for repeated in alike):
        said = f"{counted(sum(len(repeated.members) for repeated in alike), 'layer')}: {details_text(alike[0])}"
    return printable(f"{places}: {said}" if said else places)


def _what_text(repeated: Repeated) -> str:
    change = repeated.first
    named = change.subject == "layer" and all(detail.name not in ("type", "does") for detail in change.details)
    parts = (named and change.what, change.kind == "changed" and details_text(repeated))
    return ": ".join(part for part in parts if part)


def details_text(repeated: Repeated) -> str:
    """Details that begin with the same words say them once."""
    worded = (_worded(detail, repeated.first.module) for detail in repeated.details)
    runs = groupby(worded, key=lambda words: words[0])
    return "; ".join(f"{lead} {', '.join(rest for _, rest in run)}" for lead, run in runs)


def _worded(detail: Detail, module: str) -> tuple[str, str]:
    before, after = (own_names(value_text(value), module) for value in (detail.before, detail.after))
    if detail.before is None:
        return ("now reads", after) if detail.name == "reads" else ("new", f"{detail.name} {after}")
    if detail.after is None:
        return ("no longer reads", before) if detail.name == "reads" else ("dropped", f"{detail.name} {before}")
    if before == after:  # They differ beyond the digits or the elements shown.
        before, after = repr(detail.before), repr(detail.after)
    return detail.name, f"{before} → {after}"


def closing(difference: Difference) -> list[str]:
    """The change in weights and collectives, and the verdict."""
    ranks = defaultdict(list)
    for rank, (old, new) in difference.totals.items():
        ranks[_totals_text(old, new)].append(rank)
    lines = [text if len(ranks) == 1 else f"Rank {number_ranges(numbers)}: {text}" for text, numbers in ranks.items()]
    lines += difference.notes
    lines.append(
        f"{counted(len(difference.changes), 'change')}." if difference.changes else "The networks are the same."
    )
    return [printable(line) for line in lines]


def _totals_text(old: Totals, new: Totals) -> str:
    weights = f"{format_bytes(old.weight_bytes)} ({format_count(old.parameters)} parameters)"
    if (old.weight_bytes, old.parameters) == (new.weight_bytes, new.parameters):
        weights += ", unchanged"
    else:
        growth = new.weight_bytes - old.weight_bytes
        weights += f" → {format_bytes(new.weight_bytes)} ({format_count(new.parameters)}), "
        weights += f"{'+' if growth >= 0 else ''}{format_bytes(growth)}"
    counts = [", ".join(f"{n} {kind}" for kind, n in side.collectives.items()) or "none" for side in (old, new)]
    collectives = f"{counts[0]}, unchanged" if old.collectives == new.collectives else " → ".join(counts)
    return f"Weights {weights}. Collectives: {collectives}."


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    difference = comparison.difference
    return {
        "same": comparison.same,
        "a": _side_json(comparison.old, comparison.gpus[0].name),
        "b": _side_json(comparison.new, comparison.gpus[1].name),
        "settings": comparison.settings,
        "findings": [{"kind": change.kind, **_finding_json(change.finding)} for change in comparison.findings],
        "figures": {
            name: {"before": figure.before, "after": figure.after, "change": figure.change}
            for name, figure in comparison.figures.items()
        },
        "fusions": comparison.fusions,
        "modules": comparison.parts,
        "changes": [_change_json(*entry) for entry in difference.changes.values()] if difference else [],
        "notes": [*comparison.speed_remarks, *comparison.notes, *(difference.notes if difference else ())],
    }


def _side_json(side: Side, gpu: str) -> dict[str, Any]:
    return {
        "path": side.label,
        "backend": side.request.backend,
        "release": side.release or None,
        "gpu": gpu,
        "source": side.first.source if side.networks else None,
        "world_size": side.first.world_size if side.networks else None,
        "ranks": [{"rank": rank, **msgspec.to_builtins(totals(network))} for rank, network in side.networks.items()],
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    return {name: getattr(finding, name) for name in ("code", "severity", "module", "message", "fix")}


def _change_json(repeated: Repeated, ranks: list[int]) -> dict[str, Any]:
    change = repeated.first
    is_layer = change.subject == "layer"
    return {
        "kind": change.kind,
        "subject": change.subject,
        "module": repeated.place if is_layer else None,
        "modules": list(dict.fromkeys(member.module for member in repeated.members)) if is_layer else [],
        "what": change.what if is_layer else repeated.place,
        "count": len(repeated.members),
        "ranks": ranks,
        "step": repeated.step,
        "only_resizes": change.only_resizes,
        "details": [asdict(detail) for detail in repeated.details],
        "message": change_text(repeated),
    }
