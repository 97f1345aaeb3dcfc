"""A call's results on the meta device, remembered: many shape functions are slow Python, and blocks repeat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from trtllm_lens.headless.recording.memory import storage_of, tensors_in

_META = torch.device("meta")


class _Fresh(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype


class _SameAsInput(NamedTuple):
    position: int


class ShapeCache:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def call(self, op: Callable[..., Any], args: Any, kwargs: Any, inputs: Sequence[torch.Tensor]) -> Any:
        """`inputs` are the tensors among the arguments."""
        key = (op, _key(args), _key(tuple(kwargs.items())))
        try:
            return _rebuilt(self._results[key], inputs)
        except KeyError:
            pass
        except TypeError:  # An argument cannot be hashed.
            return op(*args, **kwargs)
        shapes = [tensor.shape for tensor in inputs]
        result = op(*args, **kwargs)
        made = [tensor for tensor in tensors_in((result,)) if not any(tensor is given for given in inputs)]
        storages = {storage_of(tensor) for tensor in made}
        apart = len(storages) == len(made) and storages.isdisjoint(map(storage_of, inputs))
        if apart and all(tensor.is_meta for tensor in made) and shapes == [tensor.shape for tensor in inputs]:
            self._results[key] = _described(result, inputs)
        return result


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return type(value), value


def _described(value: Any, inputs: Sequence[torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        position = next((at for at, given in enumerate(inputs) if given is value), None)
        return _Fresh(value.shape, value.stride(), value.dtype) if position is None else _SameAsInput(position)
    if isinstance(value, list | tuple):
        items = [_described(item, inputs) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _rebuilt(value: Any, inputs: Sequence[torch.Tensor]) -> Any:
    if isinstance(value, _Fresh):
        return torch.empty_strided(value.shape, value.strides, dtype=value.dtype, device=_META)
    if isinstance(value, _SameAsInput):
        return inputs[value.position]
    if isinstance(value, list | tuple):
        return type(value)(_rebuilt(item, inputs) for item in value)
    return value
