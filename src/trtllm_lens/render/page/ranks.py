"""A rank's place among the others: its stage, the blocks and experts that it holds, and its collectives."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from trtllm_lens.backends.choice import backend_of
from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import block_of, leaf, parent_of
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.ops import fields_of, is_custom, operator_named, summary_of
from trtllm_lens.printable import clip
from trtllm_lens.releases import release_of


def rank_place(facts: Facts, placed: list[int]) -> dict[str, Any]:
    """`placed` are the layers that name other ranks."""
    network = facts.network
    deployment = backend_of(network).deployment_of(network)
    parallelism = deployment.parallelism
    stages = parallelism.pp_size if parallelism.world_size == network.world_size else _stages(network, placed)
    width, context, split = network.world_size // stages, parallelism.cp_size, parallelism.expert_split[1]
    sizes = [f"TP {width // context}", f"CP {context}" * (context > 1), f"PP {stages}"]
    return {
        "stages": stages,
        "layout": " × ".join(filter(None, sizes)),
        "blocks": _blocks(facts, stages),
        "expertSplit": split,
        "experts": _experts(network.rank, deployment.model.experts, split) if split > 1 and context == 1 else None,
        "isAttentionDp": parallelism.enable_attention_dp and width > 1,
        "collectives": _collectives(facts),
    }


def _stages(network: Network, placed: list[int]) -> int:
    """The number of pipeline stages, where no configuration gives it: the distance to a partner is a stage's width."""
    candidates = []
    for fields in (fields_of(network.layers[index]) for index in placed):
        if partner := {fields.given("tgt_rank"), fields.given("src_rank")} - {None, network.rank}:
            candidates.append(network.world_size // abs(partner.pop() - network.rank))
    return next((count for count in candidates if count > 0 and network.world_size % count == 0), 1)


def _blocks(facts: Facts, stages: int) -> dict[str, Any] | None:
    """The numbers in the blocks' names, and what to add to get the model's, since a TensorRT stage counts from 0.

    That `offset` is None where the config does not settle it.
    """
    network = facts.network
    named = facts.kept(_block_numbers, lambda: _block_numbers(facts))
    if not named:
        return None
    offset: int | None = 0
    if network.rank >= network.world_size // stages and named[0] == 0:
        total, offset = (network.model_config or {}).get("num_hidden_layers"), None
        with suppress(InputError, TypeError):
            mapping = Mapping(network.world_size, network.rank, tp_size=network.world_size // stages, pp_size=stages)
            held = mapping.pp_layers(total, release_of(network.release))  # type: ignore[arg-type]
            offset = held.start if len(held) == len(named) else None
    return {"named": named, "offset": offset}


def _block_numbers(facts: Facts) -> list[int]:
    lists: dict[str, set[int]] = {}
    for path in set(map(block_of, {facts.network.layers[index].module for index in facts.compute})) - {""}:
        lists.setdefault(parent_of(path), set()).add(int(leaf(path)))
    # Medusa's heads are a list too.
    return sorted(
        max(lists.items(), key=lambda entry: (leaf(entry[0]) == "layers", len(entry[1])), default=("", ()))[1]
    )


def _experts(rank: int, count: int, split: int) -> tuple[int, int] | None:
    """The first and the last of those that this rank holds."""
    if not count or count % split:
        return None
    first = rank % split * (count // split)
    return first, first + count // split - 1


def _collectives(facts: Facts) -> list[dict[str, Any]]:
    """Each kind of collective with its partners, and its layers."""
    found: dict[tuple[str, str], list[int]] = {}
    for index, kind in zip(facts.collectives, facts.by_layer(_collective_kind, facts.collectives), strict=True):
        if kind:
            found.setdefault(kind, []).append(index)
    return [
        {"op": op, "partners": partners, "layers": layers, "kind": operator_named(op).kind.name}
        for (op, partners), layers in found.items()
    ]


def _collective_kind(layer: Layer) -> tuple[str, str] | None:
    return (layer.op, clip(summary_of(layer))) if is_custom(layer) else None
