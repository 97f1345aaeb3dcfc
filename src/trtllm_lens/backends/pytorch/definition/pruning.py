"""A network without the layers that its results do not depend on."""

from __future__ import annotations

from msgspec.structs import replace

from trtllm_lens.graph.modules import block_of
from trtllm_lens.graph.network import Layer, Network


def pruned(network: Network) -> Network:
    """A block that runs keeps all its parameters, read or not. Tensors are numbered anew."""
    needed: set[int | None] = set(network.outputs)
    kept: list[Layer] = []
    idle: list[Layer] = []
    for layer in reversed(network.layers):
        if not (layer.outputs and needed.isdisjoint(layer.outputs)):
            needed.update(layer.inputs)
            kept.append(layer)
        elif layer.parameter:
            idle.append(layer)
    running = {block_of(module) for module in {layer.module for layer in kept if layer.inputs}} - {""}
    layers = [*reversed(kept), *(layer for layer in reversed(idle) if block_of(layer.module) in running)]

    inputs = [entry for entry in network.inputs if entry.tensor in needed]
    order = [*(entry.tensor for entry in inputs), *(tensor for layer in layers for tensor in layer.outputs)]
    new = dict(zip(order, range(len(order)), strict=True)).__getitem__
    return replace(
        network,
        tensors=tuple(map(network.tensors.__getitem__, order)),
        inputs=tuple(replace(entry, tensor=new(entry.tensor)) for entry in inputs),
        outputs=tuple(map(new, network.outputs)),
        layers=tuple(
            replace(layer, inputs=tuple(map(new, layer.inputs)), outputs=tuple(map(new, layer.outputs)))  # type: ignore[arg-type]
            for layer in layers
        ),
    )
