"""Where a tensor lies in its storage, which is how writes in place are followed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch


class Region(NamedTuple):
    """Two tensors with the same region are the same value. `storage` is valid while a tensor keeps it alive."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def overlaps(self, other: Region) -> bool:
        """True where in doubt. Ranges of columns in the same rows are told apart, as Q, K and V in one buffer are."""
        (start, end), (other_start, other_end) = self._span(), other._span()
        if end <= other_start or other_end <= start:
            return False
        row = self._row_bytes()
        if row and row == other._row_bytes():
            width, other_width = self._span(row)[1] - start, other._span(row)[1] - other_start
            gap = (other_start - start) % row
            return gap < width or row - gap < other_width
        return True

    def covers(self, other: Region) -> bool:
        """False where in doubt."""
        (start, end), (other_start, other_end) = self._span(), other._span()
        if (start, end, self.bytes) == (other_start, other_end, other.bytes):
            return True
        return end - start == self.bytes and start <= other_start and other_end <= end

    @property
    def bytes(self) -> int:
        return int(torch.Size(self.shape).numel() * self.dtype.itemsize)

    def _row_bytes(self) -> int:
        strides = (stride for size, stride in zip(self.shape, self.strides, strict=True) if size > 1)
        return int(max(strides, default=0) * self.dtype.itemsize)

    def _span(self, without_stride: int = 0) -> tuple[int, int]:
        item = self.dtype.itemsize
        steps = zip(self.shape, self.strides, strict=True)
        reach = sum((size - 1) * stride * item for size, stride in steps if stride * item != without_stride)
        return self.offset * item, self.offset * item + (reach + item if self.bytes else 0)


def storage_of(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_id(tensor))  # type: ignore[attr-defined]


def region_of(tensor: torch.Tensor) -> Region:
    return Region(storage_of(tensor), int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride(), tensor.dtype)


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among these values, and in their lists, tuples and dicts."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
        elif isinstance(value, dict):
            yield from tensors_in(value.values())
