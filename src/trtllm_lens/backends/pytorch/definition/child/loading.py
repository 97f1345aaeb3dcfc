"""A config's model on the meta device, from the classes in `transformers` and never from a repository's code."""

from __future__ import annotations

import json
from typing import Any

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from trtllm_lens.backends.pytorch.definition.child.listed_experts import stack_listed_experts
from trtllm_lens.backends.pytorch.definition.versions import upgrade_advice
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.headless.patches import Patches

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_GENERATORS = (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
_IS_VERSION_4 = transformers.__version__.startswith("4.")
_DTYPE_FIELD = "torch_dtype" if _IS_VERSION_4 else "dtype"
LIBRARY = f"transformers {transformers.__version__}"


def read_config(fields: dict[str, Any], origin: str) -> Any:
    """By its model type, or where that is unknown, by its architecture."""
    kind, name = fields.get("model_type"), (fields.get("architectures") or [""])[0]
    fields = json.loads(json.dumps(fields), object_hook=_special_float)
    if isinstance(kind, str) and kind in configuration_auto.CONFIG_MAPPING:
        config_class = configuration_auto.CONFIG_MAPPING[kind]
    elif config_class := getattr(getattr(transformers, name, None), "config_class", None):
        fields.pop("model_type", None)
    else:
        raise Unsupported(
            f"{origin}: {LIBRARY} defines neither the model type {str(kind)[:60]!r} nor {name[:60] or 'a class'}, and "
            f"a repository's own code is never run. {upgrade_advice()}"
        )
    for part in (fields, fields.get("text_config") or {}):
        if "dtype" in part:  # Before 4.56, only its old name is read.
            part[_DTYPE_FIELD] = part.pop("dtype")
    try:
        return config_class.from_dict(fields)
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{origin}: {LIBRARY} rejects it: {' '.join(str(error).split())[:300]}") from error


def _special_float(fields: dict[str, Any]) -> Any:
    """transformers 5 saves a number that JSON lacks as `{"__float__": "Infinity"}`."""
    is_special = len(fields) == 1 and fields.get("__float__") in ("Infinity", "-Infinity", "NaN")
    return float(fields["__float__"]) if is_special else fields


def define(config: Any, origin: str) -> Any:
    """The class that `trtllm-lens trace` would load, so that the modules have the same paths."""
    classes: list[Any] = [mapping[type(config)] for mapping in _GENERATORS if type(config) in mapping]
    if not classes or config.is_encoder_decoder:
        raise Unsupported(f"{origin}: {LIBRARY} has no decoder-only text generator for {config.model_type}.")
    text, named = config.get_text_config(decoder=True), next(iter(config.architectures or ()), classes[0].__name__)
    model_class = next((x for x in classes if _letters(x.__name__) == _letters(named)), classes[0])
    stated = (getattr(x, _DTYPE_FIELD) for x in (config, text))
    settings = {_DTYPE_FIELD: next((x for x in stated if x in _DTYPES), _DTYPES[0]), "attn_implementation": "eager"}
    if model_class.config_class is type(text):
        config = text
    with torch.device("meta"), Patches() as patches:
        # There are no values to draw, and version 4 would go through every matrix of every expert for them.
        patches.replace(torch.nn.Linear, "reset_parameters", lambda linear: None)
        patches.replace(transformers.PreTrainedModel, "initialize_weights", lambda model: None)
        model = model_class._from_config(config, **settings).eval()
    if _IS_VERSION_4:
        stack_listed_experts(model)
    _narrow_routers(model)
    return model


def _narrow_routers(model: Any) -> None:
    """TensorRT-LLM holds a router's matrix in the model's type (DeepseekV3Gate). Only later versions widen it."""
    dtype = model.get_input_embeddings().weight.dtype
    for path, weight in model.named_parameters():
        if path.endswith(".gate.weight"):
            weight.data = weight.data.to(dtype)


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def parallel_plan(model: Any) -> dict[str, str]:
    return {str(pattern): str(style) for pattern, style in (model._tp_plan or {}).items()}


def stored_names(model: Any, paths: list[str]) -> dict[str, str]:
    """What a checkpoint calls these modules, where `transformers` renames them as it loads."""
    if _IS_VERSION_4:
        if model._checkpoint_conversion_mapping:
            raise Unsupported(f"{LIBRARY} renames this model's weights in a way that is not followed.")
        return {}
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    changes = get_model_conversion_mapping(model, add_legacy=False)
    renamings = [change.reverse_transform() for change in reversed(changes) if isinstance(change, WeightRenaming)]
    names = {}
    for path in paths:
        name = f"{path}.weight"
        for renaming in renamings:
            name = renaming.rename_source_key(name)[0]
        names[path] = name.removesuffix(".weight")
    return {path: name for path, name in names.items() if name != path}
