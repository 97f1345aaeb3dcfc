"""Words that people search for, and that the network itself does not use."""

from __future__ import annotations

from typing import Any

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import stack_number
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import OpKind, operator_of, word_of
from trtllm_lens.printable import printable
from trtllm_lens.render.kinds import is_norm_module
from trtllm_lens.render.scope import Scope


def search_terms(facts: Facts, scope: Scope) -> dict[int, list[str]]:
    """For a layer that is drawn: the kind of attention that it is, and whether it adds a norm's epsilon."""
    network, found = facts.network, {}
    listed = _layer_types(network.model_config or {})
    windowed = {cache.block for cache in network.caches if cache.window}
    for index in scope.shown:
        layer = network.layers[index]
        if facts.roles[index] is not Role.COMPUTE:
            continue
        kind, block = operator_of(layer).kind, stack_number(layer.module)
        if kind in (OpKind.ATTENTION, OpKind.RECURRENCE):
            span = "linear" if kind is OpKind.RECURRENCE else "sliding" if block in windowed else "full"
            found[index] = [f"{span} attention"]
            if block is not None and block < len(listed):
                found[index].append(printable(str(listed[block])))
        elif _adds_epsilon(facts, layer):
            found[index] = ["epsilon"]
    return found


def _layer_types(config: dict[str, Any]) -> list[Any]:
    text_config = config.get("text_config")
    listed = (text_config if isinstance(text_config, dict) else config).get("layer_types")
    return listed if isinstance(listed, list) else []


def _adds_epsilon(facts: Facts, layer: Layer) -> bool:
    """Whether it is the sum in a norm whose result goes into a root."""
    if word_of(layer) != "add" or not is_norm_module(layer.module, facts.network.modules.get(layer.module, "")):
        return False
    readers = (facts.network.layers[index] for tensor in layer.outputs for index in facts.consumers[tensor])
    return any("sqrt" in word_of(reader) for reader in readers)
