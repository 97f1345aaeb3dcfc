"""Which axis of each tensor tensor parallelism splits, whatever the number of ranks.

Attention and recurrences are split by head, and an MLP by its width. From there the split is followed through the
operators in both directions, until it ends at the columns of one weight and the rows of another.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from fnmatch import translate
from typing import NamedTuple

from trtllm_lens.backends.pytorch.definition.definition import Dataflow
from trtllm_lens.backends.pytorch.definition.parts import ProductPair, data_of
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import block_of, parent_of
from trtllm_lens.graph.network import Shape
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.torch import definitions
from trtllm_lens.ops.torch.axes import HEADS, JOINED, KV_HEADS, SUMMED, AxisLinks, axis_links

WIDTH = "width"


class Stretch(NamedTuple):
    """So many values from `start` on an axis, which make `units` whole things of one `kind`: heads or a width."""

    start: int
    size: int
    units: int
    kind: str


class Split(NamedTuple):
    """Where the axis was merged with those before it, these make `outer` rounds of its stretches."""

    axis: int
    stretches: tuple[Stretch, ...]
    outer: int = 1


class Splits:
    """`sums` are the layers whose result each rank has only a part of."""

    def __init__(self, flow: Dataflow, forwards: list[ProductPair], plan: Mapping[str, str]) -> None:
        self._flow = flow
        self.of: dict[int, Split] = {}
        self.sums: set[int] = set()
        self._links: dict[int, tuple[tuple[int, ...], list[Shape], AxisLinks | None]] = {}
        self._stuck: set[tuple[int, int]] = set()
        for index, layer in enumerate(flow.layers):
            if layer.type == definitions.ATTENTION or operator_of(layer).kind is OpKind.RECURRENCE:
                self._split_heads(index)
        for index in (*_planned(flow, plan), *(entry.down for entry in forwards)):
            data = data_of(flow.layers[index])
            if data is not None and data not in self.of and (width := flow.shape(data)[-1]):
                self._spread(data, Split(len(flow.shape(data)) - 1, (Stretch(0, width, width, WIDTH),)))
        if self._stuck:
            layer = flow.layers[min(self._stuck)[0]]
            raise Unsupported(
                f"{layer.module or 'The model'} cannot be split among ranks faithfully: the split cannot be followed "
                f"through {layer.type}. Use --tp_size 1, pipeline parallelism, or enable_attention_dp."
            )

    def _linked(self, index: int) -> tuple[tuple[int, ...], list[Shape], AxisLinks | None]:
        if index not in self._links:
            layer = self._flow.layers[index]
            tensors = tuple(tensor for tensor in (*layer.inputs, *layer.outputs) if tensor is not None)
            shapes = list(map(self._flow.shape, tensors))
            self._links[index] = tensors, shapes, axis_links(layer, shapes)
        return self._links[index]

    def _split_heads(self, index: int) -> None:
        tensors, shapes, links = self._linked(index)
        assert links
        for kind in (HEADS, KV_HEADS):
            for tensor, shape, labels in zip(tensors, shapes, links.labels, strict=True):
                if kind in labels and ((heads := shape[labels.index(kind)]) > 1 or kind == HEADS):
                    self._spread(tensor, Split(labels.index(kind), (Stretch(0, heads, heads, kind),)))

    def _spread(self, first: int, split: Split) -> None:
        flow, pending = self._flow, [(first, split, -1)]
        while pending:
            tensor, split, through = pending.pop()
            if known := self.of.get(tensor):
                if (merged := _merged(known, split)) is None:
                    self._stuck.add((through, -1))
                if merged is None or merged == known:
                    continue
                split = merged
            self.of[tensor] = split
            for index in (flow.producers.get(tensor), *flow.readers.get(tensor, ())):
                if index is None:
                    self._stuck.add((through, -1))
                elif flow.layers[index].inputs:
                    pending += [(other, its, index) for other, its in self._through(index, tensor, split)]

    def _through(self, index: int, tensor: int, split: Split) -> Iterator[tuple[int, Split]]:
        tensors, shapes, links = self._linked(index)
        place = tensors.index(tensor)
        carried = links and _carried(links, shapes, place, split)
        if carried is None:
            self._stuck.add((index, tensor))  # More of its stretches may yet be found.
            return
        self._stuck.discard((index, tensor))
        if links and links.labels and links.labels[place][split.axis] == SUMMED:
            self.sums.add(index)
        yield from ((tensors[other], its) for other, its in carried.items() if tensors[other] != tensor)


def _planned(flow: Dataflow, plan: Mapping[str, str]) -> list[int]:
    """The products in blocks whose rows the model's own plan splits, where it splits a neighbour's columns to match."""
    feeding = {parent_of(pattern) for pattern, style in plan.items() if style in ("colwise", "packed_colwise")}
    patterns = [pattern for pattern, style in plan.items() if style == "rowwise" and parent_of(pattern) in feeding]
    matches = re.compile("|".join(map(translate, patterns)) or "$.").match
    layers = enumerate(flow.layers)
    return [index for index, x in layers if x.type == definitions.LINEAR and block_of(x.module) and matches(x.module)]


def _merged(known: Split, new: Split) -> Split | None:
    if (known.axis, known.outer) != (new.axis, new.outer):
        return None
    stretches = list(known.stretches)
    for added in new.stretches:
        met = [x for x in stretches if x.start < added.start + added.size and added.start < x.start + x.size]
        if not met:
            stretches.append(added)
        elif met[0][:2] != added[:2]:
            return None
    return known._replace(stretches=tuple(sorted(stretches)))


def _carried(links: AxisLinks, shapes: list[Shape], place: int, split: Split) -> dict[int, Split] | None:
    """The splits of a call's other tensors, by their places. None where the call does not allow this one."""
    if not links.labels:
        reshaped = _reshaped(split, shapes[place], shapes[1 - place])
        return {1 - place: reshaped} if reshaped else None
    label = links.labels[place][split.axis]
    if label is None:
        return None
    others = {at: labels.index(label) for at, labels in enumerate(links.labels) if at != place and label in labels}
    if label != JOINED:
        return {at: split._replace(axis=axis) for at, axis in others.items()}
    if split.outer > 1:
        return None
    if place != links.whole:
        moved = tuple(x._replace(start=x.start + links.starts[place]) for x in split.stretches)
        return {links.whole: Split(split.axis, moved)}
    pieces = {}
    for at, start in links.starts.items():
        end = start + shapes[at][split.axis]
        inside = [x for x in split.stretches if x.start < end and start < x.start + x.size]
        if any(x.start < start or x.start + x.size > end for x in inside):
            return None
        if inside:
            pieces[at] = Split(split.axis, tuple(x._replace(start=x.start - start) for x in inside))
    return pieces


def _reshaped(split: Split, old: Shape, new: Shape) -> Split | None:
    before, size = math.prod(old[: split.axis]) * split.outer, old[split.axis] // split.outer
    ahead = 1
    for axis, length in enumerate(new):
        if ahead * length > before:
            outer = before // ahead
            if before % ahead or length % outer:
                return None
            if length // outer == size:
                return Split(axis, split.stretches, outer)
            if split.stretches[0].size != size:
                return None
            units = math.gcd(split.stretches[0].units, length // outer)
            return Split(axis, (Stretch(0, length // outer, units, split.stretches[0].kind),), outer)
        ahead *= length
    return None
