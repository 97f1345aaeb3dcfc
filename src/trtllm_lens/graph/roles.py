"""Which layers compute something, and which only hold constants, work out shapes or relabel a tensor."""

from __future__ import annotations

import math
from enum import Enum

from trtllm_lens.graph.network import DYNAMIC, Network, Shape
from trtllm_lens.graph.views import bookkeeping
from trtllm_lens.ops import OpKind, is_custom, operator_of
from trtllm_lens.ops.layer_fields import transposes

# A shape tensor holds one value for each dimension, and padding amounts two.
MAX_SHAPE_VALUES = 16

_INDEX_TYPES = frozenset({"int32", "int64", "bool"})


class Role(str, Enum):
    """What a layer is there for. The value is its name in a count."""

    DEAD = "dead"
    COMPUTE = "compute"
    CONSTANT = "constant"
    SHAPE = "shape arithmetic"
    RESHAPE = "reshape"
    NO_OP = "no-op cast"
    ALLOCATION = "allocation"


def find_roles(network: Network, order: list[int]) -> list[Role]:
    """Each layer's role. Layers that are not in `order` are dead."""
    layers, tensors = network.layers, network.tensors
    if network.conventions.has_views:
        return _recorded_roles(network, order)
    compute, constant, shape, reshape = Role.COMPUTE, Role.CONSTANT, Role.SHAPE, Role.RESHAPE
    holds, measures, reshapes, casts = OpKind.CONSTANT, OpKind.SHAPE, OpKind.RESHAPE, (OpKind.CAST, OpKind.COPY)
    roles = [Role.DEAD] * len(layers)
    # Tensors whose values do not depend on the values of an input or a weight, and those of them that hold sizes.
    fixed: set[int | None] = {None}
    sizes: set[int | None] = set()
    results = set(network.outputs)
    for index in order:
        layer = layers[index]
        if not layer.outputs:
            roles[index] = compute
            continue
        kind, inputs, output = operator_of(layer).kind, layer.inputs, layer.outputs[0]
        if kind is holds:
            roles[index] = constant
            if layer.parameter is None:
                fixed.add(output)
        elif kind is measures or (
            fixed.issuperset(inputs)
            and layer.plugin is None
            and "loop" not in layer.attrs
            and (
                tensors[output].dtype in _INDEX_TYPES
                or not sizes.isdisjoint(inputs[:1] if kind is reshapes else inputs)
            )
            and _is_small(tensors[output].shape)
        ):
            roles[index] = compute if output in results else shape
            if output not in results:
                fixed.update(layer.outputs)
                sizes.update(layer.outputs)
        elif not inputs or inputs[0] is None:
            roles[index] = compute
        elif kind is reshapes and fixed.issuperset(inputs[1:]) and not transposes(layer.attrs):
            roles[index] = reshape
            if inputs[0] in fixed:
                fixed.add(output)
        elif kind in casts and tensors[inputs[0]].dtype == tensors[output].dtype:
            roles[index] = Role.NO_OP
            if inputs[0] in fixed:
                fixed.add(output)
        else:
            roles[index] = compute
    return roles


def _recorded_roles(network: Network, order: list[int]) -> list[Role]:
    """PyTorch works out shapes in Python. What is left of such arithmetic makes indices from the run time's tensors."""
    roles = [Role.DEAD] * len(network.layers)
    fixed: set[int | None] = {*bookkeeping(network)}
    for index in order:
        layer = network.layers[index]
        kind, is_fixed = operator_of(layer).kind, fixed.issuperset(layer.inputs)
        is_index = is_fixed and layer.outputs and all(network.tensors[t].dtype in _INDEX_TYPES for t in layer.outputs)
        if kind is OpKind.CONSTANT:
            roles[index], is_fixed = Role.CONSTANT, bool(is_index) and layer.parameter is None
        elif layer.view and layer.inputs and layer.inputs[0] is not None:
            roles[index] = Role.RESHAPE
        elif kind is OpKind.ALLOCATION:
            roles[index], is_fixed = Role.ALLOCATION, True
        elif is_index and not is_custom(layer) and not any(t in network.outputs for t in layer.outputs):
            roles[index] = Role.SHAPE
        else:
            roles[index], is_fixed = Role.COMPUTE, False
        if is_fixed:
            fixed.update(layer.outputs)
    return roles


def find_origins(network: Network, order: list[int], roles: list[Role]) -> list[int]:
    """For each tensor, the first one in its chain of reshapes and no-op casts."""
    origins = list(range(len(network.tensors)))
    layers, reshape, no_op = network.layers, Role.RESHAPE, Role.NO_OP
    for index in order:
        if roles[index] is reshape or roles[index] is no_op:
            source = layers[index].inputs[0]
            assert source is not None
            origins[layers[index].outputs[0]] = origins[source]
    return origins


def _is_small(shape: Shape) -> bool:
    return DYNAMIC not in shape and math.prod(shape) <= MAX_SHAPE_VALUES
