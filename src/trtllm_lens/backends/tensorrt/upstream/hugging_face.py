"""A Hugging Face config as plain fields, in the form of transformers 4, which is the one that every release reads."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.huggingface.classes import MODEL_CLASSES, ModelClass
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.spec.hub import MODELOPT_CONFIG

_LANGUAGE_MODELS = ("text_config", "llm_config")
_QUANTIZATIONS = ("quantization_config", "compression_config")
_TIED = "tie_word_embeddings"
# transformers leaves a field out of the file where it has the default of the base class.
_BASE_DEFAULTS = {_TIED: True, "pad_token_id": None}
_DROPPED_DEFAULTS = {"position_embedding_type": "absolute"}  # BERT's, which transformers 5 no longer has.
# transformers 5 keeps these in `rope_parameters`, where a release would miss them and take a default without a word.
_ROPE_DEFAULTS = {"rope_theta": 10000.0, "rope_scaling": None}
_NOT_SCALING = ("rope_theta", "partial_rotary_factor")


def known_class(config: ConfigFields) -> ModelClass | None:
    """The class of the config's language model, where trtllm-lens has a converter of its own for it."""
    inner = _language_model(config)
    if name := _architecture(inner):
        return next((known for known in MODEL_CLASSES if known.architecture.lower() == name.lower()), None)
    kind = str(inner.data.get("model_type")).lower()
    return next((known for known in MODEL_CLASSES if known.model_type == kind), None)


def own_fields(config: ConfigFields) -> dict[str, Any]:
    """All that the config states, over the defaults that are known of its class. `auto_map` names code, and goes."""
    known, inner = known_class(config), _language_model(config)
    if known:
        fields = {_TIED: config.data.get(_TIED), "torch_dtype": _dtype(config), "model_type": known.model_type}
        fields = {name: value for name, value in fields.items() if value is not None}
        stated = ConfigFields(fields | inner.data, inner.origin, inner.prefix, inner.release)
        filled = HuggingFaceFields(stated, "", known.defaults, known.aliases).data
        fields = {**_BASE_DEFAULTS, _TIED: False, **stated.data, **filled, "architectures": [known.architecture]}
    else:
        fields = {**_BASE_DEFAULTS, **_DROPPED_DEFAULTS, **inner.data, **config.data}
        fields["architectures"] = [_architecture(config) or config.text("architectures", wanted="the model's class")]
    fields |= {"torch_dtype": _dtype(inner) or _dtype(config), "_name_or_path": _name(config)}
    fields.setdefault("num_labels", len(config.section("id2label").data) or 2)
    return {name: value for name, value in _with_rope(fields).items() if name != "auto_map"}


def stored_quantization(config: ConfigFields) -> str | None:
    """Where the model states a quantization of its own, if it does."""
    if os.path.isfile(PurePath(config.origin).parent / MODELOPT_CONFIG) and os.path.isfile(config.origin):
        return MODELOPT_CONFIG
    levels = (config, _language_model(config))
    return next((name for level in levels for name in _QUANTIZATIONS if level.section(name).data), None)


def _language_model(config: ConfigFields) -> ConfigFields:
    return next((config.section(name) for name in _LANGUAGE_MODELS if config.has(name)), config)


def _architecture(config: ConfigFields) -> str:
    names = config.data.get("architectures")
    return str(names[0] if isinstance(names, list) and names else names or "").strip()


def _dtype(config: ConfigFields) -> str | None:
    names = (config.text(name) for name in ("dtype", "torch_dtype") if config.has(name))
    return next((name.lower().removeprefix("torch.") for name in names), None)


def _name(config: ConfigFields) -> str:
    """GPT's and GLM's converters tell their variants apart by the model's name."""
    path = PurePath(config.origin)
    return f"{config.data.get('_name_or_path') or ''} {(path.parent if path.suffix == '.json' else path).name}"


def _with_rope(fields: dict[str, Any]) -> dict[str, Any]:
    nested = {name: _with_rope(value) for name, value in fields.items() if name in _LANGUAGE_MODELS and value}
    parameters = fields.get("rope_scaling") or fields.get("rope_parameters")
    if not isinstance(parameters, dict):
        return {**_ROPE_DEFAULTS, **fields, **nested}
    parameters = parameters.get("full_attention", parameters)
    moved = {name: parameters[name] for name in _NOT_SCALING if parameters.get(name) is not None}
    scaling = {name: value for name, value in parameters.items() if name not in _NOT_SCALING}
    if "mrope_section" in scaling:
        scaling["type"] = "mrope"
    is_plain = scaling.get("type", scaling.get("rope_type", "default")) == "default"
    return {**_ROPE_DEFAULTS, **fields, **nested, **moved, "rope_scaling": None if is_plain else scaling}
