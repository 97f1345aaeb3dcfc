"""Which layers share a node."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from trtllm_lens.analysis.breakdown import Breakdown, Entry
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run
from trtllm_lens.graph.modules import common_module
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import OpKind, is_custom, operator_of
from trtllm_lens.render.kinds import Kind, is_major, kind_of
from trtllm_lens.render.scope import Scope, lineage

_OF_EXPERTS = (OpKind.ROUTING, OpKind.EXPERTS)  # The small steps around these are work of their own.


class Piece(Struct):
    """The layers of one node: some of a module's own, a whole closed module, or a stretch of a very long network.

    `guest` is the layers' own module, where they are drawn in another. A closed pattern has its `blocks`.
    """

    module: str
    layers: list[int]
    form: Literal["layers", "closed", "stretch", "blocks"] = "layers"
    guest: str = ""
    blocks: Sequence[str] = ()

    def entries(self, breakdown: Breakdown, layers: Iterable[int]) -> list[Entry]:
        """A closed module has the weights and the time of that module, and any other piece those of its `layers`."""
        if self.form != "closed":
            return breakdown.in_layers(layers)
        return [entry for path in self.blocks or [self.module] for entry in breakdown.in_module(path)]


def drawn_layers(facts: Facts, scope: Scope, detail: str) -> list[int]:
    """The layers that are in a node. A constant never is: it is a line on each layer that reads it."""
    roles = facts.roles
    if detail != "full":
        computing = [index for index in scope.shown if roles[index] is Role.COMPUTE]
        if computing:
            return computing
    return [index for index in scope.shown if roles[index] is not Role.CONSTANT]


def cut(
    facts: Facts, scope: Scope, drawn: list[int], merge: bool, closed: Collection[str], groups: Mapping[int, int]
) -> list[Piece]:
    """The pieces, in data order. With `merge`, a module's small steps share a node, but never across `groups`."""
    layers = facts.network.layers
    whole: dict[str, Piece] = {}
    pieces = []

    def home(index: int) -> tuple[str, str, int | None]:
        own = layers[index].module
        return (scope.hosts[index], own, groups.get(index)) if index in scope.hosts else (own, "", groups.get(index))

    for (module, guest, _), members in groupby(drawn, home):
        outermost = next((path for path in reversed(lineage(module)) if path in closed), None)
        if outermost is not None:
            if outermost not in whole:
                whole[outermost] = Piece(outermost, [], "closed")
                pieces.append(whole[outermost])
            whole[outermost].layers += members
        elif merge and (module != scope.module or facts.modules[module].children):
            pieces += [
                Piece(module, part, guest=guest) for part in _merged(facts, scope, guest or module, list(members))
            ]
        else:
            pieces += [Piece(module, [index], guest=guest) for index in members]
    return pieces


def _merged(facts: Facts, scope: Scope, module: str, members: list[int]) -> Iterator[list[int]]:
    layers = facts.network.layers
    is_leaf = not scope.submodules(facts, module) and module not in scope.runs
    for communicates, group in groupby(members, lambda index: kind_of(layers[index]) is Kind.COMMUNICATION):
        stretch = list(group)
        majors = [index for index in stretch if is_major(layers[index])]
        routes = facts.network.conventions.is_fine_grained and any(
            operator_of(layers[index]).kind in _OF_EXPERTS for index in majors
        )
        if is_leaf and len(majors) == 1 and not communicates and not routes:
            yield stretch  # A linear layer with its bias and quantization, or a norm with its casts.
            continue
        if facts.network.parts and module in scope.runs:  # A block's own products only mix its residual streams.
            majors = [
                index
                for index in majors
                if is_custom(layers[index]) or not facts.weights.keys().isdisjoint(_read(facts, index))
            ]
        for major, alike in groupby(stretch, set(majors).__contains__):
            steps = list(alike)
            yield from _majors(facts, steps) if major else _connected(facts, steps)


def _read(facts: Facts, index: int) -> list[int]:
    return [facts.origins[tensor] for tensor in facts.network.layers[index].inputs if tensor is not None]


def _majors(facts: Facts, steps: list[int]) -> Iterator[list[int]]:
    """Each has a node of its own, but for the kernels that make up one recorded scan."""

    def work(index: int) -> object:
        operator = operator_of(facts.network.layers[index])
        return (
            operator.word if facts.network.conventions.is_fine_grained and operator.kind is OpKind.RECURRENCE else index
        )

    return (list(group) for _, group in groupby(steps, work))


def _connected(facts: Facts, steps: list[int]) -> list[list[int]]:
    """The steps, split where no tensor passes between them."""
    leaders = {index: index for index in steps}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index in steps:
        for tensor in facts.network.layers[index].inputs:
            if tensor is not None and (source := facts.producers[facts.origins[tensor]]) in leaders:
                leaders[leader(source)] = leader(index)
    parts: dict[int, list[int]] = {}
    for index in steps:
        parts.setdefault(leader(index), []).append(index)
    return list(parts.values())


def with_repeats_joined(scope: Scope, pieces: list[Piece]) -> list[Piece]:
    """Blocks in a row that only repeat those drawn open become one node. A hybrid's order may follow no pattern."""

    def outermost(piece: Piece) -> Run:
        return scope.patterns.get(piece.module) or scope.runs[piece.module]

    def repeats(piece: Piece) -> bool:
        if piece.form != "closed" or piece.module not in scope.runs:
            return False
        drawn = [run.paths[0] for run in outermost(piece).inner] or [piece.module]
        return all(path in scope.alike and not scope.alike[path].differences for path in drawn)

    joined = []
    for is_repeat, group in groupby(pieces, repeats):
        row = list(group)
        if is_repeat and len({id(outermost(piece)) for piece in row}) > 1:
            row = [Piece(common_module(x.module for x in row), [i for x in row for i in x.layers], "blocks")]
        joined += row
    return joined


def stretches(pieces: list[Piece], count: int) -> list[Piece]:
    """At most `count` pieces, each made of consecutive ones."""
    size = -(-len(pieces) // count)
    parts = [pieces[start : start + size] for start in range(0, len(pieces), size)]
    return [
        Piece(common_module(piece.module for piece in part), [i for piece in part for i in piece.layers], "stretch")
        for part in parts
    ]
