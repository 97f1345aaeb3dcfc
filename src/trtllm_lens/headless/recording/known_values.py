"""The values of small meta tensors that were made from constants or host data alone, such as sequence lengths."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from trtllm_lens.headless.recording.memory import storage_of, tensors_in

MOST_BYTES = 1 << 17


class KnownValues:
    """Each such storage has a twin on the host, and every call on them is repeated there."""

    def __init__(self) -> None:
        self._twins: dict[int, tuple[torch.UntypedStorage, weakref.ref[torch.UntypedStorage]]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if not tensor.is_meta:
            return tensor
        if (twin := self._twins.get(storage_of(tensor))) is None:
            return None
        return torch.empty(0, dtype=tensor.dtype).set_(twin[0], tensor.storage_offset(), tensor.shape, tensor.stride())

    def forget(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self._twins.pop(storage_of(tensor), None)

    def knows(self, tensors: Sequence[torch.Tensor]) -> bool:
        return all(not tensor.is_meta or storage_of(tensor) in self._twins for tensor in tensors)

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        """The operator's result on the host. All its inputs must be known."""
        args, kwargs = tree_map(self._on_host, (args, kwargs))
        return op(*args, **kwargs)

    def repeat(self, op: Any, args: Any, kwargs: Any, result: Any) -> bool:
        """Follow a call on known inputs that gave this result on the meta device. False if that cannot be done."""
        made = list(tensors_in((result,)))
        if any(tensor.untyped_storage().nbytes() > MOST_BYTES for tensor in made):
            return False
        try:
            values = list(tensors_in((self.call(op, args, kwargs),)))
        except (RuntimeError, IndexError):  # The host lacks a kernel for this type.
            return False
        for tensor, value in zip(made, values, strict=True):
            if tensor.is_meta and storage_of(tensor) not in self._twins:
                self._learn(tensor, value)
        return True

    def _learn(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        key, storage = storage_of(tensor), tensor.untyped_storage()
        twins = self._twins
        memory = torch.empty(storage.nbytes(), dtype=torch.uint8).untyped_storage()
        twins[key] = memory, weakref.ref(storage, lambda _: twins.pop(key, None))
        twin = self.of(tensor)
        assert twin is not None
        twin.copy_(value)

    def _on_host(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.of(value)
        return torch.device("cpu") if isinstance(value, torch.device) else value
