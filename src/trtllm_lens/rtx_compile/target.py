"""What to compile for, and for how long at most."""

from __future__ import annotations

from msgspec import Struct

SM_TARGETS = (75, 80, 86, 89, 120, 121)
DEFAULT_SM = 89  # The one data-centre generation among them that has FP8.
DEFAULT_SECONDS = 120.0


class Target(Struct, frozen=True):
    """`gpu_sm` is the SM of the user's GPU, where TensorRT-RTX cannot compile for it."""

    sm: int = DEFAULT_SM
    seconds: float = DEFAULT_SECONDS
    gpu_sm: int | None = None


def nearest_sm(sm: int) -> int:
    """The target that stands in for a GPU: Ada for Hopper, and the consumer Blackwell for the data-centre one."""
    if 100 <= sm < 120:
        return 120
    return max((target for target in SM_TARGETS if target <= sm), default=SM_TARGETS[0])
