"""The fusions that one deployment gains or loses against another."""

from __future__ import annotations

from msgspec import Struct

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.analysis.fusions.survey import survey


class FusionChange(Struct, frozen=True):
    """How often a token passes the fusion on each side. None is for a back end that is not surveyed for it.

    `reason` says why B has fewer, where that is known.
    """

    name: str
    title: str
    before: int | None
    after: int | None
    reason: str = ""

    @property
    def is_lost(self) -> bool:
        return self.before is not None and self.after is not None and self.after < self.before


class _Count(Struct):
    title: str
    count: int = 0
    reason: str = ""
    is_checked: bool = True


def fusion_changes(old: Side, new: Side) -> list[FusionChange] | None:
    """None where a side's networks do not show what is fused."""
    before, after = _counts(old), _counts(new)
    if not all(any(entry.is_checked for entry in side.values()) for side in (before, after)):
        return None
    changes = []
    for name, named in {**before, **after}.items():
        a, b = before.get(name), after.get(name)
        counts = a.count if a else None, b.count if b else None
        if (counts[0] or 0) != (counts[1] or 0) and all(entry.is_checked for entry in (a, b) if entry):
            reason = b.reason if a and b and b.count < a.count else ""
            changes.append(FusionChange(name, named.title, *counts, reason))
    return changes


def _counts(side: Side) -> dict[str, _Count]:
    """Summed over the pipeline's stages."""
    counts: dict[str, _Count] = {}
    for network in side.stages:
        for fusion in survey(network):
            entry = counts.setdefault(fusion.name, _Count(fusion.title))
            entry.count += fusion.count
            entry.reason = entry.reason or fusion.reason
            entry.is_checked &= fusion.checked
    return counts
