"""The inside of each item that opens, laid out with its children closed.

A tensor enters and leaves an item through a port, so a level's layout does not depend on what else is open. The page
needs only each cell's row and x, and the x at which a wire passes each row: it stretches the rest itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from trtllm_lens.render.geometry import crossings
from trtllm_lens.render.layout import MAIN_WEIGHT, SIDE_WEIGHT, label_size, sized, solve
from trtllm_lens.render.page.tree import Item

_PORT_SIZE = (12, 2)
_MAX_WIRES = 300
_MAX_PORTS = 24
_MAX_CROSSED_ROWS = 1200
_LANES = 16
_LANE_GAP = 10

# ("item", position), ("in", tensor), ("out", tensor) or ("label", position, tensor, text).
Cell = tuple[Any, ...]


class Flow(Struct):
    """A tensor on its way from one item to another. `reader` is the layer that reads it, if any does."""

    source: Item
    target: Item
    port: int
    tensor: int
    reader: int | None
    label: str


class Level(Struct):
    """The wires inside one item, by the cells that they join."""

    wires: dict[tuple[Cell, Cell], list[Flow]] = {}

    def join(self, source: Cell, target: Cell, flow: Flow) -> None:
        self.wires.setdefault((source, target), []).append(flow)


def route(root: Item, flows: list[Flow]) -> dict[Item, Level]:
    """Each flow climbs to the innermost item that holds both ends, is labelled there, and descends."""
    chains: dict[Item, list[tuple[Item, int]]] = {root: []}
    levels = {}
    for item in root.walk():
        if item.children or item is root:
            levels[item] = Level()
        for position, child in enumerate(item.children):
            chains[child] = [*chains[item], (item, position)]
    for flow in flows:
        up, down = chains[flow.source], chains[flow.target]
        depth = next((depth for depth, (a, b) in enumerate(zip(up, down, strict=False)) if a != b), None)
        if depth is None:
            continue
        for item, position in up[depth + 1 :]:
            levels[item].join(("item", position), ("out", flow.port), flow)
        for item, position in down[depth + 1 :]:
            levels[item].join(("in", flow.port), ("item", position), flow)
        shared, source = up[depth]
        label = ("label", source, flow.port, flow.label)
        levels[shared].join(("item", source), label, flow)
        levels[shared].join(label, ("item", down[depth][1]), flow)
    return levels


def arrange(item: Item, level: Level, sizes: Mapping[Item, tuple[int, int]], is_plain: bool) -> dict[str, Any]:
    """The level as the page reads it. With `is_plain`, it is one column, which costs next to nothing."""
    ports = {cell for ends in level.wires for cell in ends if cell[0] in ("in", "out")}
    wires = level.wires if len(level.wires) <= _MAX_WIRES and len(ports) <= _MAX_PORTS else _bundled(level.wires)
    cells: dict[Cell, tuple[int, int]] = {("item", k): sizes[child] for k, child in enumerate(item.children)}
    for cell in (cell for ends in wires for cell in ends if cell not in cells):
        cells[cell] = _label_size(cell[3]) if cell[0] == "label" else _PORT_SIZE
    numbers = {cell: number for number, cell in enumerate(cells)}
    is_chain = wires.keys() == set(itertools.pairwise(sorted(cells, key=_order)))
    is_column = is_plain or is_chain or not _is_tractable(item, wires)
    places, lanes = (_in_a_column if is_column else _by_graphviz)(cells, wires)
    return {
        "cells": [
            {"type": cell[0], "of": cell[-1], "row": row, "x": round(x), "width": width, "height": height}
            for (cell, (width, height)), (row, x) in zip(cells.items(), places, strict=True)
        ],
        "wires": [
            {
                "from": numbers[source],
                "to": numbers[target],
                "lanes": lane,
                "port": flows[0].port,
                "tensor": flows[0].tensor,
                "readers": list(dict.fromkeys(flow.reader for flow in flows if flow.reader is not None))[:32],
            }
            for ((source, target), flows), lane in zip(wires.items(), lanes, strict=True)
        ],
    }


Wires = dict[tuple[Cell, Cell], list[Flow]]
Placement = tuple[list[tuple[int, float]], list[list[int]]]


@lru_cache(maxsize=1024)
def _label_size(text: str) -> tuple[int, int]:
    widths, heights = zip(*map(label_size, text.split("\n")), strict=True)
    return max(widths), sum(heights)


def _bundled(wires: Wires) -> Wires:
    """With too many tensors to tell apart, one wire stands for all that go the same way."""

    def bundle(cell: Cell) -> Cell:
        return cell if cell[0] == "item" else ("item", cell[1]) if cell[0] == "label" else (cell[0], -1)

    bundles: Wires = {}
    for (source, target), flows in wires.items():
        if target[0] != "label":
            bundles.setdefault((bundle(source), bundle(target)), []).extend(flows)
    return bundles


def _order(cell: Cell) -> float:
    side: Literal["in", "out", "item", "label"] = cell[0]
    return -1 if side == "in" else float("inf") if side == "out" else float(cell[1] + 0.5 * (side == "label"))


def _is_tractable(item: Item, wires: Wires) -> bool:
    last = len(item.children)
    crossed = sum(abs(min(_order(target), last) - _order(source)) for source, target in wires)
    return bool(item.children) and len(wires) <= _MAX_WIRES and crossed <= _MAX_CROSSED_ROWS


def _by_graphviz(cells: dict[Cell, tuple[int, int]], wires: Wires) -> Placement:
    names = {cell: f"c{number}" for number, cell in enumerate(cells)}
    latest: dict[Cell, float] = {}
    for source, target in wires:
        latest[target] = max(latest.get(target, -1), _order(source))
    weights = {ends: MAIN_WEIGHT if _order(ends[0]) == latest[ends[1]] else SIDE_WEIGHT for ends in wires}
    trunks = {target: (source, target) for source, target in wires if target[0] == "label"}
    weights.update(dict.fromkeys(trunks.values(), 1))
    for source, target in wires:
        if source in trunks:
            weights[trunks[source]] += weights[source, target]
    statements = [
        'digraph { graph [ranksep=0.2, nodesep=0.3, nslimit=8]; node [shape=box, fixedsize=true, label=""];',
        *(sized(names[cell], *size) for cell, size in cells.items()),
        *(f"{names[source]} -> {names[target]} [weight={weight}];" for (source, target), weight in weights.items()),
    ]
    for side, rank in (("in", "source"), ("out", "sink")):
        if ports := [name for cell, name in names.items() if cell[0] == side]:
            statements.append(f"{{ rank={rank}; {'; '.join(ports)} }}")
    _, rects, curves = solve("\n".join([*statements, "}"]))

    middles = {name: (rect.x + rect.width / 2, round(rect.y + rect.height / 2, 1)) for name, rect in rects.items()}
    heights = sorted({y for _, y in middles.values()})
    rows = {name: heights.index(y) for name, (_, y) in middles.items()}
    lanes = []
    for source, target in wires:
        tail, head = names[source], names[target]
        passed = heights[rows[tail] + 1 : rows[head]]
        lanes.append([round(next(crossings(curves[tail, head], y), middles[tail][0])) for y in passed])
    return [(rows[name], middles[name][0]) for name in names.values()], lanes


def _in_a_column(cells: dict[Cell, tuple[int, int]], wires: Wires) -> Placement:
    """One cell under the other, with the ports in a row at each end. A wire that skips a row takes a free lane."""
    places: dict[Cell, tuple[int, float]] = {}
    last: dict[str, Cell] = {}
    row = -1
    for cell in sorted(cells, key=_order):
        beside = last.get(cell[0]) if cell[0] in ("in", "out") else None
        row += beside is None
        places[cell] = (row, places[beside][1] + 2 * _LANE_GAP if beside else 0)
        last[cell[0]] = cell
    reach: dict[Cell, int] = {}
    for source, target in wires:
        if places[target][0] > places[source][0] + 1:
            reach[source] = max(reach.get(source, 0), places[target][0])
    edge = max((width for width, _ in cells.values()), default=0) // 2 + 16
    busy_until = [0] * _LANES
    xs = {}
    for source in sorted(reach, key=_order):
        free = (lane for lane, until in enumerate(busy_until) if until <= places[source][0])
        lane = next(free, places[source][0] % _LANES)
        busy_until[lane] = max(busy_until[lane], reach[source])
        xs[source] = edge + _LANE_GAP * lane
    lanes = [[xs.get(source, 0)] * (places[target][0] - places[source][0] - 1) for source, target in wires]
    return [places[cell] for cell in cells], lanes
