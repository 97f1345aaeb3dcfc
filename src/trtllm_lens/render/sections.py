"""A report as titled tables and lines. The terminal, Markdown and HTML all write this one form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from trtllm_lens.printable import printable
from trtllm_lens.results import Finding
from trtllm_lens.terminal import TextStyle, paint, table

_SEVERITY_STYLES: dict[str, TextStyle] = {"error": "red", "warning": "yellow", "note": "cyan"}


class Line(NamedTuple):
    text: str
    style: TextStyle | None = None


class Section(Struct, frozen=True):
    """A table whose first column is headed by the `title`, and then lines. Any text may be a user's.

    `numeric` names the columns of figures. The lines of a `listing` are many, and keep their form.
    """

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[Line] = ()
    numeric: Sequence[str] = ()
    is_listing: bool = False

    def __bool__(self) -> bool:
        return bool(self.rows or self.lines)


def terminal_lines(section: Section) -> list[str]:
    if section.rows:
        head = table([section.title, *section.columns], section.rows, section.numeric)
    else:
        head = [paint(section.title, "dim")] if section.title and section.lines else []
    texts = [(printable(line.text), line.style) for line in section.lines]
    return [*head, *(paint(text, style) if style else text for text, style in texts)]


def finding_line(finding: Finding, lead: str = "") -> Line:
    """A finding on one line, after the words of `lead`."""
    place = f"{finding.module}: " if finding.module else ""
    fix = f" Fix: {finding.fix}" if finding.fix else ""
    text = f"{lead} {finding.severity}: {place}{finding.message} [{finding.code}]{fix}"
    return Line(text.strip().replace("\n", " "), _SEVERITY_STYLES[finding.severity])
