"""A model with all its settings resolved, and a change to those settings."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.model import ModelSpec
from trtllm_lens.spec.parallelism import Parallelism
from trtllm_lens.spec.quantization import Quantization

KV_FRACTION = "kv_cache_free_gpu_memory_fraction"  # The flag and keyword of `CacheSettings.fraction`.
DEFAULT_KV_FRACTION = 0.9

_Self = TypeVar("_Self", bound="Deployment")


class Change(dict[str, Any]):
    """New values of settings. None turns a setting off, or removes it. A change is never modified once it is made.

    What both back ends have goes by one name: the fields of `Parallelism` and of `Limits`, and `KV_FRACTION`.
    Any other setting has the name that its back end gives it.
    """

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset((name, repr(value)) for name, value in self.items()))

    def then(self, other: Mapping[str, Any]) -> Change:
        return Change({**self, **other})


class Limits(Struct, frozen=True):
    """What one step may hold. A limit that is not known is 0."""

    max_batch_size: int = 0
    max_num_tokens: int = 0
    max_seq_len: int = 0
    max_beam_width: int = 1
    max_draft_len: int = 0


class CacheSettings(Struct, frozen=True):
    """How the KV cache is sized. It takes `fraction` of the free memory that other caches leave it, which is `usable`.

    A cap of 0 is none.
    """

    fraction: float = DEFAULT_KV_FRACTION
    usable: float = 1
    tokens_per_block: int = 1
    max_tokens: int = 0
    max_bytes: int = 0


class Stepping(Struct, frozen=True):
    """How the run time does a step. `graph_batches` are those that a CUDA graph holds, and None where all is compiled.

    With `overlaps`, the host prepares a step while the GPU runs the one before.
    """

    graph_batches: tuple[int, ...] | None = None
    pads_batches: bool = False
    overlaps: bool = True
    chunks_prompts: bool = False
    expert_backend: str = ""
    balances_experts: bool = False
    draft_runs: int = 1  # How often a step runs the layers of the draft model.
    draft_caps: tuple[tuple[int, int], ...] = ()  # From each of these batches on, the most tokens that are drafted.
    pads_drafts: bool = False  # A shortened draft is filled up, so it costs as much to verify as a whole one.

    def drafted(self, batch: int, most: int) -> int:
        """How many of the `most` draft tokens are proposed for each request of a batch."""
        return min(most, next((cap for least, cap in reversed(self.draft_caps) if least <= batch), most))

    def verified(self, batch: int, most: int) -> int:
        """The draft tokens that each request of a batch brings to its step."""
        drafted = self.drafted(batch, most)
        return most if drafted and self.pads_drafts else drafted

    def largest_batch(self, tokens: int, most: int) -> int:
        """The most requests whose step has no more than these `tokens`."""
        batches = (tokens // (1 + drafts) for drafts in (most, *(cap for _, cap in self.draft_caps)))
        return max(batch for batch in batches if batch * (1 + self.verified(batch, most)) <= tokens)

    def graph_for(self, batch: int) -> int:
        """The batch of the CUDA graph that runs this one, or 0."""
        larger = min((size for size in self.graph_batches or () if size >= batch), default=0)
        return larger if self.pads_batches or larger == batch else 0


@dataclass(frozen=True, kw_only=True)
class Deployment(ABC):
    """All that the checks read, with or without a network. Each back end adds its own settings in a subclass.

    `model_config` is the config as it was read, which a trial builds from. It is empty for a network that carries none.
    `given` names the settings that the user chose. `gpu` is None where the networks are the same for every GPU, and
    the user names none.
    """

    backend: ClassVar[str]

    model: ModelSpec
    quantization: Quantization
    parallelism: Parallelism
    limits: Limits
    cache: CacheSettings
    model_config: Mapping[str, Any]
    given: frozenset[str] = frozenset()
    gpu: Gpu | None = None
    unread: str = ""  # Why a network's configuration could not be read.

    @abstractmethod
    def changed(self: _Self, change: Change) -> _Self:
        """The deployment with other settings. Raises InputError where one of them is out of range."""

    @property
    def stepping(self) -> Stepping:
        return Stepping()

    def shortened(self: _Self, blocks_in_stage: int) -> _Self | None:
        """The same with only a few blocks in each stage, where that makes a trial quicker."""
        return None

    def on(self: _Self, gpu: Gpu) -> _Self:
        return dataclasses.replace(self, gpu=gpu)
