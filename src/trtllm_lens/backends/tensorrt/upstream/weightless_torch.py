"""Hollow arrays on their way through PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from trtllm_lens.backends.tensorrt.upstream.adapters import WEIGHT_OPERATORS
from trtllm_lens.backends.tensorrt.upstream.hollow import Hollow, hollow
from trtllm_lens.errors import InputError
from trtllm_lens.headless.patches import Patches

_native_to: Any = torch.Tensor.to
_HALVES = (torch.float16, torch.bfloat16)


class _HollowTensor(torch.Tensor):
    """A meta tensor that mixes with real ones, as where FP8 weights are rescaled."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cpu:
            return args[0]
        if function is torch.Tensor.numpy:
            return hollow(args[0].shape, torch.empty(0, dtype=args[0].dtype).numpy().dtype)
        return super().__torch_function__(function, types, _on_meta(args), kwargs)  # type: ignore[no-untyped-call]


def _on_meta(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_meta, value))
    return value.to("meta") if type(value) is torch.Tensor else value


def _from_numpy(original: Callable[[Any], torch.Tensor], array: Any) -> torch.Tensor:
    if not isinstance(array, Hollow):
        return original(array)
    dtype = original(np.empty(0, array.dtype)).dtype
    return torch.empty(array.shape, dtype=dtype, device="meta").as_subclass(_HollowTensor)


def _zeros(original: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
    """While a network is defined, only weights are made on the GPU."""
    if kwargs.get("device") != "cuda":
        return original(*args, **kwargs)
    return original(*args, **{**kwargs, "device": "meta"}).as_subclass(_HollowTensor)


def _to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return tensor if args and isinstance(args[0], str) and args[0] == "cuda" else _native_to(tensor, *args, **kwargs)


def _parameter(original: Callable[..., None], parameter: Any, *args: Any, **kwargs: Any) -> None:
    """Some weights start as random float32 values, until a checkpoint gives them the type that they declare."""
    declared = getattr(torch, str(kwargs.get("dtype")), None)
    if args and type(args[0]) is torch.Tensor and declared in _HALVES and not kwargs.get("is_buffer"):
        args = (args[0].to(declared), *args[1:])
    original(parameter, *args, **kwargs)


def _refuse_pickle(file: Any, *args: Any, **kwargs: Any) -> NoReturn:
    name = getattr(file, "name", file)
    raise InputError(f"{name} is a pickle, which a dry run never loads. Save it as .safetensors.")


def install(patches: Patches) -> None:
    """For the child process alone: not all of this can be undone."""
    patches.wrap(torch, "from_numpy", _from_numpy)
    patches.wrap(sys.modules["tensorrt_llm.parameter"].Parameter, "__init__", _parameter)
    patches.wrap(torch, "zeros", _zeros)
    torch.Tensor.to = _to  # type: ignore[method-assign, assignment]
    for operator in WEIGHT_OPERATORS:
        setattr(torch.ops.tensorrt_llm, operator, lambda *args: None)
    patches.replace(torch, "load", _refuse_pickle)
