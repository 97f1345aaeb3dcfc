"""What sets a rank apart from the others of its stage, kept where it can be seen.

A model names a `Place` where a plugin's field says which rank it is or who its peers are. If defining a rank has
learnt nothing else about that, the definition would take the same course for each rank of the stage, and so their
networks are this one's with other values in those fields. `WatchedMapping` tells whether it has.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.graph.network import Network, Plugin


class Place(Enum):
    """The value of a plugin field that follows from the rank's place."""

    TP_RANK = auto()
    CP_RANK = auto()
    MOE_TP_RANK = auto()
    MOE_EP_RANK = auto()
    TP_GROUP = auto()
    CP_GROUP = auto()
    PREVIOUS_STAGE = auto()
    NEXT_STAGE = auto()


_VALUES: dict[Place, Callable[[Mapping], int | list[int]]] = {
    Place.TP_RANK: lambda mapping: mapping.tp_rank,
    Place.CP_RANK: lambda mapping: mapping.cp_rank,
    Place.MOE_TP_RANK: lambda mapping: mapping.moe_tp_rank,
    Place.MOE_EP_RANK: lambda mapping: mapping.moe_ep_rank,
    Place.TP_GROUP: lambda mapping: _group_field(mapping.tp_group),
    Place.CP_GROUP: lambda mapping: _group_field(mapping.cp_group),
    Place.PREVIOUS_STAGE: Mapping.prev_pp_rank,
    Place.NEXT_STAGE: Mapping.next_pp_rank,
}


def _group_field(group: list[int]) -> list[int] | int:
    """In a plugin field, one element stands as a scalar."""
    return group if len(group) > 1 else group[0]


def _values_at(mapping: Mapping) -> dict[Place, int | list[int]]:
    return {place: value(mapping) for place, value in _VALUES.items()}


class WatchedMapping(Mapping):
    """A mapping that notes whether it has told its rank, or anything that follows from that but the stage."""

    has_told_rank: bool

    @classmethod
    def of(cls, mapping: Mapping) -> WatchedMapping:
        return cls(**vars(mapping))

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["has_told_rank"] = False  # Its own check has read the rank.

    def __getattribute__(self, name: str) -> Any:
        if name == "rank":
            vars(self)["has_told_rank"] = True
        return super().__getattribute__(name)

    def __deepcopy__(self, memo: object) -> WatchedMapping:
        return self  # A copy would be told the rank unseen.

    @property
    def pp_rank(self) -> int:
        rank: int = vars(self)["rank"]
        return rank // self._stage_size


class Places:
    """Fills in the places of one rank's plugins as it is defined, and remembers where they are."""

    def __init__(self, mapping: Mapping) -> None:
        self.mapping = Mapping(**{field.name: vars(mapping)[field.name] for field in dataclasses.fields(Mapping)})
        self.values = _values_at(self.mapping)
        self._by_identity: dict[int, dict[str, Place]] = {}  # The walk hands on the very fields that it was given.

    def filled(self, fields: dict[str, Any]) -> dict[str, Any]:
        places = {name: value for name, value in fields.items() if type(value) is Place}
        filled = fields | {name: self.values[place] for name, place in places.items()}
        self._by_identity[id(filled)] = places
        return filled

    def of(self, plugin: Plugin) -> dict[str, Place]:
        return self._by_identity.get(id(plugin.fields), {})


class StageNetwork:
    """The network of a rank whose definition was not told its rank. The others of its stage follow from it."""

    def __init__(self, network: Network, places: Places) -> None:
        self.stage = places.mapping.pp_rank
        self._network, self._values = network, places.values
        self._placed = [
            (index, places.of(layer.plugin))
            for index, layer in enumerate(network.layers)
            if layer.plugin and places.of(layer.plugin)
        ]

    def at(self, mapping: Mapping) -> Network:
        """The network of another rank. It shares every layer that is the same."""
        values = {place: value for place, value in _values_at(mapping).items() if value != self._values[place]}
        layers = list(self._network.layers)
        for index, places in self._placed:
            if changed := {name: values[place] for name, place in places.items() if place in values}:
                layers[index] = layers[index].with_settings(changed)
        return replace(self._network, rank=mapping.rank, layers=tuple(layers))
