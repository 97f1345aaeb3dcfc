"""Which modules a checkpoint really stores quantized, and where its config says otherwise."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.backends.pytorch.checkpoint.files import Checkpoint, some
from trtllm_lens.results import Finding
from trtllm_lens.spec.model import ModelSpec
from trtllm_lens.spec.module_patterns import plain_name
from trtllm_lens.spec.quantization import (
    BLOCK_FP8,
    FP8,
    MODELOPT_KEY,
    NVFP4,
    ROWWISE,
    STORED_KEY,
    Quantization,
    module_of,
)
from trtllm_lens.tensor_headers import StoredTensor

FLOATS = ("float16", "bfloat16", "float32", "float64")
SCALES = ("weight_scale", "weight_scale_inv", "scale")
ROUTERS = ("gate", "router")

_BLOCK = re.compile(r"model\.(?:layers|h|blocks)\.(\d{1,9})\.")
# The tensors that only one tool writes in place of a weight, each with that tool.
_PACKED_BY = {"qweight": "AutoAWQ or GPTQ", "weight_packed": "compressed-tensors"}


def block_of(name: str) -> int | None:
    """The number of the text model's block that a tensor is in."""
    return int(match[1]) if (match := _BLOCK.match(plain_name(name))) else None


def scale_of(tensors: Mapping[str, StoredTensor], module: str) -> str | None:
    """The name of the scale of a module's weight."""
    return next((name for scale in SCALES if (name := f"{module}.{scale}") in tensors), None)


def with_stored_algos(config: dict[str, Any], checkpoint: Checkpoint, origin: str) -> dict[str, Any]:
    """The config, with each module that is quantized where it says not, or the other way round."""
    if not checkpoint.tensors:
        return config
    model, quantization = ModelSpec.read(config), Quantization.read(config, origin)
    differing = {}
    for module, algo in _matrices(checkpoint.tensors, model).items():
        is_stated = bool(quantization.scheme_of([module], module.endswith(".experts")).algo)
        if is_stated != bool(algo):
            differing[plain_name(module)] = algo
    return config | {STORED_KEY: differing} if differing else config


def check_agreement(checkpoint: Checkpoint, config: Mapping[str, Any]) -> Iterator[Finding]:
    """TensorRT-LLM builds each module as the config says, and then copies the tensors into it."""
    differing = config.get(STORED_KEY) or {}
    quantization = Quantization.read({name: value for name, value in config.items() if name != STORED_KEY})
    if unread := _unread_packing(checkpoint, quantization):
        yield unread
        return
    stated, counted = quantization.stated.algo, "The memory is counted as stored."
    if quantized := [module for module, algo in differing.items() if algo]:
        says = "its config excludes that" if stated else "its config states no quantization"
        message = f"{checkpoint.name} stores {some(quantized)} in {differing[quantized[0]]}, and {says}. {counted}"
        fix = "Put the hf_quant_config.json and config.json that were exported with the weights beside them."
        yield Finding("checkpoint-dtype", "warning" if stated else "error", "", message, fix)
    # DeepSeek's code leaves a part of the indexer unquantized, with no word in the config.
    if plain := [module for module, algo in differing.items() if not algo and ".indexer." not in module]:
        is_all_plain = all(tensor.dtype in FLOATS for tensor in checkpoint.tensors.values() if len(tensor.shape) > 1)
        message = f"{checkpoint.name} stores {some(plain)} unquantized, and its config says {stated}. {counted}"
        fix = "Remove the quantization from the config." if is_all_plain else "List them among the excluded modules."
        yield Finding("checkpoint-dtype", "error" if is_all_plain else "warning", "", message, fix)


def _unread_packing(checkpoint: Checkpoint, quantization: Quantization) -> Finding | None:
    """Where the config names the tool that packed the weights, the rule on formats judges it."""
    for leaf, tool in _PACKED_BY.items():
        # Mistral Large 3's loader reads `weight_packed` under ModelOpt's config. None reads `qweight`.
        if quantization.format and not (leaf == "qweight" and quantization.format == MODELOPT_KEY):
            continue
        if names := [name for name in checkpoint.tensors if name.endswith(f".{leaf}") and block_of(name) is not None]:
            says = "is ModelOpt's" if quantization.format else "states no quantization"
            message = f"{checkpoint.name} stores {some(names)} as {tool} packs weights, and its config {says}."
            fix = "Use a ModelOpt export, or the unquantized model."
            return Finding("checkpoint-format", "error", "", f"{message} The loader finds no weight there.", fix)
    return None


def _matrices(tensors: Mapping[str, StoredTensor], model: ModelSpec) -> dict[str, str]:
    """The algorithm of each block's matrices, where the tensors tell it. The first expert stands for all."""
    found: dict[str, str] = {}
    seen = set()
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        is_stack = module.endswith(".experts") and leaf in ("gate_up_proj", "down_proj") and len(tensor.shape) == 3
        is_matrix = leaf in ("weight", "qweight") and len(tensor.shape) == 2 and min(tensor.shape) > 1
        if not (is_stack or is_matrix) or module.endswith(ROUTERS) or (key := module_of(module)) in seen:
            continue
        seen.add(key)
        block, scale = block_of(name), scale_of(tensors, module)
        algo = _packed_algo(tensors, module) if leaf == "qweight" else _algo(tensor, tensors[scale] if scale else None)
        if block is not None and block < model.blocks and algo is not None:
            whole, experts, _ = module.partition(".experts.")
            found[f"{whole}.experts" if experts else module] = algo
    return found


def _packed_algo(tensors: Mapping[str, StoredTensor], module: str) -> str | None:
    """AutoAWQ and GPTQ take the same room. Each scale has a zero point, of as many bits as a weight, in an int32."""
    zeros, scales = tensors.get(f"{module}.qzeros"), tensors.get(f"{module}.scales")
    if zeros is None or scales is None:
        return None
    return {4: "W4A16_GPTQ", 8: "W8A16_GPTQ"}.get(32 * math.prod(zeros.shape) // max(math.prod(scales.shape), 1))


def _algo(weight: StoredTensor, scale: StoredTensor | None) -> str | None:
    """Empty for a weight that is not quantized, and None for one in a format that its shapes do not tell."""
    if weight.dtype in FLOATS:
        return ""
    if scale and weight.dtype == "fp8":
        return {1: FP8, weight.shape[0]: ROWWISE}.get(math.prod(scale.shape), BLOCK_FP8)
    return NVFP4 if scale and (weight.dtype, scale.dtype) == ("uint8", "fp8") else None
