"""Geometry. Graphviz gets sizes and no text, so a layout needs no fonts and serves every view with the same sizes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from trtllm_lens.render import theme
from trtllm_lens.render.geometry import Curve, Position, Rect
from trtllm_lens.render.graphviz_call import run_dot
from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.view import Box, Line, Node, View

NODE_PADDING = 7
BOX_MARGIN = 12
_WIDTH_STEP = 12
_CARD_WIDTH = 252  # Most nodes with a weight fit in this, and a column of equal widths is calmer.
_POINTS_PER_INCH = 72
# Graphviz pulls a cluster's sides together with a weight of 128. Lighter edges bend to let their labels in.
MAIN_WEIGHT, SIDE_WEIGHT = 400, 20


class Route(NamedTuple):
    """An edge runs from its source to its label, and on to its target. Edges of one tensor share the first two."""

    trunk: Curve
    label: Rect
    branch: Curve


class Layout(Struct, frozen=True):
    """`rects` holds nodes and boxes by id. `routes` are in the order of the view's edges."""

    width: float
    height: float
    rects: dict[str, Rect]
    routes: tuple[Route, ...]


def lay_out(view: View) -> Layout:
    """Where everything goes."""
    if not view.nodes:
        return Layout(0, 0, {}, ())
    labels = _labels(view)
    page, rects, curves = solve("\n".join(_skeleton(view, labels)))
    routes = []
    for edge in view.edges:
        label = labels[edge.source, edge.label, edge.origin].id
        routes.append(Route(curves[edge.source, label], rects[label], curves[label, edge.target]))
    rects = dict(rects)
    for node in view.nodes:
        if node.kind is Kind.CARRY:
            wide, width = rects[node.id], node_size(node)[0]
            rects[node.id] = wide._replace(x=wide.x + (wide.width - width) / 2, width=width)
    return Layout(page.width, page.height, rects, tuple(routes))


def node_size(node: Node) -> tuple[int, int]:
    """The width and the height that a node's text needs."""
    widest = max(theme.text_width(line.text, theme.LINE_FONTS[line.style]) for line in node.lines)
    padding = 44 if theme.LOOKS[node.kind].outline == "pointed" else 26
    height = sum(theme.LINE_FONTS[line.style].leading for line in node.lines) + 2 * NODE_PADDING
    return _stepped(max(widest + padding, _CARD_WIDTH if len(node.lines) > 2 else 0)), height


def badge_width(box: Box) -> float:
    """The width of the mark of a folded run."""
    return theme.text_width(box.badge, theme.TITLE_FONT) + 22 if box.badge else 0


def nested(view: View) -> Iterator[Box | Node | None]:
    """The nodes and boxes in order, with what is in a box after it, up to a None."""
    contents: dict[str | None, list[Box | Node]] = {}
    boxes = {box.id: box for box in view.boxes}
    for node in view.nodes:
        item: Box | Node = node
        parent = node.box
        while parent is not None and parent not in contents:
            contents[parent] = [item]
            item, parent = boxes[parent], boxes[parent].parent
        contents.setdefault(parent, []).append(item)

    def walk(parent: str | None) -> Iterator[Box | Node | None]:
        for item in contents.get(parent, []):
            yield item
            if isinstance(item, Box):
                yield from walk(item.id)
                yield None

    return walk(None)


def edge_weights(view: View) -> list[int]:
    """Heavy on the edge from the last source of each node, which keeps the main path straight and residuals aside."""
    positions = {node.id: position for position, node in enumerate(view.nodes)}
    latest: dict[str, int] = {}
    for edge in view.edges:
        latest[edge.target] = max(latest.get(edge.target, 0), positions[edge.source])
    return [MAIN_WEIGHT if positions[edge.source] == latest[edge.target] else SIDE_WEIGHT for edge in view.edges]


def _stepped(width: float) -> int:
    return math.ceil(width / _WIDTH_STEP) * _WIDTH_STEP


def _spacer(width: float, height: float) -> str:
    size = f'WIDTH="{_stepped(width)}" HEIGHT="{height}"'
    return f'<<TABLE BORDER="0" CELLPADDING="0" CELLSPACING="0" FIXEDSIZE="TRUE" {size}><TR><TD></TD></TR></TABLE>>'


def _labels(view: View) -> dict[tuple[str, str, int], Node]:
    """A node for each label, shared by the edges that carry it from one source, in the innermost box that it serves.

    Graphviz's own edge labels push edges out of their clusters, and would say the same thing on every branch.
    """
    parents = {box.id: box.parent for box in view.boxes}
    homes = {node.id: node.box for node in view.nodes}

    def around(box: str | None) -> list[str]:
        return [] if box is None else [box, *around(parents[box])]

    labels: dict[tuple[str, str, int], Node] = {}
    for edge in view.edges:
        label = labels.setdefault(
            (edge.source, edge.label, edge.origin), Node(f"t{len(labels)}", Kind.PORT, [Line(edge.label, "detail")])
        )
        shared = [box for box in around(homes[edge.source]) if box in around(homes[edge.target])]
        if len(shared) > len(around(label.box)):
            label.box = shared[0]
    return labels


def _skeleton(view: View, labels: dict[tuple[str, str, int], Node]) -> Iterator[str]:
    # Without newrank, a cluster is ranked on its own and edges run upward. The limits bound the work
    # of the two phases that can run for minutes.
    yield "digraph { graph [ranksep=0.18, nodesep=0.3, newrank=true, nslimit=8, mclimit=0.5];"
    yield 'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.7];'
    widened = _widened(view)
    for item in nested(View([*view.nodes, *labels.values()], [], view.boxes)):
        if isinstance(item, Box):
            title = _spacer(_title_width(item), 22 if item.badge else 8)
            yield f"subgraph cluster_{item.id} {{ label={title}; margin={BOX_MARGIN + 6 * bool(item.badge)};"
            if item.abreast:
                yield f"{{ rank=same; {'; '.join(node.id for node in item.abreast)} }}"
        elif isinstance(item, Node):
            width, height = label_size(item.lines[0].text) if item.id.startswith("t") else node_size(item)
            yield sized(item.id, widened.get(item.id, width), height)
        else:
            yield "}"
    trunks = dict.fromkeys(labels, 1)
    for edge, weight in zip(view.edges, edge_weights(view), strict=True):
        trunks[edge.source, edge.label, edge.origin] += weight
        yield f"{labels[edge.source, edge.label, edge.origin].id} -> {edge.target} [weight={weight}];"
    for key, weight in trunks.items():
        yield f"{key[0]} -> {labels[key].id} [weight={weight}, arrowhead=none];"
    yield "}"


def _title_width(box: Box) -> float:
    width = theme.text_width(box.title, theme.BOX_FONT) + theme.text_width(box.detail, theme.SMALL_FONT)
    # The main path comes in at the middle, so a run's title gets half of the width.
    return 2 * max(width, badge_width(box)) + 24 if box.badge else width + 36


def _widened(view: View) -> dict[str, int]:
    """A run's only input is laid out as wide as the title, or Graphviz would put the spare width all on one side."""
    carries: dict[str | None, list[Node]] = {}
    for node in view.nodes:
        if node.kind is Kind.CARRY:
            carries.setdefault(node.box, []).append(node)
    return {
        carries[box.id][0].id: _stepped(_title_width(box)) for box in view.boxes if len(carries.get(box.id, [])) == 1
    }


def sized(name: str, width: float, height: float) -> str:
    """The statement for a node of this size in pixels."""
    return f"{name} [width={width / _POINTS_PER_INCH:.4f}, height={height / _POINTS_PER_INCH:.4f}];"


def label_size(text: str) -> tuple[int, int]:
    """The width and the height of an edge's label."""
    if not text:
        return 2, 2
    return _stepped(theme.text_width(text, theme.EDGE_FONT) + 6), theme.EDGE_FONT.leading + 2


@lru_cache(maxsize=256)
def solve(skeleton: str) -> tuple[Rect, dict[str, Rect], dict[tuple[str, str], Curve]]:
    """The page, each node's and cluster's place, and each edge's curve, for a graph with no text."""
    solved = json.loads(run_dot(skeleton, "json0"))
    left, bottom, right, top = map(float, solved["bb"].split(","))

    def point(text: str) -> Position:
        x, y = text.split(",")[-2:]
        return float(x) - left, top - float(y)

    rects = {}
    for item in solved["objects"]:
        if "pos" in item:
            (x, y), width, height = point(item["pos"]), float(item["width"]), float(item["height"])
            width, height = round(width * _POINTS_PER_INCH), round(height * _POINTS_PER_INCH)
            rects[item["name"]] = Rect(x - width / 2, y - height / 2, width, height)
        elif "bb" in item:
            x0, y0, x1, y1 = map(float, item["bb"].split(","))
            rects[item["name"].removeprefix("cluster_")] = Rect(x0 - left, top - y1, x1 - x0, y1 - y0)

    curves = {}
    for edge in solved.get("edges", []):
        tail, head = (solved["objects"][edge[end]]["name"] for end in ("tail", "head"))
        if "pos" in edge:
            points = tuple(map(point, edge["pos"].split()))
            curves[tail, head] = Curve(points[1:], points[0]) if edge["pos"].startswith("e") else Curve(points, None)
        else:  # Graphviz gives up on an edge now and then. A straight line still shows the connection.
            start = (rects[tail].x + rects[tail].width / 2, rects[tail].y + rects[tail].height)
            x, y = rects[head].x + rects[head].width / 2, rects[head].y
            curves[tail, head] = Curve((start, start, (x, y - 7), (x, y - 7)), (x, y))
    return Rect(0, 0, right - left, top - bottom), rects, curves
