"""A model as it was recorded, whole and unquantized, and what is worked out from that only once."""

from __future__ import annotations

import functools

import msgspec

from trtllm_lens.graph.modules import block_number
from trtllm_lens.graph.network import DYNAMIC, Layer, Network, Shape

STEP_TOKENS = 1000
ROPE_MODULE = "rope"  # `transformers` applies RoPE in a function. Its operators are given this module of their own.


class DefinitionFacts(msgspec.Struct, frozen=True):
    """What the layers do not show. Modules are given by path.

    `matrices` are the modules whose weights can be quantized, and `plan` is the model's own for tensor parallelism.
    `left_out` are the parts of a multimodal model that text does not pass through, and `encoder_bytes` their size.
    """

    library: str
    dtype: str
    embedding: str
    head: str
    matrices: tuple[str, ...]
    stored_names: dict[str, str]
    plan: dict[str, str]
    left_out: tuple[str, ...]
    encoder_bytes: int


class Dataflow:
    """Which layer gives each tensor, and which read it. `shapes` are those of the recorded step."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers = network.layers
        self.producers: dict[int | None, int] = {}
        self.readers: dict[int | None, list[int]] = {}
        for index, layer in enumerate(network.layers):
            for tensor in layer.outputs:
                self.producers[tensor] = index
            for read in layer.inputs:
                self.readers.setdefault(read, []).append(index)

    def producer(self, tensor: int | None) -> Layer | None:
        return self.layers[self.producers[tensor]] if tensor in self.producers else None

    def shape(self, tensor: int | None) -> Shape:
        assert tensor is not None
        value = self.network.tensors[tensor]
        extents = iter(value.extents)
        return tuple(next(extents).recorded if size == DYNAMIC else size for size in value.shape)

    @functools.cached_property
    def weighted(self) -> set[int | None]:
        """The tensors whose values depend on a parameter."""
        found: set[int | None] = set()
        for layer in self.layers:
            if layer.parameter or not found.isdisjoint(layer.inputs):
                found.update(layer.outputs)
        return found

    @functools.cached_property
    def blocks(self) -> dict[str, int | None]:
        """The number of the block that each layer's module is in."""
        return {module: block_number(module) for module in {layer.module for layer in self.layers}}


def argument(layer: Layer, name: str) -> int | None:
    return layer.inputs[layer.arguments.index(name)] if name in layer.arguments else None
