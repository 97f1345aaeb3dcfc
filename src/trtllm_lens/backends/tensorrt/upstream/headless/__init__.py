"""Run TensorRT-LLM's Python with no GPU and no compiled library. For the child process alone: nothing is undone."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from trtllm_lens.backends.tensorrt.upstream.headless import imports, tensorrt_shim
from trtllm_lens.headless.imports import uncompiled
from trtllm_lens.releases import Release

_HOPPER, _BLACKWELL = 9, 10
_GPU = SimpleNamespace(major=_HOPPER, minor=0)  # The answer where the Python asks which GPU it is on.


def choose_gpu(algorithms: Collection[str]) -> None:
    """Hopper runs every quantization but FP4."""
    _GPU.major = _BLACKWELL if any("FP4" in algo for algo in algorithms) else _HOPPER
    sm_version = getattr(sys.modules.get("tensorrt_llm._utils"), "get_sm_version", None)
    if hasattr(sm_version, "cache_clear"):
        sm_version.cache_clear()  # type: ignore[union-attr]


def load(root: Path, release: Release) -> Any:
    """Import the `tensorrt_llm` under `root`, and return the module of its build command."""
    import torch

    torch.compile = uncompiled  # type: ignore[assignment]
    vars(torch.distributed)["__getattr__"] = _on_first_use
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_capability = lambda device=None: (_GPU.major, _GPU.minor)
    torch.cuda.get_device_properties = lambda device=None: _GPU  # type: ignore[assignment, return-value]
    tensorrt_shim.install(release)
    command = imports.import_build_command(root)
    if hasattr(command, "infer_cluster_config"):
        command.infer_cluster_config = lambda: {"cluster_key": "A100-SXM-80GB"}  # Only --auto_parallel reads it.
    # The builder config is for the engine build, and takes a GPU's timing cache.
    importlib.import_module("tensorrt_llm.builder").Builder.create_builder_config = lambda *args, **kwargs: None
    if functional := sys.modules.get("tensorrt_llm.functional"):
        vars(functional)["np"] = _wrapping_numpy()
    return command


def _on_first_use(name: str) -> ModuleType:
    """1.3 uses `torch.distributed.tensor` without importing it. The real `torch.compile` does, which takes a second."""
    if name != "tensor":
        raise AttributeError(f"module 'torch.distributed' has no attribute {name!r}")
    return importlib.import_module("torch.distributed.tensor")


def _wrapping_numpy() -> ModuleType:
    """0.10 puts an FP8 quantization mode through an int8. The numpy 1 that it pins wraps it around; numpy 2 raises."""

    class Int8(np.int8):
        def __new__(cls, value: Any = 0) -> Any:
            return np.array(value).astype(np.int8)[()]

    module = ModuleType("numpy")
    vars(module).update(vars(np), int8=Int8)
    return module
