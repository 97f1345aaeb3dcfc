"""A model's config, from whatever names the model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from trtllm_lens.backends.tensorrt.checkpoint.tying import is_tied_by_shards
from trtllm_lens.backends.tensorrt.config.conversion import idle_options, reconverted
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig, asks_for_tying
from trtllm_lens.errors import InputError
from trtllm_lens.files import read_json_object
from trtllm_lens.releases import DEFAULT_RELEASE, Release, is_followed, release_of, require_architecture
from trtllm_lens.spec import hub
from trtllm_lens.spec.hub import config_file, is_hugging_face
from trtllm_lens.spec.notes import Note

_WEIGHT_ONLY = {"int8": "W8A16", "int4": "W4A16"}


class Source(Struct, frozen=True):
    """A model's config, and what there is to say of how it was read."""

    config: PretrainedConfig
    notes: list[Note] = []


def read_source(
    source: Any,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    release: Release = DEFAULT_RELEASE,
) -> Source:
    """The config of `source`, converted with `options`, which come from `read_options`.

    `source` is a folder, a config file, a hub id, a config or a dict of one, or a model. A config is a checkpoint's,
    an engine's or a Hugging Face model's. Of `overrides`, `logits_dtype` and `weight_only_precision` are applied.
    """
    read = _read(source, options, release)
    require_architecture(release, read.config.architecture, read.config.origin)
    config = reconverted(read.config, options)
    return Source(_overridden(config, overrides or {}), read.notes + idle_options(config, options))


def read_model_config(source: Any, release: Release = DEFAULT_RELEASE) -> PretrainedConfig:
    """The config of `source` as it is."""
    return read_source(source, {}, release=release).config


def _overridden(model: PretrainedConfig, overrides: Mapping[str, Any]) -> PretrainedConfig:
    logits_dtype, precision = overrides.get("logits_dtype"), overrides.get("weight_only_precision")
    if logits_dtype is None and precision is None:
        return model
    fields = model.to_dict() | ({} if logits_dtype is None else {"logits_dtype": logits_dtype})
    if precision is not None:
        algo = _WEIGHT_ONLY.get(str(precision))
        if algo is None:
            raise InputError(f"weight_only_precision is {precision!r}. Use int8 or int4.")
        if model.quantization.quant_algo not in (None, algo):
            raise InputError(
                f"weight_only_precision is {precision}, but {model.origin} is already quantized with "
                f"{model.quantization.quant_algo}. Remove weight_only_precision."
            )
        fields["quantization"] = {**fields["quantization"], "quant_algo": algo}
    changed = PretrainedConfig.from_fields(ConfigFields(fields, model.origin, release=model.release)).for_rank(
        model.mapping.rank
    )
    changed.warnings = list(model.warnings)
    return changed


def _read(source: Any, options: Mapping[str, Any], release: Release) -> Source:
    if isinstance(source, str | os.PathLike):
        notes: list[Note] = []
        path, origin = config_file(source, notes)
        beside = path.with_name(hub.MODELOPT_CONFIG) if path.name == hub.CONFIG else None
        read = _from_fields(ConfigFields(read_json_object(path), origin, release=release), beside, options)
        read.notes.extend(notes)
        return _tied_by_shards(read, Path(source)) if os.path.isdir(source) else read
    config = getattr(source, "config", source)
    if isinstance(config, PretrainedConfig):
        if config.release != release:
            return Source(config.read_as(release))
        return Source(config)
    fields = config.to_dict() if hasattr(config, "model_type") and hasattr(config, "to_dict") else config
    if not isinstance(fields, dict):
        raise InputError(
            f"A {type(source).__name__} does not name a model. Pass a checkpoint folder, a config.json, "
            "a PretrainedConfig or a model."
        )
    return _from_fields(ConfigFields(fields, "config", release=release), None, options)


def _tied_by_shards(read: Source, folder: Path) -> Source:
    """TensorRT-LLM ties an `lm_head` that the checkpoint leaves out, whatever the config says."""
    config = read.config
    if asks_for_tying(config) or not is_tied_by_shards(folder, config.mapping.pp_size):
        return read
    config.extras["tie_word_embeddings"] = True
    message = f"tie_word_embeddings is on: {folder} has no lm_head.weight."
    return Source(config, [*read.notes, Note("tie_word_embeddings", "derived", message)])


def _from_fields(fields: ConfigFields, modelopt_file: Path | None, options: Mapping[str, Any]) -> Source:
    if "architecture" not in fields.data and fields.has("pretrained_config"):
        config = PretrainedConfig.from_fields(fields.section("pretrained_config"))
        message = f"{fields.origin} is an engine's config. Its build settings count only if it is --build_config too."
        notes = [Note("model_config", "derived", message)]
        writer = release_of(str(fields.data.get("version") or "")[:40])
        if is_followed(writer) and writer.name != fields.release.name and fields.has("version"):
            message = f"{writer} wrote {fields.origin}. To follow that release, use --release {writer.name}."
            notes.append(Note("release", "derived", message))
        return Source(config, notes)
    if not is_hugging_face(fields.data):
        return Source(PretrainedConfig.from_fields(fields))
    from trtllm_lens.backends.tensorrt.huggingface.convert import convert

    modelopt = None
    if modelopt_file and os.path.exists(modelopt_file):
        modelopt = ConfigFields(read_json_object(modelopt_file), str(modelopt_file), release=fields.release)
    return Source(*convert(fields, modelopt, options.get("quant_algo"), options.get("pp_size", 1)))
