"""Configs as plain data, whether they are ours or TensorRT-LLM's own objects."""

from __future__ import annotations

import enum
import json
import os
from typing import Any


def is_upstream_object(value: Any) -> bool:
    """Whether it is one of TensorRT-LLM's own models or configs, or a subclass of one."""
    cls = value if isinstance(value, type) else type(value)
    return any(base.__module__.partition(".")[0] == "tensorrt_llm" for base in cls.__mro__)


def plain_data(config: Any) -> Any:
    """One of TensorRT-LLM's configs, or its dict, as JSON holds it."""
    return json.loads(json.dumps(config, default=_plain_object))


def _plain_object(value: Any) -> Any:
    if isinstance(value, enum.Enum) or hasattr(type(value), "__members__"):
        return value.name
    if isinstance(value, type):  # Such as the placeholder for a member of a compiled enum.
        return value.__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for method in ("to_dict", "model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return sorted(value) if isinstance(value, set) else getattr(value, "__dict__", None) or type(value).__name__
