"""A report's sections as HTML, with no style of their own but their lines' colours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from html import escape

from trtllm_lens.printable import printable
from trtllm_lens.render.sections import Section

_COLOURS = {"red": "#c62828", "green": "#1b7f3b", "yellow": "#a21caf"}


def sections_html(sections: Iterable[Section]) -> list[str]:
    return [line for section in sections if section for line in _section_html(section)]


def html_text(text: str) -> str:
    return escape(printable(text))


def _section_html(section: Section) -> Iterator[str]:
    header = [section.title, *section.columns]
    if section.rows:
        yield "<table>"
        classes = [' class="figure"' if name in section.numeric else "" for name in header]
        for tag, row in [("th", header), *(("td", row) for row in section.rows)]:
            cells = (f"<{tag}{kind}>{html_text(cell)}</{tag}>" for kind, cell in zip(classes, row, strict=True))
            yield f"<tr>{''.join(cells)}</tr>"
        yield "</table>"
    elif section.title:
        yield f"<h2>{html_text(section.title)}</h2>"
    yield '<ul class="listing">' if section.is_listing else "<ul>"
    for line in section.lines:
        yield f'<li style="color: {_COLOURS.get(line.style or "", "inherit")}">{html_text(line.text)}</li>'
    yield "</ul>"
