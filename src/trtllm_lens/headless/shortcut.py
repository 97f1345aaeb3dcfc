"""Define or record a model once, and learn from a few of its blocks how each other rank differs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from trtllm_lens.graph.network import Layer, Network

_BLOCK = re.compile(r"(?<=[./])\d+(?=[./]|$)")
_NESTED = ("text_config", "llm_config")


def shortened(config: dict[str, Any], blocks: int) -> dict[str, Any]:
    """A Hugging Face config cut to its first blocks, with each list and pattern that has an entry for each block."""
    count = config.get("num_hidden_layers")
    short = dict(config)
    for name, value in config.items():
        if name in _NESTED and isinstance(value, dict):
            short[name] = shortened(value, blocks)
        elif isinstance(count, int) and blocks < count:
            by_block = isinstance(value, list) or (isinstance(value, str) and "pattern" in name)
            short[name] = value[:blocks] if by_block and len(value) == count else value
    return short | {"num_hidden_layers": min(blocks, count)} if isinstance(count, int) else short


def blocks_to_keep(network: Network) -> int:
    """How many of this rank's blocks, from its first, show every kind that it has. The last may be one of a kind."""
    blocks: dict[str, set[tuple[Any, ...]]] = {}
    for layer in network.layers:
        if number := _BLOCK.search(layer.name):
            blocks.setdefault(layer.name[: number.end()], set()).add(_kind(layer, network))
    seen: set[tuple[Any, ...]] = set()
    needed = 0
    for position, kinds in enumerate(list(blocks.values())[:-1], 1):
        if not kinds <= seen:
            seen, needed = seen | kinds, position
    return needed + 1


def stands_for(short: Network, whole: Network) -> bool:
    """Whether each of the whole network's layers has its like among the few blocks."""
    return _kinds(whole) <= _kinds(short)


def carried_over(whole: Network, short: Network, other: Network) -> Network | None:
    """The whole network of the rank that gave `other`, where `short` came from the rank that gave `whole`.

    None unless the two differ only in their layers' settings and values, and in the same way in every block.
    """
    if short.tensors != other.tensors or len(short.layers) != len(other.layers):
        return None
    changes: dict[str, _Change] = {}
    for ours, theirs in zip(short.layers, other.layers, strict=True):
        change = _Change.between(ours, theirs)
        if change is None or changes.setdefault(_BLOCK.sub("*", ours.name), change) != change:
            return None
    layers = list(whole.layers)
    operators = {layer.op for layer in short.layers if any(changes[_BLOCK.sub("*", layer.name)])}
    for index, layer in enumerate(layers):
        if layer.op in operators and any(known := changes[_BLOCK.sub("*", layer.name)]):
            if (changed := known.applied(layer)) is None:
                return None
            layers[index] = changed
    return replace(whole, layers=tuple(layers))


class _Change(NamedTuple):
    """Those of a layer's settings that differ, and a constant's elements if they do: each as it was and as it is."""

    settings: dict[str, tuple[Any, Any]]
    value: tuple[Any, Any] | None

    @classmethod
    def between(cls, ours: Layer, theirs: Layer) -> _Change | None:
        if replace(ours.with_settings(theirs.settings), value=theirs.value) != theirs:
            return None
        if ours.settings.keys() != theirs.settings.keys():
            return None
        settings = {name: (old, theirs.settings[name]) for name, old in ours.settings.items()}
        value = None if ours.value == theirs.value else (ours.value, theirs.value)
        return cls({name: (old, new) for name, (old, new) in settings.items() if old != new}, value)

    def applied(self, layer: Layer) -> Layer | None:
        """None where the layer is not as the one that the change was learnt from."""
        if any(layer.settings.get(name) != old for name, (old, _) in self.settings.items()):
            return None
        layer = layer.with_settings({name: new for name, (_, new) in self.settings.items()})
        if self.value is None:
            return layer
        return replace(layer, value=self.value[1]) if layer.value == self.value[0] else None


def _kinds(network: Network) -> set[tuple[Any, ...]]:
    return {_kind(layer, network) for layer in network.layers}


def _kind(layer: Layer, network: Network) -> tuple[Any, ...]:
    return _BLOCK.sub("*", layer.name), *_forms(layer.outputs, network)


def _forms(tensors: Iterable[int], network: Network) -> Iterable[Any]:
    return ((network.tensors[tensor].dtype, len(network.tensors[tensor].shape)) for tensor in tensors)
