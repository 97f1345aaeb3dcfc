"""TensorRT-LLM's QuantMode, which several plugins take as a field, and which modules a config quantizes."""

from __future__ import annotations

from enum import IntFlag
from fnmatch import fnmatchcase

from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig

_EXCLUDED_BY_DEFAULT = ("*lm_head", "*router", "*vocab_embedding", "*position_embedding", "*shared_expert_gate")


class QuantMode(IntFlag):
    INT4_WEIGHTS = 1
    INT8_WEIGHTS = 2
    ACTIVATIONS = 4
    PER_CHANNEL = 8
    PER_TOKEN = 16
    PER_GROUP = 32
    INT8_KV_CACHE = 64
    FP8_KV_CACHE = 128
    FP8_QDQ = 256
    FP8_ROWWISE = 512
    NVFP4 = 4096


SMOOTH_QUANT = QuantMode.INT8_WEIGHTS | QuantMode.ACTIVATIONS
FP8_ROWWISE = QuantMode.FP8_ROWWISE | QuantMode.PER_TOKEN | QuantMode.PER_CHANNEL

MODES = {
    None: QuantMode(0),
    "NO_QUANT": QuantMode(0),
    "FP8": QuantMode.FP8_QDQ,
    "FP8_PER_CHANNEL_PER_TOKEN": FP8_ROWWISE,
    "NVFP4": QuantMode.NVFP4,
    "W8A16": QuantMode.INT8_WEIGHTS,
    "W4A16": QuantMode.INT4_WEIGHTS,
    "W4A16_AWQ": QuantMode.INT4_WEIGHTS | QuantMode.PER_GROUP,
    "W4A8_AWQ": QuantMode.INT4_WEIGHTS | QuantMode.PER_GROUP,
    "W4A16_GPTQ": QuantMode.INT4_WEIGHTS | QuantMode.PER_GROUP,
    "W8A16_GPTQ": QuantMode.INT8_WEIGHTS | QuantMode.PER_GROUP,
    "W8A8_SQ_PER_CHANNEL": SMOOTH_QUANT | QuantMode.PER_CHANNEL,
    "W8A8_SQ_PER_TENSOR_PLUGIN": SMOOTH_QUANT,
    "W8A8_SQ_PER_CHANNEL_PER_TENSOR_PLUGIN": SMOOTH_QUANT | QuantMode.PER_CHANNEL,
    "W8A8_SQ_PER_TENSOR_PER_TOKEN_PLUGIN": SMOOTH_QUANT | QuantMode.PER_TOKEN,
    "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN": SMOOTH_QUANT | QuantMode.PER_CHANNEL | QuantMode.PER_TOKEN,
}
KV_CACHE_MODES = {None: QuantMode(0), "INT8": QuantMode.INT8_KV_CACHE, "FP8": QuantMode.FP8_KV_CACHE}


def quant_mode(quantization: QuantConfig) -> QuantMode:
    return MODES[quantization.quant_algo] | KV_CACHE_MODES[quantization.kv_cache_quant_algo]


def is_excluded(config: PretrainedConfig, path: str) -> bool:
    """A pattern must match the module itself, not a parent. A list of the user's replaces the default one."""
    given = config.quantization.exclude_modules
    if given == [] and config.release.traits.empty_exclusions_mean_none:
        return False
    return any(fnmatchcase(path, pattern) for pattern in given or _EXCLUDED_BY_DEFAULT)


def has_smooth_quant_plugins(quantization: QuantConfig) -> bool:
    return (quantization.quant_algo or "").endswith("_PLUGIN")


def quantizes_layer_by_layer(quantization: QuantConfig) -> bool:
    """Whether each linear layer is quantized on its own, rather than whole norms, attentions and MLPs."""
    is_quantized = bool(MODES[quantization.quant_algo])
    return is_quantized and not quantization.is_fp8_rowwise and not has_smooth_quant_plugins(quantization)
