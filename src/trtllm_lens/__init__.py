"""See the network that trtllm-build would build.

The names in `__all__` are the public interface. Each is imported on first use, which keeps the commands quick to
start and lets saved networks open where TensorRT is not installed.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trtllm_lens.version import __version__

if TYPE_CHECKING:
    from trtllm_lens.api.building import build, parallel_build
    from trtllm_lens.api.checking import check, dry_serve
    from trtllm_lens.api.diffing import DiffResult, diff
    from trtllm_lens.api.engine import Engine
    from trtllm_lens.api.fusing import FusionsResult, fusions
    from trtllm_lens.api.migrating import MigrateResult, migrate
    from trtllm_lens.api.opening import load
    from trtllm_lens.api.planning.plan import plan
    from trtllm_lens.api.planning.results import PlanResult
    from trtllm_lens.api.walking import visualize, walk
    from trtllm_lens.backends.tensorrt.config.build import BuildConfig, LoraConfig
    from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
    from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig
    from trtllm_lens.backends.tensorrt.embedded import (
        FalconForCausalLM,
        GemmaForCausalLM,
        GPTForCausalLM,
        LLaMAForCausalLM,
        Phi3ForCausalLM,
        QWenForCausalLM,
        model_class,
    )
    from trtllm_lens.builder.pair_results import PairResult
    from trtllm_lens.builder.results import CheckResult
    from trtllm_lens.drawing import Graph
    from trtllm_lens.errors import BuildError, InputError, LensError
    from trtllm_lens.trt.side_table import SideTable

_HOMES = {
    "api.planning.plan": "plan",
    "api.planning.results": "PlanResult",
    "api.checking": "check dry_serve",
    "api.diffing": "DiffResult diff",
    "api.fusing": "FusionsResult fusions",
    "api.migrating": "MigrateResult migrate",
    "api.opening": "load",
    "builder.pair_results": "PairResult",
    "builder.results": "CheckResult",
    "api.building": "build parallel_build",
    "api.engine": "Engine",
    "backends.tensorrt.config.build": "BuildConfig LoraConfig",
    "backends.tensorrt.config.model": "PretrainedConfig",
    "backends.tensorrt.config.plugins": "PluginConfig",
    "drawing": "Graph",
    "errors": "BuildError InputError LensError",
    "backends.tensorrt.embedded": "FalconForCausalLM GemmaForCausalLM GPTForCausalLM "
    "LLaMAForCausalLM Phi3ForCausalLM QWenForCausalLM model_class",
    "trt.side_table": "SideTable",
    "api.walking": "visualize walk",
}

__all__ = [
    "BuildConfig",
    "BuildError",
    "CheckResult",
    "DiffResult",
    "Engine",
    "FalconForCausalLM",
    "FusionsResult",
    "GPTForCausalLM",
    "GemmaForCausalLM",
    "Graph",
    "InputError",
    "LLaMAForCausalLM",
    "LensError",
    "LoraConfig",
    "MigrateResult",
    "PairResult",
    "Phi3ForCausalLM",
    "PlanResult",
    "PluginConfig",
    "PretrainedConfig",
    "QWenForCausalLM",
    "SideTable",
    "__version__",
    "build",
    "check",
    "diff",
    "dry_serve",
    "fusions",
    "load",
    "migrate",
    "model_class",
    "parallel_build",
    "plan",
    "visualize",
    "walk",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
