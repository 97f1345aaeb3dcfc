"""The fields of onnx.proto that we read. Protobuf keeps the others as they are.

The onnx package has the whole schema, but takes longer to import than a model takes to draw.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each message, each field's number and type. A star marks a repeated field.
MESSAGES = {
    "Model": {"ir_version": (1, "int64"), "producer_name": (2, "string"), "graph": (7, "Graph")},
    "Graph": {
        "node": (1, "*Node"),
        "name": (2, "string"),
        "initializer": (5, "*Tensor"),
        "input": (11, "*Value"),
        "output": (12, "*Value"),
        "value_info": (13, "*Value"),
    },
    "Node": {
        "input": (1, "*string"),
        "output": (2, "*string"),
        "name": (3, "string"),
        "op_type": (4, "string"),
        "attribute": (5, "*Attribute"),
        "domain": (7, "string"),
        "metadata_props": (9, "*Entry"),
    },
    "Attribute": {"name": (1, "string"), "s": (4, "bytes"), "t": (5, "Tensor"), "g": (6, "Graph")},
    "Tensor": {
        "dims": (1, "*int64"),
        "data_type": (2, "int32"),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
        "external_data": (13, "*Entry"),
        "data_location": (14, "int32"),
    },
    "Entry": {"key": (1, "string"), "value": (2, "string")},
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "*Dimension")},
    "Dimension": {"dim_value": (1, "int64"), "dim_param": (2, "string")},
}
EXTERNAL = 1  # A tensor's data_location.


def _model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelled) in fields.items():
            kind = spelled.removeprefix("*")
            label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
            if kind in MESSAGES:
                message.field.add(name=name, number=number, label=label, type=field.TYPE_MESSAGE, type_name=kind)
            else:
                message.field.add(name=name, number=number, label=label, type=field.Type.Value(f"TYPE_{kind.upper()}"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


ModelProto = _model_class()


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph, then the branches and loop bodies within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def entries(pairs: Any) -> dict[str, str]:
    """A node's metadata, or where a tensor's data lies."""
    return {pair.key: pair.value for pair in pairs}
