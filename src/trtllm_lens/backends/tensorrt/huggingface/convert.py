"""From a Hugging Face config to the config of its converted, unsharded checkpoint."""

from __future__ import annotations

import difflib

from trtllm_lens.backends.tensorrt.config.conversion import DTYPE_NAMES, NO_QUANTIZATION
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.never_built import refuse_if_never_built
from trtllm_lens.backends.tensorrt.huggingface.classes import MODEL_CLASSES, SIZES, ModelClass
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.backends.tensorrt.huggingface.inert import is_inert
from trtllm_lens.backends.tensorrt.huggingface.quantized import QuantFields, quantization_of
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.releases import require_architecture
from trtllm_lens.spec.notes import Note

_LANGUAGE_MODELS = ("text_config", "llm_config")
_QUANTIZATIONS = ("quantization_config", "compression_config")


def convert(
    outer: ConfigFields, modelopt: ConfigFields | None = None, quant_algo: str | None = None, pp_size: int = 1
) -> tuple[PretrainedConfig, list[Note]]:
    """`modelopt` is the model's `hf_quant_config.json`. `quant_algo`, if given, is about to replace the model's own.

    The result is not sharded. `pp_size` is what it is about to get, which decides what its exclusions can say.
    """
    nested = next((name for name in _LANGUAGE_MODELS if outer.has(name)), None)
    inner = outer.section(nested) if nested else outer
    model_class = _model_class(inner, outer)
    architecture = model_class.converted_architecture or model_class.architecture
    require_architecture(inner.release, architecture, inner.origin)
    later = model_class.later_defaults if "later defaults" in inner.release.converter_reads else {}
    hf = HuggingFaceFields(
        inner, inner.release.families[architecture], {**model_class.defaults, **later}, model_class.aliases
    )
    levels = (hf, outer) if nested else (hf,)
    if nested:
        hf.remark(f"only the language model in {nested} is drawn.")
    fields = {"architecture": architecture, "dtype": _dtype(levels), **model_class.convert(hf)}
    if fields["num_attention_heads"] > fields["hidden_size"] and not fields.get("head_size"):
        raise InputError(f"{hf.origin} has more attention heads than its hidden size. Check the two numbers.")
    tied = "tie_word_embeddings"
    fields[tied] = inner.switch(tied, outer.switch(tied, hf.switch(tied)))
    stored = [level.section(name) for level in levels for name in _QUANTIZATIONS if level.has(name)]
    if found := _modelopt_section(modelopt) if modelopt else next((each for each in stored if each.data), None):
        fields["quantization"] = _quantization(hf, found, quant_algo, pp_size)
    _note_window(hf, fields["max_position_embeddings"])
    _note_defaults(hf, model_class, expected=bool(nested))
    _note_unknown_fields(hf, model_class)
    return PretrainedConfig.from_fields(ConfigFields(fields, outer.origin, release=outer.release)), list(
        dict.fromkeys(hf.notes)
    )


def _model_class(inner: ConfigFields, outer: ConfigFields) -> ModelClass:
    """By `architectures`, which a config saved without its model lacks, or else by `model_type`."""
    if isinstance(inner.data.get("architectures"), str):
        names = [inner.text("architectures")]
    else:
        names = inner.texts("architectures") if inner.has("architectures") else []
    given = names[0].strip() if names else inner.text("model_type", wanted='the model\'s type, such as "llama"')
    for model_class in MODEL_CLASSES:
        if given.lower() == (model_class.architecture if names else model_class.model_type).lower():
            return model_class
    what = f"{inner.prefix}{'architecture' if names else 'model_type'} {given[:80]}"
    if inner is not outer and isinstance(whole := outer.data.get("architectures"), list) and whole:
        what += f", in {str(whole[0])[:80]},"
        names = [str(whole[0])]
    if names:
        refuse_if_never_built(names[0].strip(), inner.origin)
    supported = ", ".join(sorted(model_class.architecture for model_class in MODEL_CLASSES))
    raise Unsupported(
        f"{inner.origin}: {what} cannot be drawn from a Hugging Face config. These can: {supported}. "
        "For another that TensorRT-LLM supports, add --trtllm_source DIR. Or, with TensorRT-LLM installed, run its "
        "convert_checkpoint.py and pass the converted config.json. `trtllm-lens trtllm-serve MODEL` draws it for the "
        "PyTorch back end."
    )


def _dtype(levels: tuple[ConfigFields, ...]) -> str:
    """As the converters' `--dtype auto` chooses: the model's own, but float16 for float32 or none."""
    for level in levels:
        for name in ("dtype", "torch_dtype"):
            if level.has(name):
                dtype = DTYPE_NAMES.get(level.text(name).lower().removeprefix("torch."))
                if dtype is None:
                    raise level.error(name, "float16, bfloat16 or float32")
                return "bfloat16" if dtype == "bfloat16" else "float16"
    return "float16"


def _modelopt_section(file: ConfigFields) -> ConfigFields:
    """ModelOpt nests the settings in `quantization`, or else writes the file as a `quantization_config`."""
    if file.has("quant_algo") and not file.has("quantization"):
        return file
    if not file.section("quantization").data:
        raise file.error("quantization", 'an object with the model\'s quant_algo, such as {"quant_algo": "FP8"}')
    return file.section("quantization")


def _quantization(
    hf: HuggingFaceFields, stored: ConfigFields, replacement: str | None, pp_size: int
) -> QuantFields | None:
    notes = list(hf.notes)
    try:
        own = quantization_of(hf, stored, pp_size)
        if replacement in (None, own["quant_algo"]):
            return own
    except InputError:
        if replacement is None:
            raise
    hf.notes = notes
    drawn = "unquantized" if replacement == NO_QUANTIZATION else f"as {replacement}"
    message = (
        f"{stored.origin}: quant_algo replaces the model's own {stored.prefix.rstrip('.')}, so it is drawn {drawn}. "
        "A real conversion to that needs the unquantized weights."
    )
    hf.notes.append(Note("quant_algo", "caution", message))
    return None


def _note_window(hf: HuggingFaceFields, positions: int) -> None:
    window = hf.integer("sliding_window", 0, least=-1)
    if 0 < window < positions and hf.switch("use_sliding_window", True):
        hf.remark(
            f"sliding_window {window} is not in the network: it is max_attention_window_size when the engine runs."
        )


def _note_defaults(hf: HuggingFaceFields, model_class: ModelClass, expected: bool) -> None:
    """transformers leaves default sizes out of a nested config. Elsewhere, a missing size may be a slip."""
    sizes = ", ".join(f"{name} {value}" for name, value in hf.defaulted.items() if name in SIZES)
    if sizes:
        say = hf.remark if expected else hf.caution
        say(f"sizes that it leaves out are transformers' defaults for {model_class.model_type}: {sizes}.")


def _note_unknown_fields(hf: HuggingFaceFields, model_class: ModelClass) -> None:
    known = [*model_class.defaults, "rope_theta", "rope_scaling", "num_key_value_heads", "tie_word_embeddings"]
    for name, value in hf.unread().items():
        close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85)
        if not is_inert(name) and (value or (close and value is not None)):
            fix = f"Did you mean {close[0]}?" if close else "If the model depends on it, the engine will differ."
            hf.caution(
                f"{hf.prefix}{name[:80]} is not a field that {hf.release.title}'s converter reads for "
                f"{model_class.architecture}, so the network does not reflect it. {fix}"
            )
