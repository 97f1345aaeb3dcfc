"""Which modules get a frame around their nodes."""

from __future__ import annotations

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run
from trtllm_lens.graph.modules import parent_of
from trtllm_lens.printable import clip, span
from trtllm_lens.render.kinds import Kind, kind_of
from trtllm_lens.render.pieces import Piece
from trtllm_lens.render.scope import Scope, lineage
from trtllm_lens.render.view import Box

# Graphviz slows down sharply with the depth of its clusters, and a reader loses count sooner.
_MAX_NESTING = 8


class Boxes:
    """The frames of one picture. `all` lists each after its parent, and `runs` gives what a frame folds, by its id."""

    def __init__(self, facts: Facts, scope: Scope, pieces: list[Piece]) -> None:
        self.all: list[Box] = []
        self.runs: dict[str, Run] = {}
        self._facts = facts
        self._scope = scope
        self._by_module: dict[str, Box] = {}
        self._patterns: dict[str, Box] = {}
        self._titles: dict[str, str] = {}  # Of the closed blocks in a pattern, whose cards stand in its frame.
        held: dict[str, list[Piece]] = {}
        for piece in pieces:
            for path in reversed(lineage(piece.module)):
                held.setdefault(path, []).append(piece)
        for path, inside in held.items():
            if len(path) >= len(scope.module) and self._is_framed(path, inside):
                self._frame(path, inside)

    def place(self, module: str) -> tuple[Box | None, str]:
        """The innermost frame at or above a module, and the module's path from there."""
        for path in lineage(module):
            if path in self._by_module:
                return self._by_module[path], self._titles.get(module, module[len(path) + 1 :])
        return None, module

    def add(self, title: str, detail: str, parent: Box | None, module: str | None = None) -> Box:
        """A new frame."""
        box = Box(
            f"b{len(self.all)}",
            clip(title, 70),
            clip(detail, 50),
            parent.id if parent else None,
            module,
        )
        self.all.append(box)
        return box

    def _is_framed(self, path: str, inside: list[Piece]) -> bool:
        run = self._scope.runs.get(path)
        if run and len(self._scope.blocks_like(path)) > 1:
            return inside[0].form != "stretch"
        if len(inside) == 1 or sum(step in self._by_module for step in lineage(path)) >= _MAX_NESTING:
            return False
        children = self._scope.submodules(self._facts, path)
        if children and path != self._scope.module and all(piece.module != path for piece in inside):
            # A list of blocks, or a wrapper of one module, adds a frame and says nothing.
            return len(children) > 1 and not all(child.rpartition(".")[2].isdigit() for child in children)
        layers = self._facts.network.layers
        working = [piece for piece in inside if kind_of(layers[piece.layers[0]]) is not Kind.COMMUNICATION]
        return bool(children) or len(working) != 1 or path == self._scope.module or run is not None

    def _frame(self, path: str, inside: list[Piece]) -> None:
        parent, title = self.place(path)
        class_name = self._facts.network.modules.get(path, "")
        run, pattern = self._scope.runs.get(path), self._scope.patterns.get(path)
        if run:
            skipped = len(path) - len(title)
            title = span([block[skipped:] for block in self._scope.blocks_like(path)])
            if pattern:
                title, parent = f"{title}, {_turn(run, pattern)}", self._pattern(pattern, skipped)
        is_card = (inside[0].form, inside[0].module) == ("closed", path)
        if run and len(run.units) > 1:
            self._by_module[path] = self._folding(self.add(title, class_name, parent, path), run)
        elif pattern and parent and is_card and self._facts.network.conventions.is_fine_grained:
            self._by_module[path], self._titles[path] = parent, title
        else:
            self._by_module[path] = self.add(title, class_name, parent, path)

    def _pattern(self, pattern: Run, skipped: int) -> Box:
        first = pattern.paths[0]
        if first not in self._patterns:
            title = span([path[skipped:] for path in pattern.paths])
            box = self.add(title, f"{len(pattern.units[0].paths)} blocks in turn", self.place(parent_of(first))[0])
            self._patterns[first] = self._folding(box, pattern)
        return self._patterns[first]

    def _folding(self, box: Box, run: Run) -> Box:
        box.repeats, self.runs[box.id] = len(run.units), run
        return box


def _turn(run: Run, pattern: Run) -> str:
    """How often the blocks of a run come in the pattern around it: `every 4th`, `3 of every 4`."""
    period = len(pattern.units[0].paths)
    if len(run.units) > 1:
        return f"{len(run.units)} of every {period}"
    return "every " + {2: "2nd", 3: "3rd"}.get(period, f"{period}th")
