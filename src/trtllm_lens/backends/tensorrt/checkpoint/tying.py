"""When `lm_head` shares the embedding's weight although the config does not say so: the loader ties one left out."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.tensor_headers import read_header


def leaves_head_out(weights: Collection[str]) -> bool:
    """Whether these weights have an embedding and no head. That two weights are equal cannot be seen."""
    has_embedding, has_head = (
        any(name.endswith(f"{module}.weight") for name in weights) for module in ("vocab_embedding", "lm_head")
    )
    return has_embedding and not has_head


def is_tied_by_shards(folder: StrPath, pp_size: int) -> bool:
    """With several stages the two lie on different ranks, and are never tied."""
    try:
        return pp_size == 1 and leaves_head_out(read_header(Path(folder, "rank0.safetensors")).tensors)
    except InputError:  # The check of the shards says what is wrong with the file.
        return False
