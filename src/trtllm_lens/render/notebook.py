"""A result as a notebook shows it: its report, and then its picture."""

from __future__ import annotations

import base64
from collections.abc import Iterable

from trtllm_lens.render.html import html_text, sections_html
from trtllm_lens.render.sections import Section

# The notebook's own theme gives the fonts and the colours.
_STYLE = """
.trtllm-lens h2 { font-size: 1em; margin: 1em 0 0; }
.trtllm-lens table { margin: 1em 0 0; }
.trtllm-lens th, .trtllm-lens td { text-align: left; }
.trtllm-lens .figure { text-align: right; }
.trtllm-lens ul { list-style: none; padding: 0; margin: 0.4em 0; }
.trtllm-lens .listing { font-family: monospace; white-space: pre-wrap; }
.trtllm-lens .picture { max-height: 50em; overflow: auto; }
.trtllm-lens img { max-width: 100%; }
"""


def notebook_html(headline: str, sections: Iterable[Section], svg: str = "") -> str:
    """The picture is an image, so that its styles and ids meet no other cell's."""
    lines = [
        f'<div class="trtllm-lens"><style>{_STYLE}</style><h3>{html_text(headline)}</h3>',
        *sections_html(sections),
    ]
    if svg:
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        lines.append(f'<div class="picture"><img alt="The picture of this result" src="{source}"></div>')
    return "\n".join([*lines, "</div>"])
