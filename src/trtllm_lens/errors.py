"""The errors that users see. Each is one message that names the cause and the fix."""

from __future__ import annotations


class LensError(Exception):
    """A failure that the commands report as a message, with no traceback. `code` is the stable name of its kind."""

    exit_status = 2
    code = "bad-input"


class InputError(LensError, ValueError):
    """A file, field or flag that is missing, malformed or not supported."""


class NotFound(InputError):
    """A path or a hub id that leads nowhere."""

    code = "not-found"


class Unsupported(InputError):
    """A sound model, algorithm or feature that the chosen front end cannot draw."""

    code = "unsupported"


class UsageError(InputError):
    """A command line that cannot be parsed."""

    code = "usage"


class InternalError(LensError):
    """A failure of ours, such as a child process that died. It says nothing of the model, so it is never a finding."""

    code = "internal"


class BuildError(LensError, RuntimeError):
    """A well-formed configuration from which no network can be built. `module` is the one that met the fault."""

    exit_status = 1

    def __init__(self, problem: str, fix: str = "", code: str = "build-failed", module: str = "") -> None:
        super().__init__(problem, fix, code, module)  # All in args, so that it crosses process boundaries.
        self.problem = problem
        self.fix = fix
        self.code = code
        self.module = module

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}".rstrip()


def ending_text(status: int | None) -> str:
    """How a process ended, by its exit status."""
    return f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"


def death_text(process: str, status: int | None) -> str:
    """The message for a process of ours that died at the same work twice."""
    return (
        f"{process} died twice, so there is no answer: it {ending_text(status)}. "
        "If memory ran out, free some, or use fewer --workers."
    )
