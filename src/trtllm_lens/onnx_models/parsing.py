"""An ONNX model through TensorRT's own parser, then the walk."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.placement import place_layers
from trtllm_lens.onnx_models.modules import NodeModules, find_modules
from trtllm_lens.onnx_models.schema import graphs_in
from trtllm_lens.onnx_models.weights import Initializers
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.printable import printable
from trtllm_lens.trt.runtime import logger, tensorrt
from trtllm_lens.trt.side_table import SideTable
from trtllm_lens.trt.walk import walk

_NODE = re.compile(r"\[ONNX Layer: (.*)\]", re.DOTALL)
# What an error says of the parser's source code and of the missing GPU driver.
_NOISE = re.compile(
    r"Assertion failed: .*?: |Invalid Node - .*|.*catchCudaError.*|\S+: Error Code \d+: | In \S+ at /\S+:\d+"
)
_MAX_FAULTS = 8


def parse(model: Any, path: Path) -> Network:
    """The model is changed on the way."""
    trt = tensorrt()
    initializers = Initializers(model, path)
    _name_nodes(model)
    trt.init_libnvinfer_plugins(logger(trt), "")  # The parser maps some operators to the standard plugins.
    builder = trt.Builder(logger(trt))
    definition = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(definition, logger(trt))
    if not hasattr(parser, "load_model_proto"):
        raise InputError(f"TensorRT {trt.__version__} cannot parse ONNX without its weights. Use 10.13 or later.")
    encoded = model.SerializeToString()
    if loaded := parser.load_model_proto(encoded, str(path)):
        initializers.feed(parser)
    if not loaded or parser.num_errors or not parser.parse_model_proto():
        raise _refusal(parser, model, path)

    layers = [definition.get_layer(index) for index in range(definition.num_layers)]
    nodes = [match[1] if (match := _NODE.fullmatch(layer.metadata)) else None for layer in layers]
    weights = initializers.weight_names()
    table = SideTable(
        name=path.stem,
        source=f"{path.name}, as the ONNX parser of {trt.__name__} {trt.__version__} reads it",
        frontend="onnx",
        parameters={index: layer.name for index, layer in enumerate(layers) if layer.name in weights},
    )
    try:
        network = walk(definition, table)
    except BuildError as error:
        raise InputError(printable(f"{path}: {error} Fix the model and export it again.")) from None
    return _with_modules(network, nodes, find_modules(model))


def _name_nodes(model: Any) -> None:
    """Names are optional in ONNX, and are the only way from a layer or an error back to its node."""
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if not node.name:
                node.name = f"node_of_{node.output[0] if node.output else node.op_type}"  # As the parser would.


def _with_modules(network: Network, nodes: list[str | None], modules: NodeModules) -> Network:
    layers, known = [], []
    _adopt_helpers(network, nodes)
    for layer, node in zip(network.layers, nodes, strict=True):
        outputs = [network.tensors[tensor].name for tensor in layer.outputs]
        by_output = next((modules.by_output[name] for name in outputs if name in modules.by_output), None)
        known.append(modules.by_node.get(node or "") if by_output is None else by_output)
        # The parser numbers a node's further layers, and /Add_1 is as likely to be the name of another node.
        layers.append(layer if node in (None, layer.name) else replace(layer, name=f"{node} [{layer.name}]"))
    return place_layers(replace(network, layers=tuple(layers)), known, modules.classes)


def _adopt_helpers(network: Network, nodes: list[str | None]) -> None:
    """The parser does not say whose its casts and reshapes are. It adds them just before the layer that needs them."""
    first_reader: dict[int | None, str | None] = {}
    for index, layer in reversed(list(enumerate(network.layers))):
        if nodes[index] is None and operator_of(layer).kind is not OpKind.CONSTANT and layer.outputs:
            nodes[index] = first_reader.get(layer.outputs[0])
        first_reader.update(dict.fromkeys(layer.inputs, nodes[index]))


def _refusal(parser: Any, model: Any, path: Path) -> InputError:
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    logged = logger(tensorrt()).take_errors()
    domains = {node.op_type: node.domain for graph in graphs_in(model.graph) for node in graph.node}
    faults: dict[tuple[str, str], str] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for error in errors:
        operator = error.node_operator()
        known = not operator or parser.supports_operator(operator)
        fault = (operator, " ".join(_NOISE.sub("", error.desc()).split()) if known else "")
        faults.setdefault(fault, error.node_name())
        counts[fault] += 1
    lines = []
    for (operator, reason), node in list(faults.items())[:_MAX_FAULTS]:
        others = counts[operator, reason] - 1
        where = f"node {node}" + (f" and {others} more" if others else "")
        if not operator:
            lines.append(reason)
        elif reason:
            lines.append(f"{operator}, in {where}: {reason}")
        else:
            qualified = f"{domains.get(operator, '')}.{operator}".lstrip(".")
            lines.append(f"The operator {qualified} is not known, in {where}.")
    if len(faults) > _MAX_FAULTS:
        lines.append(f"And {len(faults) - _MAX_FAULTS} more kinds of fault.")
    fix = "Export the model with the standard operators and types that TensorRT supports."
    return InputError("\n".join(map(printable, [f"TensorRT's parser refuses {path}:", *(lines or logged[:1]), fix])))
