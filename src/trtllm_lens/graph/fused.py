"""The steps that one fused layer stands for. The pictures and the table of fusions both word them from here."""

from __future__ import annotations

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import leaf
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import OpKind, likely_kind, operator_of, steps_of, word_of

QKV = "Q + K + V"
LATENT_QKV = "latent Q + latent KV"
GATE_UP = "gate + up"

_MODULES = {
    **dict.fromkeys(("qkv", "query_key_value", "qkv_proj"), QKV),
    **dict.fromkeys(("fused_fc", "gate_up_proj"), GATE_UP),
    "fused_a": LATENT_QKV,
}
# A bias, a LoRA term and a cast may lie between a GEMM and the split, and a spelled-out GELU is a dozen layers.
_STEPS_TO_SPLIT = 6
_STEPS_TO_PRODUCT = 24


def fused_steps(facts: Facts, layer: Layer) -> str:
    """Such as `all-reduce + residual + norm`, or nothing for a layer that does one thing."""
    if quantizes_result(facts, layer):
        return f"{steps_of(layer) or word_of(layer)} + quantize"
    if (steps := steps_of(layer)) or likely_kind(layer.op) is not OpKind.GEMM:
        return steps
    return _MODULES.get(leaf(layer.module)) or (GATE_UP if _is_gated(facts, layer) else "")


def quantizes_result(facts: Facts, layer: Layer) -> bool:
    """For an operator whose arguments do not tell: attention is handed a scale also where it writes bfloat16."""
    results = (facts.network.tensors[tensor].dtype for tensor in layer.outputs[:1])
    return operator_of(layer).may_quantize and any(DTYPE_BITS[dtype] <= 8 for dtype in results)


def readers(facts: Facts, layer: Layer) -> list[Layer]:
    """The layers that read a layer's values, and not just its shape."""
    layers, roles = facts.network.layers, facts.roles
    found = dict.fromkeys(index for tensor in layer.outputs for index in facts.consumers[tensor])
    return [layers[index] for index in found if roles[index] is not Role.SHAPE]


def _is_boundary(layer: Layer) -> bool:
    return layer.plugin is not None or operator_of(layer).kind is OpKind.GEMM


def _is_gated(facts: Facts, layer: Layer) -> bool:
    """Whether a result is cut in two, and the halves are multiplied once one has been through an activation."""
    users = readers(facts, layer)
    for _ in range(_STEPS_TO_SPLIT):
        if len(users) != 1 or _is_boundary(users[0]):
            break
        users = readers(facts, users[0])
    if [operator_of(user).kind for user in users] != [OpKind.SLICE] * 2:
        return False
    first, second = (_steps_after(facts, half) for half in users)
    return any(word_of(step) == "multiply" for tensors, step in first.items() if tensors in second)


def _steps_after(facts: Facts, start: Layer) -> dict[tuple[int, ...], Layer]:
    """The first native layers that follow, up to the next GEMM, by their outputs."""
    found: dict[tuple[int, ...], Layer] = {}
    pending = [start]
    while pending and len(found) < _STEPS_TO_PRODUCT:
        for user in readers(facts, pending.pop(0)):
            if not (_is_boundary(user) or user.outputs in found):
                found[user.outputs] = user
                pending.append(user)
    return found
