"""Operations that pick, cut and join tensors, and the shape arithmetic that they need."""

from __future__ import annotations

from collections.abc import Sequence

from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Net, Value

AxisSize = Value | int


def shape_of(x: Value) -> Value:
    return x.net.output_of(x.net.network.add_shape(x.raw), 1, "int64")


def size_of(x: Value, axis: int) -> Value:
    """The run-time size of one axis, as a vector of one element."""
    return take(shape_of(x), x.net.literal([axis % x.rank], "int32"))


def sizes(net: Net, *parts: AxisSize) -> Value:
    """A shape vector, from fixed sizes and run-time ones."""
    return concat([part if isinstance(part, Value) else net.literal([part], "int64") for part in parts], 0)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    layer = first.net.network.add_concatenation([part.raw for part in parts])
    return first.net.output_of(layer, first.rank, first.dtype, axis=axis % first.rank)


def take(table: Value, indices: Value, axis: int = 0) -> Value:
    """Whole rows of `table`, by index."""
    layer = table.net.network.add_gather(table.raw, indices.raw, axis)
    return table.net.output_of(layer, table.rank + indices.rank - 1, table.dtype)


def take_elements(x: Value, indices: Value, axis: int) -> Value:
    layer = x.net.network.add_gather_v2(x.raw, indices.raw, x.net.trt.GatherMode.ELEMENT)
    return x.net.output_of(layer, x.rank, x.dtype, axis=axis)


def scatter(x: Value, indices: Value, updates: Value) -> Value:
    """`x`, with `updates` in place of the elements that `indices` name along the last axis."""
    layer = x.net.network.add_scatter(x.raw, indices.raw, updates.raw, x.net.trt.ScatterMode.ELEMENT)
    return x.net.output_of(layer, x.rank, x.dtype, axis=-1)


def window(x: Value, start: Value | Sequence[int], size: Value, stride: Sequence[int] | None = None) -> Value:
    """The part of `x` that begins at `start` and has the shape `size`."""
    ones = (1,) * x.rank
    fixed_start = (0,) * x.rank if isinstance(start, Value) else tuple(start)
    layer = x.net.network.add_slice(x.raw, fixed_start, ones, ones if stride is None else tuple(stride))
    if isinstance(start, Value):
        layer.set_input(1, start.raw)
    layer.set_input(2, size.raw)
    return x.net.output_of(layer, x.rank, x.dtype)


def along(x: Value, axis: int, value: int, elsewhere: int = 0) -> list[int]:
    """A vector with an entry for each axis of `x`."""
    vector = [elsewhere] * x.rank
    vector[axis] = value
    return vector


def resized(x: Value, axis: int, change: int) -> Value:
    """The shape of `x`, with one axis longer by `change`."""
    return shape_of(x) + x.net.literal(along(x, axis, change), "int64")


def halves(x: Value, width: int, axis: int = -1) -> tuple[Value, Value]:
    """The two halves of an axis of `width` elements."""
    size = resized(x, axis, -width // 2)
    return window(x, (0,) * x.rank, size), window(x, along(x, axis, width // 2), size)


def sections(x: Value, widths: Sequence[int], axis: int = -1) -> list[Value]:
    """Consecutive parts of an axis. As in TensorRT-LLM, the network adds up where each one starts."""
    parts = []
    start = x.net.literal([0], "int64")
    for index, width in enumerate(widths):
        if index:
            start = start + widths[index - 1]
        position = [start if at == axis % x.rank else 0 for at in range(x.rank)]
        parts.append(window(x, sizes(x.net, *position), resized(x, axis, width - sum(widths))))
    return parts


def expand(x: Value, size: Value, axis: int | None) -> Value:
    """`x`, repeated along an axis of size 1, if one is named, to fill the shape `size`."""
    return window(x, (0,) * x.rank, size, None if axis is None else along(x, axis, 0, elsewhere=1))
