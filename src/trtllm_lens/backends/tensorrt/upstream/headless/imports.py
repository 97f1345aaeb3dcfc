"""What stands in for the modules that the TensorRT back end imports, and that defining a network does not need."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trtllm_lens.backends.tensorrt.upstream import adapters
from trtllm_lens.backends.tensorrt.upstream.headless.converter import PlainHuggingFaceConfig, already_loaded
from trtllm_lens.backends.tensorrt.upstream.hollow import hollow
from trtllm_lens.errors import InputError
from trtllm_lens.headless.imports import PACKAGE, ImportPlan, LowercaseStrEnum, StrEnum, importing
from trtllm_lens.headless.patches import Patches


class _KVCacheType(enum.Enum):
    CONTINUOUS = 0
    PAGED = 1
    DISABLED = 2

    @classmethod
    def from_string(cls, name: str) -> _KVCacheType:
        return cls(name)

    @classmethod
    def _missing_(cls, value: object) -> _KVCacheType | None:
        return cls.__members__.get(str(value).upper())


class _RuntimeDefaults(dict[str, Any]):
    """Settings that a build only carries through to config.json."""


def _position_table(width: int, side: int, *args: Any, **options: Any) -> Any:
    """A weight of Stable Diffusion 3, with a row for each place in a square. Only its shape counts."""
    return importlib.import_module("torch").from_numpy(hollow((side * side, width), "float32"))


# The few names whose behaviour matters while a network is defined.
_WORKING: dict[str, Any] = {
    "strenum.LowercaseStrEnum": LowercaseStrEnum,
    "strenum.StrEnum": StrEnum,
    "tensorrt_llm.bindings.BuildInfo.ENABLE_MULTI_DEVICE": False,
    "tensorrt_llm.bindings.KVCacheType": _KVCacheType,
    "tensorrt_llm.bindings.executor.RuntimeDefaults": _RuntimeDefaults,
    "transformers.AutoConfig.from_pretrained": already_loaded,
    "diffusers.models.embeddings.get_2d_sincos_pos_embed": _position_table,
    "transformers.PretrainedConfig": PlainHuggingFaceConfig,
}


def _unavailable(name: str) -> InputError:
    package = name.partition(".")[0]
    if package == PACKAGE or package in adapters.UNNEEDED_PACKAGES:
        return InputError(f"This build calls {name}, which does not run headless. Run where TensorRT-LLM is installed.")
    return InputError(f"This build calls {name}, but {package} is not installed. Install it with pip.")


def _is_replaced(package: str) -> bool:
    if package in adapters.UNNEEDED_PACKAGES:
        return True
    return package not in sys.modules and importlib.util.find_spec(package) is None


def _dataclass(original: Callable[..., Any], cls: Any = None, /, **options: Any) -> Any:
    """Early releases give dataclass fields mutable defaults, which Python refuses from 3.11 on."""
    if cls is None:
        return lambda cls: _dataclass(original, cls, **options)
    if cls.__module__.partition(".")[0] == PACKAGE:
        for name in cls.__annotations__:
            default = vars(cls).get(name)
            if dataclasses.is_dataclass(type(default)):
                setattr(cls, name, dataclasses.field(default_factory=functools.partial(copy.deepcopy, default)))
    return original(cls, **options)


def _is_unneeded(module: str) -> bool:
    return module.partition(".")[0] in adapters.UNNEEDED_MODULES and module not in adapters.NEEDED_MODULES


def import_build_command(root: Path) -> Any:
    plan = ImportPlan(
        root=root,
        replaces_module=_is_unneeded,
        replaces_package=_is_replaced,
        working=_WORKING,
        unavailable=_unavailable,
    )
    with importing(plan), Patches() as patches:
        patches.wrap(dataclasses, "dataclass", _dataclass)
        return importlib.import_module(f"{PACKAGE}.commands.build")
