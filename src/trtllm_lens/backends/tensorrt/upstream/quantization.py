"""A release takes some algorithms that it has no layers for, and builds an unquantized network without a word."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.never_built import OTHER_ALGORITHM, WAY_FORWARD
from trtllm_lens.dtypes import DTYPES
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Network
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.releases import Release


def algorithms(model: Mapping[str, Any], by_layer: Mapping[str, Any] | None) -> list[str]:
    """Those that a checkpoint's config asks for, and its file of each layer's own."""
    layers = (by_layer or {}).get("quantized_layers")
    groups = [model.get("quantization"), *(layers.values() if isinstance(layers, dict) else ())]
    return [str(group["quant_algo"]).upper() for group in groups if isinstance(group, dict) and group.get("quant_algo")]


def refuse_unquantized(algo: str, origin: str, release: Release) -> Unsupported:
    return Unsupported(
        f"{origin}: {release} takes quant_algo {algo}, and then builds this model unquantized without saying so. "
        f"{WAY_FORWARD} {OTHER_ALGORITHM}"
    )


def require_quantized(network: Network, origin: str, release: Release) -> None:
    """Where the config quantizes every block, some weight or layer has to show it."""
    quantization = (network.model_config or {}).get("quantization") or {}
    algo = quantization.get("quant_algo")
    spares_blocks = any("layers" in name or name == "*" for name in quantization.get("exclude_modules") or ())
    spares_blocks |= bool(quantization.get("use_meta_recipe"))  # It spares the first and the last: maybe a whole stage.
    if algo in (None, "NO_QUANT", "MIXED_PRECISION") or spares_blocks:
        return
    for layer in network.layers:
        operator = operator_of(layer)
        if operator.dequantizes or operator.kind in (OpKind.QUANTIZE, OpKind.DEQUANTIZE, OpKind.UNKNOWN):
            return
        if layer.parameter and DTYPES[network.tensors[layer.outputs[0]].dtype].bits <= 8:
            return
    raise refuse_unquantized(algo, origin, release)
