"""A block's layers in a form that can be compared with another's, and how two blocks are joined."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import block_of
from trtllm_lens.graph.network import Plugin
from trtllm_lens.graph.numbered import DIGITS, unnumbered
from trtllm_lens.graph.order import NO_LAYER

_COUNTER = re.compile(r"(^|_)(layer|block)_(idx|index|id)(_|$)")


class Block(Struct):
    """One or more sibling modules. Constants are not among `layers`: they are read from outside, wherever they lie.

    `slots` are the tensors that it reads from outside, in order of first use, and `made` those that it writes.
    In `wiring`, n >= 0 is `made[n]` and -1 - n is `slots[n]`.
    """

    paths: tuple[str, ...]
    number: int
    layers: list[int]
    slots: list[int]
    constant_slots: list[int]
    made: list[int]
    wiring: tuple[int | None, ...]
    operands: tuple[Any, ...]
    settings: list[Any]

    def same_layers(self, other: Block) -> bool:
        """Whether both do the same to what they read."""
        return self.wiring == other.wiring and self.operands == other.operands and self.settings == other.settings


class Link(NamedTuple):
    """How a block follows another: which slots take which of its tensors, which are shared, and what else leaves it."""

    carries: tuple[tuple[int, int], ...]
    shared: tuple[int, ...]
    exits: tuple[tuple[int, frozenset[int]], ...]


@lru_cache(maxsize=1024)
def counts_blocks(field: str) -> bool:
    """Whether a plugin field's name says that it holds the block's number."""
    return bool(_COUNTER.search(field))


def read_block(facts: Facts, members: Sequence[tuple[int, str]], without: Collection[int] = ()) -> Block:
    """These sibling modules, each given as (number, path), as one block, `without` some of their layers."""
    all_layers, tensors = facts.network.layers, facts.network.tensors
    number = members[0][0]
    layers: list[int] = []
    settings: list[Any] = []
    made: list[int] = []
    read: list[int | None] = []
    picks = facts.views.of_bookkeeping  # Like constants, they are read from outside.
    for _, path in members:
        cut = len(path)
        settings.append(facts.network.modules.get(path))
        for index in facts.modules[path].layers:
            layer = all_layers[index]
            if layer.type != "CONSTANT" and index not in without and index not in picks:
                layers.append(index)
                made += layer.outputs
                read += layer.inputs
                plugin = layer.plugin and _uncounted(layer.plugin, number)
                attrs = (uncounted(layer.attrs), layer.arguments, layer.writes) if layer.arguments else layer.attrs
                settings.append((layer.type, layer.module[cut:], attrs, plugin, len(read), len(made)))
    if picks:
        read = [t if t is None or facts.producers[t] not in picks else facts.origins[t] for t in read]
    settings.append([(tensors[tensor].dtype, tensors[tensor].shape, tensors[tensor].extents) for tensor in made])

    places: dict[int | None, int | None] = dict(zip(made, range(len(made)), strict=True))
    places[None] = None
    slots = [tensor for tensor in dict.fromkeys(read) if tensor not in places and tensor is not None]
    places.update(zip(slots, range(-1, -1 - len(slots), -1), strict=True))

    operands = []
    constant_slots = []
    producers, dims = facts.producers, facts.dims
    for slot, tensor in enumerate(slots):
        source = producers[tensor]
        value: object = None
        if source != NO_LAYER and all_layers[source].type == "CONSTANT":
            constant_slots.append(slot)
            value = repr(all_layers[source].value)  # As text, NaN equals itself and -0.0 differs from 0.0.
        operands.append((tensors[tensor].dtype, dims[tensor], value))
    wiring = tuple(map(places.__getitem__, read))
    paths = tuple(path for _, path in members)
    return Block(paths, number, layers, slots, constant_slots, made, wiring, tuple(operands), settings)


def uncounted(attrs: dict[str, Any]) -> dict[str, Any]:
    """A recorded call's arguments, less the block's index in the cache. A hybrid model counts each kind on its own."""
    counters = _counters(tuple(attrs))
    return {name: value for name, value in attrs.items() if name not in counters} if counters else attrs


def _uncounted(plugin: Plugin, number: int) -> tuple[str, dict[str, Any]]:
    fields = plugin.fields
    counters = {name: fields[name] - number for name in _counters(tuple(fields)) if isinstance(fields[name], int)}
    return plugin.type, (fields | counters if counters else fields)


@lru_cache(maxsize=256)
def _counters(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if counts_blocks(name)]


def link(facts: Facts, before: Block, after: Block) -> Link | None:
    """How `after` follows `before`, or None where one picture cannot stand for both."""
    if not before.layers or not before.same_layers(after):
        return None
    layers, producers = facts.network.layers, facts.producers
    places = dict(zip(before.made, range(len(before.made)), strict=True))
    constants = set(after.constant_slots)
    carries, shared = [], []
    for slot, (earlier, later) in enumerate(zip(before.slots, after.slots, strict=True)):
        if slot in constants and layers[producers[later]].value is not None:
            continue
        if earlier == later:
            shared.append(slot)
        elif later in places:
            carries.append((slot, places[later]))
        elif not _own_operands_match(facts, earlier, later, after.number - before.number, slot in constants):
            return None

    exits = _exits(facts, before, {*before.layers, *after.layers})
    # The last block hands on what the others carry, to whatever comes next. All else must leave each block alike.
    carried = {place for _, place in carries}
    onward = _exits(facts, after, set(after.layers), skip=carried)
    if {place: users for place, users in exits.items() if place not in carried} != onward:
        return None
    if not all(users <= _users(facts, after.made[place]) for place, users in exits.items() if place in carried):
        return None
    return Link(tuple(carries), tuple(shared), tuple(exits.items()))


def _own_operands_match(facts: Facts, earlier: int, later: int, step: int, constant: bool) -> bool:
    """Whether two tensors are each block's own weight or input, in the same role."""
    if constant:
        names = [facts.network.layers[facts.producers[tensor]].parameter or "" for tensor in (earlier, later)]
        # A block that applies the next one's norm applies the model's own if it is the last.
        is_final = facts.network.conventions.blocks_overlap and all(names) and not block_of(names[1])
        return is_final or unnumbered(names[0]) == unnumbered(names[1])
    if earlier not in facts.inputs or later not in facts.inputs:
        return False
    names = [facts.network.tensors[tensor].name for tensor in (earlier, later)]
    numbers = zip(*(map(int, DIGITS.findall(name)) for name in names), strict=False)
    return unnumbered(names[0]) == unnumbered(names[1]) and all(b - a in (0, step) for a, b in numbers)


def _users(facts: Facts, tensor: int) -> set[int]:
    """The layers that read a tensor, and `NO_LAYER` if it is an output of the network."""
    return {*facts.consumers[tensor], *([NO_LAYER] if tensor in facts.outputs else [])} - facts.views.of_bookkeeping


def _exits(facts: Facts, block: Block, inside: set[int], skip: set[int] | None = None) -> dict[int, frozenset[int]]:
    consumers, outputs = facts.consumers, facts.outputs
    inside = inside | facts.views.of_bookkeeping
    return {
        place: frozenset(_users(facts, tensor) - inside)
        for place, tensor in enumerate(block.made)
        if (tensor in outputs or not inside.issuperset(consumers[tensor])) and not (skip and place in skip)
    }
