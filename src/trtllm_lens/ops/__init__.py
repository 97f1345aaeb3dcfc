"""What each operator means, said once: TensorRT's layer types, TensorRT-LLM's plugins and PyTorch's operators.

Code elsewhere asks `operator_of(layer)` for a kind or a trait, and `fields_of(layer)` for a typed field. It never
matches a name. docs/contributing.md shows how to add one.
"""

from __future__ import annotations

from trtllm_lens.ops import layers, words
from trtllm_lens.ops.description import Applied, Dialect, OperandRole, Operator, OpKind, Spec
from trtllm_lens.ops.fields import FieldError, Fields
from trtllm_lens.ops.plugins import attention, collectives, gemms, quantizers, sequences, speculation
from trtllm_lens.ops.torch import attention as torch_attention
from trtllm_lens.ops.torch import collectives as torch_collectives
from trtllm_lens.ops.torch import definitions, experts, pointwise
from trtllm_lens.ops.torch import gemms as torch_gemms
from trtllm_lens.ops.torch import sequences as torch_sequences
from trtllm_lens.ops.torch.aten import aten_operator
from trtllm_lens.ops.torch.calls import role_by_name
from trtllm_lens.releases import FIRST_RELEASE, Release

__all__ = [
    "OPERATORS",
    "UNKNOWN_OPERATOR",
    "Dialect",
    "FieldError",
    "Fields",
    "OpKind",
    "OperandRole",
    "Operator",
    "Spec",
    "fields_of",
    "is_custom",
    "likely_kind",
    "operands_of",
    "operator_named",
    "operator_of",
    "role_of",
    "steps_of",
    "summary_of",
    "word_of",
]

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for module in (
        *(layers, attention, collectives, gemms, quantizers, sequences, speculation),
        *(torch_attention, torch_collectives, torch_gemms, experts, pointwise, torch_sequences, definitions),
    )
    for operator in module.OPERATORS
}
UNKNOWN_OPERATOR = Operator("", Dialect.UNKNOWN, OpKind.UNKNOWN)


def operator_named(name: str) -> Operator:
    """The operator that `Layer.op` names, or `UNKNOWN_OPERATOR`."""
    return OPERATORS.get(name) or aten_operator(name) or UNKNOWN_OPERATOR


def operator_of(layer: Applied) -> Operator:
    """What a layer does, or `UNKNOWN_OPERATOR`."""
    if layer.plugin is None:
        return OPERATORS.get(layer.type) or operator_named(layer.type)
    operator = OPERATORS.get(layer.plugin.type, UNKNOWN_OPERATOR)
    return operator if operator.dialect is Dialect.PLUGIN else UNKNOWN_OPERATOR


def is_custom(layer: Applied) -> bool:
    """Whether it is a plugin, or an operator that is added to PyTorch's own."""
    return layer.plugin is not None or (bool(layer.arguments) and aten_operator(layer.type) is None)


def likely_kind(name: str) -> OpKind:
    """The kind of the operator that `Layer.op` names, or else a guess from the name. It is for pictures, not sums."""
    operator = operator_named(name)
    return words.hinted_kind(name) if operator is UNKNOWN_OPERATOR else operator.kind


def fields_of(layer: Applied, release: Release = FIRST_RELEASE) -> Fields:
    """A plugin's fields or any other layer's attributes, in the operator's own subclass of `Fields`."""
    return operator_of(layer).fields(layer.plugin.fields if layer.plugin else layer.attrs, release, layer.arguments)


def role_of(layer: Applied, position: int) -> OperandRole:
    """What the input at this position is: by its name in a recorded call, and otherwise by the position."""
    operator = operator_of(layer)
    if not layer.arguments:
        return operator.role(position)
    return operator.roles.get(layer.arguments[position]) or role_by_name(layer.arguments[position])


def operands_of(layer: Applied, role: OperandRole) -> list[int]:
    """The tensors that a layer takes in this role."""
    return [t for position, t in enumerate(layer.inputs) if t is not None and role_of(layer, position) is role]


def steps_of(layer: Applied) -> str:
    """Such as `all-reduce + residual + norm`, or nothing for a layer that does one thing."""
    return operator_of(layer).steps or fields_of(layer).steps


def word_of(layer: Applied) -> str:
    """What a layer does: `multiply`, `cast to float32`, `AllReduce`."""
    if layer.plugin:
        return str(layer.plugin.type)
    if isinstance(kernel := layer.attrs.get("kernel"), str) and kernel:  # A layer of a built engine.
        return kernel
    operator = operator_of(layer)
    if operator is UNKNOWN_OPERATOR and layer.arguments:
        return layer.type
    return fields_of(layer).word or operator.word or layer.type.lower().replace("_", " ") or "layer"


def summary_of(layer: Applied) -> str:
    """Such as `8 heads of 128, 1 KV, FMHA`."""
    return words.summary(layer.plugin.fields) if layer.plugin else fields_of(layer).summary
