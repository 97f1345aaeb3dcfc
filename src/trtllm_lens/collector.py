"""The pace of Python's garbage collector while networks are made."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_NEW_OBJECTS = 500_000


@contextlib.contextmanager
def rare_collection() -> Iterator[None]:
    """A network is many small objects and no cycles, which at the usual pace the collector walks again and again.

    That time would grow faster than the model. Whoever has slowed the collector already is left to restore it.
    """
    usual = gc.get_threshold()
    if not 0 < usual[0] < _NEW_OBJECTS:
        yield
        return
    gc.set_threshold(_NEW_OBJECTS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
