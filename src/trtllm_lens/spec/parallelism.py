"""How a model is spread over GPUs, and the other ways in which it could be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import Struct

from trtllm_lens.spec.validation import RankCount

NODE_SIZE = 8


class Parallelism(Struct, frozen=True):
    """The fields are named as in TensorRT-LLM's mapping. An expert size below 1 is left open."""

    tp_size: RankCount = 1
    pp_size: RankCount = 1
    cp_size: RankCount = 1
    moe_tp_size: int = 0
    moe_ep_size: int = 0
    moe_cluster_size: int = 1
    gpus_per_node: int = NODE_SIZE
    pp_partition: tuple[int, ...] = ()
    enable_attention_dp: bool = False

    @property
    def world_size(self) -> int:
        return self.tp_size * self.pp_size * self.cp_size

    @property
    def stage_size(self) -> int:
        return self.tp_size * self.cp_size

    @property
    def attention_ranks(self) -> int:
        """The ranks that split the attention's heads."""
        return 1 if self.enable_attention_dp else self.tp_size

    @property
    def batches(self) -> int:
        """How many batches run side by side. With attention DP each rank has requests of its own."""
        return self.tp_size if self.enable_attention_dp else 1

    @property
    def expert_split(self) -> tuple[int, int]:
        """Over how many ranks each expert is split, and among how many the experts are shared out (mapping.py)."""
        return self.split_over(self.tp_size)

    def split_over(self, expert_ranks: int) -> tuple[int, int]:
        """As `expert_split`, where the experts have so many ranks."""
        ranks = expert_ranks // max(self.moe_cluster_size, 1)
        if self.moe_tp_size > 0:
            return self.moe_tp_size, self.moe_ep_size if self.moe_ep_size > 0 else ranks // self.moe_tp_size
        shared_out = max(self.moe_ep_size, 1)
        return ranks // shared_out, shared_out

    def __str__(self) -> str:
        words = [f"TP{self.tp_size}"]
        if self.pp_size > 1:
            words.append(f"PP{self.pp_size}")
        if self.moe_ep_size > 1:
            words.append(f"EP{self.moe_ep_size}")
        if self.enable_attention_dp:
            words.append("attention DP")
        return " ".join(words)


def layouts(gpu_counts: Iterable[int], most_tp_size: int, has_experts: bool = False) -> Iterator[Parallelism]:
    """Every layout on each of these numbers of GPUs, with the most tensor and then expert parallelism first."""
    for count in gpu_counts:
        for tp_size in _divisors(count, most_tp_size):
            for ep_size in _divisors(tp_size, tp_size) if has_experts else [0]:
                yield Parallelism(tp_size, count // tp_size, moe_ep_size=ep_size)


def _divisors(number: int, most: int) -> list[int]:
    return [size for size in range(min(number, most), 0, -1) if number % size == 0]
