"""One shard held against the tensors that its rank needs, with the latitude of TensorRT-LLM's loader.

The rules are those of `preprocess_perlayer_weights` and `PretrainedModel.load` in `models/modeling_utils.py`, and of
`Parameter.value` in `parameter.py`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.tensor_headers import StoredTensor

Tensors = Mapping[str, StoredTensor]

_FLOATS = ("float16", "bfloat16", "float32")
# `save_checkpoint` also writes the tables that a model computes for itself.
_COMPUTED = ("rotary_inv_freq", "embed_positions", "embed_positions_for_gpt_attention", "alibi_slopes", "logn_scaling")
_PACKINGS = ("uint8", "int8", "int32", "int64")  # The types whose bytes the loader reads as FP4 or FP8.
_FP4_SCALE_TILE = (128, 4)
_SHARED_WITH_EMBEDDING = ("weight", "per_channel_scale")


class Fault(NamedTuple):
    """`stored` is the tensor as the file has it, and `loaded` as the loader would hand it to the model."""

    kind: Literal["missing", "shape", "dtype", "unexpected"]
    name: str
    needed: StoredTensor | None
    stored: StoredTensor | None
    loaded: StoredTensor | None


def faults(stored: Tensors, needed: Tensors, config: PretrainedConfig) -> Iterator[Fault]:
    loaded = _as_loaded(stored, needed, config)
    for name, want in needed.items():
        got = loaded.get(name)
        if got == want:
            continue
        if got is None:
            if not _embedding_stands_in(name, loaded):
                yield Fault("missing", name, want, None, None)
        elif not _shape_serves(got.shape, want.shape):
            if not config.get("is_pruned"):
                yield Fault("shape", name, want, stored.get(name, got), got)
        elif not _dtype_serves(name, got.dtype, want.dtype):
            yield Fault("dtype", name, want, stored.get(name, got), got)
    for name, got in loaded.items():
        if name not in needed and not name.endswith(_COMPUTED):
            yield Fault("unexpected", name, None, stored.get(name, got), got)


def _embedding_stands_in(name: str, loaded: Tensors) -> bool:
    module, _, leaf = name.rpartition(".")
    return module == "lm_head" and leaf in _SHARED_WITH_EMBEDDING and f"transformer.vocab_embedding.{leaf}" in loaded


def _shape_serves(got: tuple[int, ...], want: tuple[int, ...]) -> bool:
    return got == want or (got == () and math.prod(want) == 1)


def _dtype_serves(name: str, got: str, want: str) -> bool:
    # SmoothQuant's own converter stores this scale in float32, whatever the model's type.
    return got == want or (name.endswith(".scale_to_int") and got in _FLOATS)


def _as_loaded(stored: Tensors, needed: Tensors, config: PretrainedConfig) -> Tensors:
    algo, traits = config.quantization.quant_algo, config.release.traits
    if traits.loads_reciprocal_kv_scale:
        stored = _kv_scales(stored)
    if algo == "NVFP4":
        return _nvfp4(stored, needed)
    if algo in ("W4A16_AWQ", "W4A8_AWQ"):
        return _awq(stored, needed, config)
    if algo in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN"):
        has_fp8_head = algo == "FP8" and traits.loads_fp8_head and "lm_head.weights_scaling_factor" in needed
        return _fp8(stored, has_fp8_head)
    if algo in ("W8A16", "W4A16"):
        return _weight_only(stored, needed, values_in_a_byte=2 if algo == "W4A16" else 1)
    return stored


def _kv_scales(stored: Tensors) -> Tensors:
    """A scale for K and one for V become one for both, and its reciprocal is worked out where it is not stored."""
    loaded = dict(stored)
    for name in stored:
        module, _, leaf = name.rpartition(".")
        if leaf == "k_cache_scaling_factor" and (of_values := f"{module}.v_cache_scaling_factor") in stored:
            del loaded[of_values]
            loaded[f"{module}.kv_cache_scaling_factor"] = loaded.pop(name)
    for name, tensor in list(loaded.items()):
        if name.endswith(".kv_cache_scaling_factor"):
            loaded.setdefault(name.replace("kv_cache_scaling", "kv_cache_rcp_scaling"), tensor)
    return loaded


def _fp8(stored: Tensors, has_fp8_head: bool) -> Tensors:
    """FP8 weights may be stored as int8. The scales of an output projection that is not FP8 are dropped."""
    return {
        name: tensor._replace(dtype="fp8") if name.endswith("weight") and tensor.dtype == "int8" else tensor
        for name, tensor in stored.items()
        if has_fp8_head or name not in ("lm_head.weights_scaling_factor", "lm_head.activation_scaling_factor")
    }


def _nvfp4(stored: Tensors, needed: Tensors) -> Tensors:
    """ModelOpt stores three scales under FP8's names, and the loader derives the others. Values come packed."""
    loaded = dict(stored)
    for name, tensor in stored.items():
        module, _, leaf = name.rpartition(".")
        if leaf == "weights_scaling_factor" and len(tensor.shape) == 2:  # It has no such step for stacked experts.
            tiled = tuple(size + -size % tile for size, tile in zip(tensor.shape, _FP4_SCALE_TILE, strict=True))
            loaded[f"{module}.weights_block_scaling_factor"] = loaded.pop(name)
            loaded[f"{module}.weights_block_scaling_factor_interleaved"] = StoredTensor("fp8", tiled)
        elif leaf == "activation_scaling_factor":
            loaded[f"{module}.activation_global_scaling_factor"] = loaded.pop(name)
        elif leaf == "weights_scaling_factor_2":
            loaded[f"{module}.weights_global_scaling_factor"] = loaded[f"{module}.alpha"] = loaded.pop(name)
    for name, (dtype, shape) in loaded.items():
        if dtype in _PACKINGS and shape and name in needed and (wanted := needed[name].dtype) in ("fp4", "fp8"):
            loaded[name] = StoredTensor(wanted, (*shape[:-1], shape[-1] * DTYPE_BITS[dtype] // DTYPE_BITS[wanted]))
    return loaded


def _weight_only(stored: Tensors, needed: Tensors, values_in_a_byte: int) -> Tensors:
    """A weight may be stored unquantized: the loader transposes and quantizes it, which gives its scales too."""
    loaded = dict(stored)
    for name, tensor in stored.items():
        is_linear = name.endswith(("qkv.weight", "dense.weight", "fc.weight", "proj.weight", "gate.weight"))
        is_quantized = name in needed and needed[name].dtype == "int8"
        if is_linear and is_quantized and tensor.dtype in _FLOATS and len(tensor.shape) >= 2:
            *experts, outputs, inputs = tensor.shape
            loaded[name] = StoredTensor("int8", (*experts, inputs, outputs // values_in_a_byte))
            loaded[name.removesuffix("weight") + "per_channel_scale"] = StoredTensor(tensor.dtype, (*experts, outputs))
    return loaded


def _awq(stored: Tensors, needed: Tensors, config: PretrainedConfig) -> Tensors:
    """ModelOpt stores weights and scales with the outputs first, and two 4-bit weights in each int8."""
    loaded, traits = dict(stored), config.release.traits
    ranks = (2, 3) if traits.has_groupwise_experts else (2,)
    for name, tensor in stored.items():
        if tensor == needed.get(name):
            continue
        if name.endswith("prequant_scaling_factor"):  # Where each expert has a row, the first one serves all.
            row = tensor.shape[-1:] if traits.has_groupwise_experts else tensor.shape
            loaded[name] = StoredTensor(tensor.dtype, (1, math.prod(row)))
        elif len(tensor.shape) in ranks:
            *experts, outputs, inputs = tensor.shape
            if name.endswith("weight") and tensor.dtype == "int8":
                packed = "bfloat16" if config.dtype == "bfloat16" else "float16"
                loaded[name] = StoredTensor(packed, (*experts, inputs, outputs // 2))
            elif name.endswith("weights_scaling_factor") and (outputs > inputs or traits.always_transposes_awq_scales):
                loaded[name] = StoredTensor(config.dtype, (*experts, inputs, outputs))
    if config.quantization.quant_algo == "W4A8_AWQ":
        for name in stored:
            module, _, leaf = name.rpartition(".")
            if leaf == "weights_scaling_factor_2" and (scale := f"{module}.activation_scaling_factor") in stored:
                loaded[f"{module}.alpha"] = loaded.pop(name)
                if scale not in needed:
                    del loaded[scale]
    return loaded
