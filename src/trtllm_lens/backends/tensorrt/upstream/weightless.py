"""Let TensorRT-LLM handle weights that take no memory and no time: none is read, initialised or concatenated."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtllm_lens.backends.tensorrt.upstream.hollow import hollow
from trtllm_lens.headless.patches import Patches

# TensorRT-LLM computes with scales, and puts some in plugin fields. A parameter up to this size is real, and all ones.
_LARGEST_SCALE = 1024


class _NumpyForParameters:
    """numpy, as TensorRT-LLM's `parameter` module sees it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def empty(shape: Sequence[int], dtype: Any) -> Any:
        if math.prod(shape) > _LARGEST_SCALE:
            return hollow(shape, dtype)
        # numpy lacks bfloat16 and FP8, so TensorRT-LLM holds them as raw bytes.
        return np.zeros(shape, dtype) if np.dtype(dtype).kind == "V" else np.ones(shape, dtype)


def go_weightless(patches: Patches) -> None:
    parameter = importlib.import_module("tensorrt_llm.parameter")
    patches.replace(parameter, "np", _NumpyForParameters())
    patches.replace(parameter.Parameter, "xavier_init", staticmethod(lambda weights: None))
    if "torch" in sys.modules:
        from trtllm_lens.backends.tensorrt.upstream import weightless_torch

        weightless_torch.install(patches)
