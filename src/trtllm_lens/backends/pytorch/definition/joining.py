"""A draft model's network, joined to that of its target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from trtllm_lens.graph.modules import block_number, block_of, is_within, leaf, parent_of, with_block
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.ops.torch import definitions

_TOKENS = "input_ids"


class Placement(NamedTuple):
    """Where a draft's modules go: from under its own `root` to under `module`, and its blocks from `first_block` on."""

    root: str
    module: str
    first_block: int

    def path_of(self, path: str) -> str:
        inner = path[len(self.root) :] if is_within(path, self.root) else path
        if (block := block_number(inner.strip("."))) is not None:
            inner = with_block(inner, str(self.first_block + block))
        return f"{self.module}.{inner.strip('.')}".rstrip(".")


def join(
    target: Network, draft: Network, placement: Placement, given: Mapping[int, int], shared: Mapping[str, str]
) -> tuple[Network, dict[int, int]]:
    """The two as one network, and the number that each of the draft's tensors has in it.

    The draft reads the tokens that are accepted by the target's last logits. `given` has the target's tensor for each
    other that it takes in, and `shared` the target's module for each whose parameters it has not got itself.
    """
    tensors, layers, inputs = list(target.tensors), list(target.layers), list(target.inputs)
    numbers = dict(given)
    named = {tensors[entry.tensor].name: entry.tensor for entry in inputs}
    for entry in draft.inputs:
        value = draft.tensors[entry.tensor]
        if value.name == _TOKENS:
            name = f"{placement.module}/{definitions.ACCEPT_TOKENS}_0"
            ends = (target.outputs[-1], named[_TOKENS]), (len(tensors),)
            layers.append(
                Layer(name, definitions.ACCEPT_TOKENS, placement.module, *ends, arguments=("logits", "input"))
            )
            value = replace(value, name=f"{name}_output_0")
        elif value.name in named:
            numbers[entry.tensor] = named[value.name]
            continue
        else:
            inputs.append(replace(entry, tensor=len(tensors)))
        numbers[entry.tensor] = len(tensors)
        tensors.append(value)

    held = {layer.parameter: layer.outputs[0] for layer in target.layers if layer.parameter}
    outside = {layer.name: layer for layer in target.layers if not block_of(layer.module)}
    for index, layer in enumerate(draft.layers):
        read = tuple(numbers[tensor] for tensor in layer.inputs if tensor is not None)
        if (twin := outside.get(layer.name)) and _is_repeated(layer, read, draft, twin, target):
            numbers |= zip(layer.outputs, twin.outputs, strict=True)
            continue
        owner = shared.get(parent_of(layer.parameter or ""))
        if owner and (path := f"{owner}.{leaf(layer.parameter or '')}") in held:
            numbers[layer.outputs[0]] = held[path]
            continue
        module = placement.path_of(layer.module)
        name = f"{module}/{layer.type}_{index}"
        for place, tensor in enumerate(layer.outputs):
            numbers[tensor] = len(tensors)
            tensors.append(replace(draft.tensors[tensor], name=f"{name}_output_{place}"))
        made = tuple(numbers[tensor] for tensor in layer.outputs)
        parameter = layer.parameter and placement.path_of(layer.parameter)
        layers.append(replace(layer, name=name, module=module, inputs=read, outputs=made, parameter=parameter))

    logits = numbers[draft.outputs[0]]
    tensors[logits] = replace(tensors[logits], name=f"{leaf(placement.module)}_logits")
    joined = replace(
        target,
        tensors=tuple(tensors),
        layers=tuple(layers),
        inputs=tuple(inputs),
        outputs=(*target.outputs, logits),
        modules=target.modules | {placement.path_of(path): name for path, name in draft.modules.items()},
        parts=target.parts | {placement.path_of(path): part for path, part in draft.parts.items()},
    )
    return joined, numbers


def _is_repeated(layer: Layer, read: tuple[int, ...], draft: Network, twin: Layer, target: Network) -> bool:
    """Whether the target has worked the same out already, from no weight, as it has RoPE's angles."""
    if layer.parameter or (read, layer.attrs, layer.value) != (twin.inputs, twin.attrs, twin.value):
        return False
    return [draft.tensors[x] for x in layer.outputs] == [target.tensors[x] for x in twin.outputs]
