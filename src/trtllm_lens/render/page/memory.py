"""Memory as the page shows it. Figures are sent as the text that the terminal prints."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block, parent_of
from trtllm_lens.graph.network import DYNAMIC
from trtllm_lens.graph.roles import Role
from trtllm_lens.graph.totals import distinct
from trtllm_lens.graph.weights import held_weights
from trtllm_lens.ops import OpKind, operator_of, word_of
from trtllm_lens.printable import format_bytes, printable
from trtllm_lens.results import Memory


def memory_figures(memory: Memory) -> dict[str, Any]:
    """What one rank holds before any KV cache, part by part, and what it sends."""
    per_token = memory.kv_bytes_per_token
    return {
        "rank": memory.rank,
        "parts": [(part.name, float(part.bytes), format_bytes(part.bytes), part.settings) for part in memory.parts],
        "total": format_bytes(memory.needed_bytes),
        "cache": "not checked" if per_token is None else per_token and f"{per_token:,} B",
        "traffic": [(x.collective, x.module, x.count, f"{x.bytes_per_token:,} B") for x in memory.collectives],
    }


def weight_rows(facts: Facts) -> list[dict[str, Any]]:
    """The weights of each module over all its blocks, largest first. With no modules, those of each operator."""
    network = facts.network
    sizes: dict[str, int] = {}
    readers: dict[str, list[tuple[int, int]]] = {}

    def count(size: int, layers: list[int], owner: str = "") -> None:
        if not layers and owner in facts.modules:  # Nothing reads it in this step.
            layers = [index for index in facts.modules[owner].layers if facts.roles[index] is Role.COMPUTE][:1]
        if layers and not (owner and owner in network.modules):
            owner = network.layers[layers[0]].module or word_of(network.layers[layers[0]])
        name = any_block(owner) or "the top level"
        sizes[name] = sizes.get(name, 0) + size
        readers.setdefault(name, []).extend((size, layer) for layer in layers)

    read_by: dict[int, list[int]] = {}
    for index in facts.compute:
        layer = network.layers[index]
        for tensor in layer.inputs:
            if tensor is not None:
                read_by.setdefault(facts.origins[tensor], []).append(index)
        for _, dtype, length in held_weights(layer):
            count(byte_size(dtype, (length,)), [index])
    for weight in distinct(facts.weights.values()):
        count(weight.bytes, read_by.get(weight.tensor, []), parent_of(weight.name))
    total = sum(sizes.values())
    return [
        {
            "name": printable(name),
            "text": format_bytes(size),
            "share": size / total,
            "layers": list(dict.fromkeys(layer for _, layer in sorted(readers[name], key=lambda entry: -entry[0]))),
        }
        for name, size in sorted(sizes.items(), key=lambda entry: -entry[1])
        if size
    ]


def logits_of(facts: Facts) -> int | None:
    """A recording does not name its output, which is the logits unless the rank sends it on."""
    network = facts.network
    if network.conventions.names_calls and not any(
        operator_of(network.layers[x]).kind is OpKind.SEND for x in facts.compute
    ):
        return next(iter(network.outputs), None)
    return next((x for x in network.outputs if network.tensors[x].name == "logits"), None)


def largest_activation(facts: Facts, constants: Collection[int]) -> list[int]:
    """The layers that write it, in each block.

    The logits are a figure of their own. A recorded pool is no activation, and what stays in a kernel is not stored.
    """
    network, steps = facts.network, facts.compute
    operators = {index: operator_of(network.layers[index]) for index in steps}
    products = [step for step, index in enumerate(steps) if operators[index].kind is OpKind.GEMM]
    if products and logits_of(facts) is not None:
        steps = steps[: products[-1]]
    entering = {facts.origins[t] for x in steps if not operators[x].fusible for t in network.layers[x].inputs if t}
    results = {facts.origins[tensor] for tensor in facts.outputs}
    sizes = {
        index: facts.largest_bytes(tensor)
        for index in steps
        for tensor in network.layers[index].outputs[:1]
        if tensor not in constants and tensor not in results and (tensor in entering or not operators[index].fusible)
        if not network.conventions.has_views or DYNAMIC in network.tensors[tensor].shape
    }
    most = max(sizes.values(), default=0)
    return [index for index, size in sizes.items() if size == most > 0]
