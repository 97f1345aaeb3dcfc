"""What the options ask for and a network does not show. The rest of the answer stands without it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.graph.network import Network
from trtllm_lens.printable import both

UNDRAWN_DRAFT = "undrawn_draft"  # In a network's build_config, why the draft model is not in it.

_OWN_SPARSITY = ("dsa", "deepseek_v4")  # The model's config gives these, and so its definition has them.
_OF_THE_POOLS = ("pool_ratio", "avg_seq_len")
_SIZES_OF_INDEX = ("index_n_heads", "index_head_dim", "indexer_k_dtype", "compress_ratios", "window_size")


class Omission(NamedTuple):
    """`what` names it in a few words, to stand beside each figure that it could change. `why` ends a sentence."""

    what: str
    why: str
    changes_memory: bool = True

    def __str__(self) -> str:
        return f"{self.what[0].upper()}{self.what[1:]}: {self.why}."


def find_omissions(network: Network, deployment: Serving) -> Iterator[Omission]:
    stated, balancer = deployment.stated, deployment.load_balancer
    if reason := (network.build_config or {}).get(UNDRAWN_DRAFT):
        yield Omission("the draft model's weights and cache", str(reason))
    if isinstance(balancer, str):
        yield Omission("the load balancer's extra experts", f"{balancer} is not on this machine")
    if stated.get("lora_config") or stated.get("enable_lora"):
        yield Omission("LoRA's adapters and their cache", "their files are not read")
    if deployment.parallelism.cp_size > 1:
        yield Omission("context parallelism", "each rank is counted with whole sequences, and its limits are not known")
    if keys := [key for key in _OF_THE_POOLS if lookup(stated, f"kv_cache_config.{key}") is not None]:
        yield Omission(f"the cache's {both(keys)}", "its pools are given equal shares")
    if network.conventions.is_definition:
        yield from _of_definition(deployment)


def _of_definition(deployment: Serving) -> Iterator[Omission]:
    options, sparse = deployment.options, deployment.stated.get("sparse_attention_config")
    if options.attention_backend != "TRTLLM":
        yield Omission(f"{options.attention_backend[:40]} attention's workspace", "that of TRTLLM stands for it")
    if options.kv_cache_config.dtype.startswith("mixed"):
        yield Omission(f"the cache's type {options.kv_cache_config.dtype[:40]}", "it is sized as with auto")
    if deployment.parallelism.moe_cluster_size > 1:
        yield Omission("the experts' cluster parallelism", "each cluster is drawn as if it were alone")
    if isinstance(sparse, dict) and sparse:
        is_own = sparse.get("algorithm") in _OWN_SPARSITY
        changed = [key for key, value in sparse.items() if value is not None and key != "algorithm"]
        why = "attention is drawn as the model's config defines it"
        if not is_own:
            yield Omission(f"{str(sparse.get('algorithm'))[:40]} sparse attention", why)
        elif changed:
            yield Omission(
                f"sparse attention's {', '.join(changed)}", why, not set(changed).isdisjoint(_SIZES_OF_INDEX)
            )
