"""Liveness and data order. A graph rewrite leaves the layers that it replaces behind, and adds its own at the end."""

from __future__ import annotations

from collections.abc import Iterable

from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.printable import printable

NO_LAYER = -1


class CycleError(InputError):
    """A layer depends on its own output."""

    layer = NO_LAYER


def find_producers(network: Network) -> list[int]:
    """For each tensor, the index of the layer that writes it, or `NO_LAYER`."""
    producers = [NO_LAYER] * len(network.tensors)
    for index, layer in enumerate(network.layers):
        for tensor in layer.outputs:
            producers[tensor] = index
    return producers


def live_layers(network: Network, producers: list[int]) -> list[int]:
    """The layers that an output depends on, each after those that feed it and otherwise in TensorRT's order.

    A recorded network holds only what ran, in the order that it ran.
    """
    layers = network.layers
    if network.conventions.is_eager:
        return data_order(network, producers, range(len(layers)))
    live = {producers[tensor] for tensor in network.outputs}
    pending = list(live - {NO_LAYER})
    # A loop's trip limit and a branch's condition write no tensor. They live as long as their construct does.
    controls: dict[str, list[int]] = {}
    for index in [index for index, layer in enumerate(layers) if not layer.outputs]:
        controls.setdefault(_construct(layers[index]), []).append(index)
    controls.pop("", None)
    live.add(NO_LAYER)
    in_order = True
    while pending:
        index = pending.pop()
        if controls and (woken := controls.pop(_construct(layers[index]), None)):
            live.update(woken)
            pending += woken
        for tensor in layers[index].inputs:
            if tensor is not None:
                source = producers[tensor]
                if source >= index:
                    in_order = False
                if source not in live:
                    live.add(source)
                    pending.append(source)
    found = sorted(live)[1:]
    return found if in_order else data_order(network, producers, found)


def _construct(layer: Layer) -> str:
    """The loop, conditional or attention that a layer is a boundary of, or nothing."""
    return next((f"{key} {layer.attrs[key]}" for key in ("loop", "conditional", "attention") if key in layer.attrs), "")


def data_order(network: Network, producers: list[int], roots: Iterable[int]) -> list[int]:
    """The roots in their order, with whatever feeds each moved before it."""
    layers = network.layers
    done = {NO_LAYER}
    waiting: set[int] = set()
    order = []
    for root in roots:
        stack = [root]
        while stack:
            index = stack[-1]
            if index in done:
                stack.pop()
                continue
            # A loop's recurrence takes its second input from the iteration before.
            needed = layers[index].inputs[:1] if layers[index].type == "RECURRENCE" else layers[index].inputs
            missing = [producers[t] for t in needed if t is not None and producers[t] not in done]
            if not missing:
                done.add(index)
                order.append(stack.pop())
            elif index in waiting:
                error = CycleError(f"Layer {printable(layers[index].name)} is on a cycle, which cannot be drawn.")
                error.layer = index
                raise error
            else:
                waiting.add(index)
                stack.extend(reversed(missing))
    return order
