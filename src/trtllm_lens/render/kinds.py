"""The kinds of work that a picture tells apart."""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache
from typing import Any

from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.parts import Part
from trtllm_lens.ops import OperandRole, OpKind, is_custom, likely_kind, operands_of, operator_of


class Kind(str, Enum):
    """The value is the name in the legend."""

    GEMM = "GEMM"
    ATTENTION = "attention"
    MIXER = "recurrent mixer"
    NORM = "norm"
    COMMUNICATION = "communication"
    ELEMENTWISE = "elementwise"
    OTHER = "gather, slice, other"
    SHAPE = "shape arithmetic"
    MODULE = "closed module"
    CARRY = "from the block before"
    PORT = "input, output"


_DRAWN_AS = {
    **dict.fromkeys((OpKind.GEMM, OpKind.EINSUM, OpKind.CONVOLUTION, OpKind.LORA, OpKind.EXPERTS), Kind.GEMM),
    **dict.fromkeys((OpKind.ATTENTION, OpKind.SOFTMAX), Kind.ATTENTION),
    **dict.fromkeys((OpKind.ELEMENTWISE, OpKind.CAST, OpKind.QUANTIZE, OpKind.DEQUANTIZE), Kind.ELEMENTWISE),
    **dict.fromkeys((OpKind.ACTIVATION, OpKind.ROPE), Kind.ELEMENTWISE),
    OpKind.NORM: Kind.NORM,
    OpKind.RECURRENCE: Kind.MIXER,
}
KIND_OF_PART: dict[Any, Kind] = {
    **dict.fromkeys((Part.ATTENTION, Part.LATENT_ATTENTION, Part.SPARSE_ATTENTION), Kind.ATTENTION),
    **dict.fromkeys((Part.MLP, Part.GATED_MLP, Part.EXPERTS, Part.ROUTER), Kind.GEMM),
    **dict.fromkeys((Part.ROPE, Part.ROPE_TABLES, Part.STREAMS), Kind.ELEMENTWISE),
    Part.MIXER: Kind.MIXER,
    Part.NORM: Kind.NORM,
}
_NORM_MODULE = re.compile(r"norm(_?[0-9]+|_f)?$|^ln(_\w+|[0-9]*)$", re.IGNORECASE)


def kind_of(layer: Layer) -> Kind:
    """The kind that a layer is drawn as."""
    return Kind.COMMUNICATION if operator_of(layer).collective else _DRAWN_AS.get(likely_kind(layer.op), Kind.OTHER)


def is_major(layer: Layer) -> bool:
    """Whether a layer gets a node of its own in the overview."""
    if layer.plugin or "kernel" in layer.attrs:
        return True
    return _is_major_call(layer.type, layer.arguments)


@lru_cache(maxsize=4096)
def _is_major_call(op: str, arguments: tuple[str, ...]) -> bool:
    layer = Layer("", op, "", (0,) * len(arguments), (), arguments=arguments)
    if is_custom(layer):  # A quantizer shares the node of the GEMM that it serves.
        return operator_of(layer).kind not in (OpKind.QUANTIZE, OpKind.COPY)
    if layer.arguments and operands_of(layer, OperandRole.WEIGHT):
        return True
    return kind_of(layer) not in (Kind.ELEMENTWISE, Kind.OTHER)


def is_norm_module(path: str, class_name: str) -> bool:
    """Whether a module's class, or failing that its name, says that it is a norm."""
    return bool(_NORM_MODULE.search(class_name or path.rpartition(".")[2]))
