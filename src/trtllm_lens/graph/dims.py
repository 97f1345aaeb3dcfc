"""Names and sizes for every tensor's dynamic dimensions. TensorRT keeps them for the inputs only."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from trtllm_lens.graph.network import DYNAMIC, DynamicSize, Input, Layer, Network, RecordedStep, Shape, Tensor
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import Operator, OpKind, Spec, fields_of, operator_of
from trtllm_lens.ops.description import Values
from trtllm_lens.ops.layer_dims import unknown
from trtllm_lens.ops.shape_values import evaluate
from trtllm_lens.ops.sizes import POINTS, Dim, Dims, Size, about, shape_at

__all__ = ["Dims", "infer_dims"]

_INTEGERS = frozenset({int, bool})
# A rule that meets fields or inputs of another form than it knows has no answer.
_NO_ANSWER = (LookupError, TypeError, ValueError)


def infer_dims(network: Network, order: list[int], roles: list[Role]) -> list[Dims]:
    """Each tensor's dimensions. One that no rule gives is None."""
    tensors, layers = network.tensors, network.layers
    if network.step:
        return _recorded_dims(network, network.step)
    dims = [unknown(tensor.shape) if DYNAMIC in tensor.shape else tensor.shape for tensor in tensors]
    for entry in network.inputs:
        dims[entry.tensor] = _input_dims(entry, tensors[entry.tensor])
    values: Values = {}
    shape_role, reads_shape = Role.SHAPE, OpKind.SHAPE
    for index in order:
        layer = layers[index]
        try:
            output = layer.outputs[0]
            if layer.value is not None:
                if len(tensors[output].shape) < 2 and _INTEGERS.issuperset(map(type, layer.value)):
                    values[output] = layer.value
            elif (operator := operator_of(layer)).kind is reads_shape:
                values[output] = dims[layer.inputs[0]]  # type: ignore[index]
            elif roles[index] is shape_role:
                if (elements := evaluate(layer, tensors[output].dtype, tensors[output].shape, values)) is not None:
                    values[output] = elements
            elif operator.dims:
                for output in layer.outputs:
                    if None in dims[output]:
                        shape, inputs = tensors[output].shape, [() if t is None else dims[t] for t in layer.inputs]
                        dims[output] = _settle(shape, operator.dims(layer, inputs, shape, values))
            elif operator.outputs:
                for output, found in zip(layer.outputs, _by_rule(operator, layer, tensors, dims), strict=True):
                    dims[output] = _settle(tensors[output].shape, found)
        except _NO_ANSWER:
            continue
    return dims


def _recorded_dims(network: Network, step: RecordedStep) -> list[Dims]:
    """A recording says how each size follows from the step's. The inputs' profiles give those their range."""
    inputs = {entry.tensor: _input_dims(entry, network.tensors[entry.tensor]) for entry in network.inputs}
    named = {name: Dim((name,), 1, (size,) * len(POINTS)) for name, size in step.sizes.items()}
    named |= {str(size): size for dims in inputs.values() for size in dims if isinstance(size, Dim) and size.sizes}

    def sized(extent: DynamicSize | None) -> Size:
        if extent is None or extent.name not in named:
            return None
        ratio = Fraction(extent.factor).limit_denominator(1024)
        size = named[extent.name] * ratio.numerator // ratio.denominator
        return size if extent.exact else about(size)

    @cache
    def dims_of(shape: Shape, extents: tuple[DynamicSize, ...]) -> Dims:
        remaining = iter(extents)
        return tuple(sized(next(remaining, None)) if size == DYNAMIC else size for size in shape)

    dims = [dims_of(tensor.shape, tensor.extents) for tensor in network.tensors]
    for tensor, declared in inputs.items():
        if None in dims[tensor]:
            dims[tensor] = declared
    return dims


def _input_dims(entry: Input, tensor: Tensor) -> Dims:
    shapes = [shape for profile in entry.profiles for shape in (profile.min, profile.opt, profile.max)]
    if any(len(shape) != len(tensor.shape) for shape in shapes):
        shapes = []
    dims: list[Size] = list(tensor.shape)
    for axis, size in enumerate(tensor.shape):
        if size == DYNAMIC:
            name = entry.dim_names[axis] if axis < len(entry.dim_names) else None
            dims[axis] = Dim((name or f"{tensor.name}:{axis}",), 1, tuple(shape[axis] for shape in shapes))
    return tuple(dims)


def _by_rule(operator: Operator, layer: Layer, tensors: tuple[Tensor, ...], dims: list[Dims]) -> list[Dims]:
    """What the operator's own rule gives, or failing that, what holds whatever its fields are."""
    assert operator.outputs
    shapes = [tensors[tensor].shape for tensor in layer.outputs]
    inputs: list[Any] = [t if t is None else Spec(tensors[t].dtype, dims[t]) for t in layer.inputs]  # type: ignore[arg-type]
    try:
        found: list[Dims] = [spec.shape for spec in operator.outputs(fields_of(layer), inputs)]
        if list(map(len, found)) == list(map(len, shapes)):
            return found
    except (*_NO_ANSWER, AttributeError):
        pass
    given = [(tensors[tensor].shape, dims[tensor]) for tensor in layer.inputs if tensor is not None]
    return [_without_fields(operator, given, shape, place) for place, shape in enumerate(shapes)]


def _without_fields(operator: Operator, given: list[tuple[Shape, Dims]], shape: Shape, place: int) -> Dims:
    """A state leaves as it came, and any other output has a row for each of the data's."""
    if place and operator.stateful:
        return next((dims for static, dims in given[1:] if static == shape), unknown(shape))
    static, rows = given[operator.data]
    if not operator.keeps_rows or len(shape) - len(rows) not in (0, 1):
        return unknown(shape)
    return rows if static == shape else (*rows[: len(shape) - 1], None)


@lru_cache(maxsize=1024)
def _settle(shape: Shape, found: Dims) -> Dims:
    """TensorRT's own static sizes, and the rule's for the rest."""
    usable = [size if isinstance(size, Dim) or (isinstance(size, int) and size >= 0) else None for size in found]
    return tuple(size if static == DYNAMIC else static for static, size in zip(shape, usable, strict=True))


@lru_cache(maxsize=4096)
def largest_shape(dims: Dims) -> tuple[int, ...]:
    """The shape in the profile where it is largest. Where a size is not known, it is `(0,)`."""
    profiles = max((len(size.sizes) // 3 for size in dims if isinstance(size, Dim)), default=1)
    shapes = [shape_at(dims, profile, "max") for profile in range(profiles)]
    return max((shape for shape in shapes if shape is not None), key=math.prod, default=(0,))


@lru_cache(maxsize=4096)
def volume(dims: Dims) -> int:
    return math.prod(largest_shape(dims))
