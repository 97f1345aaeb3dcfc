"""A model's initializers: which are weights, and stand-ins for the data that was not loaded."""

from __future__ import annotations

import ctypes
import math
import mmap
from pathlib import Path
from typing import Any

from trtllm_lens.dtypes import BY_ONNX, byte_size
from trtllm_lens.errors import InputError
from trtllm_lens.onnx_models.schema import EXTERNAL, entries, graphs_in
from trtllm_lens.printable import format_bytes, printable
from trtllm_lens.trt.literals import MAX_SAVED_ELEMENTS

_INDEX_TYPES = frozenset({"int32", "int64", "bool"})
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")  # Also the endings of TensorRT's own, as TRT_FP8QuantizeLinear.
_SIZED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})
_MAX_SHAPE_BYTES = 1024
_ALIGNMENT = 16
_POSITIVE = b"\x3c"  # Repeated, it is a positive number in every floating-point type. The parser refuses a scale of 0.


class Initializers:
    """Rewrites the model so that every weight is an initializer of the main graph, and the parser can be fed."""

    def __init__(self, model: Any, path: Path) -> None:
        self._path = path
        self._graph = model.graph
        self._hoist_absent()
        self._unshare()
        nodes = [node for graph in graphs_in(self._graph) for node in graph.node]
        self._scales = {name for node in nodes if node.op_type.endswith(_QUANTIZERS) for name in node.input[1:2]}
        self._sizes = {name for node in nodes if node.op_type in _SIZED_BY_FLOATS for name in node.input}
        self._memory: list[Any] = []  # The parser keeps addresses, not data.
        for tensor in self._graph.initializer:
            if tensor.data_location == EXTERNAL and self._may_decide_shapes(tensor):
                self._load(tensor)

    def weight_names(self) -> set[str]:
        """All but the scalars and the short lists of integers, which are settings: an epsilon, an axis, a shape."""
        tensors = (tensor for graph in graphs_in(self._graph) for tensor in graph.initializer)
        return {tensor.name for tensor in tensors if self._is_weight(tensor)}

    def feed(self, parser: Any) -> None:
        """Give the parser something for each absent tensor. Pages of zeros that nobody writes take no memory."""
        sizes = {t.name: self._byte_size(t) for t in self._graph.initializer if t.data_location == EXTERNAL}
        largest = max(sizes.values(), default=0)
        slack = _ALIGNMENT * (len(sizes) + 1)  # TensorRT tells weights apart by address, so each starts a little later.
        try:
            zeros = mmap.mmap(-1, largest + slack, access=mmap.ACCESS_COPY)
            scales = bytearray(_POSITIVE) * (max((sizes.get(name, 0) for name in self._scales), default=0) + slack)
        except (OSError, OverflowError, MemoryError):
            raise InputError(
                f"{self._path} has a tensor of {format_bytes(largest)}, more than this machine can address. "
                "Check that the file is not damaged."
            ) from None
        self._memory += [zeros, scales]
        for position, (name, size) in enumerate(sizes.items()):
            start = ctypes.c_char.from_buffer(scales if name in self._scales else zeros, position * _ALIGNMENT)
            parser.load_initializer(name, ctypes.addressof(start), size)  # A failure leaves an error in the parser.

    def _is_weight(self, tensor: Any) -> bool:
        if tensor.data_location == EXTERNAL or tensor.name in self._scales:
            return True
        if self._may_decide_shapes(tensor):
            return math.prod(tensor.dims) > MAX_SAVED_ELEMENTS
        return len(tensor.dims) > 0

    def _may_decide_shapes(self, tensor: Any) -> bool:
        is_index = BY_ONNX.get(tensor.data_type) in _INDEX_TYPES
        return (is_index or tensor.name in self._sizes) and self._byte_size(tensor) <= _MAX_SHAPE_BYTES

    def _byte_size(self, tensor: Any) -> int:
        if tensor.data_type not in BY_ONNX or min(tensor.dims, default=0) < 0:
            raise InputError(
                f"{self._path}: TensorRT cannot hold the initializer {printable(tensor.name)}, of ONNX data type "
                f"{tensor.data_type} and shape {list(tensor.dims)}. Export the model with another type."
            )
        return byte_size(BY_ONNX[tensor.data_type], tensor.dims)

    def _load(self, tensor: Any) -> None:
        """Made-up values here would give made-up shapes."""
        place, size = entries(tensor.external_data), self._byte_size(tensor)
        location = Path(str(place.get("location", "")))
        data = None
        try:
            if not location.anchor and ".." not in location.parts:  # ONNX allows no other place.
                with open(self._path.parent / location, "rb") as file:
                    file.seek(int(place.get("offset", 0)))
                    data = file.read(size)
        except (OSError, ValueError, OverflowError):
            pass
        if data is None or len(data) != size:
            raise InputError(
                printable(
                    f"{self._path}: the initializer {tensor.name} may decide a shape, and its values cannot be read "
                    f"from {location}. Put that file beside the model, or export with small tensors kept inside."
                )
            )
        tensor.raw_data = data
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _hoist_absent(self) -> None:
        """The parser takes stand-ins for the main graph's initializers only, not for a branch's or a Constant's."""
        taken = {tensor.name for tensor in self._graph.initializer}

        def hoist(tensor: Any, name: str, graph: Any) -> None:
            unique = name
            while unique in taken:  # Two branches may each have a tensor of this name.
                unique += "'"
            taken.add(unique)
            hoisted = self._graph.initializer.add()
            hoisted.CopyFrom(tensor)
            hoisted.name = unique
            if unique != name:
                _rename(graph, name, unique)

        for position, graph in enumerate(list(graphs_in(self._graph))):
            for index in reversed(range(len(graph.initializer) if position else 0)):
                if graph.initializer[index].data_location == EXTERNAL:
                    hoist(graph.initializer[index], graph.initializer[index].name, graph)
                    del graph.initializer[index]
            for index, node in reversed(list(enumerate(graph.node))):
                values = [attribute.t for attribute in node.attribute if attribute.t.data_location == EXTERNAL]
                if node.op_type == "Constant" and values and node.output:
                    hoist(values[0], node.output[0], graph)
                    del graph.node[index]

    def _unshare(self) -> None:
        """PyTorch stores equal weights once and names the others with Identity nodes, which tie blocks together."""
        tensors = {tensor.name: tensor for tensor in self._graph.initializer}
        results = {value.name for value in self._graph.output}
        for index, node in reversed(list(enumerate(self._graph.node))):
            is_copy = node.op_type == "Identity" and len(node.input) == len(node.output) == 1
            if is_copy and node.input[0] in tensors and node.output[0] not in results:
                copy = self._graph.initializer.add()
                copy.CopyFrom(tensors[node.input[0]])
                copy.name = node.output[0]
                del self._graph.node[index]


def _rename(graph: Any, old: str, new: str) -> None:
    for inner in graphs_in(graph):
        for node in inner.node:
            node.input[:] = [new if name == old else name for name in node.input]
        for value in inner.output:
            value.name = new if value.name == old else value.name
