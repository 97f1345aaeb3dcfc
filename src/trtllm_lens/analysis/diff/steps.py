"""A network as the steps that a diff compares: its layers that compute, with constants as their operands."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trtllm_lens.dtypes import rounded
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer, Network, Shape
from trtllm_lens.graph.order import NO_LAYER
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import OpKind, fields_of, operator_of

_PASSES_VALUES = frozenset({OpKind.CAST, OpKind.COPY, OpKind.RESHAPE, OpKind.CONCATENATION})
_CONVERSIONS = frozenset({OpKind.CAST, OpKind.DEQUANTIZE, OpKind.QUANTIZE, OpKind.RESHAPE})


class Operand(NamedTuple):
    """What a step reads.

    `kind` is `step` (`ref` is its layer and output), `input` or `weight` (`ref` is its name), `constant` (`ref` is
    its values, where the file has them), `sizes` (shape arithmetic) or `none`.
    """

    kind: str
    ref: Any = None
    dtype: str = ""
    shape: Shape = ()


@dataclass(slots=True)
class Step:
    """`settings` are the attributes or the plugin's fields. `users` are the steps that read it, with the slot."""

    index: int
    layer: Layer
    settings: dict[str, Any]
    operands: list[Operand]
    users: list[tuple[int, int]] = field(default_factory=list)

    @property
    def commutes(self) -> bool:
        return fields_of(self.layer).commutes

    @property
    def converts(self) -> bool:
        """Whether it only gives its operand another type or shape."""
        return self.layer.plugin is None and operator_of(self.layer).kind in _CONVERSIONS

    @property
    def sources(self) -> list[int]:
        return [operand.ref[0] for operand in self.operands if operand.kind == "step"]


class Skeleton:
    """`steps` are by layer index, in data order. With `shapes`, shape arithmetic and reshapes are steps too."""

    def __init__(self, network: Network, shapes: bool) -> None:
        self.network = network
        self.facts = Facts(network)
        self._shapes = shapes
        self._literals: dict[int, tuple[Any, ...]] = {}
        chosen = [index for index in self.facts.order if self._is_step(index)]
        self._chosen = set(chosen)
        self.steps = {index: self._step(index) for index in chosen}
        for step in self.steps.values():
            for slot, operand in enumerate(step.operands):
                if operand.kind == "step":
                    self.steps[operand.ref[0]].users.append((step.index, 0 if step.commutes else slot))
        self.outputs = {_output_name(network, place): tensor for place, tensor in enumerate(network.outputs)}

    def _is_step(self, index: int) -> bool:
        """Also notes the values of constants, and of what only casts, reshapes or joins them."""
        layer, role = self.network.layers[index], self.facts.roles[index]
        values = layer.value if layer.parameter is None else None
        if not self._shapes and (kind := operator_of(layer).kind) in _PASSES_VALUES:
            sources = layer.inputs if kind is OpKind.CONCATENATION else layer.inputs[:1]
            folds = kind is OpKind.CAST or role is not Role.COMPUTE
            if folds and sources and all(tensor in self._literals for tensor in sources):
                values = tuple(value for tensor in sources if tensor is not None for value in self._literals[tensor])
        if values is not None and layer.outputs:
            dtype = self.network.tensors[layer.outputs[0]].dtype
            self._literals[layer.outputs[0]] = tuple(_stored(value, dtype) for value in values)
            return False
        return role is Role.COMPUTE or (self._shapes and role is not Role.CONSTANT)

    def _step(self, index: int) -> Step:
        layer = self.network.layers[index]
        settings = {**layer.attrs, **(layer.plugin.fields if layer.plugin else {})}
        operands = [self.operand(tensor) for tensor in layer.inputs]
        names = () if self._shapes else operator_of(layer).as_operands
        for slot, name in reversed(list(enumerate(names[: len(operands) - 1], 1))):
            if operands[slot].kind == "constant" and operands[slot].ref is not None:
                settings[name] = list(operands[slot].ref)
            if operands[slot].kind in ("constant", "sizes", "none"):
                del operands[slot]
        while operands and operands[-1].kind == "none":
            operands.pop()
        return Step(index, layer, settings, operands)

    def operand(self, tensor: int | None) -> Operand:
        if tensor is None:
            return Operand("none")
        network, facts = self.network, self.facts
        seen = network.tensors[tensor]
        if tensor in self._literals:
            return Operand("constant", self._literals[tensor], seen.dtype)
        origin = tensor if self._shapes else facts.origins[tensor]
        held, index = network.tensors[origin], facts.producers[origin]
        if index == NO_LAYER:
            entry = facts.inputs.get(origin)
            return Operand("input", (entry and entry.parameter) or held.name)
        layer = network.layers[index]
        if index in self._chosen:
            return Operand("step", (index, layer.outputs.index(origin)), seen.dtype, seen.shape)
        if facts.roles[index] is Role.CONSTANT:
            return Operand("weight" if layer.parameter else "constant", layer.parameter, held.dtype, held.shape)
        return Operand("none" if facts.roles[index] is Role.ALLOCATION else "sizes")


def _output_name(network: Network, place: int) -> str:
    """TensorRT names an unnamed output after its layer's running number, as a recording does: it goes by its place."""
    name = network.tensors[network.outputs[place]].name
    return f"#{place}" if name.startswith("(Unnamed") or (network.conventions.names_calls and "/" in name) else name


def _stored(value: Any, dtype: str) -> Any:
    """The value as a tensor of this type holds it. A front end may record it before or after rounding."""
    if not isinstance(value, int | float) or not dtype.startswith(("float", "bfloat")):
        return value
    return "nan" if isinstance(value, float) and math.isnan(value) else rounded(value, dtype)
