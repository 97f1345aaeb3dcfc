"""Attributes replaced for the length of a `with` block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from trtllm_lens.errors import Unsupported


class Patches(ExitStack):
    """A target that is missing fails by its name, unless it is `optional`: one that only some releases have."""

    def replace(self, owner: Any, name: str, value: Any, optional: bool = False) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, value)
        elif not optional:
            raise Unsupported(f"This release has no {owner.__name__}.{name}, which a dry run must replace.")

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any], optional: bool = False) -> None:
        """Calls go to `wrapper`, with the function that it replaces as its first argument."""
        self.replace(owner, name, wrapped(vars(owner).get(name), wrapper), optional)


def wrapped(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """A function, where a `functools.partial` would not bind as a method."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    call.__kwdefaults__ = getattr(original, "__kwdefaults__", None)  # PyTorch 2.9 reads those of `dataclass`.
    return call
