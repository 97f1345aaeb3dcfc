"""One pipeline stage of a network: its blocks, and what it receives and sends."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import Dataflow
from trtllm_lens.backends.pytorch.definition.pruning import pruned
from trtllm_lens.graph.modules import block_of, parent_of
from trtllm_lens.graph.network import Layer, Network, Tensor
from trtllm_lens.ops.torch import definitions
from trtllm_lens.spec.parallelism import Parallelism


def stage_of_blocks(blocks: int, parallelism: Parallelism) -> list[int]:
    """The first stages take the remainder, as in mapping.py."""
    stages = parallelism.pp_size
    counts = parallelism.pp_partition or [blocks // stages + (stage < blocks % stages) for stage in range(stages)]
    return [stage for stage, count in enumerate(counts) for _ in range(count)]


def stage_network(network: Network, stages: list[int], stage: int) -> Network:
    """What depends on no weight, such as RoPE's angles, each stage works out for itself.

    A draft model's blocks are numbered after the target's, and run in the last stage.
    """
    flow = Dataflow(network)
    made: dict[int | None, int] = {}  # The stage that computes each tensor, and the last that reads it.
    needed: dict[int | None, int] = {}
    own, current, home = [], 0, ""
    for layer in network.layers:
        is_computed = bool(layer.inputs) and not flow.weighted.isdisjoint(layer.outputs)
        if is_computed and (block := flow.blocks[layer.module]) is not None:
            current, home = (
                max(current, stages[min(block, len(stages) - 1)]),
                home or parent_of(parent_of(block_of(layer.module))),
            )
        if is_computed:
            made.update(dict.fromkeys(layer.outputs, current))
            needed.update(dict.fromkeys(layer.inputs, current))
        if not is_computed or current == stage:
            own.append(layer)

    def crossing(before: int) -> tuple[int, ...]:
        return tuple(x for x, at in made.items() if x is not None and at < before <= needed.get(x, 0))

    tensors = list(network.tensors)
    if stage:
        own[:0] = _receipt(crossing(stage), tensors, home)
    if stage < stages[-1]:
        own.append(_transfer(definitions.SEND, home, crossing(stage + 1)))
    outputs = network.outputs if stage == stages[-1] else ()
    return pruned(replace(network, layers=tuple(own), tensors=tuple(tensors), outputs=outputs))


def _transfer(op: str, module: str, tensors: tuple[int, ...]) -> Layer:
    return Layer(f"{module}/{op}_0".lstrip("/"), op, module, tensors, (), arguments=("tensors",) * len(tensors))


def _receipt(received: tuple[int, ...], tensors: list[Tensor], module: str) -> Iterator[Layer]:
    """A buffer for each tensor, which is added to `tensors`, and the call that fills them."""
    buffers = tuple(range(len(tensors), len(tensors) + len(received)))
    for place, tensor in enumerate(received):
        name = f"{module}/{definitions.EMPTY}_{place}"
        tensors.append(replace(tensors[tensor], name=f"{name}_output_0"))
        yield Layer(name, definitions.EMPTY, module, (), (buffers[place],))
    yield replace(_transfer(definitions.RECEIVE, module, buffers), outputs=received, writes=tuple(range(len(buffers))))


def for_rank(network: Network, rank: int, parallelism: Parallelism) -> Network:
    """The network of a stage's first rank as that of another, which has other peers."""
    size = parallelism.stage_size
    peers = {definitions.RECEIVE: rank - size, definitions.SEND: rank + size}
    layers = list(network.layers)
    for index, layer in enumerate(layers):
        if layer.type in peers:
            layers[index] = replace(layer, attrs={"peer": peers[layer.type]})
        elif (group := layer.attrs.get("group")) and rank not in group:
            layers[index] = replace(layer, attrs=layer.attrs | {"group": _group_of(rank, group)})
    return replace(network, rank=rank, layers=tuple(layers))


def _group_of(rank: int, first_group: list[int]) -> list[int]:
    """The stage is cut into groups like its first, whose members are evenly spaced."""
    offset, stride = rank - first_group[0], first_group[1] - first_group[0]
    span = stride * len(first_group)
    return [member + offset // span * span + offset % stride for member in first_group]
