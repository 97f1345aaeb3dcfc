"""Work in a copy of this process, which needs neither its imports nor its data again."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

_END = b"\0"


def can_fork() -> bool:
    """Threads, a CUDA context and an MPI library do not survive a fork."""
    stateful = ("tensorrt", "torch", "mpi4py.MPI")
    return sys.platform == "linux" and threading.active_count() == 1 and not any(m in sys.modules for m in stateful)


class ForkedText:
    """A text that a copy of this process works out while this one goes on. `str` waits for it.

    Where the copy gives none, whatever the cause, the work is done here, and so fails as any other work would.
    """

    def __init__(self, work: Callable[[], str]) -> None:
        self._work, self._text = work, ""
        reading, writing = os.pipe()
        self._pipe = os.fdopen(reading, "rb")
        self._copy = None
        with contextlib.suppress(OSError):  # At the limit of processes or of memory.
            self._copy = os.fork()
        if self._copy == 0:
            _answer(work, writing)
        os.close(writing)

    def __str__(self) -> str:
        if not self._text:
            with self._pipe:
                answer = self._pipe.read()
            if self._copy:
                with contextlib.suppress(ChildProcessError):  # Where SIGCHLD is ignored, the system has reaped it.
                    os.waitpid(self._copy, 0)
            self._text = answer[:-1].decode() if answer.endswith(_END) else self._work()
            del self._work
        return self._text

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _answer(work: Callable[[], str], pipe: int) -> NoReturn:
    """It keeps none of the parent's files open: one holds the lock on the output folder."""
    try:
        os.closerange(3, pipe)
        os.closerange(pipe + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        with os.fdopen(pipe, "wb") as file:
            file.write(work().encode() + _END)
    finally:
        os._exit(0)
