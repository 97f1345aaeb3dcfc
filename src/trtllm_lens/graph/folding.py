"""Finding runs of identical blocks. Blocks that differ in a type, shape, attribute, field or wire stay apart."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import groupby

from msgspec import Struct

from trtllm_lens.graph.blocks import Block, Link, link, read_block
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.roles import Role

MAX_PERIOD = 8

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)


class Run(Struct, frozen=True):
    """Consecutive units that are the same. A unit is one block, or several that alternate. There may be just one.

    `like` is the first path of an earlier run with the same layers. `carried` are the tensors that the first unit
    reads where each later one reads from the unit before it; units that carry nothing stand side by side.

    `outside` are the layers that its first block runs before all the others' work, or its last block after it. They
    are in no unit.

    Where a unit has several blocks, the run is a pattern, and `inner` are the runs of single blocks in its first unit.
    """

    units: tuple[Block, ...]
    carried: frozenset[int] = frozenset()
    like: str | None = None
    outside: tuple[int, ...] = ()
    inner: tuple[Run, ...] = ()

    @property
    def paths(self) -> list[str]:
        """The modules of all units, in order."""
        return [path for unit in self.units for path in unit.paths]

    def counterparts(self, producers: list[int]) -> dict[int, int]:
        """For each layer of the later units, and each constant of their own, the one in the first unit."""
        first = self.units[0]
        found: dict[int, int] = {}
        for unit in self.units[1:]:
            found.update(zip(unit.layers, first.layers, strict=True))
            for slot in first.constant_slots:
                if unit.slots[slot] != first.slots[slot]:
                    found[producers[unit.slots[slot]]] = producers[first.slots[slot]]
        return found


def find_runs(facts: Facts, parent: str, apart: Collection[str] = ()) -> list[Run]:
    """The numbered children of a module, such as `layers.0` or `block_0`, in runs. Those in `apart` stand alone."""
    key = (parent, frozenset(apart))
    if key not in facts.runs:
        facts.runs[key] = _find_runs(facts, parent, apart)
    return list(facts.runs[key])


def numbered_children(facts: Facts, parent: str) -> dict[str, list[tuple[int, str]]]:
    """The lists among a module's children: by the stem of their paths, each member's number and path."""
    families: dict[str, list[tuple[int, str]]] = {}
    for path in facts.modules[parent].children:
        if match := _NUMBERED.fullmatch(path):
            families.setdefault(match[1], []).append((int(match[2]), path))
    # Two names such as fc1 and fc2 are two different things, not a list.
    return {stem: sorted(members) for stem, members in families.items() if not stem[-1:].isalpha() or len(members) > 2}


def _find_runs(facts: Facts, parent: str, apart: Collection[str]) -> list[Run]:
    runs: list[Run] = []
    for members in numbered_children(facts, parent).values():
        if own := [(number, path) for number, path in members if not only_lends(facts, path)]:
            runs += _Family(facts, own, apart).runs()
    return runs


def only_lends(facts: Facts, path: str) -> bool:
    """Whether it is a block of another pipeline stage, which only lends its norm's weight."""
    layers = facts.modules[path].layers
    return facts.network.conventions.blocks_overlap and all(facts.roles[index] is Role.CONSTANT for index in layers)


class _Family:
    """The blocks of one list, each given by its position in it."""

    def __init__(self, facts: Facts, members: list[tuple[int, str]], apart: Collection[str]) -> None:
        self._facts, self._members, self._apart = facts, members, apart
        self._blocks = [read_block(facts, [member]) for member in members]
        self._extras = _extras(facts, members, self._blocks, apart) if facts.network.conventions.blocks_overlap else {}
        self._without = {index for layers in self._extras.values() for index in layers}
        for place in self._extras:
            self._blocks[place] = read_block(facts, [members[place]], self._without)
        self._kinds = _kinds(self._blocks)
        self._firsts: dict[int, str] = {}  # For each kind of block, the path of the first that starts a run.

    def runs(self) -> Iterator[Run]:
        """A stretch has consecutive numbers, so that a run's first and last path say which blocks are in it."""

        def stretch_of(position: int) -> object:
            number, path = self._members[position]
            return path if path in self._apart else number - position

        for _, stretch in groupby(range(len(self._members)), stretch_of):
            positions = list(stretch)
            yield from self._runs_between(positions[0], positions[-1] + 1)

    def _runs_between(self, position: int, end: int, in_pattern: bool = False) -> Iterator[Run]:
        while position < end:
            units, carried = self._longest_chain(position, end, 1 if in_pattern else MAX_PERIOD)
            period = len(units[0].paths)
            after = position + len(units) * period
            outside: list[int] = []
            if len(units) > 1 or in_pattern:
                outside = [index for place in range(position, after) for index in self._extras.get(place, ())]
            if period > 1:
                inner = tuple(self._runs_between(position, position + period, in_pattern=True))
                yield Run(units, carried, None, tuple(outside), inner)
            else:
                yield Run(units, carried, self._firsts.get(self._kinds[position]), tuple(outside))
                self._firsts.setdefault(self._kinds[position], units[0].paths[0])
            position = after

    def _longest_chain(self, position: int, end: int, most: int) -> tuple[tuple[Block, ...], frozenset[int]]:
        """The units, of at most `most` blocks each, that cover the most blocks from here on, and what they carry."""
        kinds = self._kinds
        units, carried = [self._blocks[position]], frozenset[int]()
        for period in range(1, most + 1):
            covered = len(units) * len(units[0].paths)
            if covered == end - position or position + 2 * period > end:
                break
            if kinds[position : position + period] != kinds[position + period : position + 2 * period]:
                continue
            if period > 1 and len(set(kinds[position : position + period])) == 1 and len(units) > 1:
                continue
            candidates = (self._unit(start, period) for start in range(position, end - period + 1, period))
            chain, links = _chain(self._facts, candidates)
            if len(chain) > 1 and len(chain) * period > covered:
                units, carried = chain, frozenset(chain[0].slots[slot] for slot, _ in links.carries)
        return tuple(units), carried

    def _unit(self, start: int, period: int) -> Block:
        if period == 1:
            return self._blocks[start]
        return read_block(self._facts, self._members[start : start + period], self._without)


def _extras(
    facts: Facts, members: list[tuple[int, str]], blocks: list[Block], apart: Collection[str]
) -> dict[int, list[int]]:
    """What the first block does before, and the last after, the work of a block near it, by their positions.

    Where each block applies the next one's norm, the first has to apply its own. A pipeline stage receives in its first
    block, and sends in its last.
    """
    found = {}
    last = len(blocks) - 1
    for place, neighbours in ((0, blocks[1 : MAX_PERIOD + 1]), (last, blocks[-2 : -MAX_PERIOD - 2 : -1])):
        layers = blocks[place].layers
        for other in neighbours if members[place][1] not in apart else ():
            count = len(layers) - len(other.layers)
            extra = layers[-count:] if place else layers[:count]
            if 0 < count < len(other.layers) and read_block(facts, [members[place]], extra).same_layers(other):
                found[place] = extra
                break
    return found


def _kinds(blocks: list[Block]) -> list[int]:
    """For each block, the position of the first that has the same layers."""
    firsts: dict[object, list[int]] = {}
    kinds = []
    for position, block in enumerate(blocks):
        candidates = firsts.setdefault((block.wiring, block.operands), [])
        kind = next((other for other in candidates if blocks[other].same_layers(block)), position)
        if kind == position:
            candidates.append(position)
        kinds.append(kind)
    return kinds


def _chain(facts: Facts, candidates: Iterator[Block]) -> tuple[list[Block], Link]:
    """The longest start of the candidates in which each is joined to the next in the same way."""
    chain = [next(candidates)]
    first = None
    for block in candidates:
        joint = link(facts, chain[-1], block)
        if joint is None or (first is not None and joint != first):
            break
        first = joint
        chain.append(block)
    return chain, first or Link((), (), ())
