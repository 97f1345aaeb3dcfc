"""A check's verdict in words, and as the sections of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.backends.choice import backend_named
from trtllm_lens.printable import counted, format_bytes, printable, time_text
from trtllm_lens.render.sections import Line, Section, finding_line
from trtllm_lens.results import Verdict

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import RequestTimes, StepShares


def origin_line(backend: str, release: str, frontend: str) -> str:
    """Names what was judged. A release or a front end that is not known is left out."""
    parts = {"Back end": backend_named(backend).title, "Release": release, "Front end": frontend}
    return printable(" ".join(f"{name}: {text}." for name, text in parts.items() if text))


def tally(verdict: Verdict) -> str:
    """`2 errors, 1 warning.`"""
    counts = Counter(finding.severity for finding in verdict.findings)
    parts = [counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    if not counts["error"]:
        parts.insert(0, "No errors in what was checked" if verdict.not_checked else "No errors")
    return ", ".join(parts) + "."


def check_sections(
    verdict: Verdict, times: Sequence[StepShares] = (), serving: RequestTimes | None = None
) -> list[Section]:
    steps = [(f"{step.title}, rank {step.rank}", time_text(step.ms), step.bound) for step in times]
    cautions = [*map(Line, dict.fromkeys(step.caveat for step in times))]
    if serving:
        cautions += [Line(str(serving)), Line(serving.caveat)]
    findings, not_checked = remark_sections(verdict)
    return [
        findings,
        _memory(verdict),
        Section(f"Time on {times[0].gpu}" if times else "", ("about", "bound by"), steps, cautions, ("about",)),
        not_checked,
    ]


def remark_sections(verdict: Verdict) -> tuple[Section, Section]:
    findings = Section("Findings", lines=[*map(finding_line, verdict.findings)])
    return findings, Section("Not checked", lines=[*map(Line, verdict.not_checked)])


def _memory(verdict: Verdict) -> Section:
    if not verdict.memory:
        return Section("")
    fullest = max(verdict.memory, key=lambda rank: rank.needed_bytes)
    rows = [(part.name, format_bytes(part.bytes)) for part in fullest.parts]
    return Section(f"Memory of rank {fullest.rank}", ("size",), rows, [*map(Line, fit_lines(verdict))], ("size",))
