"""Finding runs of identical blocks. Blocks that differ in a type, shape, attribute, field or wire stay apart."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

from trtllm_lens.graph.blocks import Block, Link, link, read_block
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.roles import Role

MAX_PERIOD = 8

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)


@dataclass(frozen=True)
class Run:
    """Consecutive units that are the same. A unit is one block, or several that alternate. There may be just one.

    `like` is the first path of an earlier run with the same layers. `carried` are the tensors that the first unit
    reads where each later one reads from the unit before it; units that carry nothing stand side by side.

    `outside` are the layers that its first block runs before all the others' work, or its last block after it. They
    are in no unit.
    """

    units: tuple[Block, ...]
    carried: frozenset[int] = frozenset()
    like: str | None = None
    outside: tuple[int, ...] = ()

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


def _find_runs(facts: Facts, parent: str, apart: Collection[str]) -> list[Run]:
    families: dict[str, list[tuple[int, str]]] = {}
    for path in facts.modules[parent].children:
        if facts.network.conventions.blocks_overlap and all(
            facts.roles[index] is Role.CONSTANT for index in facts.modules[path].layers
        ):
            continue  # A block of another pipeline stage, which only lends its norm's weight.
        if match := _NUMBERED.fullmatch(path):
            families.setdefault(match[1], []).append((int(match[2]), path))
    runs: list[Run] = []
    for stem, members in families.items():
        # Two names such as fc1 and fc2 are two different things, not a list.
        if not stem[-1:].isalpha() or len(members) > 2:
            runs += _fold_family(facts, sorted(members), apart)
    return runs


def _fold_family(facts: Facts, members: list[tuple[int, str]], apart: Collection[str]) -> Iterator[Run]:
    blocks = [read_block(facts, [member]) for member in members]
    extras = _extras(facts, members, blocks, apart) if facts.network.conventions.blocks_overlap else {}
    without = {index for layers in extras.values() for index in layers}
    for place in extras:
        blocks[place] = read_block(facts, [members[place]], without)
    kinds = _kinds(blocks)
    seen: dict[tuple[int, ...], str] = {}
    position = 0
    # A stretch has consecutive numbers, so that a run's first and last path say which blocks are in it.
    stretches = groupby(enumerate(members), lambda item: item[1][1] if item[1][1] in apart else item[1][0] - item[0])
    for _, stretch in stretches:
        end = position + len(list(stretch))
        while position < end:
            units, carried = [blocks[position]], frozenset[int]()
            for period in range(1, MAX_PERIOD + 1):
                covered = len(units) * len(units[0].paths)
                if covered == end - position or position + 2 * period > end:
                    break
                if kinds[position : position + period] != kinds[position + period : position + 2 * period]:
                    continue
                if period > 1 and len(set(kinds[position : position + period])) == 1 and len(units) > 1:
                    continue
                candidates = (
                    blocks[i] if period == 1 else read_block(facts, members[i : i + period], without)
                    for i in range(position, end - period + 1, period)
                )
                chain, links = _chain(facts, candidates)
                if len(chain) > 1 and len(chain) * period > covered:
                    units, carried = chain, frozenset(chain[0].slots[slot] for slot, _ in links.carries)
            pattern = tuple(kinds[position : position + len(units[0].paths)])
            after = position + len(units) * len(units[0].paths)
            outside = [index for place in extras if position <= place < after for index in extras[place]]
            yield Run(tuple(units), carried, seen.get(pattern), tuple(outside) if len(units) > 1 else ())
            seen.setdefault(pattern, units[0].paths[0])
            position = after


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
