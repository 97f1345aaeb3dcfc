"""Where the ranks add up their parts: at once, unless one all-reduce can serve two parts that are added anyway."""

from __future__ import annotations

from collections.abc import Collection

from trtllm_lens.backends.pytorch.definition.definition import Dataflow
from trtllm_lens.graph.modules import block_of, is_within, parent_of
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.torch import definitions


def sum_places(flow: Dataflow, partial: Collection[int]) -> set[int]:
    """`partial` are the layers that give a part of a sum. The result has the layers that an all-reduce follows."""
    places = set(partial)
    waiting: dict[int, int] = {}  # For an addition that one part has reached, that part's layer.
    for start in sorted(partial):
        while (addition := _next_addition(flow, start)) is not None:
            other = waiting.setdefault(addition, start)
            if other == start:
                break
            places -= {start, other}
            places.add(start := addition)
    return places


def _next_addition(flow: Dataflow, index: int) -> int | None:
    """The addition that a result reaches through linear steps alone, short of the block's own residual."""
    block = block_of(flow.layers[index].module)
    while len(readers := flow.readers.get(flow.layers[index].outputs[0], ())) == 1:
        index = next(iter(readers))
        layer = flow.layers[index]
        if not (block and is_within(parent_of(layer.module), block)):
            return None
        if layer.type in definitions.SUMS:
            return index
        is_unbiased = layer.type == definitions.LINEAR and len(layer.inputs) == 2
        if not (
            layer.view or is_unbiased or layer.type in definitions.PRODUCTS or operator_of(layer).kind is OpKind.CAST
        ):
            return None
    return None
