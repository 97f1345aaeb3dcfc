"""A Hugging Face model's own quantization, as the `quantization` object of its converted checkpoint.

The rules for `awq`, `gptq` and `fbgemm_fp8` are those of `update_quant_config_from_hf` in TensorRT-LLM's
`examples/llama/convert_checkpoint.py`. Qwen's converter has the first two, and the other converters have none.
"""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.tensorrt.config.conversion import ROWWISE_CLAMP
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.never_built import OTHER_ALGORITHM, never_built
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.backends.tensorrt.huggingface.modelopt import READS_MODELOPT, modelopt_quantization
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.spec.quantization import BLOCK_FP8, ROWWISE, StoredQuantization
from trtllm_lens.spec.validation import read_struct

QuantFields = dict[str, Any]

_NEVER_QUANTIZED = ("lm_head", "embed", "gate", "router")


def quantization_of(hf: HuggingFaceFields, stored: ConfigFields, pp_size: int) -> QuantFields:
    """`stored` is a `quantization_config`, or the `quantization` object of an `hf_quant_config.json`."""
    read = read_struct(stored.data, StoredQuantization, stored.origin, stored.prefix.rstrip("."))
    if read.method == "modelopt":
        quantization = modelopt_quantization(hf, stored, pp_size)
        if hf.reads(READS_MODELOPT):
            return quantization
    else:
        quantization = _converted(hf, stored, read)
    skipped = [name for name in read.excluded if not _is_never_quantized(name)]
    if skipped and not quantization.get("use_meta_recipe"):
        hf.caution(
            f"the model leaves {skipped[0][:80]}{' and others' if skipped[1:] else ''} unquantized, but "
            f"{hf.release.title}'s converter does not read that list, so the network quantizes every block."
            + (" A later --release draws them unquantized." if read.method == "modelopt" else "")
        )
    return quantization


def _converted(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    if read.method == "mxfp4":
        raise never_built(stored.origin, "MXFP4 (quant_method mxfp4)", OTHER_ALGORITHM)
    if read.weight_block_size:
        raise never_built(stored.origin, "FP8 with block scales (weight_block_size)", OTHER_ALGORITHM)
    if any(scheme.algo == BLOCK_FP8 for _, scheme in read.targets):
        raise never_built(stored.origin, "FP8 with block scales (strategy block)", OTHER_ALGORITHM)
    if read.method not in _CONVERTERS:
        raise _refusal(stored, f"quant_method {read.method[:40]}")
    converter, families = _CONVERTERS[read.method]
    if hf.family not in families:
        raise _refusal(stored, f"quant_method {read.method} for this architecture")
    return converter(hf, stored, read)


def _refusal(stored: ConfigFields, what: str) -> InputError:
    return Unsupported(
        f"{stored.origin}: {stored.prefix.rstrip('.')} has {what}, which {stored.release.title} cannot convert. "
        "Start from the unquantized model, or pass --quant_algo (or --quant_algo none) to draw it that way."
    )


def _is_never_quantized(name: str) -> bool:
    module = name.rstrip("*$").rpartition(".")[2]
    return any(word in module for word in _NEVER_QUANTIZED) and "proj" not in module


def _groupwise(hf: HuggingFaceFields, stored: ConfigFields, algo: str, zero_point_key: str) -> QuantFields:
    if stored.integer("group_size", 128, least=-1) < 1:
        raise _refusal(stored, "one group a channel (group_size -1)")
    has_zero_point = stored.switch(zero_point_key)
    if not has_zero_point:
        hf.caution(
            f"{hf.release.title}'s converter keeps zero points only where {stored.prefix}{zero_point_key} is true, "
            "so the network has none."
        )
    return {"quant_algo": algo, "group_size": stored.integer("group_size", 128), "has_zero_point": has_zero_point}


def _awq(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    if read.bits not in (None, 4):
        raise _refusal(stored, f"AWQ with bits {read.bits}")
    if (version := stored.text("version", "gemm").lower()) != "gemm":
        raise _refusal(stored, f"AWQ with version {version[:40]}")
    hf.remark("AutoAWQ weights convert to W4A16_GPTQ: their activation scales are already folded in.")
    return _groupwise(hf, stored, "W4A16_GPTQ", "zero_point")


def _gptq(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    if stored.switch("desc_act"):
        raise _refusal(stored, "GPTQ with desc_act true")
    if (layout := stored.text("checkpoint_format", "gptq").lower()) != "gptq":
        raise _refusal(stored, f"GPTQ with checkpoint_format {layout[:40]}")
    if read.bits not in (None, 4, 8):
        raise _refusal(stored, f"GPTQ with bits {read.bits}")
    if read.bits != 8:
        return _groupwise(hf, stored, "W4A16_GPTQ", "sym")
    way = "convert the unquantized model with --use_weight_only --weight_only_precision int8_gptq --quant_ckpt_path"
    if hf.family != "llama":
        way = (
            "you need a converter of your own: only Llama's has an 8-bit GPTQ form. The nearest that this one makes is "
            "--quant_algo W8A16, from the unquantized model"
        )
    hf.caution(f"{hf.release.title}'s converter takes every GPTQ folder for 4 bits. To get this network, {way}.")
    return {**_groupwise(hf, stored, "W8A16_GPTQ", "sym"), "has_zero_point": True}


def _fbgemm(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    bound = stored.number("activation_scale_ub", ROWWISE_CLAMP)
    keeps_attention = any("self_attn" in name for name in read.excluded)
    if keeps_attention:
        hf.remark("its attention is not quantized: convert it with --use_meta_fp8_rowwise_recipe, as drawn.")
    return {"quant_algo": ROWWISE, "clamp_val": [-bound, bound], "use_meta_recipe": keeps_attention}


def _asked_of_converter(hf: HuggingFaceFields, algo: str, kv_cache: str | None) -> QuantFields:
    """FP8 formats whose scales the weight loader reads, but only when the converter is told the format."""
    flags = ["--use_fp8_rowwise" if algo == ROWWISE else "--use_fp8", *(["--fp8_kv_cache"] if kv_cache else [])]
    hf.remark(f"{hf.release.title}'s converter does not detect this FP8 format: give it {' '.join(flags)}, as drawn.")
    clamp = [-ROWWISE_CLAMP, ROWWISE_CLAMP] if algo == ROWWISE else None
    return {"quant_algo": algo, "kv_cache_quant_algo": kv_cache, "clamp_val": clamp}


def _fp8(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    if stored.text("activation_scheme", "dynamic").lower() != "static":
        raise _refusal(stored, "FP8 with one weight scale and a dynamic activation_scheme")
    return _asked_of_converter(hf, "FP8", "FP8" if stored.has("kv_cache_scheme") else None)


def _compressed_tensors(hf: HuggingFaceFields, stored: ConfigFields, read: StoredQuantization) -> QuantFields:
    schemes = {(str(x.weights), str(x.input_activations or "unquantized")) for x in read.config_groups.values()}
    if len(schemes) != 1:
        raise _refusal(stored, f"compressed-tensors with {len(schemes)} schemes")
    weights, activations = schemes.pop()
    algo = {
        ("float8 static tensor", "float8 static tensor"): "FP8",
        ("float8 static channel", "float8 dynamic token"): ROWWISE,
    }.get((weights, activations))
    if algo is None:
        raise _refusal(stored, f"compressed-tensors with weights {weights} and activations {activations}")
    kv_cache = str(read.kv_cache_scheme or "unquantized")
    if kv_cache not in ("unquantized", "float8 static tensor"):
        raise _refusal(stored, f"compressed-tensors with a KV cache {kv_cache}")
    return _asked_of_converter(hf, algo, None if kv_cache == "unquantized" else "FP8")


_CONVERTERS = {
    "awq": (_awq, ("llama", "qwen")),
    "gptq": (_gptq, ("llama", "qwen")),
    "fbgemm_fp8": (_fbgemm, ("llama",)),
    "fp8": (_fp8, ("llama",)),
    "compressed-tensors": (_compressed_tensors, ("llama",)),
}
