"""One difference between two networks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

ChangeKind = Literal["added", "removed", "changed"]


@dataclass(frozen=True)
class Detail:
    """A property's value on each side, None where that side lacks it."""

    name: str
    before: Any
    after: Any


@dataclass(frozen=True)
class NetworkChange:
    """`subject` is `layer`, `input`, `output`, `table` or `rank`. `what` is the operation, or else the name.

    `old_layers` and `new_layers` are the layers concerned, by index in each network. A change that
    `only_resizes` leaves a layer the same work, on tensors of other sizes.
    """

    kind: ChangeKind
    subject: str
    module: str
    what: str
    details: tuple[Detail, ...] = ()
    old_layers: tuple[int, ...] = ()
    new_layers: tuple[int, ...] = ()
    only_resizes: bool = False
