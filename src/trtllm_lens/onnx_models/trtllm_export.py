"""The rank{N}.onnx of TensorRT-LLM's --visualize_network: a node for each TensorRT layer, its properties as text."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from trtllm_lens.dtypes import BY_ONNX, UNKNOWN
from trtllm_lens.errors import InputError
from trtllm_lens.graph.layer_names import ParameterNames, dimension_names, parse_name, plugin_type
from trtllm_lens.graph.network import DYNAMIC, Input, Layer, Network, Plugin, Tensor
from trtllm_lens.graph.order import NO_LAYER, find_producers
from trtllm_lens.graph.placement import place_layers
from trtllm_lens.graph.validate import validate
from trtllm_lens.printable import printable
from trtllm_lens.trt.attributes import is_set

_LAYER_TYPE = "LayerType."
# The properties that the network file keeps. The export prints every one, even those that do not apply.
_ATTRIBUTES = {
    "ACTIVATION": "algo-type",
    "CONCATENATION": "axis",
    "DEQUANTIZE": "axis",
    "EINSUM": "equation",
    "ELEMENTWISE": "op",
    "FILL": "operation",
    "GATHER": "axis mode",
    "MATRIX_MULTIPLY": "op0 op1",
    "NORMALIZATION": "epsilon axes",
    "QUANTIZE": "axis",
    "REDUCE": "op axes keep_dims",
    "SCATTER": "axis mode",
    "SOFTMAX": "axes",
    "TOPK": "op k axes",
    "UNARY": "op",
}
_ENUM_MEMBER = re.compile(r"[A-Za-z]+\.(\w+)")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_ENDS = re.compile(r"\[:5\]=\[(.*?)\], \[-5:\]=\[(.*?)\]", re.DOTALL)
_MAX_VALUES = 8
_PARAMETER_CALL = "_constant_tensor_L"  # In the call path of every Parameter's constant (parameter.py).


def is_trtllm_export(model: Any) -> bool:
    """Whether the nodes are TensorRT's layers rather than ONNX's operators."""
    return _properties(model.graph.node[0]).get("type", "").startswith(_LAYER_TYPE)


def trtllm_network(model: Any, path: Path) -> Network:
    """The export holds no plugin fields, profiles, dimension names or parameter names."""
    graph = model.graph
    values = {value.name: value for value in (*graph.input, *graph.output, *graph.value_info)}
    ids = {name: number for number, name in enumerate(values)}
    tensors = tuple(map(_tensor, values.values()))
    for name in (name for node in graph.node for name in (*node.input, *node.output) if name and name not in ids):
        raise InputError(printable(f"{path} gives no type for the tensor {name}. Write it again with TensorRT-LLM."))
    parameters = ParameterNames()
    network = Network(
        name=f"{graph.name} ({path.name})" if graph.name else path.stem,
        source="TensorRT-LLM's --visualize_network file, which holds no plugin fields and no profiles",
        frontend="onnx",
        rank=0,
        world_size=1,
        modules={},
        tensors=tensors,
        inputs=tuple(Input(ids[value.name], dimension_names(_tensor(value)), ()) for value in graph.input),
        outputs=tuple(ids[value.name] for value in graph.output),
        layers=tuple(_layer(node, ids, tensors, parameters) for node in graph.node),
    )
    validate(network, str(path))
    return place_layers(network, _modules(network))


def _properties(node: Any) -> dict[str, str]:
    return {attribute.name: attribute.s.decode(errors="replace") for attribute in node.attribute}


def _tensor(value: Any) -> Tensor:
    described = value.type.tensor_type
    dtype = BY_ONNX.get(described.elem_type, UNKNOWN)
    shape = [dim.dim_value if dim.HasField("dim_value") else DYNAMIC for dim in described.shape.dim]
    return Tensor(str(value.name), dtype, tuple(max(size, DYNAMIC) for size in shape))


def _layer(node: Any, ids: dict[str, int], tensors: tuple[Tensor, ...], parameters: ParameterNames) -> Layer:
    properties, name = _properties(node), parse_name(node.name)
    kind = properties.get("type", node.op_type).removeprefix(_LAYER_TYPE)
    inputs = tuple(ids[tensor] if tensor else None for tensor in node.input)
    outputs = tuple(ids[tensor] for tensor in node.output if tensor)
    attrs = {key: _plain(properties[key]) for key in _ATTRIBUTES.get(kind, "").split() if key in properties}
    plugin = parameter = value = None
    if kind.startswith("PLUGIN"):
        plugin = Plugin(plugin_type(name.op) or kind, {})
    elif "algo-type" in attrs:
        attrs["activation"] = attrs.pop("algo-type")
    elif kind == "CAST" and outputs:
        attrs["to_type"] = tensors[outputs[0]].dtype
    elif kind == "SHUFFLE" and inputs and inputs[0] is not None and outputs:
        attrs = _shuffle(properties, inputs, len(tensors[inputs[0]].shape), len(tensors[outputs[0]].shape))
    elif kind == "SLICE":
        slots = enumerate((("start", "start"), ("size", "shape"), ("stride", "stride")), 1)
        attrs = {key: _integers(properties.get(given, "")) for slot, (key, given) in slots if not is_set(inputs, slot)}
        if outputs and attrs.get("size") != list(tensors[outputs[0]].shape):
            attrs.pop("size", None)  # An input overrides it.
    elif kind == "CONSTANT" and outputs:
        value = _value(properties.get("weights", ""), tensors[outputs[0]])
        # The root's own parameters are RoPE's tables, which nobody counts among a model's.
        if name.module and (_PARAMETER_CALL in node.name or math.prod(tensors[outputs[0]].shape) > _MAX_VALUES):
            parameter, value = parameters.next_in(name.module), None
    return Layer(node.name, kind, "", inputs, outputs, attrs, plugin, parameter, value)


def _plain(text: str) -> Any:
    if match := _ENUM_MEMBER.fullmatch(text):
        return match[1]
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if _INTEGER.fullmatch(text) else float(text)
    except ValueError:
        return text


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in _INTEGER.findall(text)]


def _shuffle(properties: dict[str, str], inputs: tuple[int | None, ...], before: int, after: int) -> dict[str, Any]:
    attrs = {}
    for key, rank in (("first_transpose", before), ("second_transpose", after)):
        order = _integers(properties.get(key, ""))[:rank]
        if order != sorted(order):
            attrs[key] = order
    if not is_set(inputs, 1) and len(dims := _integers(properties.get("reshape_dims", ""))) == after > 0:
        attrs["reshape_dims"] = dims
    return attrs


def _value(summary: str, tensor: Tensor) -> tuple[Any, ...] | None:
    """A constant's summary prints its first and its last five elements, as floats."""
    count, match = math.prod(tensor.shape), _ENDS.search(summary)
    if match is None or count > _MAX_VALUES:
        return None
    first, last = match[1].split(), match[2].split()
    words = first + (last[len(first) - count :] if count > len(first) else [])
    try:
        numbers = [float(word) for word in words]
        return tuple(map(int, numbers) if "int" in tensor.dtype or tensor.dtype == "bool" else numbers)
    except (ValueError, OverflowError):
        return None


def _modules(network: Network) -> list[str | None]:
    """A graph rewrite's layer has no module in its name. It takes that of the layer which it replaces."""
    modules = [parse_name(layer.name).module for layer in network.layers]
    producers = find_producers(network)
    replaced = {
        (layer.op, producers[layer.inputs[0]]): module
        for layer, module in zip(network.layers, modules, strict=True)
        if module is not None and layer.plugin and layer.inputs and layer.inputs[0] is not None
    }
    for index, layer in enumerate(network.layers):
        source = producers[layer.inputs[0]] if layer.inputs and layer.inputs[0] is not None else NO_LAYER
        if modules[index] is None and source != NO_LAYER:
            modules[index] = replaced.get((layer.op, source))
    return modules
