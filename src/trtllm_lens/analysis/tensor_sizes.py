"""How large a network's tensors get, and which of them are the logits and the largest activation."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from trtllm_lens.backends.choice import backend_of
from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import DYNAMIC, Network
from trtllm_lens.ops import Dialect, OpKind, operator_of
from trtllm_lens.ops.sizes import POINTS, Dim, Dims, Size, size_at, size_for

_CONVERSIONS = (OpKind.CAST, OpKind.DEQUANTIZE)


class Extent(NamedTuple):
    """The shapes at min, opt and max for each profile, where they vary. `most_bytes` is None where it is not known."""

    shapes: list[list[Dims]]
    most_bytes: int | None


class TensorSizes:
    """The sizes that one network's profiles allow. A recorded step is held to the deployment's limits too."""

    def __init__(self, network: Network) -> None:
        self._profiles = max((len(entry.profiles) for entry in network.inputs), default=0)
        self._bounds = _step_bounds(network) if network.step_name else {}

    def extent(self, dtype: str, dims: Dims) -> Extent:
        is_static = all(isinstance(size, int) for size in dims)
        shapes = [] if is_static else [self._shapes(dims, profile) for profile in range(self._profiles)]
        sizes = []
        for largest in [points[-1] for points in shapes] or [dims]:
            known = tuple(size for size in largest if isinstance(size, int))
            if len(known) < len(largest) or dtype == "unknown":
                return Extent(shapes, None)
            sizes.append(byte_size(dtype, known))
        return Extent(shapes, max(sizes))

    def _shapes(self, dims: Dims, profile: int) -> list[Dims]:
        by_axis = [self._sizes(size, profile) for size in dims]
        return [tuple(sizes[point] for sizes in by_axis) for point in range(len(POINTS))]

    def _sizes(self, size: Size, profile: int) -> list[int | None]:
        least, usual, most = (size_at(size, profile, point) for point in POINTS)
        if isinstance(size, Dim) and (bound := size_for(size, self._bounds)) is not None:
            return [least, None if usual is None else min(usual, bound), bound]
        return [least, usual, most]


def _step_bounds(network: Network) -> Mapping[str, int]:
    """A generation step has a token and its drafts for each sequence, however many a context step may hold."""
    limits = backend_of(network).deployment_of(network).limits
    sequences, tokens = limits.max_batch_size * limits.max_beam_width, limits.max_num_tokens
    if not (sequences and tokens):
        return {}
    if network.step_name == "generation":
        tokens = min(tokens, sequences * (1 + limits.max_draft_len))
    return {"num_tokens": tokens, "batch_size": min(sequences, tokens)}


def logits_of(facts: Facts) -> int | None:
    """A recording does not name its output, which is the logits unless the rank sends it on."""
    network = facts.network
    if network.conventions.names_calls and not facts.of_kind(OpKind.SEND):
        return next(iter(network.outputs), None)
    return next((x for x in network.outputs if network.tensors[x].name == "logits"), None)


def largest_activation(facts: Facts, constants: Collection[int]) -> list[int]:
    """The layers that write it, in each block.

    The logits are a figure of their own. A recorded pool is no activation, and what stays in a kernel is not stored.
    """
    network, steps = facts.network, facts.compute
    operators = {index: operator_of(network.layers[index]) for index in steps}
    products = facts.of_kind(OpKind.GEMM)
    if products and logits_of(facts) is not None:
        steps = steps[: steps.index(products[-1])]
    entering = {facts.origins[t] for x in steps if not operators[x].fusible for t in network.layers[x].inputs if t}
    unstored = {facts.origins[tensor] for tensor in facts.outputs}
    for index in products:
        if operators[index].dialect is Dialect.TENSORRT:
            within, result = _converted(facts, index)
            unstored |= within
            entering.add(result)
    sizes = {
        index: facts.largest_bytes(tensor)
        for index in steps
        for tensor in network.layers[index].outputs[:1]
        if tensor not in constants and tensor not in unstored and (tensor in entering or not operators[index].fusible)
        if not network.conventions.has_views or DYNAMIC in network.tensors[tensor].shape
    }
    most = max(sizes.values(), default=0)
    return [index for index, size in sizes.items() if size == most > 0]


def _converted(facts: Facts, product: int) -> tuple[set[int], int]:
    """TensorRT's own product takes in the conversions around it: the tensors that then stay inside, and its result."""
    layers, within = facts.network.layers, set()
    pending = [tensor for tensor in layers[product].inputs if tensor is not None]
    while pending:
        tensor = facts.origins[pending.pop()]
        if tensor not in facts.inputs and operator_of(source := layers[facts.producers[tensor]]).kind in _CONVERSIONS:
            within.add(tensor)
            pending += [read for read in source.inputs[:1] if read is not None]
    result = layers[product].outputs[0]
    while len(readers := facts.consumers[result]) == 1 and operator_of(layers[readers[0]]).kind is OpKind.CAST:
        within.add(result)
        result = layers[readers[0]].outputs[0]
    return within, result
