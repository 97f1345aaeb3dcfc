"""A request as the user's TensorRT-LLM is to read it: a checkpoint's config, and words for its command."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trtllm_lens.backends.tensorrt.checkpoint.source import Source, read_source
from trtllm_lens.backends.tensorrt.config.conversion import OPTIONS, read_options
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig, asks_for_tying
from trtllm_lens.backends.tensorrt.request import BuildRequest
from trtllm_lens.backends.tensorrt.upstream import hugging_face
from trtllm_lens.backends.tensorrt.upstream.adapters import converted_for
from trtllm_lens.backends.tensorrt.upstream.protocol import Conversion, Reply
from trtllm_lens.errors import InputError, LensError, Unsupported
from trtllm_lens.files import read_json_object
from trtllm_lens.releases import CameLater, Release
from trtllm_lens.spec.hub import config_file, is_hugging_face
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.plain import is_upstream_object, plain_data

_READ_HERE = ("frontend", "release", "trtllm_source", "weight_only_precision", *OPTIONS)


@dataclass(frozen=True)
class UpstreamModel:
    """A checkpoint's config as its release will read it. `origin` names it in messages."""

    fields: dict[str, Any]
    origin: str
    notes: tuple[Note, ...] = ()


Converter = Callable[[Conversion], Reply]


def read_model(request: BuildRequest, release: Release, converter: Converter | None) -> UpstreamModel:
    """A checkpoint's config is passed on as it is written, but for what the request's options change.

    `converter` is the release's own for Hugging Face configs, where that can run.
    """
    try:
        options = read_options(request.flags, request.prefix, release)
        overrides = {"weight_only_precision": request.flags.get("weight_only_precision")}
        config, notes = _as_given(request.source, release)
        if config and "architecture" not in config.data and config.has("pretrained_config"):
            config = config.section("pretrained_config")
        if config and "architecture" in config.data:
            return _with_options(UpstreamModel(plain_data(config.data), config.origin), options, overrides, release)
        if not (config and converter and is_hugging_face(config.data)):
            return _by_our_converter(read_source(request.source, options, overrides, release))
        if hugging_face.known_class(config):
            return _by_both(converter, config, read_source(request.source, options, overrides, release))
        return _with_options(_by_the_release(converter, config, options, notes), options, overrides, release)
    except CameLater as error:
        raise Unsupported(f"{error.why}, after {release.version}. Run a release that has it.") from None


def _as_given(source: Any, release: Release) -> tuple[ConfigFields | None, list[Note]]:
    """The fields of whatever names the model, or None where it is one of our own objects."""
    notes: list[Note] = []
    if isinstance(source, str | os.PathLike):
        path, origin = config_file(source, notes)
        return ConfigFields(read_json_object(path), origin, release=release), notes
    config = getattr(source, "config", source)
    if is_upstream_object(config) or (hasattr(config, "model_type") and not isinstance(config, PretrainedConfig)):
        config = plain_data(config)
    return (ConfigFields(config, "config", release=release) if isinstance(config, dict) else None), notes


def _with_options(
    model: UpstreamModel, options: Mapping[str, Any], overrides: Mapping[str, Any], release: Release
) -> UpstreamModel:
    if not (options or any(overrides.values())):
        return model
    config = PretrainedConfig.from_fields(ConfigFields(model.fields, model.origin, release=release))
    changed = read_source(config, options, overrides, release)
    return UpstreamModel(model.fields | _choices(changed), model.origin, (*model.notes, *changed.notes))


def _choices(read: Source) -> dict[str, Any]:
    """What the converters' flags choose, whatever the model."""
    fields = read.config.to_dict()
    return converted_for(read.config.release, {name: fields[name] for name in ("dtype", "mapping", "quantization")})


def _by_the_release(
    converter: Converter, config: ConfigFields, options: Mapping[str, Any], notes: list[Note]
) -> UpstreamModel:
    sizes = (options.get(name, 1) for name in ("tp_size", "pp_size"))
    reply = converter(Conversion(hugging_face.own_fields(config), config.origin, *sizes))
    cautions = list(reply.warnings)
    if stored := hugging_face.stored_quantization(config):
        unread = f"{config.origin}: {config.release}'s converter does not read this model's {stored}"
        if "quant_algo" not in options:
            raise Unsupported(f"{unread}. Name the converted checkpoint, or say how to draw it with --quant_algo.")
        cautions.append(f"{unread}, so quant_algo alone decides how it is drawn.")
    said = (*notes, *(Note("model_config", "caution", text) for text in cautions))
    return UpstreamModel(reply.converted, config.origin, said)


def _by_both(converter: Converter, config: ConfigFields, ours: Source) -> UpstreamModel:
    """Ours has checked the fields, and read the quantization, which is the work of the release's scripts."""
    mapping = ours.config.mapping
    try:
        reply = converter(Conversion(hugging_face.own_fields(config), config.origin, mapping.tp_size, mapping.pp_size))
    except LensError:  # Early releases, and some families, convert in a script alone.
        return _by_our_converter(ours)
    tying = {"tie_word_embeddings": asks_for_tying(ours.config)}
    return UpstreamModel(reply.converted | _choices(ours) | tying, ours.config.origin, tuple(ours.notes))


def _by_our_converter(read: Source) -> UpstreamModel:
    release, notes = read.config.release, list(read.notes)
    if not release.has_known_converters:
        message = f"trtllm-lens converted the config itself. {release} may read it differently from its own."
        notes.append(Note("model_config", "caution", message))
    return UpstreamModel(converted_for(release, read.config.to_dict()), read.config.origin, tuple(notes))


def command_words(flags: Mapping[str, Any]) -> Iterator[str]:
    """The flags that are TensorRT-LLM's to read, as a command line."""
    for name, value in flags.items():
        if name not in _READ_HERE and value is not None:
            values = [] if value is True else value if isinstance(value, list | tuple) else [value]
            yield from [f"--{name}={values[0]}"] if len(values) == 1 else [f"--{name}", *map(str, values)]


def class_path(request: BuildRequest) -> str | None:
    """The model's class as the child imports it, where the request names one or is a model."""
    is_model = is_upstream_object(request.source) and hasattr(request.source, "config")
    model_cls = request.model_cls or (type(request.source) if is_model else None)
    if model_cls is None:
        return None
    if not is_upstream_object(model_cls) or not hasattr(model_cls, "__name__"):
        raise InputError(f"model_cls {model_cls!r} is not a TensorRT-LLM model class. Pass one, or None.")
    module, name = model_cls.__module__, model_cls.__name__
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not model_cls:
        raise InputError(
            f"model_cls {name} cannot be imported by the process that builds it. "
            "Define it at the top of a module other than the script, or pass a model of it to build()."
        )
    return f"{module}:{name}"
