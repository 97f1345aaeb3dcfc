"""The SVG of a view."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from html import escape

from trtllm_lens.render import theme
from trtllm_lens.render.geometry import Curve, Rect, crossings
from trtllm_lens.render.layout import NODE_PADDING, Layout, Route, badge_width, lay_out
from trtllm_lens.render.overlay import Mark
from trtllm_lens.render.theme import Font, Look
from trtllm_lens.render.view import Box, Node, View

_PAGE_MARGIN = 28
_MIN_WIDTH = 720
_RADII = {"square": 3, "round": 12}


def to_svg(view: View) -> str:
    """A whole document. It has no style sheet or script, so it shows the same inside any page."""
    layout = lay_out(view)
    inner = max(layout.width, _MIN_WIDTH, theme.text_width(view.title, theme.TITLE_FONT))
    parts = [svg_text(view.title, 0, 18, theme.TITLE_FONT, theme.INK)]
    y = _paragraphs(parts, view.header, 24, inner)
    y = _legend(parts, view, y + 14, inner) + 14
    parts.append(f'<path d="M0 {y:.0f}H{inner:.0f}" stroke="{theme.FRAME}"/>')
    y += 22
    parts.append(f'<g class="graph" transform="translate({(inner - layout.width) / 2:.0f} {y:.0f})">')
    parts += graph_elements(view, layout)
    parts.append("</g>")
    y += layout.height + 22
    parts.append(f'<path d="M0 {y:.0f}H{inner:.0f}" stroke="{theme.FRAME}"/>')
    y = _paragraphs(parts, view.footer, y + 6, inner)
    return svg_document(view.title, inner, y, parts)


def svg_document(title: str, inner_width: float, inner_height: float, parts: Iterable[str]) -> str:
    """The elements on a white page with a margin."""
    width, height = math.ceil(inner_width) + 2 * _PAGE_MARGIN, math.ceil(inner_height) + 2 * _PAGE_MARGIN
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="{theme.FONTS}" xml:space="preserve">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
        f'<g transform="translate({_PAGE_MARGIN} {_PAGE_MARGIN})">',
    ]
    return "\n".join([*head, *parts, "</g>", "</svg>", ""])


def graph_elements(view: View, layout: Layout) -> Iterator[str]:
    """The frames, edges and nodes, in the layout's own coordinates."""
    depths: dict[str | None, int] = {None: 0}
    for box in view.boxes:
        depths[box.id] = depths[box.parent] + 1
        yield _frame(box, layout.rects[box.id], depths[box.id])
    labelled = set()
    for edge, route in zip(view.edges, layout.routes, strict=True):
        yield _edge(edge.source, edge.target, edge.label, route, route.label not in labelled)
        labelled.add(route.label)
    curves = [curve for route in layout.routes for curve in (route.trunk, route.branch)]
    for box in view.boxes:
        yield _frame_title(box, layout.rects[box.id], curves, _frame_fill(box, depths[box.id]))
    for node in view.nodes:
        yield _node(node, layout.rects[node.id])


@lru_cache(maxsize=1024)  # The ranks of a stage have nearly the same picture.
def svg_text(text: str, x: float, y: float, font: Font, colour: str, extra: str = "") -> str:
    style = (' font-weight="bold"' if font.bold else "") + (' font-style="italic"' if font.italic else "")
    content = escape(text, quote=False)
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{font.size}" fill="{colour}"{style}{extra}>{content}</text>'


def svg_rect(rect: Rect, radius: float, paint: str) -> str:
    x, y, width, height = rect
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius:g}" {paint}/>'


def _shape(rect: Rect, look: Look, mark: Mark | None = None) -> str:
    outlined = mark is not None and not mark.fill
    stroke = f'stroke="{mark.colour}" stroke-width="3.5"' if mark and outlined else f'stroke="{look.stroke}"'
    paint = f'fill="{look.fill}" {stroke}' + (' stroke-dasharray="4 3"' if look.dashed and not outlined else "")
    x, y, width, height = rect
    if look.outline != "pointed":
        return svg_rect(rect, min(_RADII.get(look.outline, 16), height / 2), paint)
    tip = min(14, height / 3)
    corners = f"M{x:.1f} {y + height / 2:.1f}l{tip:.1f} {-height / 2:g}h{width - 2 * tip:.1f}"
    return f'<path d="{corners}l{tip:.1f} {height / 2:g}l{-tip:.1f} {height / 2:g}H{x + tip:.1f}z" {paint}/>'


def _node(node: Node, rect: Rect) -> str:
    look = theme.look_of(node)
    parts = [f'<g class="node" id="{node.id}" text-anchor="middle">']
    if node.tooltip:
        parts.append(f"<title>{escape(node.tooltip, quote=False)}</title>")
    parts.append(_shape(rect, look, node.mark))
    y = rect.y + NODE_PADDING
    for line in node.lines:
        font = theme.LINE_FONTS[line.style]
        baseline = y + font.leading / 2 + 0.35 * font.size
        parts.append(
            svg_text(line.text, rect.x + rect.width / 2, baseline, font, look.ink if font.bold else look.soft_ink)
        )
        y += font.leading
    return "".join(parts) + "</g>"


@lru_cache(maxsize=256)
def _edge(source: str, target: str, text: str, route: Route, labelled: bool) -> str:
    def path(curve: Curve) -> str:
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in curve.points)
        return f"M{start}C{' '.join(rest)}"

    (x, y), (tip_x, tip_y) = route.branch.points[-1], route.branch.tip or route.branch.points[-1]
    across_x, across_y = (tip_y - y) * 0.42, (x - tip_x) * 0.42
    head = f"M{tip_x:.1f} {tip_y:.1f}L{x + across_x:.1f} {y + across_y:.1f} {x - across_x:.1f} {y - across_y:.1f}z"
    line, label = path(route.branch), ""
    if labelled:
        line = path(route.trunk) + line
        if not text:
            line += f"M{route.label.x + route.label.width / 2:.1f} {route.label.y:.1f}v{route.label.height}"
        middle, baseline = route.label.x + route.label.width / 2, route.label.y + route.label.height / 2 + 3.5
        label = svg_text(text, middle, baseline, theme.EDGE_FONT, theme.SOFT_INK, ' text-anchor="middle"')
    return (
        f'<g class="edge" data-source="{source}" data-target="{target}">'
        f'<path d="{line}" fill="none" stroke="{theme.WIRE}" stroke-width="1.3"/>'
        f'<path d="{head}" fill="{theme.WIRE}"/>{label}</g>'
    )


def _frame_fill(box: Box, depth: int) -> str:
    return "#ffffff" if box.badge else theme.FRAME_FILLS[1 - depth % 2 if depth < 3 else depth % 2]


def _frame(box: Box, rect: Rect, depth: int) -> str:
    parts = [f'<g class="cluster" id="{box.id}"><title>{escape(box.title, quote=False)}</title>']
    if box.badge:
        # Cards behind the first show that there are more.
        for offset in (8, 4):
            behind = rect._replace(x=rect.x + offset, y=rect.y + offset)
            parts.append(svg_rect(behind, 10, f'fill="#ffffff" stroke="{theme.REPEAT}" stroke-opacity="0.55"'))
    stroke = box.mark.colour if box.mark else theme.REPEAT if box.badge else theme.FRAME
    weight = 2 if box.mark else 1.5 if box.badge else 1
    paint = f'fill="{_frame_fill(box, depth)}" stroke="{stroke}" stroke-width="{weight}"'
    if box.module is None and not box.badge:
        paint = f'fill="{stroke}" fill-opacity="0.06" stroke="{stroke}" stroke-width="1.5" stroke-dasharray="6 3"'
    return "".join([*parts, svg_rect(rect, 10, paint), "</g>"])


def _frame_title(box: Box, rect: Rect, curves: list[Curve], fill: str) -> str:
    """The name at the left and the class at the right, each moved aside where an edge comes in."""
    baseline = rect.y + (27 if box.badge else 18)
    taken = [x for curve in curves for x in crossings(curve, baseline - 12, baseline + 3)]
    left, right = rect.x + 11, rect.x + rect.width - 11
    parts = []
    if box.badge:
        width = badge_width(box)
        x = _free_place(taken, width, right - width, left + theme.text_width(box.title, theme.BOX_FONT) + 8)
        parts.append(svg_rect(Rect(x, rect.y + 8, width, 28), 14, f'fill="{theme.REPEAT}"'))
        parts.append(
            svg_text(box.badge, x + width / 2, rect.y + 29, theme.TITLE_FONT, "#ffffff", ' text-anchor="middle"')
        )
        right = x - 10
    title_width = theme.text_width(box.title, theme.BOX_FONT)
    detail_width = theme.text_width(box.detail, theme.SMALL_FONT)
    x = _free_place(taken, title_width, left, right - title_width - detail_width - 8)
    if any(x < crossing < x + title_width for crossing in taken):  # No room to move aside: the edge goes behind.
        parts.append(svg_rect(Rect(x - 2, baseline - 12, title_width + 4, 15), 2, f'fill="{fill}"'))
    parts.append(svg_text(box.title, x, baseline, theme.BOX_FONT, box.mark.colour if box.mark else theme.INK))
    if box.detail:
        x = _free_place(taken, detail_width, x + title_width + 6, right - detail_width)
        parts.append(svg_text(box.detail, x, baseline, theme.SMALL_FONT, theme.SOFT_INK))
    return f'<g class="cluster-title" data-box="{box.id}">{"".join(parts)}</g>'


def _free_place(taken: list[float], width: float, wanted: float, furthest: float) -> float:
    """The x nearest to `wanted`, on the way to `furthest`, at which no edge runs through a text."""
    low, high = sorted((wanted, furthest))
    candidates = [wanted, *(x + 8 for x in taken), *(x - 8 - width for x in taken)]
    free = [x for x in candidates if low <= x <= high and not any(x - 4 < c < x + width + 4 for c in taken)]
    return min(free, key=lambda x: abs(x - wanted), default=wanted)


def _paragraphs(parts: list[str], paragraphs: list[str], y: float, width: float) -> float:
    for paragraph in paragraphs:
        rows = [""]
        for word in paragraph.split(" "):
            if rows[-1] and theme.text_width(f"{rows[-1]} {word}", theme.SMALL_FONT) > width:
                rows.append("")
            rows[-1] = f"{rows[-1]} {word}".lstrip()
        for row in rows:
            y += theme.SMALL_FONT.leading
            parts.append(svg_text(row, 0, y, theme.SMALL_FONT, theme.SOFT_INK))
    return y


def _legend(parts: list[str], view: View, y: float, width: float) -> float:
    entries: list[tuple[str, Look, Mark | None]] = [(kind.value, theme.LOOKS[kind], None) for kind in view.kinds]
    for mark in view.legend:
        entries.append((mark.note, Look(mark.colour if mark.fill else "#ffffff", mark.colour, "square"), mark))
    x = 0.0
    parts.append('<g class="legend">')
    for name, look, entry_mark in entries:
        needed = 28 + theme.text_width(name, theme.EDGE_FONT)
        if x and x + needed > width:
            x, y = 0, y + 22
        parts.append(_shape(Rect(x, y, 23, 14), look, entry_mark))
        parts.append(svg_text(name, x + 28, y + 11, theme.EDGE_FONT, theme.INK))
        x += needed + 14
    parts.append("</g>")
    return y + 14
