"""Putting an overlay's marks on the nodes and frames that stand for the marked layers and modules."""

from __future__ import annotations

import re
from collections import deque

from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.roles import Role
from trtllm_lens.printable import wrap
from trtllm_lens.render.captions import lines
from trtllm_lens.render.overlay import Mark, Overlay
from trtllm_lens.render.scope import Scope, lineage
from trtllm_lens.render.view import Node, View

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")
_MAX_NOTES = 4


def check_colours(overlay: Overlay) -> None:
    """Colours go into SVG and DOT as they are, so nothing else may pass for one."""
    marks = [*overlay.layers.values(), *overlay.modules.values(), *overlay.legend]
    for colour in {mark.colour for mark in marks} | {group.colour for group in overlay.groups}:
        if not _COLOUR.fullmatch(colour):
            raise InputError(f"The overlay's colour {colour!r} is not of the form #rrggbb.")


def apply_marks(facts: Facts, scope: Scope, view: View, overlay: Overlay) -> None:
    """A note that holds in only some of a run's blocks names them."""
    homes = {index: node for node in view.nodes for index in node.layers}
    nodes = {node.id: node for node in view.nodes}
    boxes = {box.module: box for box in view.boxes}
    covered = set(scope.layers)
    found: dict[str, list[tuple[Mark, str]]] = {}
    for index, mark in overlay.layers.items():
        if index in covered and (node := _node_for(facts, scope, homes, index)):
            found.setdefault(node.id, []).append((mark, facts.network.layers[index].module))
    for path, mark in overlay.modules.items():
        members = [index for index in facts.modules[path].layers if index in covered] if path in facts.modules else []
        inside = [homes[twin] for index in members if (twin := scope.stand_ins.get(index, index)) in homes]
        drawn_as = _drawn_module(scope, path)
        if box := boxes.get(drawn_as):
            box.mark = max(box.mark or mark, mark, key=lambda candidate: candidate.priority)
        if path and inside:
            node = next((node for node in inside if node.module == drawn_as), inside[0])
            found.setdefault(node.id, []).append((mark, path))
    if overlay.summed:
        stood_for: dict[str, list[int]] = {}
        for index in scope.layers:
            if facts.roles[index] is not Role.CONSTANT and (node := _node_for(facts, scope, homes, index)):
                stood_for.setdefault(node.id, []).append(index)
        for name, members in stood_for.items():
            if total := overlay.summed(members):
                found.setdefault(name, []).append((total, ""))
    for name, marks in found.items():
        _annotate(scope, nodes[name], sorted(marks, key=lambda item: -item[0].priority))


def _drawn_module(scope: Scope, path: str) -> str:
    """The module of the first unit that stands for this one."""
    for step in range(len(lineage(path))):
        block = lineage(path)[-1 - step]
        if block in scope.folded_modules:
            path = scope.folded_modules[block] + path[len(block) :]
    return path


def _node_for(facts: Facts, scope: Scope, homes: dict[int, Node], index: int) -> Node | None:
    """The layer's own node, or for a constant or a hidden layer the nearest one that it feeds."""
    pending, seen = deque([index]), {index}
    while pending:
        current = pending.popleft()
        if node := homes.get(scope.stand_ins.get(current, current)):
            return node
        if facts.roles[current] is not Role.COMPUTE:
            users = [user for tensor in facts.network.layers[current].outputs for user in facts.consumers[tensor]]
            pending += [user for user in users if user not in seen]
            seen.update(users)
    return None


def _annotate(scope: Scope, node: Node, marks: list[tuple[Mark, str]]) -> None:
    node.mark = marks[0][0]
    drawn = next((path for path in reversed(lineage(node.module)) if path in scope.runs), None)
    blocks = set(scope.blocks_like(drawn)) if drawn else set()
    places: dict[str, dict[str, None]] = {}
    for mark, module in marks:
        if mark.note:
            places.setdefault(mark.note, {}).update(dict.fromkeys(p for p in lineage(module) if p in blocks))
    texts = []
    for note, where in list(places.items())[:_MAX_NOTES]:
        if where and len(where) < len(blocks):
            numbers = [path.rpartition(".")[2] for path in where]
            note += f" (in block {', '.join(numbers)})" if len(where) < 4 else f" (in {len(where)} blocks)"
        texts += wrap(note.split(" "), 60, " ")
    if len(places) > _MAX_NOTES:
        texts.append(f"and {len(places) - _MAX_NOTES} more")
    node.lines += lines("note", texts)
