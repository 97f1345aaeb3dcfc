"""The flags of `quantize.py` and `convert_checkpoint.py`, in TensorRT-LLM's examples, as our conversion options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.conversion import NO_QUANTIZATION
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.quantization import ROWWISE

QFORMATS = {
    "full_prec": NO_QUANTIZATION,
    "fp8": "FP8",
    "fp8_pc_pt": ROWWISE,
    "nvfp4": "NVFP4",
    "int8_sq": "W8A8_SQ_PER_CHANNEL",
    "int4_awq": "W4A16_AWQ",
    "w4a8_awq": "W4A8_AWQ",
    "int8_wo": "W8A16",
    "int4_wo": "W4A16",
}
PRECISIONS = {
    "int8": "W8A16",
    "int4": "W4A16",
    "int8_gptq": "W8A16_GPTQ",
    "int4_gptq": "W4A16_GPTQ",
    "int4_awq": "W4A16_AWQ",
}
SWITCHES = {
    "use_weight_only": "quantize the weights alone, to --weight_only_precision",
    "per_channel": "with --smoothquant, a weight scale for each channel",
    "per_token": "with --smoothquant, an activation scale for each token",
    "per_group": "a weight scale for each group, as AWQ and GPTQ always have",
    "use_fp8": "the same as --qformat fp8",
    "use_nvfp4": "the same as --qformat nvfp4",
    "use_fp8_rowwise": "the same as --qformat fp8_pc_pt",
    "use_qserve": "QServe's W4A8",
    "int8_kv_cache": "the same as --kv_cache_dtype int8",
    "fp8_kv_cache": "the same as --kv_cache_dtype fp8",
}
# These decide the weights' values, or how they are loaded.
INERT_VALUES = ("calib_dataset", "calib_size", "calib_max_seq_length", "quant_ckpt_path")
INERT_SWITCHES = ("load_by_shard", "load_model_on_cpu")
_INERT = (*INERT_VALUES, *INERT_SWITCHES)
_GROUPED = ("AWQ", "GPTQ", "QSERVE")
CONVERTER_FLAGS = ("qformat", "kv_cache_dtype", "awq_block_size", "smoothquant", *SWITCHES, *_INERT)

_Wish = tuple[str, Any]  # A flag's name, and the value that it asks for.


def as_options(flags: Mapping[str, Any], prefix: str = "--") -> tuple[dict[str, Any], list[Note]]:
    """The flags, with those of the converters replaced. Where two ask for different things, the first listed wins."""
    given = ConfigFields(dict(flags), "", prefix)
    options = {name: value for name, value in flags.items() if name not in CONVERTER_FLAGS}
    reasons = dict(_idle(given))
    wishes = {"quant_algo": _algorithms, "kv_cache_quant_algo": _kv_algorithms, "group_size": _group_sizes}
    for option, read in wishes.items():
        asked = [*([(option, flags[option])] if option in flags else []), *read(given)]
        for name, value in asked:
            if str(getattr(value, "name", value)).upper() != str(options.setdefault(option, value)).upper():
                reasons[name] = f"{asked[0][0]} is given too, and wins"
    if given.has("qformat") and flags.get("tp_size") not in (None, 1):  # ModelOpt's export splits the embedding.
        options.setdefault("use_parallel_embedding", True)
    if given.switch("use_weight_only"):
        options.pop("weight_only_precision", None)
    if given.switch("per_group") and not any(kind in str(options.get("quant_algo")) for kind in _GROUPED):
        reasons["per_group"] = "only AWQ, GPTQ and QServe have groups"
    if given.has("awq_block_size") and "group_size" not in flags and "AWQ" not in str(options.get("quant_algo", "AWQ")):
        reasons["awq_block_size"] = "the algorithm is not AWQ"
        del options["group_size"]
    notes = [Note(name, "no-effect", f"{name} has no effect: {reason}.") for name, reason in reasons.items()]
    for name in filter(given.has, _INERT):
        notes.append(Note(name, "later", f"{name} has no effect on the network: it applies to converting the weights."))
    return options, notes


def _algorithms(given: ConfigFields) -> Iterator[_Wish]:
    """After `qformat`, in the order of args_to_quant_config in the Llama example's convert_checkpoint.py."""
    if given.has("qformat"):
        yield "qformat", QFORMATS[given.choice("qformat", QFORMATS)]
    if given.switch("use_weight_only"):
        yield "use_weight_only", PRECISIONS[given.choice("weight_only_precision", PRECISIONS, "int8")]
    if given.switch("use_fp8"):
        yield "use_fp8", "FP8"
    if given.switch("use_nvfp4"):
        yield "use_nvfp4", "NVFP4"
    if _smooths(given):
        weights = "PER_CHANNEL" if given.switch("per_channel") else "PER_TENSOR"
        activations = "PER_TOKEN" if given.switch("per_token") else "PER_TENSOR"
        yield "smoothquant", f"W8A8_SQ_{'_'.join(dict.fromkeys((weights, activations)))}_PLUGIN"
    if given.switch("use_fp8_rowwise"):
        yield "use_fp8_rowwise", ROWWISE
    if given.switch("use_qserve"):
        yield "use_qserve", f"W4A8_QSERVE_PER_{'GROUP' if given.switch('per_group') else 'CHANNEL'}"


def _kv_algorithms(given: ConfigFields) -> Iterator[_Wish]:
    if given.has("kv_cache_dtype"):
        yield "kv_cache_dtype", given.choice("kv_cache_dtype", ("fp8", "int8", NO_QUANTIZATION))
    for kind in ("fp8", "int8"):
        if given.switch(f"{kind}_kv_cache"):
            yield f"{kind}_kv_cache", kind


def _group_sizes(given: ConfigFields) -> Iterator[_Wish]:
    if given.has("awq_block_size"):
        yield "awq_block_size", given.integer("awq_block_size")


def _smooths(given: ConfigFields) -> bool:
    """The strength changes the weights' values alone. To the converters, 0 means no SmoothQuant."""
    strength = given.number("smoothquant", 0, allow_zero=True)
    if strength > 1:
        raise given.error("smoothquant", "a strength from 0 to 1, such as 0.5")
    return strength > 0


def _idle(given: ConfigFields) -> Iterator[tuple[str, str]]:
    if not _smooths(given):
        for name in filter(given.switch, ("per_channel", "per_token")):
            yield name, "it applies to smoothquant"
        if given.has("smoothquant"):
            yield "smoothquant", "a strength of 0 turns it off"
