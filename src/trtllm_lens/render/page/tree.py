"""What the page can open and close: modules, folded runs and groups of steps, down to single layers."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterator

from msgspec import Struct

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run
from trtllm_lens.printable import span
from trtllm_lens.render.compose import MAX_NODES
from trtllm_lens.render.pieces import Piece, cut, drawn_layers
from trtllm_lens.render.scope import Scope, lineage

MAX_CHILDREN = 60


class Item(Struct, eq=False):
    """A layer, a network input or output (`tensor`), or something that opens to `children`.

    `piece` is what its card describes while it is closed, and `name` its module as seen from its parent.
    """

    key: str
    piece: Piece
    name: str = ""
    children: list[Item] = []
    run: Run | None = None
    tensor: int | None = None
    starts_open: bool = False

    def walk(self) -> Iterator[Item]:
        """The item and all that is in it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


def grow_tree(facts: Facts, scope: Scope, with_shapes: bool) -> Item:
    """The root. What starts open is the overview. `with_shapes` adds the layers that the overview hides."""
    root = Item("root", Piece("", [], "closed"), children=_Grower(facts, scope, with_shapes).contents(""))
    visible = len(root.children)
    pending = deque(root.children)
    while pending:
        item = pending.popleft()
        item.starts_open = item.starts_open and visible + len(item.children) <= MAX_NODES["overview"]
        if item.starts_open:
            visible += len(item.children)
            pending += item.children
        else:
            for inner in item.walk():
                inner.starts_open = False
    return root


class _Grower:
    def __init__(self, facts: Facts, scope: Scope, with_shapes: bool) -> None:
        self._facts = facts
        self._scope = scope
        overview = cut(facts, scope, drawn_layers(facts, scope, "overview"), True, (), {})
        pieces = cut(facts, scope, drawn_layers(facts, scope, "full"), False, (), {}) if with_shapes else overview
        self._own: dict[str, list[Piece]] = {}
        for piece in pieces:
            self._own.setdefault(piece.module, []).append(piece)
        counts = Counter(path for piece in overview for path in lineage(piece.module))
        self._sole = {piece.module: piece for piece in overview if counts[piece.module] == 1}

    def contents(self, path: str) -> list[Item]:
        items = [self._steps(piece) for piece in self._own.get(path, [])]
        patterns: dict[str, list[Item]] = {}
        for child in self._facts.modules[path].children:
            if pattern := self._scope.patterns.get(child):
                if child in self._scope.runs:
                    patterns.setdefault(pattern.paths[0], []).extend(self._module(child))
            elif child not in self._scope.folded_modules:
                items += self._module(child)
        for first, blocks in patterns.items():
            if blocks:
                pattern = self._scope.patterns[first]
                items.append(self._container(run_key(pattern), path, blocks, pattern))
                items[-1].piece.blocks = pattern.paths
        items.sort(key=lambda item: self._facts.positions[item.piece.layers[-1]])
        while len(items) > MAX_CHILDREN:
            size = min(MAX_CHILDREN, math.isqrt(len(items)) + 1)
            items = [self._stretch(path, items[start : start + size]) for start in range(0, len(items), size)]
        return items

    def _steps(self, piece: Piece) -> Item:
        layers = [Item(f"layer {index}", Piece(piece.module, [index], guest=piece.guest)) for index in piece.layers]
        return layers[0] if len(layers) == 1 else Item(f"steps {piece.layers[0]}", piece, children=layers)

    def _module(self, path: str) -> list[Item]:
        items = self.contents(path)
        name = path.rpartition(".")[2]
        run = self._scope.runs.get(path)
        folded = run if run and len(run.units) > 1 else None
        if len(items) == 1 and items[0].key.startswith("steps ") and not items[0].name:
            items = items[0].children
        children = self._facts.modules[path].children
        is_list = path not in self._own and all(child.rpartition(".")[2].isdigit() for child in children)
        if not items or (not folded and (len(items) == 1 or is_list)):
            for item in items:
                item.name = f"{name}.{item.name}" if item.name else name
            return items
        item = self._container(path, path, items, folded)
        item.name = name
        if path in self._scope.parts:
            item.starts_open = False
        elif path in self._sole and not folded:
            item.piece, item.starts_open = self._sole[path], False
        elif path in self._scope.alike:
            item.starts_open = False
        return [item]

    def _container(self, key: str, module: str, items: list[Item], run: Run | None) -> Item:
        layers = sorted((i for item in items for i in item.piece.layers), key=self._facts.positions.__getitem__)
        return Item(f"module {key}", Piece(module, layers, "closed"), children=items, run=run, starts_open=True)

    def _stretch(self, module: str, items: list[Item]) -> Item:
        layers = [index for item in items for index in item.piece.layers]
        return Item(f"stretch {layers[0]} {len(layers)}", Piece(module, layers, "stretch"), children=items)


def run_key(run: Run) -> str:
    """A pattern starts with the same block as the first run in it."""
    return f"{run.paths[0]}+" if run.inner else run.paths[0]


def run_title(item: Item) -> str:
    """`layers.0 … 79`."""
    assert item.run
    paths = item.run.paths
    above = item.name if item.run.inner else item.name.rpartition(".")[0]
    return span([".".join(filter(None, (above, path.rpartition(".")[2]))) for path in (paths[0], paths[-1])])
