"""What is known of a build: from its recorded configs where the network has them, else from the graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.modules import leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.order import NO_LAYER
from trtllm_lens.ops import OPERATORS, FieldError, Fields, Operator, OpKind, fields_of, operator_of
from trtllm_lens.ops.plugins.attention import DecoderAttentionFields
from trtllm_lens.ops.plugins.collectives import AllReduceFields
from trtllm_lens.releases import release_of
from trtllm_lens.spec.quantization import FP8, NVFP4

Wanted = OpKind | Operator | type[Fields]


class Evidence:
    """One network, indexed for the questions that the fusions ask."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.network = facts.network
        self.release = release_of(self.network.release)
        self.assumed: dict[str, None] = {}  # In words, the fields that were read although a plugin lacks them.
        self._by_operator: dict[Operator, list[Layer]] = {}
        for index in facts.compute:
            layer = self.network.layers[index]
            self._by_operator.setdefault(operator_of(layer), []).append(layer)

    def layers(self, *wanted: Wanted) -> list[Layer]:
        """The live layers whose operator is one of these, is of one of these kinds, or has such fields."""
        return [
            layer
            for entry in wanted
            for operator, layers in self._by_operator.items()
            if entry in (operator, operator.kind, *operator.fields.__mro__)
            for layer in layers
        ]

    def field(self, layer: Layer, name: str, stated: bool = False) -> Any:
        """A field, or None where the operator has no such thing. A `stated` one is never assumed."""
        fields = fields_of(layer, self.release)
        declared = fields.declared.get(name)
        if declared and declared.assumed is not None and fields.values.get(name) is None:
            lack = f"{layer.op} lacks the field {name!r}"
            if stated:
                raise FieldError(lack)
            self.assumed[f"{lack}, which is taken to be {declared.assumed}"] = None
        try:
            return getattr(fields, name, None)
        except FieldError as error:
            raise FieldError(f"{layer.op} {error}") from None

    def source(self, layer: Layer, position: int = 0) -> Layer | None:
        """The layer that computes one of a layer's inputs."""
        tensor = layer.inputs[position] if position < len(layer.inputs) else None
        index = NO_LAYER if tensor is None else self.facts.producers[self.facts.origins[tensor]]
        return None if index == NO_LAYER else self.network.layers[index]

    def inside(self, module: str) -> list[Layer]:
        """The live layers at or under a module."""
        return [self.network.layers[index] for index in self.facts.modules[module].layers]

    @cached_property
    def gemms(self) -> list[Layer]:
        return self.layers(OpKind.GEMM)

    @cached_property
    def fused_gemms(self) -> dict[str, list[Layer]]:
        """The GEMMs that stand for several, by the words for what they stand for."""
        found: dict[str, list[Layer]] = {}
        for layer in self.gemms:
            if steps := fused_steps(self.facts, layer):
                found.setdefault(steps, []).append(layer)
        return found

    def gemms_beside(self, pairs: Iterable[tuple[str, str]]) -> list[Layer]:
        """For each pair of module names, the GEMMs of the first that have the second as a sibling."""
        siblings = dict(pairs)
        named = [layer for layer in self.gemms if leaf(layer.module) in siblings]
        modules = self.facts.modules
        return [layer for layer in named if f"{parent_of(layer.module)}.{siblings[leaf(layer.module)]}" in modules]

    def has_bias(self, module: str) -> bool:
        return f"{module}.bias" in self._parameters

    @cached_property
    def _parameters(self) -> set[str]:
        return {weight.name for weight in self.facts.weights.values()}

    def model(self, *keys: str) -> Any:
        """A field of the model's config, or None."""
        return _nested(self.network.model_config, keys)

    def build(self, *keys: str) -> Any:
        """A field of the build's config, or None."""
        return _nested(self.network.build_config, keys)

    def setting(self, name: str) -> Any:
        """A build setting or a plugin setting by its bare name, or None."""
        return self.build(name) if self.build(name) is not None else self.build("plugin_config", name)

    @cached_property
    def is_foreign(self) -> bool:
        """Whether nothing says that TensorRT-LLM built the network, as with an ONNX export."""
        has_plugins = any(self.network.layers[index].plugin for index in self.facts.compute)
        return not (has_plugins or self.network.model_config or "TensorRT-LLM" in self.network.source)

    @property
    def architecture(self) -> str:
        """TensorRT-LLM names a network after its architecture."""
        return str(self.model("architecture") or self.network.name)

    @cached_property
    def tp_size(self) -> int:
        if isinstance(size := self.model("mapping", "tp_size"), int):
            return size
        return max((len(self.field(layer, "group")) for layer in self.layers(AllReduceFields)), default=1)

    @cached_property
    def pp_size(self) -> int:
        if isinstance(size := self.model("mapping", "pp_size"), int):
            return size
        if not self.layers(OpKind.SEND, OpKind.RECEIVE):
            return 1
        cp_size = max((self.field(layer, "cp_size") for layer in self.layers(DecoderAttentionFields)), default=1)
        return max(2, self.network.world_size // max(1, self.tp_size * cp_size))

    @cached_property
    def quantization(self) -> str | None:
        """The config's `quant_algo`, or the kind of quantization that the graph shows."""
        algo = self.model("quantization", "quant_algo")
        if algo and algo != "MIXED_PRECISION":
            return str(algo)
        for operator in OPERATORS.values():
            if operator.quantization and operator in self._by_operator:
                return operator.quantization
        stored = {self.network.tensors[tensor].dtype for tensor in self.facts.weights}
        if "fp4" in stored:
            return NVFP4
        if "fp8" in stored:
            return FP8
        return "INT8" if self.layers(OpKind.DEQUANTIZE) else None

    @property
    def quantization_text(self) -> str:
        return f"the model's quantization is {self.quantization}" if self.quantization else "the model is not quantized"


def _nested(config: object, keys: tuple[str, ...]) -> Any:
    for key in keys:
        config = config.get(key) if isinstance(config, Mapping) else None
    return config
