"""A model that ModelOpt quantized and saved in Hugging Face's form.

The first snapshot reads only a Llama's FP8 weights, and only when its converter is told so. Later releases read
`hf_quant_config.json` itself, in `_update_from_hf_quant_config` of `llmapi/llm_utils.py`.
"""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.never_built import OTHER_ALGORITHM, never_built
from trtllm_lens.backends.tensorrt.config.quantization import read_algorithm
from trtllm_lens.backends.tensorrt.huggingface.exclusions import translated
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.errors import Unsupported
from trtllm_lens.releases import require
from trtllm_lens.spec.quantization import CACHE_ALGOS

READS_MODELOPT = "modelopt"  # In a release's `converter_reads`.

_GROUP_SIZES = {"FP8": 128, "NVFP4": 16, "W4A16_AWQ": 128, "W4A8_AWQ": 128}  # Of the algorithms that are read.
_LLAMA_FLAGS = {"FP8": "--use_fp8", "NVFP4": "--use_nvfp4"}
_BLOCK_FP8 = ("FP8_PB_WO", "FP8_BLOCK_SCALES")


def modelopt_quantization(hf: HuggingFaceFields, stored: ConfigFields, pp_size: int) -> dict[str, Any]:
    kv_cache = _kv_cache(stored)
    if kv_cache and not stored.has("quant_algo"):
        hf.caution(
            f"{stored.origin} quantizes only the KV cache, as drawn. The LLM API refuses such a file: remove it, and "
            "ask the converter for that cache."
        )
        return {"quant_algo": None, "kv_cache_quant_algo": kv_cache}
    algo = _algorithm(hf, stored)
    if kv_cache == "INT8" and algo in _LLAMA_FLAGS:
        raise _refusal(stored, f"{algo} weights with an INT8 KV cache")
    quantization: dict[str, Any] = {"quant_algo": algo, "kv_cache_quant_algo": kv_cache}
    if (hf.family, algo) != ("llama", "FP8"):
        what = f"{stored.origin}: ModelOpt's {algo} for this architecture"
        require(hf.release, what, lambda release: READS_MODELOPT in release.converter_reads)
    _say_how_to_convert(hf, algo, kv_cache)
    if not hf.reads(READS_MODELOPT):
        return quantization
    if algo != "FP8":
        quantization["group_size"] = stored.integer("group_size", _GROUP_SIZES[algo])
    if algo.endswith("_AWQ"):
        quantization["pre_quant_scale"] = stored.switch("pre_quant_scale", True)
        quantization["has_zero_point"] = stored.switch("has_zero_point")
    patterns = [name for key in ("exclude_modules", "ignore") if stored.has(key) for name in stored.texts(key)]
    if excluded := translated(hf, patterns, pp_size):
        hf.caution(
            f"the layers that {stored.origin} excludes are drawn unquantized. {hf.release.title} does not translate "
            "their names: give it the quantization.exclude_modules that is in the config.json in --output_dir."
        )
    return {**quantization, "exclude_modules": excluded}


def _algorithm(hf: HuggingFaceFields, stored: ConfigFields) -> str:
    algo = stored.text("quant_algo", wanted='the algorithm, such as "FP8"').upper()
    if algo in _BLOCK_FP8:
        raise never_built(stored.origin, f"FP8 with block scales (quant_algo {algo})", OTHER_ALGORITHM)
    if "MXFP" in algo or algo == "W4A8_NVFP4_FP8":
        raise never_built(stored.origin, f"quant_algo {algo[:40]}", OTHER_ALGORITHM)
    if algo not in _GROUP_SIZES or hf.family in ("gpt", "falcon"):
        raise _refusal(stored, f"ModelOpt's quant_algo {algo[:40]}")
    return read_algorithm(stored, "quant_algo")


def _kv_cache(stored: ConfigFields) -> str | None:
    """`hf_quant_config.json` names it. `quantization_config` has a scheme, which is a name too or a number type."""
    name = "kv_cache_quant_algo"
    if stored.has(name):
        return None if stored.text(name).lower() == "none" else read_algorithm(stored, name)
    if not stored.has("kv_cache_scheme"):
        return None
    if isinstance(stored.data["kv_cache_scheme"], str):
        return read_algorithm(stored, "kv_cache_scheme")
    scheme = stored.section("kv_cache_scheme")
    form = (scheme.text("type", "float").lower(), scheme.integer("num_bits", 8))
    if kind := CACHE_ALGOS.get(form):
        return read_algorithm(ConfigFields({name: kind}, stored.origin, stored.prefix, stored.release), name)
    raise stored.error("kv_cache_scheme", "8-bit or 4-bit floats, or 8-bit integers")


def _say_how_to_convert(hf: HuggingFaceFields, algo: str, kv_cache: str | None) -> None:
    title = hf.release.title
    if hf.family == "llama" and algo in _LLAMA_FLAGS and kv_cache in (None, "FP8"):
        flags = _LLAMA_FLAGS[algo] + (" --fp8_kv_cache" if kv_cache else "")
        hf.remark(f"{title}'s converter does not detect this {algo} format: give it {flags}, as drawn.")
    elif hf.family in ("llama", "qwen"):
        hf.remark(f"{title} reads these {algo} weights through its LLM API, and not in convert_checkpoint.py.")
    else:
        hf.caution(
            f"{title} reads no quantized Hugging Face weights of this architecture. For an {algo} engine, run its "
            "quantize.py on the unquantized model."
        )


def _refusal(stored: ConfigFields, what: str) -> Unsupported:
    return Unsupported(
        f"{stored.origin}: {stored.prefix.rstrip('.')} has {what}, which cannot be drawn from a Hugging Face config. "
        "Name the converted checkpoint, or pass --quant_algo (or --quant_algo none) to draw it that way."
    )
