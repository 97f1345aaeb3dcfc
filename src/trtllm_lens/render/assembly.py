"""Making nodes, edges and frames of the pieces."""

from __future__ import annotations

from trtllm_lens.analysis.wording import tensor_text
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run
from trtllm_lens.graph.modules import common_module
from trtllm_lens.graph.order import NO_LAYER
from trtllm_lens.ops import word_of
from trtllm_lens.printable import clip, counted, span
from trtllm_lens.render.boxes import Boxes
from trtllm_lens.render.captions import Captions, lines
from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.overlay import Mark, Overlay
from trtllm_lens.render.pieces import Piece
from trtllm_lens.render.scope import Scope
from trtllm_lens.render.view import Box, Edge, Node, View
from trtllm_lens.render.wiring import Wiring, wire

_MAX_EXITS = 24
_MAX_PARALLEL_EDGES = 4


def assemble(
    facts: Facts, scope: Scope, pieces: list[Piece], detail: str, overlay: Overlay, groups: dict[int, int]
) -> View:
    """`groups` gives a layer's position in the overlay's groups."""
    wiring = wire(facts, scope, pieces, {index for piece in pieces for index in piece.layers})
    boxes = Boxes(facts, scope, pieces)
    captions = Captions(facts, scope, detail)
    nodes: list[Node] = []
    for piece, operands in zip(pieces, wiring.operands, strict=True):
        box, name = boxes.place(piece.module)
        nodes.append(
            Node(
                id=f"n{len(nodes)}",
                kind=captions.kind(piece),
                lines=captions.text(piece, name, operands),
                box=box.id if box else None,
                module=piece.module,
                layers=tuple(piece.layers),
                closed=piece.form == "closed",
                tooltip=captions.tooltip(piece),
            )
        )
    _frame_groups(boxes, pieces, nodes, overlay, groups)

    links = [(nodes[source].id, nodes[target].id, tensor) for source, target, tensor in wiring.links]
    entries = {port: _entry(facts, port) for port, _, _ in wiring.entries}
    links = [(entries[port].id, nodes[target].id, tensor) for port, target, tensor in wiring.entries] + links
    exits = _exits(facts, scope, wiring, nodes, links)
    everything = _renumbered(_with_carries(facts, boxes, [*entries.values(), *nodes, *exits], links), links)
    return View(everything, _edges(facts, links), _occupied(boxes, everything))


def _with_carries(facts: Facts, boxes: Boxes, nodes: list[Node], links: list[tuple[str, str, int]]) -> list[Node]:
    """Lead what blocks hand on through a node of its own. A plain edge would say that every block reads its source."""
    for box in boxes.all:
        if not (run := boxes.runs.get(box.id)):
            continue
        frames = {box.id}
        for other in boxes.all:
            if other.parent in frames:
                frames.add(other.id)
        inside = {node.id for node in nodes if node.box in frames}
        carried = {facts.origins[tensor]: tensor for tensor in run.carried}
        carries: dict[int, Node] = {}
        for position, (source, target, tensor) in enumerate(list(links)):
            origin = facts.origins[tensor]
            if origin in carried and target in inside and source not in inside and len(inside) > 1:
                if origin not in carries:
                    text = lines(
                        "detail", [f"each {'turn' if run.inner else 'block'}'s {_carried_name(facts, run, tensor)}"]
                    )
                    carries[origin] = Node(f"{box.id}:{origin}", Kind.CARRY, text, box.id, tensor=carried[origin])
                    links.append((source, carries[origin].id, carried[origin]))
                links[position] = (carries[origin].id, target, tensor)
        first = next((position for position, node in enumerate(nodes) if node.id in inside), 0)
        nodes[first:first] = carries.values()
        if facts.network.conventions.blocks_overlap and len(carries) > 1:
            box.abreast = tuple(carries.values())
    return nodes


def _carried_name(facts: Facts, run: Run, tensor: int) -> str:
    readers = (facts.network.layers[index] for index in facts.consumers[tensor] if index in run.units[0].layers)
    names = {
        name for layer in readers for name, read in zip(layer.arguments, layer.inputs, strict=False) if read == tensor
    }
    return "residual" if names == {"residual"} else "input"


def _renumbered(nodes: list[Node], links: list[tuple[str, str, int]]) -> list[Node]:
    """Ids by position alone, so that ranks with other tensor ids share a layout."""
    ids = {node.id: f"n{position}" for position, node in enumerate(nodes)}
    for node in nodes:
        node.id = ids[node.id]
    links[:] = [(ids[source], ids[target], tensor) for source, target, tensor in links]
    return nodes


def _edges(facts: Facts, links: list[tuple[str, str, int]]) -> list[Edge]:
    between: dict[tuple[str, str], dict[int, int]] = {}
    for source, target, tensor in links:
        between.setdefault((source, target), {}).setdefault(facts.origins[tensor], tensor)
    edges = []
    for (source, target), found in between.items():
        alike: dict[str, list[int]] = {}
        for tensor in found.values():
            alike.setdefault(clip(tensor_text(facts, tensor)), []).append(tensor)
        labelled = {
            label if len(same) == 1 else f"{len(same)} × {label or 'tensor'}": same[0] for label, same in alike.items()
        }
        if len(labelled) > _MAX_PARALLEL_EDGES:
            labelled = {counted(len(found), "tensor"): next(iter(found.values()))}
        edges += [Edge(source, target, label, tensor, facts.origins[tensor]) for label, tensor in labelled.items()]
    return edges


def _entry(facts: Facts, tensor: int) -> Node:
    source = facts.producers[tensor]
    if source == NO_LAYER:
        name = facts.network.tensors[tensor].name
    else:
        name = f"from {facts.network.layers[source].module or word_of(facts.network.layers[source])}"
    return Node(f"in{tensor}", Kind.PORT, lines("title", [name or "input"]), tensor=tensor)


def _exits(
    facts: Facts, scope: Scope, wiring: Wiring, nodes: list[Node], links: list[tuple[str, str, int]]
) -> list[Node]:
    exits: list[Node] = []
    covered = set(scope.layers)
    for (source, _), tensors in wiring.exits.items():
        if len(exits) == _MAX_EXITS:
            exits.append(Node("more", Kind.PORT, lines("title", [f"{len(wiring.exits) - _MAX_EXITS:,} more outputs"])))
        if len(exits) > _MAX_EXITS:
            node = exits[-1]
        else:
            name = span([_destination(facts, covered, tensor) for tensor in tensors])
            node = Node(f"out{len(exits)}", Kind.PORT, lines("title", [name or "output"]), tensor=tensors[0])
            exits.append(node)
            if source is None:
                node.lines += lines("detail", [_passed_through(facts, tensors[0])])
            elif len(tensors) > 1:
                node.box = nodes[source].box  # Each block has one, and it stays in the block.
        if source is not None:
            links.append((nodes[source].id, node.id, tensors[0]))
    return exits


def _passed_through(facts: Facts, tensor: int) -> str:
    origin = facts.origins[tensor]
    source = f"input {facts.network.tensors[origin].name}" if origin in facts.inputs else "constants"
    return f"{tensor_text(facts, tensor)} from {source}"


def _destination(facts: Facts, covered: set[int], tensor: int) -> str:
    if tensor in facts.outputs:
        return facts.output_name(tensor)
    readers = [facts.network.layers[index] for index in facts.consumers[tensor] if index not in covered]
    return f"to {common_module(layer.module for layer in readers) or readers[0].module or word_of(readers[0])}"


def _frame_groups(
    boxes: Boxes, pieces: list[Piece], nodes: list[Node], overlay: Overlay, groups: dict[int, int]
) -> None:
    """A group's frame lies in the innermost module that holds all of it, and takes its nodes from deeper frames."""
    members: dict[int, list[Node]] = {}
    for piece, node in zip(pieces, nodes, strict=True):
        if piece.form == "layers" and piece.layers[0] in groups:
            members.setdefault(groups[piece.layers[0]], []).append(node)
    for number, grouped in members.items():
        parent = boxes.place(common_module(node.module for node in grouped))[0]
        frame = boxes.add(overlay.groups[number].title, "", parent)
        frame.mark = Mark(overlay.groups[number].colour)
        for node in grouped:
            if node.box != frame.parent:
                node.lines += lines("detail", [f"in {node.module[len(parent.module or '') + 1 if parent else 0 :]}"])
            node.box = frame.id


def _occupied(boxes: Boxes, nodes: list[Node]) -> list[Box]:
    used = {node.box for node in nodes}
    for box in reversed(boxes.all):
        if box.id in used:
            used.add(box.parent)
    return [box for box in boxes.all if box.id in used]
