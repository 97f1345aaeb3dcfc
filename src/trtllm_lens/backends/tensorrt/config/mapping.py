"""How a model is spread over GPUs, and one rank's place in that."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY, dataclass

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.errors import InputError
from trtllm_lens.releases import Release
from trtllm_lens.spec.validation import MAX_WORLD_SIZE


@dataclass(frozen=True)
class Mapping:
    """TensorRT-LLM's rank layout: tensor-parallel ranks are adjacent, then context-parallel ones, then stages.

    Later releases put the context-parallel ones first. With no `moe_tp_size`, every expert is split over all
    tensor-parallel ranks.
    """

    world_size: int = 1
    rank: int = 0
    gpus_per_node: int = 8
    _: KW_ONLY
    cp_size: int = 1
    tp_size: int = 1
    pp_size: int = 1
    moe_tp_size: int = -1
    moe_ep_size: int = -1
    context_first: bool = dataclasses.field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.moe_tp_size == -1:
            object.__setattr__(self, "moe_tp_size", self.tp_size)
            object.__setattr__(self, "moe_ep_size", 1)
        sizes = f"tp_size {self.tp_size} × pp_size {self.pp_size}"
        if self.cp_size != 1:
            sizes += f" × cp_size {self.cp_size}"
        ranks = self.tp_size * self.pp_size * self.cp_size
        if min(self.tp_size, self.pp_size, self.cp_size) < 1 or ranks > MAX_WORLD_SIZE:
            raise InputError(f"mapping has {sizes}. Use sizes that give from 1 to {MAX_WORLD_SIZE:,} ranks.")
        if ranks != self.world_size:
            raise InputError(
                f"mapping.world_size is {self.world_size}, but {sizes} is {ranks}. "
                f"Set world_size to {ranks}, or change those sizes."
            )
        if self.moe_tp_size * self.moe_ep_size != self.tp_size:
            raise InputError(
                f"mapping.moe_tp_size {self.moe_tp_size} × moe_ep_size {self.moe_ep_size} is not tp_size "
                f"{self.tp_size}. Set them so that it is, or leave both out."
            )
        if not 0 <= self.rank < self.world_size:
            raise InputError(f"mapping.rank is {self.rank}. Use a rank from 0 to {self.world_size - 1}.")

    @classmethod
    def from_fields(cls, section: ConfigFields) -> Mapping:
        sizes = {
            name: section.integer(name, 1, most=MAX_WORLD_SIZE)
            for name in ("world_size", "cp_size", "tp_size", "pp_size")
        }
        sizes |= {name: section.integer(name, -1, least=-1) for name in ("moe_tp_size", "moe_ep_size")}
        sizes |= {"rank": section.integer("rank", 0, least=0), "gpus_per_node": section.integer("gpus_per_node", 8)}
        try:
            return cls(**sizes, context_first=section.release.traits.context_ranks_are_adjacent)
        except InputError as error:
            raise InputError(f"{section.origin}: {error}") from None

    def to_dict(self) -> dict[str, int]:
        return {name: size for name, size in dataclasses.asdict(self).items() if name != "context_first"}

    @property
    def tp_rank(self) -> int:
        return self.rank // self._tp_step % self.tp_size

    @property
    def cp_rank(self) -> int:
        return self.rank // self._cp_step % self.cp_size

    @property
    def pp_rank(self) -> int:
        return self.rank // self._stage_size

    @property
    def moe_tp_rank(self) -> int:
        return self.tp_rank // self.moe_ep_size

    @property
    def moe_ep_rank(self) -> int:
        return self.tp_rank % self.moe_ep_size

    @property
    def tp_group(self) -> list[int]:
        return [self.rank + (place - self.tp_rank) * self._tp_step for place in range(self.tp_size)]

    @property
    def cp_group(self) -> list[int]:
        return [self.rank + (place - self.cp_rank) * self._cp_step for place in range(self.cp_size)]

    @property
    def _tp_step(self) -> int:
        return self.cp_size if self.context_first else 1

    @property
    def _cp_step(self) -> int:
        return 1 if self.context_first else self.tp_size

    @property
    def _stage_size(self) -> int:
        return self.tp_size * self.cp_size

    def is_first_pp_rank(self) -> bool:
        return self.pp_rank == 0

    def is_last_pp_rank(self) -> bool:
        return self.pp_rank == self.pp_size - 1

    def prev_pp_rank(self) -> int:
        return (self.rank - self._stage_size) % self.world_size

    def next_pp_rank(self) -> int:
        return (self.rank + self._stage_size) % self.world_size

    def pp_layers(self, num_layers: int, release: Release) -> range:
        """The blocks of this rank's stage. Leftovers go to the first stages, or in early releases to none."""
        share, left = divmod(num_layers, self.pp_size)
        left = 0 if release.drops_leftover_blocks else left
        first = self.pp_rank * share + min(self.pp_rank, left)
        return range(first, first + share + (self.pp_rank < left))
