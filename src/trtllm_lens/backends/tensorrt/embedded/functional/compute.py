"""Computations on one rank's tensors, nearly all of them TensorRT's own layers."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.shapes import resized
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.dtypes import TYPE_IDS
from trtllm_lens.trt.runtime import trt_dtype


def matmul(left: Value, right: Value, transpose: bool = False, wide: bool = True) -> Value:
    """`left` times `right`, or its transpose. If `wide`, float16 is multiplied as float32, to accumulate in it."""
    if wide and left.dtype == right.dtype == "float16":
        return matmul(left.cast("float32"), right.cast("float32"), transpose).cast("float16")
    net = left.net
    operation = net.trt.MatrixOperation
    second = operation.TRANSPOSE if transpose else operation.NONE
    layer = net.network.add_matrix_multiply(left.raw, operation.NONE, right.with_rank(left.rank).raw, second)
    return net.output_of(layer, left.rank, left.dtype)


def activation(x: Value, kind: str) -> Value:
    net = x.net
    return net.output_of(net.network.add_activation(x.raw, getattr(net.trt.ActivationType, kind)), x.rank, x.dtype)


def unary(x: Value, op: str) -> Value:
    net = x.net
    return net.output_of(net.network.add_unary(x.raw, getattr(net.trt.UnaryOperation, op)), x.rank, x.dtype)


def reduce_last_axis(x: Value, op: str) -> Value:
    net = x.net
    layer = net.network.add_reduce(x.raw, getattr(net.trt.ReduceOperation, op), _last_axis(x), True)
    return net.output_of(layer, x.rank, x.dtype)


def softmax(x: Value) -> Value:
    layer = x.net.network.add_softmax(x.raw)
    return x.net.output_of(layer, x.rank, x.dtype, axes=_last_axis(x))


def top_k(x: Value, count: int) -> tuple[Value, Value]:
    """The largest values along the last axis, and their indices. The plugin reads a matrix."""
    fields = {"type_id": TYPE_IDS[x.dtype], "k": count, "is_largest": 1}
    if x.rank == 2:
        values, indices = x.net.plugin("TopkLastDim", fields, [x])
        return values, indices
    width = x.shape[-1]
    values, indices = top_k(x.reshape(-1, width), count)
    shape = resized(x, -1, count - width)
    return values.view(shape, x.rank), indices.view(shape, x.rank)


def where(condition: Value, then: Value, otherwise: Value) -> Value:
    net = then.net
    return net.output_of(net.network.add_select(condition.raw, then.raw, otherwise.raw), then.rank, then.dtype)


def rms_normalized(x: Value, epsilon: float) -> Value:
    wide = x.cast("float32")
    return (wide / unary(reduce_last_axis(wide**2.0, "AVG") + epsilon, "SQRT")).cast(x.dtype)


def layer_normalized(x: Value, weight: Value, bias: Value, epsilon: float) -> Value:
    network = x.net.network
    add = getattr(network, "add_normalization_v2", None) or network.add_normalization
    layer = add(x.raw, weight.with_rank(x.rank).raw, bias.with_rank(x.rank).raw, _last_axis(x))
    return x.net.output_of(layer, x.rank, x.dtype, epsilon=epsilon)


def quantize(x: Value, scale: Value, dtype: str) -> Value:
    layer = x.net.network.add_quantize(x.raw, scale.raw, trt_dtype(dtype))
    return x.net.output_of(layer, x.rank, dtype, axis=-1)


def dequantize(x: Value, scale: Value, dtype: str, axis: int = -1) -> Value:
    """`axis` is the one that `scale` runs along, where it has more than one element."""
    layer = x.net.network.add_dequantize(x.raw, scale.raw, trt_dtype(dtype))
    return x.net.output_of(layer, x.rank, dtype, axis=axis)


def quantize_blocks(x: Value, scale: Value, block: int) -> Scaled:
    """FP4, with an FP8 scale for each `block` values, found at run time. `scale` is that of those scales."""
    net = x.net
    layer = net.network.add_dynamic_quantize(x.raw, x.rank - 1, block, trt_dtype("fp4"), trt_dtype("fp8"))
    layer.set_input(1, scale.raw)
    return Scaled(net.output_of(layer, x.rank, "fp4"), net.second_output_of(layer, x.rank, "fp8"))


def dequantize_blocks(x: Scaled, scale: Value) -> Value:
    """Undoes `quantize_blocks`: first for the scales, then for the values. TensorRT-LLM always asks for float16."""

    def widened(values: Value, by: Value) -> Value:
        layer = x.net.network.add_dequantize(values.raw, by.raw, trt_dtype("float16"))
        return x.net.output_of(layer, values.rank, "float16")

    return widened(x, widened(x.scales, scale))


def _last_axis(x: Value) -> int:
    return 1 << (x.rank - 1)
