"""What other parts of the product lay over a picture: findings, differences, times, kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Mark:
    """A colour (`#rrggbb`) and a line of text. It outlines its node, or with `fill` paints it.

    A node that stands for several marked layers takes the colour of the highest `priority`.
    """

    colour: str
    note: str = ""
    priority: float = 0
    fill: bool = False


@dataclass(frozen=True)
class Group:
    """A frame around layers, which may lie in different modules. A layer is in one group at most.

    `name` is a kernel's own. The frames of one kernel that spans several blocks have the same number in `whole`.
    """

    title: str
    layers: Sequence[int]
    colour: str = "#b4236c"
    name: str = ""
    whole: int | None = None


@dataclass(frozen=True)
class Overlay:
    """Layers are given by their index in `Network.layers`, modules by path.

    A mark on a layer that is not drawn shows on the node that stands for it. Blocks named in `apart`, or holding a
    module that is, are not folded with others. `legend` explains colours, and `notes` are lines under the title.
    `summed` is for what adds up, such as time: it gives one mark for all the layers that a node stands for.
    `gpu` names the one that the network was held against, for the header of one that is the same on every GPU.
    """

    layers: Mapping[int, Mark] = field(default_factory=dict)
    modules: Mapping[str, Mark] = field(default_factory=dict)
    groups: Sequence[Group] = ()
    apart: frozenset[str] = frozenset()
    legend: Sequence[Mark] = ()
    notes: Sequence[str] = ()
    summed: Callable[[Sequence[int]], Mark | None] | None = None
    gpu: str = ""


NO_OVERLAY = Overlay()
