"""What each module is, told by what it computes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trtllm_lens.backends.pytorch.definition.definition import ROPE_MODULE, Dataflow, argument
from trtllm_lens.graph.modules import block_of, common_module, is_within, leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.parts import Part, outermost_part
from trtllm_lens.ops import OpKind, operator_of, word_of
from trtllm_lens.ops.torch import definitions

_STREAMS_RANK = 4  # Batch, token, stream and width.
_POINTWISE = (OpKind.ELEMENTWISE, OpKind.CAST, OpKind.COPY)


class ProductPair(NamedTuple):
    """The layer at `down` multiplies what pointwise steps made of the results of the products at `up`."""

    down: int
    up: tuple[int, ...]


def feed_forwards(flow: Dataflow) -> list[ProductPair]:
    found = (_feed_forward(flow, index) for index, x in enumerate(flow.layers) if _is_product(x) and block_of(x.module))
    return [entry for entry in found if entry]


def data_of(product: Layer) -> int | None:
    return argument(product, "input") if product.type == definitions.LINEAR else argument(product, "mat1")


def _is_product(layer: Layer) -> bool:
    return operator_of(layer).kind is OpKind.GEMM and data_of(layer) is not None


def _feed_forward(flow: Dataflow, down: int) -> ProductPair | None:
    pending, seen, up, is_bent = [data_of(flow.layers[down])], set(), [], False
    while pending:
        if (index := flow.producers.get(pending.pop())) is None:
            return None
        if index in seen:
            continue
        seen.add(index)
        layer = flow.layers[index]
        if _is_product(layer):
            up.append(index)
        elif layer.view or not layer.inputs or operator_of(layer).kind in _POINTWISE:
            is_bent |= operator_of(layer).kind is OpKind.ELEMENTWISE
            pending += layer.inputs
        else:
            return None
    return ProductPair(down, tuple(sorted(up))) if up and is_bent else None


def find_parts(flow: Dataflow, forwards: list[ProductPair]) -> dict[str, str]:
    parts = dict(_leaves(flow))
    for down, up in forwards:
        widths = sum(flow.shape(flow.layers[index].outputs[0])[-1] for index in up)
        is_gated = widths > flow.shape(data_of(flow.layers[down]))[-1]
        parts[common_module(flow.layers[index].module for index in (down, *up))] = (
            Part.GATED_MLP if is_gated else Part.MLP
        )
    for layer in flow.layers:
        if layer.type == definitions.ATTENTION:
            parts[layer.module] = Part(word_of(layer))
        elif layer.type == definitions.EXPERTS:
            parts[layer.module] = Part.EXPERTS
            parts.update(dict.fromkeys(_routers(flow, layer), Part.ROUTER))
        elif layer.type == definitions.CAUSAL_CONV or operator_of(layer).kind is OpKind.RECURRENCE:
            parts.setdefault(layer.module, Part.MIXER)
    parts |= dict.fromkeys(_stream_mixers(flow, parts), Part.STREAMS)
    return {path: part.value for path, part in parts.items() if path and path != block_of(path)}


def _leaves(flow: Dataflow) -> Iterator[tuple[str, Part]]:
    types: dict[str, dict[str, OpKind]] = {}
    for layer in flow.layers:
        types.setdefault(layer.module, {})[layer.type] = operator_of(layer).kind
    parents = set(map(parent_of, types))
    for path, own in types.items():
        kinds = set(own.values())
        is_scaling = OpKind.REDUCTION in kinds and not definitions.INVERSE_ROOTS.isdisjoint(own)
        if path in parents:
            continue
        if leaf(path) == ROPE_MODULE:
            yield path, Part.ROPE
        elif not definitions.TRIGONOMETRY.isdisjoint(own):
            yield path, Part.ROPE_TABLES
        elif (is_scaling or OpKind.NORM in kinds) and OpKind.GEMM not in kinds:
            yield path, Part.NORM


def _stream_mixers(flow: Dataflow, parts: dict[str, Part]) -> set[str]:
    """The modules that hold no part but norms, and are given several hidden states for each token."""
    holders = {above for path, part in parts.items() if part is not Part.NORM for above in (path, parent_of(path))}
    found = set()
    for layer in flow.layers:
        source = flow.producer(layer.inputs[0]) if layer.inputs else None
        if source and source.module != layer.module and len(flow.shape(layer.inputs[0])) == _STREAMS_RANK:
            found.add(layer.module)
    weighted = {layer.module for layer in flow.layers if layer.type == definitions.LINEAR}
    return {path for path in (found & weighted) - holders if not outermost_part(parts, path)}


def _routers(flow: Dataflow, experts: Layer) -> Iterator[str]:
    """The module that gives the experts their weights. Where their parent finishes that itself, the one before."""
    tensor = argument(experts, "topk_weights")
    while (source := flow.producer(tensor)) and source.inputs and is_within(source.module, block_of(experts.module)):
        path = source.module
        if not is_within(experts.module, path):
            while not is_within(experts.module, parent_of(path)):
                path = parent_of(path)
            yield path
            return
        tensor = source.inputs[0]
