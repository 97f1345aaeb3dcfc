"""The findings that came and went between two deployments."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Literal

from msgspec import Struct

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.results import Finding

# A finding is its counterpart if it says the same, or else if it is of the same rule and place.
_LIKENESSES: tuple[Callable[[Finding], Hashable], ...] = (
    lambda finding: (finding.code, finding.severity, finding.message),
    lambda finding: (finding.code, finding.severity, finding.module),
)


class FindingChange(Struct, frozen=True):
    """A finding that `came` with B, one that `went` with A, or an error that `stays`, in B's words.

    A `remark` is a new warning on how B's line is written. The deployments may be the same all the same.
    """

    kind: Literal["came", "went", "stays", "remark"]
    finding: Finding


def finding_changes(old: Side, new: Side) -> list[FindingChange]:
    """Without both sides' settings, the rules could not run alike on them, and nothing is compared."""
    if any(side.networks and side.deployment is None for side in (old, new)):
        return []
    went, came = old.findings, new.findings
    for likeness in _LIKENESSES:
        for finding in list(came):
            if twin := next((other for other in went if likeness(other) == likeness(finding)), None):
                went.remove(twin)
                came.remove(finding)
    if not new.networks:  # Most rules did not run, so nothing is known to be gone.
        went = []
    stays = [finding for finding in new.verdict.errors if finding not in came]
    made_before = {(note.setting, note.kind) for note in old.notes}
    remarks = {note.message for note in new.notes if note.is_warning and (note.setting, note.kind) not in made_before}
    return [
        *(FindingChange("came", finding) for finding in came),
        *(FindingChange("remark", finding) for finding in new.verdict.findings if finding.message in remarks),
        *(FindingChange("stays", finding) for finding in stays),
        *(FindingChange("went", finding) for finding in went),
    ]
