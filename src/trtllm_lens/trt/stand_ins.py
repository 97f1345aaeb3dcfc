"""Native layers that give tensors of the types and shapes that a plugin would.

Only the shapes matter, never the values. Each output is derived from the plugin's real inputs, so TensorRT knows
exactly which dynamic dimensions are equal. A hidden network input would do too, but adding an input makes TensorRT
infer every shape again, so that construction is quadratic in the number of layers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from msgspec import Struct

from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.network import DYNAMIC, Plugin, Shape
from trtllm_lens.ops import Dialect, FieldError, Spec, operator_named
from trtllm_lens.ops.plugins.quantizers import FP4_BLOCK
from trtllm_lens.ops.sizes import UP_TO, Dim, Formula, Length
from trtllm_lens.releases import Release, release_of
from trtllm_lens.trt.literals import pack
from trtllm_lens.trt.runtime import dtype_name, tensorrt, trt_dtype
from trtllm_lens.trt.side_table import SideTable

# TensorRT lets few layers read or write the other, quantized types.
_PLAIN_TYPES = {"float32", "float16", "bfloat16", "int32", "int64"}


class StandIn(Struct):
    """One plugin. The layers from its index in the table up to `end` take its place in the network."""

    name: str
    plugin: Plugin
    inputs: list[Any]
    outputs: list[Any]
    end: int


@dataclass(kw_only=True)
class StandInTable(SideTable):
    """A side table that also says which layers stand in for plugins, by the index of the first of each."""

    stand_ins: dict[int, StandIn] = field(default_factory=dict)


class _InputSpecs(Sequence[Spec]):
    """The types and shapes of a plugin's inputs. Most rules need two of many, so each is read on demand.

    A dynamic dimension is named by its input and its axis: `0:1`.
    """

    def __init__(self, tensors: Sequence[Any], shape_of: Callable[[Any], Shape]) -> None:
        self.tensors = tensors
        self.read: dict[int, Spec] = {}
        self._shape_of = shape_of

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, index: Any) -> Any:
        tensor = self.tensors[index]
        index %= len(self.tensors)
        if index not in self.read:
            shape = self._shape_of(tensor)
            dims = [Dim((f"{index}:{axis}",)) if length == DYNAMIC else length for axis, length in enumerate(shape)]
            self.read[index] = Spec(dtype_name(tensor.dtype), tuple(dims))
        return self.read[index]


def _outputs(plugin: Plugin, inputs: Sequence[Spec], module: str, release: Release) -> list[Spec]:
    operator = operator_named(plugin.type)
    if operator.dialect is not Dialect.PLUGIN or operator.outputs is None:
        raise no_rule(plugin.type, module)
    try:
        return operator.outputs(operator.fields(plugin.fields, release), inputs)
    except FieldError as error:
        problem = str(error)
    except IndexError:
        problem = f"does not have the inputs that its fields call for (it has {len(inputs)})"
    where = f" in {module}" if module else ""
    raise BuildError(f"The plugin {plugin.type}{where} {problem}.", code="plugin-signature", module=module)


def no_rule(plugin_type: str, module: str) -> InputError:
    where = f" in {module}" if module else ""
    return InputError(
        f"The output shapes of the plugin {plugin_type!r}{where} are not known, so the network cannot be drawn "
        "without the plugin itself. Turn it off, or run where TensorRT-LLM is installed."
    )


class StandInBuilder:
    """Adds stand-ins to one network, and records them in its table."""

    def __init__(self, network: Any, table: StandInTable) -> None:
        self._trt = tensorrt()
        self._network = network
        self._table = table
        self._constants: dict[Any, Any] = {}
        self._buffers: list[Any] = []  # TensorRT does not copy a constant's memory.

    def add(self, plugin: Plugin, inputs: Sequence[Any], module: str, shape_of: Callable[[Any], Shape]) -> StandIn:
        """`shape_of` reads a tensor's shape, and raises where TensorRT cannot infer it."""
        start = self._network.num_layers
        specs = _InputSpecs(inputs, shape_of)
        name = f"{module}/PLUGIN_V2_{plugin.type}_{start}".lstrip("/")
        outputs: list[Any] = []
        for wanted in _outputs(plugin, specs, module, release_of(self._table.release)):
            tensor = self._tensor(wanted, specs)
            tensor.name = f"{name}_output_{len(outputs)}"
            outputs.append(tensor)
        stand_in = StandIn(name, plugin, list(inputs), outputs, self._network.num_layers)
        self._table.stand_ins[start] = stand_in
        return stand_in

    def _tensor(self, wanted: Spec, specs: _InputSpecs) -> Any:
        """A new tensor. Nearly every output is an input with another width or type, which takes a layer or two."""
        for index, given in specs.read.items():
            source = specs.tensors[index]
            if given == wanted:
                return self._network.add_identity(source).get_output(0)
            if given.dtype not in _PLAIN_TYPES:
                continue
            if given.shape == wanted.shape:
                return self._converted(source, wanted.dtype)
            width = wanted.shape[-1] if wanted.shape else None
            if isinstance(width, int) and given.shape and given.shape[:-1] == wanted.shape[:-1]:
                resized = self._network.add_gather(source, self._indices(width), len(given.shape) - 1).get_output(0)
                return resized if given.dtype == wanted.dtype else self._converted(resized, wanted.dtype)
        return self._converted(self._filled([self._length(dim, specs) for dim in wanted.shape]), wanted.dtype)

    def _converted(self, tensor: Any, dtype: str) -> Any:
        if dtype == "fp8":
            scale = self._constant(dtype_name(tensor.dtype), (), 1)
            return self._network.add_quantize(tensor, scale, trt_dtype(dtype)).get_output(0)
        if dtype == "fp4":  # It comes only in blocks, each with a scale of its own.
            axis = len(tensor.shape) - 1
            layer = self._network.add_dynamic_quantize(tensor, axis, FP4_BLOCK, trt_dtype(dtype), trt_dtype("fp8"))
            layer.set_input(1, self._constant(dtype_name(tensor.dtype), (), 1))
            return layer.get_output(0)
        return self._network.add_cast(tensor, trt_dtype(dtype)).get_output(0)

    def _filled(self, lengths: list[Any]) -> Any:
        """A float tensor whose shape these one-element tensors give."""
        ones, zeros = (1,) * len(lengths), (0,) * len(lengths)
        seed = self._constant("float32", ones, 1)
        if not lengths:
            return seed
        layer = self._network.add_slice(seed, zeros, ones, zeros)
        layer.set_input(2, self._network.add_concatenation(lengths).get_output(0))
        return layer.get_output(0)

    def _length(self, dim: Length, specs: _InputSpecs) -> Any:
        """A dimension as a one-element shape tensor."""
        if isinstance(dim, int):
            return self._constant("int64", (1,), dim)
        factors = [self._term(term, specs) for term in dim.terms]
        if dim.factor != 1:
            factors.append(self._length(dim.factor, specs))
        return reduce(partial(self._combined, "PROD"), factors)

    def _term(self, term: str | Formula, specs: _InputSpecs) -> Any:
        if isinstance(term, str):
            index, axis = map(int, term.split(":"))
            return self._axis_length(specs.tensors[index], axis)
        left = self._length(term.left, specs)
        if term.op == UP_TO:
            return self._axis_length(self._network.add_non_zero(self._filled([left])).get_output(0), 1)
        return self._combined(term.op, left, self._length(term.right, specs))

    def _combined(self, op: str, left: Any, right: Any) -> Any:
        return self._network.add_elementwise(left, right, getattr(self._trt.ElementWiseOperation, op)).get_output(0)

    def _axis_length(self, tensor: Any, axis: int) -> Any:
        shape = self._network.add_shape(tensor).get_output(0)
        return self._network.add_gather(shape, self._constant("int32", (1,), axis), 0).get_output(0)

    def _constant(self, dtype: str, shape: tuple[int, ...], value: int) -> Any:
        key = (dtype, shape, value)
        if key not in self._constants:
            buffer, _ = pack(dtype, (value,))
            self._buffers.append(buffer)
            weights = self._trt.Weights(trt_dtype(dtype), buffer.buffer_info()[0], 1)
            self._constants[key] = self._network.add_constant(shape, weights).get_output(0)
        return self._constants[key]

    def _indices(self, count: int) -> Any:
        if count not in self._constants:
            zero = self._constant("int32", (1,), 0)
            self._constants[count] = self._network.add_slice(zero, (0,), (count,), (0,)).get_output(0)
        return self._constants[count]
