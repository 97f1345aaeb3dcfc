"""The tree of items as the page reads it: each one's card, and its level if it opens."""

from __future__ import annotations

from typing import Any

from trtllm_lens.analysis.breakdown import amount_of
from trtllm_lens.analysis.wording import tensor_text
from trtllm_lens.graph.facts import Facts
from trtllm_lens.ops.sizes import Dims, format_dims
from trtllm_lens.printable import clip, span
from trtllm_lens.render import theme
from trtllm_lens.render.captions import Captions, lines
from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.layout import node_size
from trtllm_lens.render.page.figures import Sheets
from trtllm_lens.render.page.levels import Flow, arrange, route
from trtllm_lens.render.page.tree import Item, grow_tree, run_key, run_title
from trtllm_lens.render.pieces import Piece, drawn_layers
from trtllm_lens.render.scope import Scope
from trtllm_lens.render.view import Node
from trtllm_lens.render.wiring import Operands, Wiring, wire

_SIGN_ROOM = 62  # Beside the title, which is centred.
_MAX_LEAVES = 600  # Past this, Graphviz's time for the stretches of a flat network would be most of the page's.


def card_trees(facts: Facts, scope: Scope, sheets: Sheets) -> list[dict[str, Any] | None]:
    """The root's card without shape arithmetic, and with it, or None where that would add nothing."""
    dealer = _Dealer(facts, scope, sheets)
    hides = drawn_layers(facts, scope, "full") != drawn_layers(facts, scope, "overview")
    return [dealer.tree(with_shapes=False), dealer.tree(with_shapes=True) if hides else None]


class _Dealer:
    """Makes cards. Most layers have the same one in both trees, and it is worded and measured once."""

    def __init__(self, facts: Facts, scope: Scope, sheets: Sheets) -> None:
        self._sheets = sheets
        self._facts = facts
        self._scope = scope
        self._captions = Captions(facts, scope, "overview")
        self._faces: dict[tuple[str, str], tuple[Operands | None, Node, tuple[int, int]]] = {}

    def tree(self, with_shapes: bool) -> dict[str, Any]:
        facts = self._facts
        root = grow_tree(facts, self._scope, with_shapes)
        leaves = [item for item in root.walk() if item is not root and not item.children]
        wiring = wire(facts, self._scope, [leaf.piece for leaf in leaves], {leaf.piece.layers[0] for leaf in leaves})
        operands = {leaf.piece.layers[0]: found for leaf, found in zip(leaves, wiring.operands, strict=True)}
        levels = route(root, _flows(facts, self._scope, root, leaves, wiring))
        sizes: dict[Item, tuple[int, int]] = {}

        def card(item: Item) -> dict[str, Any]:
            children = [card(child) for child in item.children]
            found: dict[str, Any] = {"key": item.key, "children": children}
            if item in levels:
                is_plain = item.piece.form == "stretch" and len(leaves) > _MAX_LEAVES
                found["level"] = arrange(item, levels[item], sizes, is_plain)
            if item is root:
                return found
            node, (width, height) = self._face(item, operands)
            if children:
                width = max(width, round(theme.text_width(node.lines[0].text, theme.LINE_FONTS["title"])) + _SIGN_ROOM)
            sizes[item] = (width, height)
            found |= {"kind": node.kind.name, "lines": node.lines, "module": item.piece.module, "tensor": item.tensor}
            if children:
                found |= _frame(facts, item, node)
                if not found["isModule"]:
                    found["sheets"] = self._sheets_of(item)
            elif item.tensor is None:
                found["layer"] = item.piece.layers[0]
            return found if item.tensor is not None else found | self._paints(item)

        return card(root)

    def _sheets_of(self, item: Item) -> dict[int, int]:
        """For a card that is no module, its sheet in each block, by its first layer there."""
        piece, copies = item.piece, self._scope.copies
        if piece.form == "layers":
            in_blocks = zip(*([index, *copies.get(index, ())] for index in piece.layers), strict=False)
            return {layers[0]: self._sheets.of_layers(layers) for layers in in_blocks}
        layers = [index for path in piece.blocks for index in self._facts.modules[path].layers]
        layers = layers or self._captions.all_layers(piece)
        return {piece.layers[0]: self._sheets.of_stretch(layers, lambda breakdown: piece.entries(breakdown, layers))}

    def _paints(self, item: Item) -> dict[str, Any]:
        """What the card is coloured by: its weights, and the share of each step that its work takes in all blocks."""
        piece, (weights, *times) = item.piece, self._sheets.measures
        layers = [copy for index in piece.layers for copy in (index, *self._scope.copies.get(index, ()))]
        shares = [
            x.breakdown.share(amount_of(x.breakdown.same_work(x.breakdown.in_layers(layers))))
            if x.untimed.isdisjoint(layers)
            else None
            for x in times
        ]
        return {"weightBytes": float(amount_of(piece.entries(weights.breakdown, piece.layers))), "shares": shares}

    def _face(self, item: Item, operands: dict[int, Operands]) -> tuple[Node, tuple[int, int]]:
        read = None if item.children or item.tensor is not None else operands[item.piece.layers[0]]
        known = self._faces.get((item.key, item.name))
        if not (read and known and known[0] == read):
            node = _node(self._captions, item, operands)
            known = self._faces[item.key, item.name] = (read, node, node_size(node))
        return known[1:]


def _node(captions: Captions, item: Item, operands: dict[int, Operands]) -> Node:
    if item.tensor is not None:
        return Node("", Kind.PORT, lines("title", [item.name or "unnamed"]))
    merged = Operands()
    if item.piece.form == "layers":
        for index in item.piece.layers:
            merged.constants += [tensor for tensor in operands[index].constants if tensor not in merged.constants]
            merged.inputs |= operands[index].inputs
            merged.from_shapes |= operands[index].from_shapes
    text = captions.text(item.piece, item.name, merged)
    if item.run:
        text[:1] = lines("title", [f"{run_title(item)}   × {len(item.run.units)}"])
        if not item.run.inner:  # A pattern is summed over all its repeats.
            text = [
                line._replace(text=f"{line.text} in each block") if line.style == "weight" else line for line in text
            ]
    return Node("", captions.kind(item.piece), text)


def _frame(facts: Facts, item: Item, node: Node) -> dict[str, Any]:
    is_module = item.key == f"module {item.piece.module}"
    title = clip(run_title(item) if item.run else item.name if is_module else node.lines[0].text, 60)
    detail = clip(facts.network.modules.get(item.piece.module, ""), 40) if is_module else ""
    return {
        "title": title,
        "detail": detail,
        "titleWidth": round(theme.text_width(title, theme.BOX_FONT)),
        "detailWidth": round(theme.text_width(detail, theme.SMALL_FONT)),
        "isModule": is_module,
        "run": run_key(item.run) if item.run else None,
        "startsOpen": item.starts_open,
    }


def _flows(facts: Facts, scope: Scope, root: Item, leaves: list[Item], wiring: Wiring) -> list[Flow]:
    """Every edge of the network. Its inputs and outputs become items of the root."""

    labels: dict[tuple[str, Dims], str] = {}

    def label(tensor: int) -> str:
        form = (facts.network.tensors[tensor].dtype, facts.dims[tensor])
        if form not in labels:
            labels[form] = clip(tensor_text(facts, tensor))
        return labels[form]

    def flow(source: Item, target: Item, tensor: int, port: int) -> Flow:
        reader = target.piece.layers[0] if target.piece.layers else None
        producer, origin = facts.producers[tensor], facts.origins[tensor]
        text = label(tensor)
        is_hidden = scope.stand_ins.get(producer, producer) not in source.piece.layers
        if is_hidden and facts.dims[origin] != facts.dims[tensor]:
            text = f"{label(origin)}\nread as {clip(format_dims(facts.dims[tensor]))}"
        return Flow(source, target, port, tensor, reader, text)

    def port_item(side: str, tensors: list[int]) -> Item:
        name = span([facts.output_name(tensor) for tensor in tensors])
        return Item(f"{side} {tensors[0]}", Piece("", []), name, tensor=tensors[0])

    flows = [flow(leaves[source], leaves[target], t, facts.origins[t]) for source, target, t in wiring.links]
    entries = {port: port_item("input", [port]) for port, _, _ in wiring.entries}
    flows += [flow(entries[port], leaves[target], tensor, port) for port, target, tensor in wiring.entries]
    exits = []
    for (source, twin), tensors in wiring.exits.items():
        exits.append(port_item("output", tensors))
        if source is not None:
            flows.append(flow(leaves[source], exits[-1], tensors[0], facts.origins[twin]))
    root.children = [*entries.values(), *root.children, *exits]
    return flows
