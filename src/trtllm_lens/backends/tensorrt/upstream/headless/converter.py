"""Run a release's own `from_hugging_face` on a config's fields, with no code of the model's repository."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

from trtllm_lens.backends.tensorrt.upstream.command import model_class
from trtllm_lens.backends.tensorrt.upstream.protocol import Conversion, Reply
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.releases import Release
from trtllm_lens.spec.plain import plain_data

# Names under which transformers' classes give a field that their files spell in another way.
_SPELLINGS = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
    "_sliding_window_pattern": "sliding_window_pattern",
}
_CONVERT_IT = "Run its convert_checkpoint.py, and pass the converted config.json."


class PlainHuggingFaceConfig:
    """What a release takes for `transformers.PretrainedConfig`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.to_dict = lambda: {name: value for name, value in vars(self).items() if name != "to_dict"}
        vars(self).update({name: fields[other] for name, other in _SPELLINGS.items() if other in fields})
        for name, value in fields.items():
            is_config = isinstance(value, dict) and name in ("text_config", "llm_config", "vision_config")
            if name.isidentifier() and not name.startswith("__") and name != "to_dict":
                setattr(self, name, PlainHuggingFaceConfig(value) if is_config else value)

    def __fspath__(self) -> str:
        """Mamba's converter takes it for a folder too, and looks there for the files of other formats."""
        return os.devnull


def already_loaded(config: Any, **options: Any) -> PlainHuggingFaceConfig:
    """Stands in for `AutoConfig.from_pretrained`."""
    if not isinstance(config, PlainHuggingFaceConfig):
        raise Unsupported(f"This converter reads a second model's config. {_CONVERT_IT}")
    return config


def convert(conversion: Conversion, release: Release) -> Reply:
    """The checkpoint's config, and a warning for each field that was taken from transformers."""
    fields, origin, warnings = dict(conversion.fields), conversion.origin, []
    architecture = fields["architectures"][0]
    config_class = getattr(model_class(architecture, origin, release), "config_class", None)
    if not hasattr(config_class, "from_hugging_face"):
        raise Unsupported(f"{origin}: {release} has no from_hugging_face for {architecture}'s config. {_CONVERT_IT}")
    tp_size, pp_size = conversion.tp_size, conversion.pp_size
    mapping = importlib.import_module("tensorrt_llm.mapping").Mapping(
        world_size=tp_size * pp_size, tp_size=tp_size, pp_size=pp_size
    )
    while True:
        config = PlainHuggingFaceConfig(plain_data(fields))
        try:
            converted = config_class.from_hugging_face(config, mapping=mapping)  # type: ignore[union-attr]
        except AttributeError as error:
            if not (isinstance(error.obj, PlainHuggingFaceConfig) and error.name):
                raise
            lack = f"{origin}: {error.name} is missing"
            if error.obj is not config or error.name in fields or not hasattr(whole := _filled(fields), error.name):
                raise InputError(f"{lack}. Add it: {release}'s converter reads it.") from None
            fields[error.name] = plain_data(getattr(whole, error.name))
            warnings.append(f"{lack}, so it is transformers' default, {fields[error.name]}.")
        else:
            return Reply(converted=plain_data(converted), warnings=tuple(warnings))


def _filled(fields: dict[str, Any]) -> Any:
    """The config as a class of transformers itself reads it, or None where that is not to be had."""
    if importlib.util.find_spec("transformers") is None:
        return None
    try:
        return importlib.import_module("transformers").CONFIG_MAPPING[fields["model_type"]](**plain_data(fields))
    except Exception:  # It has no class for that type, or the class refuses a field.
        return None
