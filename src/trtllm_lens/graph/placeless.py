"""A rank's network apart from the rank's place among the others, which is all that most ranks differ in."""

from __future__ import annotations

import hashlib
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.ops import operator_of

# Fields that say where a rank stands among the others. Ranks that differ in nothing else count as identical.
PLACE_FIELDS = frozenset({"tp_rank", "ep_rank", "cp_rank", "group", "cp_group", "src_rank", "tgt_rank"})
_PLACE_ARGUMENTS = PLACE_FIELDS | {"rank", "peer", "tp_group", "cluster_rank", "local_expert_offset"}


class Placeless(NamedTuple):
    """`placed` are the layers that have a place field. Identical ranks have the same `digest`."""

    network: Network
    placed: list[int]
    digest: str


def place_fields(layer: Layer) -> dict[str, Any]:
    """Those of a plugin's fields, or of a recorded call's arguments, that follow from the rank's place."""
    if layer.plugin:
        fields, names = layer.plugin.fields, PLACE_FIELDS
    elif layer.arguments and layer.attrs:
        bounds = (name for name in operator_of(layer).place if type(layer.attrs.get(name)) is int)
        fields, names = layer.attrs, _PLACE_ARGUMENTS.union(bounds)
    else:
        return {}
    return {} if names.isdisjoint(fields) else {name: value for name, value in fields.items() if name in names}


def without_place(network: Network) -> Placeless:
    """The network with each place field's values numbered in order of appearance."""
    layers = list(network.layers)
    placed = []
    seen: dict[str, dict[str, int]] = {}
    for index, layer in enumerate(layers):
        if (layer.plugin or layer.arguments) and (own := place_fields(layer)):
            numbered: dict[str, Any] = {}
            for name, value in own.items():
                values = seen.setdefault(name, {})
                number = values.setdefault(repr(value), len(values))
                numbered[name] = list(range(number, number + len(value))) if isinstance(value, list | tuple) else number
            layers[index] = layer.with_settings(numbered)
            placed.append(index)
    content = (network.modules, network.tensors, network.inputs, network.outputs, layers)
    digest = hashlib.sha256(exact_bytes(content)).hexdigest()[:20]
    return Placeless(replace(network, layers=tuple(layers)), placed, digest)


def is_moved(network: Network, other: Network, placed: Sequence[int]) -> bool:
    """Whether a network was derived from the other, whose `placed` layers are given, by a change of places alone.

    Where that holds, `without_place` would give both the same, at many times the cost.
    """
    if any(getattr(network, name) is not getattr(other, name) for name in ("modules", "tensors", "inputs", "outputs")):
        return False
    replaced = list(itertools.compress(itertools.count(), map(operator.is_not, network.layers, other.layers)))
    if len(network.layers) != len(other.layers) or not set(placed).issuperset(replaced):
        return False
    moved: set[str] = set()
    for index in replaced:
        ours, theirs = place_fields(network.layers[index]), place_fields(other.layers[index])
        if other.layers[index].with_settings(ours) != network.layers[index] or ours.keys() != theirs.keys():
            return False
        moved.update(name for name in ours if ours[name] != theirs[name])
    return all(_stay_apart(name, network, other, placed) for name in moved)


def _stay_apart(name: str, network: Network, other: Network, placed: Sequence[int]) -> bool:
    """Whether the values of one field are numbered alike: those that are equal in one network are so in the other."""
    pairs = set()
    for index in placed:
        if name in (ours := network.layers[index].settings):
            value, old = ours[name], other.layers[index].settings[name]
            if type(value) is not type(old) or (isinstance(value, list | tuple) and len(value) != len(old)):
                return False
            pairs.add((repr(value), repr(old)))
    return len(pairs) == len({value for value, _ in pairs}) == len({old for _, old in pairs})


def exact_bytes(content: Any) -> bytes:
    """Equal for equal parts of a network, but that 1, 1.0 and True stay apart."""
    try:
        return msgspec.msgpack.encode(content)
    except (OverflowError, UnicodeEncodeError):
        return ascii(content).encode()
