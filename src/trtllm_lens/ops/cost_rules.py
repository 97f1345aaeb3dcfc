"""The kernels of one call and their sizes, by its operator's kind. See docs/time.md."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops import operator_named
from trtllm_lens.ops.cost import Argument, Cost, Invocation, NoCost, Workload
from trtllm_lens.ops.cost_kernels import (
    ACTIVATION_BYTES,
    ALL_REDUCE,
    ALL_TO_ALL,
    GATHER_OR_SCATTER,
    ExpertShare,
    Operands,
    attention_work,
    collective_work,
    elementwise_work,
    experts_work,
    gemm_work,
    recurrence_work,
)
from trtllm_lens.ops.description import OperandRole, OpKind
from trtllm_lens.ops.fields import Attending, FieldError, indexer_heads

_NVFP4_BITS = 4.5  # With a value's share of its scale.


def cost_of(call: Invocation, workload: Workload) -> Cost:
    """Raises `NoCost` where the operator, a field or a size is not known."""
    try:
        return _RULES.get(operator_named(call.op).kind, traffic)(call, workload)
    except (FieldError, IndexError, ZeroDivisionError) as error:
        raise NoCost(str(error)) from error


def traffic(call: Invocation, workload: Workload) -> Cost:
    """It reads and writes each of its tensors once, and its arithmetic takes no time beside that."""
    return Cost((elementwise_work(_bytes(workload, *call.inputs, *call.outputs)),))


def _bytes(workload: Workload, *arguments: Argument) -> float:
    return sum(argument.bytes(workload) for argument in arguments)


def _unknown(call: Invocation, workload: Workload) -> Cost:
    raise NoCost("there is no rule for it")


def _gather(call: Invocation, workload: Workload) -> Cost:
    """It reads only what it gives."""
    return Cost((elementwise_work(2 * _bytes(workload, *call.outputs)),))


def _matrices(call: Invocation, rank: int) -> list[Argument]:
    """The weights that it multiplies by, and not their scales or biases."""
    weights = [argument for argument in call.inputs if argument.is_weight and len(argument.dims) >= rank]
    if named := [weight for weight in weights if weight.role is OperandRole.WEIGHT]:
        return named
    sizes = [weight.bytes(Workload(generating=1)) for weight in weights]
    return [weight for weight, size in zip(weights, sizes, strict=True) if 3 * size >= max(sizes)]


def product_type(data: str, stored: str, algo: str) -> str:
    """A kernel with FP8 or FP4 weights quantizes its data to match. Integer weights are widened to the data's type."""
    if stored.startswith("fp4"):
        return "mxfp4" if "mxfp4" in algo else "fp8" if data == "fp8" or "fp8" in algo else "fp4"
    if stored.startswith("fp8") or ((data == "fp8" or "w4a8" in algo) and DTYPE_BITS[stored] <= 8):
        return "fp8"
    return data


def _operands(call: Invocation, data: Argument, weight: Argument) -> Operands:
    algo = operator_named(call.op).precision or call.fields.precision or call.around.quant_algo.lower()
    if bits := call.fields.activation_bits:
        arithmetic = {4: "fp4", 8: "int8" if weight.dtype == "int8" else "fp8"}.get(bits, "float16")
    else:
        found = product_type(data.dtype, weight.value_type, algo)
        arithmetic = found if found in ("mxfp4", "fp4", "fp8", "int8", "float32") else "float16"
    return Operands(arithmetic, DTYPE_BITS.get(weight.value_type, 16), has_blocks="block" in algo)


def _product(call: Invocation, workload: Workload) -> Cost:
    data = next((a for a in call.taking(OperandRole.DATA) if not a.is_weight), call.inputs[0])
    *rows, columns = call.outputs[0].shape(workload) or (1,)
    if weights := _matrices(call, 2):
        weight = weights[0]
        per_row = math.prod(weight.shape(workload)[-2:]) * weight.packing
    else:
        weight = (call.taking(OperandRole.WEIGHT) or [data])[0]
        per_row = columns * data.shape(workload)[-2 if call.fields.transposes_data else -1]
    operands, share, result = _operands(call, data, weight), call.around.share, call.outputs[0].bytes(workload)
    work = gemm_work(
        operands,
        rows=math.prod(rows),
        columns=columns / share,
        depth=per_row / columns,
        weights=(_bytes(workload, *call.inputs) - data.bytes(workload)) / share,
        data=data.bytes(workload),
        result=result / share,
        quantizes=operands.is_narrow and DTYPE_BITS[data.dtype] >= 16,
    )
    if not operator_named(call.op).collective:
        return Cost((work,))
    ranks = _ranks(call)
    sent = _SHARES[OpKind.ALL_REDUCE](len(ranks)) * result
    return Cost((work, collective_work(ALL_REDUCE, len(ranks), sent)._replace(starts=0)), ranks)


def _convolution(call: Invocation, workload: Workload) -> Cost:
    """Each value of the result sums over one filter."""
    filters = [math.prod(a.shape(workload)[1:]) for a in call.inputs if a.is_weight and len(a.dims) > 1]
    if not filters:
        raise NoCost("its filter is not known")
    work = elementwise_work(_bytes(workload, *call.inputs, *call.outputs))
    return Cost((work._replace(flops=2 * math.prod(call.outputs[0].shape(workload)) * filters[0]),))


def _experts(call: Invocation, workload: Workload) -> Cost:
    weights = _matrices(call, 3)
    total, top_k = call.fields.choice_of_experts or (call.around.experts, call.around.top_k)
    if not (weights and total and top_k):
        raise NoCost("its experts are not known")
    held = weights[0].shape(workload)[0]
    values = sum(math.prod(weight.shape(workload)[1:]) * weight.packing for weight in weights)
    stored = _bytes(workload, *(argument for argument in call.inputs if argument.is_weight))
    hidden = call.around.width or weights[-1].shape(workload)[1]
    share = ExpertShare(held, total, top_k, hidden, values, stored / held, call.around.balances_experts)
    tokens = workload.tokens * call.around.sources
    work = experts_work(_operands(call, call.inputs[0], weights[0]), call.around.expert_backend, share, tokens)
    if len(weights) == 1:  # A recording may hold a call for each of the two products.
        work = work._replace(starts=0.5, pieces=work.pieces / 2)
    return Cost((work,))


def _attention(call: Invocation, workload: Workload) -> Cost:
    return Cost(attention_work(call.fields.attending or _heads_by_shape(call, workload), workload))


def _heads_by_shape(call: Invocation, workload: Workload) -> Attending:
    """From queries, keys and values of [batch, heads, tokens, size], or an indexer's queries of [..., heads, size]."""
    shapes = [argument.shape(workload) for argument in call.taking(OperandRole.DATA)]
    if operator_named(call.op).indexes and shapes:
        return indexer_heads(shapes[0][-2], shapes[0][-1], keeps=1)  # Only a later call says how many are kept.
    if len(shapes) < 3 or any(len(shape) != 4 for shape in shapes[:3]):
        raise NoCost("its heads are not known")
    query, key, value = shapes[:3]
    return Attending(query[1], query[3], value[3], key[1] * (key[3] + value[3]) * ACTIVATION_BYTES)


def _recurrence(call: Invocation, workload: Workload) -> Cost:
    if not call.around.state_bytes:
        return traffic(call, workload)
    per_token = traffic(call, workload).memory_bytes / workload.tokens
    is_delta_rule = "delta" in operator_named(call.op).word
    return Cost(recurrence_work(is_delta_rule, call.around.state_bytes, per_token, workload))


def _ranks(call: Invocation) -> tuple[int, ...]:
    ranks = call.fields.peers(call.around.rank) or call.around.group
    if not ranks:
        raise NoCost("its ranks are not known")
    return tuple(ranks)


# What each of so many ranks sends, as a multiple of its input. A transfer is counted at its sender.
_SHARES: dict[OpKind, Callable[[int], float]] = {
    OpKind.ALL_REDUCE: lambda ranks: 2 * (ranks - 1) / ranks,
    OpKind.ALL_GATHER: lambda ranks: ranks - 1,
    OpKind.REDUCE_SCATTER: lambda ranks: (ranks - 1) / ranks,
    OpKind.ALL_TO_ALL: lambda ranks: (ranks - 1) / ranks,
    OpKind.SEND: lambda ranks: 1,
}


def _exchange(call: Invocation, workload: Workload) -> Cost:
    kind, ranks = operator_named(call.op).kind, _ranks(call)
    sent = call.taking(OperandRole.DATA) or call.inputs[:1]
    payload = _bytes(workload, *(sent[:1] if kind is OpKind.ALL_REDUCE else sent))  # A residual stays where it is.
    if kind is OpKind.ALL_TO_ALL and (top_k := call.fields.given("top_k")):
        payload = min(top_k, len(ranks)) * _routed_bytes(call, workload)
    name = {OpKind.ALL_REDUCE: ALL_REDUCE, OpKind.ALL_TO_ALL: ALL_TO_ALL}.get(kind, GATHER_OR_SCATTER)
    return Cost((collective_work(name, len(ranks), _SHARES[kind](len(ranks)) * payload),), ranks)


def _routed_bytes(call: Invocation, workload: Workload) -> float:
    """A rank's own tokens on the way to their experts, or back. NVFP4 experts are sent quantized ones."""
    sent, received = call.inputs[0].bytes(workload), call.outputs[0].bytes(workload)
    if sent < received and "NVFP4" in call.around.quant_algo:
        return sent * _NVFP4_BITS / DTYPE_BITS[call.inputs[0].dtype]
    return min(sent, received)


def _other(call: Invocation, workload: Workload) -> Cost:
    return (_unknown if operator_named(call.op).collective else traffic)(call, workload)


_RULES: dict[OpKind, Callable[[Invocation, Workload], Cost]] = {
    OpKind.GEMM: _product,
    OpKind.CONVOLUTION: _convolution,
    OpKind.EXPERTS: _experts,
    OpKind.ATTENTION: _attention,
    OpKind.RECURRENCE: _recurrence,
    OpKind.OTHER: _other,
    **dict.fromkeys((OpKind.GATHER, OpKind.SLICE), _gather),
    **dict.fromkeys(_SHARES, _exchange),
    # The adapters' ranks are given at run time, and an einsum's work depends on the order that is chosen for it.
    **dict.fromkeys((OpKind.LORA, OpKind.EINSUM, OpKind.UNKNOWN), _unknown),
}
