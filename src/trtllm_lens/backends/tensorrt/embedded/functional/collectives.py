"""The plugins through which ranks exchange tensors: the tensor-parallel ones, unless another group is named.

All run in the NCCL plugin's type, which is the model's.
"""

from __future__ import annotations

from enum import Enum, auto

from msgspec import Struct

from trtllm_lens.backends.tensorrt.embedded.functional.shapes import along, concat, shape_of, window
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.places import Place
from trtllm_lens.dtypes import TYPE_IDS


class FusionOp(Enum):
    """What the all-reduce kernel does with the sum. The release gives each its number."""

    NONE = auto()
    RESIDUAL_RMS_NORM = auto()
    LAST_PROCESS_FOR_UB = auto()
    RESIDUAL_RMS_PREPOST_NORM = auto()
    RESIDUAL_RMS_NORM_QUANT_FP8 = auto()


class ReduceFusion(Struct, frozen=True):
    """The work that follows an all-reduce. With `op` NONE it is not done, but the plugin's fields still record it."""

    op: FusionOp = FusionOp.NONE
    residual: Value | None = None
    norm_weight: Value | None = None
    epsilon: float = 1e-6
    bias: Value | None = None
    pre_residual_norm_weight: Value | None = None
    scale: Value | None = None


NO_FUSION = ReduceFusion()


def all_reduce(x: Value, fusion: ReduceFusion = NO_FUSION) -> list[Value]:
    """The sum over the ranks; with a fusion, the normalized sum and the new residual."""
    net = x.net
    net.all_reduce_count += 1
    user_buffer = net.plugins.user_buffer
    fields = {
        "group": Place.TP_GROUP,
        "type_id": TYPE_IDS[net.plugins.dtype],
        "strategy": net.release.all_reduce_strategies.index("UB" if user_buffer else "AUTO"),
        **({"config": 0} if net.release.traits.all_reduce_takes_config else {}),
        "fusion_op": net.release.all_reduce_fusions.index(fusion.op.name),
        "eps": fusion.epsilon,
        "affine": int(fusion.norm_weight is not None),
        "bias": int(fusion.bias is not None),
        "scale": int(fusion.scale is not None),
    }
    if user_buffer:  # The runtime registers its buffers by binding them to these outputs.
        net.mark_output(x, f"allreduce_ub_0_{net.all_reduce_count}")
    inputs = [x.cast(net.plugins.dtype), None if user_buffer else net.inputs["all_reduce_workspace"]]
    if fusion.op is FusionOp.NONE:
        return [net.plugin("AllReduce", fields, inputs)[0].cast(x.dtype)]

    inputs += [fusion.bias, fusion.residual, fusion.norm_weight, fusion.pre_residual_norm_weight, fusion.scale]
    normalized, residual = net.plugin("AllReduce", fields, inputs)
    residual = residual.cast(x.dtype)
    quantized = user_buffer and fusion.scale is not None
    if user_buffer:
        net.mark_output(normalized if quantized else residual, f"allreduce_ub_1_{net.all_reduce_count}")
    return [normalized if quantized else normalized.cast(x.dtype), residual]


def gemm_all_reduce(x: Value, weight: Value, dtype: str, alpha: Value | None = None) -> Value:
    """The sum over the ranks of `x` times the transposed `weight`, as one kernel. FP4 comes with its scales."""
    net = x.net
    scales = [operand.scales for operand in (x, weight) if isinstance(operand, Scaled)]
    fields = {
        "type_a": TYPE_IDS[x.dtype],
        "type_b": TYPE_IDS[weight.dtype],
        "type_d": TYPE_IDS[dtype],
        "transa": 0,
        "transb": 1,
        "group": Place.TP_GROUP,
        "has_sfa": int(isinstance(x, Scaled)),
        "has_sfb": int(isinstance(weight, Scaled)),
        "alpha_is_ptr": int(alpha is not None),
        "alpha": 1.0,
    }
    outputs = net.plugin("GemmAllReduce", fields, [x, weight, *scales, alpha])
    # The runtime binds one buffer to all three: by its unicast address, its multicast address and its peers'.
    for output, address in zip(outputs, ("uc", "mc", "ipc"), strict=True):
        net.mark_output(output, f"gemm_allreduce_{address}_out_{net.gemm_all_reduce_count}")
    net.gemm_all_reduce_count += 1
    return outputs[0]


def all_gather(x: Value, group: Place = Place.TP_GROUP) -> Value:
    """Every rank's tensor, joined along the first axis."""
    return _exchange("AllGather", x, {"group": group})


def all_gather_along(x: Value, ranks: int, axis: int) -> Value:
    """Every rank's tensor, joined along a later axis. The plugin stacks rows, so they are cut apart again."""
    stacked = all_gather(x)
    share = shape_of(x)
    starts = (share * x.net.literal(along(x, 0, index), "int64") for index in range(ranks))
    return concat([window(stacked, start, share) for start in starts], axis)


def reduce_scatter(x: Value) -> Value:
    return _exchange("ReduceScatter", x, {"group": Place.TP_GROUP})


def send(x: Value) -> Value:
    return _exchange("Send", x, {"tgt_rank": Place.NEXT_STAGE})


def receive(x: Value) -> Value:
    return _exchange("Recv", x, {"src_rank": Place.PREVIOUS_STAGE})


def _exchange(plugin: str, x: Value, peers: dict[str, Place]) -> Value:
    dtype = x.net.plugins.dtype
    return x.net.plugin(plugin, peers | {"type_id": TYPE_IDS[dtype]}, [x.cast(dtype)])[0].cast(x.dtype)
