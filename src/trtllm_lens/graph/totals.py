"""A network in figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.weights import Weight, held_weights
from trtllm_lens.ops import OpKind, is_custom, operator_of


class Totals(Struct, frozen=True):
    """Only live layers count. `plugins` are those and PyTorch's custom operators, but none of the `collectives`."""

    layers: int
    compute_layers: int
    parameters: int
    weight_bytes: int
    plugins: dict[str, int]
    collectives: dict[str, int]


def totals(network: Network | Facts) -> Totals:
    """The figures of one rank."""
    facts = Facts.of(network)
    return facts.kept(Totals, lambda: _totals(facts))


def _totals(facts: Facts) -> Totals:
    layers = [facts.network.layers[index] for index in facts.compute]
    collectives = Counter(layer.op for layer in layers if operator_of(layer).collective)
    plugins = Counter(layer.op for layer in layers if is_custom(layer) and layer.op not in collectives)
    weights = distinct(facts.weights.values())
    held = [weight for layer in layers if "weights" in layer.attrs for weight in held_weights(layer)]
    return Totals(
        layers=len(facts.order),
        compute_layers=len(layers),
        parameters=sum(weight.parameters for weight in weights) + sum(count for _, _, count in held),
        weight_bytes=sum(weight.bytes for weight in weights)
        + sum(size for _, size in second_copies(facts))
        + sum(byte_size(dtype, (count,)) for _, dtype, count in held),
        plugins=dict(plugins.most_common()),
        collectives=dict(collectives.most_common()),
    )


def second_copies(facts: Facts) -> dict[tuple[str, int], list[int]]:
    """An engine holds a table once for the look-up, and once more for the products that share it.

    Those products, by the table's name and bytes.
    """
    return {} if facts.network.conventions.has_views else facts.kept(second_copies, lambda: _second_copies(facts))


def _second_copies(facts: Facts) -> dict[tuple[str, int], list[int]]:
    layers, origins, lookups = facts.network.layers, facts.origins, set(facts.of_kind(OpKind.GATHER))
    learned = {tensor: (weight.name, weight.bytes) for tensor, weight in facts.weights.items() if weight.parameters}
    readers: dict[tuple[str, int], list[int]] = {}
    for index in facts.compute:
        for tensor in layers[index].inputs:
            if tensor is not None and (weight := learned.get(origins[tensor])):
                readers.setdefault(weight, []).append(index)
    tables = (weight for weight, found in readers.items() if not lookups.isdisjoint(found))
    return {table: products for table in tables if (products := [x for x in readers[table] if x not in lookups])}


def distinct(weights: Iterable[Weight]) -> list[Weight]:
    """Each weight once, however many constants hold it."""
    return list({(weight.name, weight.bytes): weight for weight in weights}.values())
