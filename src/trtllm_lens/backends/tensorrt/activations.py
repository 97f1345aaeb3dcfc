"""An estimate of the memory that TensorRT reserves for an engine's intermediate tensors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.dims import largest_shape, volume
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import Dialect, FieldError, OpKind, operator_of
from trtllm_lens.ops.fields import Load


def input_shape(facts: Facts, name: str) -> tuple[int, ...]:
    """The largest shape of the input with this name, or `(0,)` if there is none."""
    tensors = facts.network.tensors
    return next((largest_shape(facts.dims[t]) for t in facts.inputs if tensors[t].name == name), (0,))


def batch_of(facts: Facts) -> int:
    """The most sequences in a step, by the first of the inputs that have an entry for each."""
    names = ("context_lengths", "host_request_types", "input_lengths")
    return next(filter(None, (math.prod(input_shape(facts, name)) for name in names)), 0)


def estimate_activations(facts: Facts, scratch: Mapping[int, int]) -> int:
    """TensorRT deals tensors to a few blocks, each as large as the largest that it ever holds.

    So the first block takes the largest live tensor of every step, the second the next largest, and so on.
    `scratch` is the workspace of each layer that has one.
    """
    spans = _spans(facts, scratch)
    live: dict[int, list[int]] = {}
    for (first, last, size), count in Counter(spans).items():
        for step in range(first, last + 1):
            live.setdefault(step, []).extend([size] * count)
    blocks: dict[int, int] = {}
    for sizes in {tuple(sizes) for sizes in live.values()}:
        for place, size in enumerate(sorted(sizes, reverse=True)):
            blocks[place] = max(blocks.get(place, 0), size)
    return sum(blocks.values())


def _spans(facts: Facts, scratch: Mapping[int, int]) -> list[tuple[int, int, int]]:
    """For each stored tensor and each plugin's scratch: its first step, its last, and its bytes."""
    layers, origins = facts.network.layers, list(facts.origins)
    born: dict[int, int] = {}
    last_use: dict[int, int] = {}
    converted: dict[int, int] = {}
    read_at_birth = set()
    spans = []
    given = {*facts.inputs} - {*facts.weights}
    step, fusing = 0, False
    for index in facts.compute:
        layer = layers[index]
        read = [origins[facts.origins[tensor]] for tensor in layer.inputs if tensor is not None]
        operator = operator_of(layer)
        if read and layer.outputs and _joins_product(facts, layer, operator.kind):
            origins[layer.outputs[0]] = read[0]
            converted[read[0]] = layer.outputs[0]
            continue
        if not layer.plugin and born.keys().isdisjoint(read) and given.isdisjoint(read):
            continue  # It works on constants alone, and is folded into one.
        step += not (operator.fusible and fusing)  # What passes within one kernel is never stored.
        fusing = operator.fusible
        for tensor in read:
            last_use[tensor] = step
            if born.get(tensor) == step:
                read_at_birth.add(tensor)
        for tensor, position in zip(layer.outputs, operator.in_place, strict=False):
            if position < len(layer.inputs) and (overwritten := layer.inputs[position]) is not None:
                origins[tensor] = origins[facts.origins[overwritten]]
        for tensor in layer.outputs:
            born[tensor] = step
        if scratch.get(index):
            spans.append((step, step, scratch[index]))
    results = {facts.origins[tensor] for tensor in facts.outputs}  # The run time allocates these.
    residual = 0
    for tensor, first in born.items():
        if last_use.get(tensor, 0) > first and tensor not in results:
            size = min(facts.largest_bytes(form) for form in (tensor, converted.get(tensor, tensor)))
            spans.append((first, last_use[tensor], size))
            if tensor in read_at_birth:
                residual = max(residual, size)
    # The residual stream goes into the norm of its own kernel, and on past it. The logs show one more buffer for it.
    return [*spans, (0, step, residual)]


def _joins_product(facts: Facts, layer: Layer, kind: OpKind) -> bool:
    """A conversion joins the kernel of a native matrix product next to it, and only the narrower form is stored."""
    if kind is not OpKind.CAST:
        return kind is OpKind.DEQUANTIZE
    neighbours = [facts.producers[layer.inputs[0] or 0], *facts.consumers[layer.outputs[0]]]
    operators = (operator_of(facts.network.layers[index]) for index in neighbours)
    return any(operator.kind is OpKind.GEMM and operator.dialect is Dialect.TENSORRT for operator in operators)


def scratch_of(facts: Facts, call: Call) -> int:
    tokens = volume(facts.dims[call.data]) // max(call.input_width, 1)
    item, length = DTYPE_BITS[call.input_dtype] // 8, input_shape(facts, "cache_indirection")[-1]
    try:
        return call.fields.scratch(Load(tokens, call.input_width, item, batch_of(facts), length))
    except FieldError:  # `find_calls` has named the field.
        return 0
