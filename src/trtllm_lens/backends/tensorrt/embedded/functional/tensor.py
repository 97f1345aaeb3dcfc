"""One rank's network while it is being defined, and its tensors, which broadcast and promote as TensorRT-LLM's do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig
from trtllm_lens.backends.tensorrt.embedded.places import Places
from trtllm_lens.backends.tensorrt.embedded.profiles import InputDim
from trtllm_lens.graph.network import Profile
from trtllm_lens.releases import Release
from trtllm_lens.trt.definition import Definition
from trtllm_lens.trt.runtime import dtype_name, trt_dtype

_COMPARISONS = frozenset({"EQUAL", "GREATER", "LESS"})


class Net:
    """A `Definition` that deals in our tensors, and what layers far apart need to share.

    `inputs` holds the network's inputs by name, and `presents` each block's continuous KV cache after this step.
    """

    def __init__(self, definition: Definition, plugins: PluginConfig, release: Release, places: Places) -> None:
        self.release = release
        self.definition = definition
        self.network = definition.network
        self.trt = definition.trt
        self.plugins = plugins
        self.elementwise_ops = dict(self.trt.ElementWiseOperation.__members__)
        self.inputs: dict[str, Value] = {}
        self.presents: dict[int, Value] = {}
        self.all_reduce_count = 0
        self.gemm_all_reduce_count = 0
        self._places = places
        self._type_names: dict[type, str] = {}
        self._counts: dict[str, int] = {}

    def add_input(self, name: str, dtype: str, dims: Sequence[InputDim]) -> None:
        shape = tuple(dim.size for dim in dims)
        ranges_by_profile = zip(*(dim.ranges for dim in dims), strict=True)
        profiles = [Profile(*zip(*ranges, strict=True)) for ranges in ranges_by_profile]
        raw = self.definition.add_input(name, dtype, shape, [dim.name for dim in dims], profiles)
        self.inputs[name] = Value(self, raw, len(shape), dtype)

    def managed_parameter(self, path: str, shape: tuple[int, ...], dtype: str) -> Value:
        name = f"managed_constant_{len(self.inputs)}"
        raw = self.definition.add_input(name, dtype, shape, parameter=path)
        self.inputs[name] = Value(self, raw, len(shape), dtype)
        return self.inputs[name]

    def parameter(self, path: str, shape: tuple[int, ...], dtype: str) -> Value:
        self.definition.add_parameter(path, dtype, shape)
        return self._constant(len(shape), dtype)

    def literal(self, values: Sequence[float], dtype: str, shape: tuple[int, ...] | None = None) -> Value:
        """A small constant; a vector, unless `shape` says otherwise."""
        self.definition.add_literal(values, dtype, shape)
        return self._constant(1 if shape is None else len(shape), dtype)

    def table(self, shape: tuple[int, ...], dtype: str) -> Value:
        """A large constant that is no weight. Its values are left out."""
        self.definition.add_weightless(dtype, shape)
        return self._constant(len(shape), dtype)

    def output_of(self, layer: Any, rank: int, dtype: str, **settings: Any) -> Value:
        """The output of what an `add_*` call returned, once the layer has these settings."""
        output = Value(self, self._named(layer), rank, dtype)
        for name, value in settings.items():
            setattr(layer, name, value)
        return output

    def second_output_of(self, layer: Any, rank: int, dtype: str) -> Value:
        raw = layer.get_output(1)
        raw.name = f"{layer.name}_output_1"
        return Value(self, raw, rank, dtype)

    def _constant(self, rank: int, dtype: str) -> Value:
        """The constant that was added last."""
        return self.output_of(self.network.get_layer(self.network.num_layers - 1), rank, dtype)

    def _named(self, layer: Any) -> Any:
        """Names a layer and its output by module, type and count in that module, so that blocks read alike."""
        output = self.definition.output(layer)
        cls = type(layer)
        if cls not in self._type_names:
            self._type_names[cls] = self.trt.ILayer.type.fget(layer).name
        stem = f"{self.definition.module}/{self._type_names[cls]}_".lstrip("/")
        count = self._counts[stem] = self._counts.get(stem, -1) + 1
        layer.name = name = f"{stem}{count}"
        output.name = f"{name}_output_0"
        return output

    def cast(self, x: Value, dtype: str) -> Value:
        return self.output_of(self.network.add_cast(x.raw, trt_dtype(dtype)), x.rank, dtype)

    def plugin(self, plugin_type: str, fields: dict[str, Any], inputs: Iterable[Value | None]) -> list[Value]:
        """A plugin's outputs. A field may be a `Place`. Inputs that are None are left out."""
        raw_inputs = [x.raw for x in inputs if x is not None]
        outputs = self.definition.add_plugin(plugin_type, self._places.filled(fields), raw_inputs)
        return [Value(self, raw, len(raw.shape), dtype_name(raw.dtype)) for raw in outputs]

    def mark_output(self, x: Value, name: str) -> None:
        self.definition.mark_output(x.raw, name)


class Value:
    """TensorRT's tensor, `raw`, with its rank and type at hand: asking TensorRT for them costs more than a layer."""

    __slots__ = ("dtype", "net", "rank", "raw")

    def __init__(self, net: Net, raw: Any, rank: int, dtype: str) -> None:
        self.net = net
        self.raw = raw
        self.rank = rank
        self.dtype = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.net.definition.shape(self.raw)

    def cast(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.net.cast(self, dtype)

    def reshape(self, *dims: int) -> Value:
        """A 0 keeps the size that the input has at that position, and one -1 takes what is left."""
        layer = self.net.network.add_shuffle(self.raw)
        return self.net.output_of(layer, len(dims), self.dtype, reshape_dims=dims)

    def view(self, shape: Value, rank: int) -> Value:
        """A reshape to sizes that are only known at run time, and may be 0."""
        layer = self.net.network.add_shuffle(self.raw)
        layer.zero_is_placeholder = False
        layer.set_input(1, shape.raw)
        return self.net.output_of(layer, rank, self.dtype)

    def permute(self, *order: int) -> Value:
        layer = self.net.network.add_shuffle(self.raw)
        return self.net.output_of(layer, self.rank, self.dtype, second_transpose=order)

    def with_trailing_axis(self) -> Value:
        return self.reshape(*[0] * self.rank, 1)

    def with_rank(self, rank: int) -> Value:
        """The tensor with axes of size 1 in front. It may have one dynamic dimension at most."""
        if rank <= self.rank:
            return self
        own = (-1,) if self.rank == 1 else self.shape
        return self.reshape(*[1] * (rank - self.rank), *own)

    def like(self, value: float) -> Value:
        """A constant that broadcasts against this tensor."""
        return self.net.literal([value], self.dtype, (1,) * self.rank)

    def elementwise(self, op: str, other: Value | float) -> Value:
        left, right = self, other if isinstance(other, Value) else self.like(other)
        if left.rank != right.rank:
            left, right = left.with_rank(right.rank), right.with_rank(left.rank)
        if left.dtype != right.dtype and {left.dtype, right.dtype} == {"int32", "int64"}:
            left, right = left.cast("int64"), right.cast("int64")
        net = self.net
        layer = net.network.add_elementwise(left.raw, right.raw, net.elementwise_ops[op])
        return net.output_of(layer, left.rank, "bool" if op in _COMPARISONS else left.dtype)

    def equals(self, other: Value | float) -> Value:
        return self.elementwise("EQUAL", other)

    def __add__(self, other: Value | float) -> Value:
        return self.elementwise("SUM", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.elementwise("SUB", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self.elementwise("PROD", other)

    def __rmul__(self, other: float) -> Value:
        return self.like(other) * self

    def __truediv__(self, other: Value | float) -> Value:
        return self.elementwise("DIV", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __pow__(self, other: float) -> Value:
        return self.elementwise("POW", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.elementwise("GREATER", other)

    def __lt__(self, other: Value | float) -> Value:
        return self.elementwise("LESS", other)

    def __ge__(self, other: Value | float) -> Value:
        return (self > other).elementwise("OR", self.equals(other))

    def __and__(self, other: Value) -> Value:
        return self.elementwise("AND", other)


class Scaled(Value):
    """Quantized values, with the scale of each token or, in FP4, of each block of a token's values."""

    __slots__ = ("scales",)

    def __init__(self, values: Value, scales: Value) -> None:
        super().__init__(values.net, values.raw, values.rank, values.dtype)
        self.scales = scales
