"""Code that is written for a GPU, sent to the meta device. A CPU build of PyTorch cannot index a fake GPU tensor."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from trtllm_lens.headless.recording.known_values import MOST_BYTES
from trtllm_lens.headless.recording.meta_device import MetaDevice

_META = torch.device("meta")
_FILLED = (torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_FROM_DATA = (torch.tensor, torch.as_tensor)
# A larger buffer stages copies to the GPU, as a table of the cache's blocks does, and its values are never asked for.
_MOST_ON_THE_HOST = 1 << 26


class GpuCalls(TorchFunctionMode):
    """Enter it inside the device's mode."""

    def __init__(self, device: MetaDevice) -> None:
        super().__init__()
        self._device = device
        self._constructing = False
        self._methods: dict[Any, Any] = {
            torch.Tensor.cuda: lambda tensor, *_, **__: tensor.to(_META),
            torch.Tensor.pin_memory: lambda tensor, *_, **__: tensor,
            torch.Tensor.is_cuda.__get__: lambda tensor: tensor.is_meta,  # type: ignore[attr-defined]
            torch.Tensor.tolist: lambda tensor: device.value_of(tensor).tolist(),
            torch.Tensor.to: lambda tensor, *args, **kwargs: tensor.to(*map(_placed, args), **_keywords(kwargs)),
        }

    @contextlib.contextmanager
    def constructing(self) -> Iterator[None]:
        """While a model is made, the weights that it would first put on the host take no memory either."""
        self._constructing = True
        try:
            yield
        finally:
            self._constructing = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if method := self._methods.get(func):
            return method(*args, **(kwargs or {}))
        if not (kwargs or self._constructing):
            return func(*args)
        kwargs = _keywords(kwargs or {})
        if self._constructing and kwargs.get("device") is None and _is_weight(func, args, kwargs):
            kwargs["device"] = _META
        if func is torch.empty and _elements(args, kwargs) > _MOST_ON_THE_HOST:
            kwargs["device"] = _META
        if func in _FROM_DATA and kwargs.get("device") == _META and not isinstance(args[0], torch.Tensor):
            if isinstance(args[0], np.ndarray) and args[0].nbytes > MOST_BYTES:
                return self._device.fresh(args[0].shape, kwargs.get("dtype") or getattr(torch, args[0].dtype.name))
            return self._device.constant(func(*args, **{**kwargs, "device": None}))
        return func(*args, **kwargs)


def _placed(value: Any) -> Any:
    if isinstance(value, torch.device):
        return _META if value.type == "cuda" else value
    return _META if isinstance(value, str) and value.startswith(("cuda", "meta")) else value


def _keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    kwargs = {name: value for name, value in kwargs.items() if name != "pin_memory"}
    if "device" in kwargs:
        kwargs["device"] = _META if type(kwargs["device"]) is int else _placed(kwargs["device"])
    return kwargs


def _is_weight(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    return _elements(args, kwargs) > MOST_BYTES if func in _FILLED else func is torch.empty


def _elements(args: Any, kwargs: dict[str, Any]) -> int:
    return int(math.prod(kwargs.get("size", args[0] if args and isinstance(args[0], list | tuple) else args)))
