"""What a release's C++ run time allocates, where that differs. Releases before 1.2 are taken to be like the first."""

from __future__ import annotations

from msgspec import Struct


class Allocations(Struct, frozen=True, kw_only=True):
    spare_token_tables: int  # Tables of a value for each token of each sequence, beyond those of the last release.
    penalty_counts: int  # The counts that are kept for each word of the vocabulary (penaltyLayer.cpp).
    scan_state_in_float32: bool  # And not in the model's type (rnnStateBuffers.cpp, rnnStateManager.cpp).
    all_reduce_bytes: tuple[int, int]  # For each peer, with two ranks and with more (customAllReduceUtils.h).
    sizes_xqa_for_prompts: bool  # Its workspace has room for all of a step's tokens, not only the generated ones.


# The first snapshot's batch manager is closed. Its logs show three tables that the last release lacks.
FIRST_ALLOCATIONS = Allocations(
    spare_token_tables=3,
    penalty_counts=1,
    scan_state_in_float32=False,
    all_reduce_bytes=(16_000_000, 8_000_000),
    sizes_xqa_for_prompts=True,
)
LAST_ALLOCATIONS = Allocations(
    spare_token_tables=0,
    penalty_counts=2,
    scan_state_in_float32=True,
    all_reduce_bytes=(64 << 20, 64 << 20),
    sizes_xqa_for_prompts=False,
)
