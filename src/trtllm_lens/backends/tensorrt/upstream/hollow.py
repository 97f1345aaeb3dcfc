"""Arrays of any size that take no memory."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

_zeros: Any = b""


class Hollow(np.ndarray[Any, Any]):
    """A read-only array of zeros. All such arrays share pages that are never touched."""

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.concatenate:
            return _concatenated(*args, **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def copy(self, order: Any = "C") -> Any:
        return hollow(self.shape, self.dtype)


def hollow(shape: Sequence[int], dtype: Any) -> Any:
    global _zeros
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > len(_zeros):
        if sys.platform == "win32":
            _zeros = mmap.mmap(-1, size)
        else:  # Read-only pages do not count against the memory that may be committed.
            _zeros = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    return Hollow(shape, dtype, _zeros)


def _concatenated(arrays: Sequence[Any], axis: int = 0) -> Any:
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    return hollow(shape, arrays[0].dtype)
