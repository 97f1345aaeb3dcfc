"""Let a TensorRT-LLM that was written for transformers 4 read its configs with transformers 5.

Version 5 moves `rope_theta` and `rope_scaling` into `rope_parameters`, and gives fields second names. TensorRT-LLM
would then use its own defaults without a word, or take a config for one of another format.
"""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Any

import transformers
from torch import nn
from transformers.configuration_utils import ALLOWED_LAYER_TYPES

from trtllm_lens.errors import InputError, Unsupported

_HAS_MOVED = hasattr(transformers.PretrainedConfig, "rope_scaling")
_ROPE_FIELDS = ("rope_theta", "rope_scaling", "rope_parameters", "rope_local_base_freq", "partial_rotary_factor")


def allow_known_model_types() -> None:
    """TensorRT-LLM registers config classes for model types that transformers has gained since."""
    register = transformers.AutoConfig.register
    transformers.AutoConfig.register = staticmethod(
        lambda model_type, config, exist_ok=True: register(model_type, config, exist_ok=True)
    )


def moved_names() -> dict[str, Any]:
    """An image encoder's table of angles holds no weight and never runs here, and version 5 makes it another way."""
    return {
        "transformers.configuration_utils.ALLOWED_ATTENTION_LAYER_TYPES": ALLOWED_LAYER_TYPES,
        "transformers.models.qwen3_vl.modeling_qwen3_vl.Qwen3VLVisionRotaryEmbedding": nn.Identity,
        "transformers.models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VisionRotaryEmbedding": nn.Identity,
    }


def load_config(original: Any, folder: str, *args: Any, **kwargs: Any) -> Any:
    """In place of the `original` loader, which would trust the repository's code."""
    fields = json.loads((Path(folder) / "config.json").read_text())
    try:
        config = original(folder, *args, **{**kwargs, "trust_remote_code": False})
    except Exception as error:
        version, model_type = f"transformers {transformers.__version__}", fields.get("model_type")
        if isinstance(model_type, str) and model_type not in transformers.CONFIG_MAPPING:
            raise Unsupported(
                f"Neither TensorRT-LLM nor {version} has a config class for the model type {model_type}. "
                "TensorRT-LLM would run the one in the model's repository, which a dry run never does."
            ) from error
        reason = " ".join(str(error).replace(folder, "the model").split())[:400].rstrip(".")
        raise InputError(f"{version} rejects the model's config.json: {reason}.") from error
    return as_in_version_4(config, fields) if _HAS_MOVED else config


def as_in_version_4(config: Any, fields: dict[str, Any]) -> Any:
    """The fields under the names that the file gives them. Where it has no RoPE field, the class's default holds."""
    if hasattr(config, "text_config"):
        as_in_version_4(config.text_config, fields.get("text_config") or {})
    kind, values = type(config), vars(config)
    for alias, name in kind.attribute_map.items():
        if name in values and (alias in fields or name not in fields):
            values[alias] = fields.get(alias, values[name])
            if alias in fields and name not in fields:
                del values[name]
    moved = values.pop("rope_parameters", None) or {}
    if "full_attention" in moved:
        values["rope_local_base_freq"] = (moved.get("sliding_attention") or {}).get("rope_theta")
        moved = moved["full_attention"] or {}
    values |= {name: moved[name] for name in _ROPE_FIELDS if name in moved}
    if moved.get("rope_type", "default") != "default" and "rope_parameters" not in fields:
        values["rope_scaling"] = {name: value for name, value in moved.items() if name not in _ROPE_FIELDS}
    for name, value in fields.items():
        if name in _ROPE_FIELDS or not (name in values or hasattr(kind, name)):
            values[name] = copy.deepcopy(value)
    plain: dict[str, Any] = {"rope_scaling": None, "rope_parameters": None, "attribute_map": {}}
    plain["__setattr__"] = object.__setattr__
    values.setdefault("tie_word_embeddings", getattr(kind, "tie_word_embeddings", False))
    config.__class__ = type(kind.__name__, (kind,), plain)
    return config
