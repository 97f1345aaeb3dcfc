"""Which results a recording's views show. Memory that was written in parts shows several."""

from __future__ import annotations

from typing import NamedTuple

from trtllm_lens.graph.modules import block_of
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.order import NO_LAYER


class Views(NamedTuple):
    """For each tensor, the latest result that it shows is its origin. `overlaps` has the others, where there are any.

    `of_bookkeeping` are the layers that only pick a part of the run time's tensors, such as a block's own state.
    """

    origins: list[int]
    overlaps: dict[int, tuple[int, ...]]
    of_bookkeeping: frozenset[int]


def bookkeeping(network: Network) -> frozenset[int]:
    """A recording's inputs that the run time keeps, which are named as fields are: `attn_metadata.seq_lens`."""
    inputs = (entry.tensor for entry in network.inputs) if network.conventions.has_views else ()
    return frozenset(tensor for tensor in inputs if "." in network.tensors[tensor].name)


def follow_views(network: Network, order: list[int], producers: list[int]) -> Views:
    """All blocks keep their states in one pool, each in its own part, so none reads what another block wrote there."""
    layers, kept = network.layers, bookkeeping(network)
    origins = list(range(len(network.tensors)))
    overlaps: dict[int, tuple[int, ...]] = {}
    of_bookkeeping = set()

    def block(tensor: int) -> str | None:
        return None if producers[tensor] == NO_LAYER else block_of(layers[producers[tensor]].module)

    for index in order:
        layer = layers[index]
        read = [tensor for tensor in layer.inputs if tensor is not None] if layer.view else []
        if not read:
            continue
        shown = list(dict.fromkeys(other for tensor in read for other in (origins[tensor], *overlaps.get(tensor, ()))))
        if shown[-1] in kept:
            shown = [tensor for tensor in shown if block(tensor) in (None, "", block_of(layer.module))]
        if shown[0] in kept:
            of_bookkeeping.add(index)
        for output in layer.outputs:
            origins[output] = shown[0]
            if len(shown) > 1:
                overlaps[output] = tuple(shown[1:])
    return Views(origins, overlaps, frozenset(of_bookkeeping))
