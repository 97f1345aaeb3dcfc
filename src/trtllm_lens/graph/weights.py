"""The weights: their bytes as stored, and the parameters that they stand for."""

from __future__ import annotations

import math
import re

from msgspec import Struct

from trtllm_lens.dtypes import DTYPE_BITS, byte_size
from trtllm_lens.graph.network import DYNAMIC, Layer, Network
from trtllm_lens.ops import OperandRole, OpKind, fields_of, operands_of, operator_of

# Tables that are computed, not learned, and what quantization adds. A model card counts neither.
_NOT_LEARNED = re.compile(
    r"rotary|rope_|inv_freq|embed_positions|alibi|log_?n_scaling|scaling_factor|^kv_.*scale$|per_channel_scale"
    r"|(act|quant|block|global|weight|input)_scale$|^(zero|alpha|clamp_val|smoother|scale_to_int)$"
)
_NOT_LEARNED_IN_PYTORCH = re.compile(rf"{_NOT_LEARNED.pattern}|scal(e|ing)|alpha|quant$|^swiglu_|weight_zeros")
# PyTorch cannot compute with FP4, so TensorRT-LLM holds such weights in these types.
_HOLDS_FP4 = frozenset({"uint8", "int64", "fp4x2"})


class Weight(Struct, frozen=True, gc=False):
    """`packed_bits` is the width of a value where several share one element of the tensor's type, else None.

    `packed_type` is then the type of those values, such as `int4`.
    """

    name: str
    tensor: int
    bytes: int
    parameters: int
    packed_bits: int | None = None
    packed_type: str | None = None


def find_weights(network: Network, order: list[int], origins: list[int]) -> dict[int, Weight]:
    """The weights that these layers use. Where no constant has a parameter's name, the large ones are the weights."""
    layers = [network.layers[index] for index in order]
    constants = [layer for layer in layers if layer.type == "CONSTANT" and layer.outputs]
    names = {layer.outputs[0]: layer.parameter for layer in constants if layer.parameter}
    names |= {entry.tensor: entry.parameter for entry in network.inputs if entry.parameter}
    if not names:
        names = {layer.outputs[0]: layer.name for layer in constants if layer.value is None}

    packing: dict[int, str] = {}
    for layer in layers:
        if layer.plugin and (bits := fields_of(layer).packed_bits):
            packing.update({origins[tensor]: f"int{bits}" for tensor in layer.inputs if tensor is not None})
        elif network.conventions.packs_in_bytes and operator_of(layer).kind in (OpKind.GEMM, OpKind.EXPERTS):
            bits = fields_of(layer).packed_bits
            for tensor in (origins[operand] for operand in operands_of(layer, OperandRole.WEIGHT)):
                if network.tensors[tensor].dtype in _HOLDS_FP4 or bits:
                    packing[tensor] = "fp4" if network.tensors[tensor].dtype in _HOLDS_FP4 else f"int{bits}"
    not_learned = _NOT_LEARNED_IN_PYTORCH if network.conventions.packs_in_bytes else _NOT_LEARNED

    weights = {}
    learned: dict[str, bool] = {}
    for tensor, name in names.items():
        dtype, shape = network.tensors[tensor].dtype, network.tensors[tensor].shape
        if DYNAMIC in shape:
            continue
        leaf = name.rpartition(".")[2]
        if leaf not in learned:
            learned[leaf] = not not_learned.search(leaf)
        packed = packing.get(tensor) if learned[leaf] and leaf != "bias" else None
        if packed and DTYPE_BITS[packed] >= DTYPE_BITS[dtype]:
            packed = None
        bits = DTYPE_BITS[packed] if packed else None
        count = math.prod(shape) * (DTYPE_BITS[dtype] // bits if bits else 1)
        weights[tensor] = Weight(name, tensor, byte_size(dtype, shape), count if learned[leaf] else 0, bits, packed)
    return weights


def held_weights(layer: Layer) -> list[tuple[str, str, int]]:
    """The name, type and length of each weight that a layer holds itself, as a convolution may."""
    held = layer.attrs.get("weights")
    if not isinstance(held, dict):
        return []
    entries = [(name, str(e.get("dtype")), e.get("count")) for name, e in held.items() if isinstance(e, dict)]
    return [(name, dtype, count) for name, dtype, count in entries if dtype in DTYPE_BITS and isinstance(count, int)]
