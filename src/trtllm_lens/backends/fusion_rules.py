"""The form of one fusion's rule: where the graph has it or lacks it, and why it lacks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.graph.network import Layer
from trtllm_lens.spec.deployment import Change


class Sites(Struct, frozen=True):
    """The layers that are the fusion, and one layer for each place where its steps stand apart."""

    fused: Sequence[Layer] = ()
    apart: Sequence[Layer] = ()


class Reason(Struct, frozen=True):
    """Why a fusion is missing, as a clause, and the change that would bring it about, with what that costs."""

    text: str
    change: Change = msgspec.field(default_factory=Change)
    caveat: str = ""


class Rule(Struct, frozen=True):
    """`absent` is the reason where the model lacks the steps. If it is empty, `explain` is asked even then.

    `setting` is the one that brings the fusion, where some releases lack it.
    """

    name: str
    title: str
    meaning: str
    absent: str
    find: Callable[[Evidence], Sites]
    explain: Callable[[Evidence, Sites], Reason] | None = None
    setting: str = ""


def split(layers: Sequence[Layer], is_fused: Callable[[Layer], object]) -> Sites:
    """The layers that pass the test are fused, and the others apart."""
    return Sites([layer for layer in layers if is_fused(layer)], [layer for layer in layers if not is_fused(layer)])


def switched(evidence: Evidence, layers: Sequence[Layer], switch: str) -> Sites:
    """The plugins that have this field set are fused, and the others apart."""
    return split(layers, lambda layer: evidence.field(layer, switch, stated=True))
