"""A report's sections as HTML, and as a page with no script."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from html import escape

from trtllm_lens.printable import printable
from trtllm_lens.render.sections import Section

_COLOURS = {"red": "#c62828", "green": "#1b7f3b", "yellow": "#a21caf"}
_STYLE = """
body { font: 14px/1.5 system-ui, sans-serif; color: #1c2230; background: #fff; margin: 28px; }
h1 { font-size: 20px; }
h2 { font-size: 14px; margin: 18px 0 0; }
table { border-collapse: collapse; margin-top: 18px; }
th, td { border-bottom: 1px solid #dde1e8; padding: 2px 18px 2px 0; text-align: left; }
.figure { text-align: right; }
ul { list-style: none; padding: 0; margin: 6px 0; }
ul.listing { font-family: ui-monospace, monospace; font-size: 13px; }
li { margin: 4px 0; padding-left: 2ch; text-indent: -2ch; }
svg { max-width: 100%; height: auto; }
"""


def report_page(headline: str, body: Iterable[str]) -> str:
    """`body` is HTML and SVG."""
    head = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="trtllm-lens">'
    title = f"<title>{html_text(headline)}</title>\n<style>{_STYLE}</style>\n<h1>{html_text(headline)}</h1>"
    return "\n".join([head, title, *body, "</html>\n"])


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
