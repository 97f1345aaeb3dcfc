"""The keywords of TensorRT-LLM's `LLM(...)`, which are the keys of the YAML file under another roof."""

from __future__ import annotations

import dataclasses
import difflib
import enum
from collections.abc import Collection, Mapping
from typing import Any

from trtllm_lens.backends.pytorch.flags import DEPLOYMENT_FLAGS, SERVE_FLAGS, has_flag
from trtllm_lens.backends.pytorch.releases import known_releases
from trtllm_lens.backends.pytorch.yaml_file import MAX_DEPTH
from trtllm_lens.errors import InputError

_OPTIONS = {name for release in known_releases() for name in release.options} - {"backend"}
_ALSO_OF_TRTLLM_BUILD = ("dtype", "max_input_len", "gather_generation_logits", "lora_config")
_ONLY_KEYWORDS = _OPTIONS - {*(flag.name for flag in SERVE_FLAGS), *_ALSO_OF_TRTLLM_BUILD}
# Every release has a flag that says the same, and a fix is spelled as that flag.
_READ_AS_FLAGS = {flag.option for flag in DEPLOYMENT_FLAGS if all(has_flag(x, flag.name) for x in known_releases())}
# Upstream's classes carry these as class variables, and its YAML files as keys.
_TAGS = ("decoding_type", "algorithm")
_YAML_SPELLINGS = {"Draft_Target": "DraftTarget", "User_Provided": "UserProvided"}
_OFF_WHEN_NONE = ("cuda_graph_config",)  # For any other keyword, None is the default.
_MISTYPED = 0.92  # No setting of trtllm-build is as like a keyword.


def serve_names(names: Collection[str]) -> list[str]:
    """Those of the names that are flags of `trtllm-serve`, or keywords of `LLM(...)`."""
    flags = {name for flag in SERVE_FLAGS for name in (flag.name, flag.alias)}
    for name in sorted(set(names) - flags - _OPTIONS):
        if close := difflib.get_close_matches(name, _OPTIONS, n=1, cutoff=_MISTYPED):
            raise InputError(f"{name} is not a keyword of LLM(...). Did you mean {close[0]}?")
    return [name for name in names if name in flags or name in _keywords(names)]


def split_keywords(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that are flags, and the keywords as a YAML file would state them."""
    given = {name: value for name, value in arguments.items() if value is not None or name in _OFF_WHEN_NONE}
    keywords = _keywords(given) | {name for name in _OPTIONS if given.get(name) is False}  # No flag turns one off.
    flags = {name: value for name, value in given.items() if name not in keywords}
    return flags, {name: _stated(given[name]) for name in given if name in keywords}


def _keywords(names: Collection[str]) -> set[str]:
    """Some names are flags too. Beside one that only `LLM(...)` has, they are its keywords."""
    return set() if _ONLY_KEYWORDS.isdisjoint(names) else _OPTIONS.intersection(names) - _READ_AS_FLAGS


def _stated(value: Any, depth: int = 0) -> Any:
    """Of a config object, only what its user has set: its defaults are those of its own release."""
    if depth > MAX_DEPTH:  # `plain_options` refuses it.
        return value
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, Mapping):
        return {name: _stated(inner, depth + 1) for name, inner in value.items()}
    if hasattr(value, "model_fields_set"):
        names = sorted(value.model_fields_set)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if getattr(value, field.name) != field.default]
    else:
        return value
    tags = {tag: _YAML_SPELLINGS.get(text, text) for tag in _TAGS if isinstance(text := getattr(value, tag, None), str)}
    return {name: _stated(getattr(value, name), depth + 1) for name in names} | tags
