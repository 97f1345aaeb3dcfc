"""A network as the kernels that would run it.

A recording of TensorRT-LLM holds its kernels. Any other network is a definition, which is fused before it runs: work on
constants is done once, quantized operands are read as they are stored, and a run of small layers is one kernel.
The PyTorch back end also merges the GEMMs that read one tensor, puts a norm into the all-reduce before it and RoPE into
the attention after it, and lets a norm quantize its result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.backends.choice import backend_of
from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import DRAFT_MODULE, block_number, is_within, leaf
from trtllm_lens.graph.network import DYNAMIC, Layer, Network
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import Dialect, OperandRole, OpKind, fields_of, operator_of, role_of
from trtllm_lens.ops.cost import Argument, Invocation, Surroundings
from trtllm_lens.ops.sizes import Dim, Dims
from trtllm_lens.ops.torch.definitions import INVERSE_ROOTS
from trtllm_lens.releases import release_of
from trtllm_lens.spec.deployment import Deployment

_SMALL = frozenset(
    (
        *(OpKind.ELEMENTWISE, OpKind.ACTIVATION, OpKind.CAST, OpKind.QUANTIZE, OpKind.DEQUANTIZE, OpKind.REDUCTION),
        *(OpKind.NORM, OpKind.SOFTMAX, OpKind.ROPE, OpKind.ROUTING, OpKind.SLICE, OpKind.CONCATENATION, OpKind.RESHAPE),
        OpKind.COPY,
    )
)
_SECOND_STREAM = ".shared_expert"  # The PyTorch back end starts these kernels while the routed experts run.
_FROM_A_NORM = {"fp8": "fp8", "nvfp4": "fp4"}  # By a GEMM's precision, the type that a norm can quantize to.
_ROPE = "rope"  # The module that a definition gives to the rotation of queries and keys.


class Launch(Struct, frozen=True):
    """Calls that are alike, and the layer that stands for each. One that is `joined` has no launch to wait for.

    One that `drafts` is in the draft model, which a step may run several times, or not at all.
    """

    call: Invocation
    kind: OpKind
    joined: bool
    drafts: bool
    layers: list[int]


def find_launches(network: Network) -> list[Launch]:
    facts, deployment = Facts.of(network), backend_of(network).deployment_of(network)
    around = _surroundings(network.rank, deployment)
    return facts.kept((find_launches, around), lambda: _launches(facts, around))


def _launches(facts: Facts, around: Surroundings) -> list[Launch]:
    found: dict[object, Launch] = {}
    network = facts.network
    for index, call, joined in _Fuser(facts, around).calls():
        drafts = is_within(network.layers[index].module, DRAFT_MODULE)
        key = (call.op, repr(call.fields), call.inputs, call.outputs, call.around, joined, drafts)
        if key not in found:
            found[key] = Launch(call, operator_of(network.layers[index]).kind, joined, drafts, [])
        found[key].layers.append(index)
    return list(found.values())


class _Fuser:
    def __init__(self, facts: Facts, around: Surroundings) -> None:
        self.facts, self.network = facts, facts.network
        self.release = release_of(self.network.release)
        self.is_definition = not self.network.conventions.shows_kernels
        self.is_served = self.network.conventions.is_definition  # TensorRT-LLM's PyTorch back end would run it.
        self.merged: dict[int, list[int]] = {}  # For each GEMM, all that are one kernel with it.
        self.normed: set[int] = set()
        self.origins = facts.origins
        self.constant = {*facts.weights}
        self.constant.update(
            tensor
            for layer, role in zip(self.network.layers, facts.roles, strict=True)
            if role in (Role.CONSTANT, Role.SHAPE)
            for tensor in layer.outputs
        )
        self.stored: dict[int, int] = {}  # For the result of a conversion that its reader does, what it converts.
        self.dims = _dims(facts)
        self.pools = _pools(facts)
        self.around = around
        self.states: Counter[int | None] = Counter()
        for cache in self.network.caches:
            self.states[cache.block] += byte_size(cache.dtype, cache.shape) * (cache.per == "request")

    def calls(self) -> Iterator[tuple[int, Invocation, bool]]:
        layers, runs = self.network.layers, self._runs()
        run_of = {index: number for number, run in enumerate(runs) for index in run}
        readers: dict[int, set[int]] = {}
        for index, number in run_of.items():
            for tensor in self._read(layers[index]):
                for source in (self._source(tensor), *self.facts.overlaps.get(tensor, ())):
                    readers.setdefault(source, set()).add(number)
        before = OpKind.UNKNOWN
        for number, run in enumerate(runs):
            layer = layers[run[0]]
            follows_sum = self.is_served and before is OpKind.ALL_REDUCE and self._is_small(layer)
            is_beside = self.network.conventions.is_eager and _SECOND_STREAM in layer.module
            is_rope = self.is_served and all(leaf(layers[index].module) == _ROPE for index in run)
            joined, before = follows_sum or is_beside or is_rope, operator_of(layer).kind
            if any(
                layers[index].op in INVERSE_ROOTS or operator_of(layers[index]).kind is OpKind.NORM for index in run
            ):
                self.normed.update(self._made(run))
            if run[0] in self.merged:
                yield run[0], self._gemm(run[0]), joined
            elif len(run) == 1:
                yield run[0], self._call(layer), joined
            else:
                yield self._fused(
                    run, {tensor for tensor in self._made(run) if readers.get(tensor) != {number}}, joined
                )

    def _runs(self) -> list[list[int]]:
        runs: list[list[int]] = []
        small: list[int] = []
        multiplying: dict[int, list[int]] = {}
        for index in self.facts.compute:
            layer = self.network.layers[index]
            kind, read = operator_of(layer).kind, [self._source(tensor) for tensor in self._read(layer)]
            if self.is_definition and read and layer.outputs and not layer.plugin and kind is not OpKind.UNKNOWN:
                if self._is_done_by_reader(layer):
                    self.stored[layer.outputs[0]] = read[0]
                    continue
                if self.constant.issuperset(read) and self._is_static(layer):
                    self.constant.update(layer.outputs)
                    continue
            if self.is_served and kind is OpKind.GEMM and read:
                self.merged[index] = multiplying.setdefault(read[0], [])
                self.merged[index].append(index)
            if self._is_small(layer) or (small and self.is_served and kind is OpKind.GATHER):
                runs += [] if small else [small]
                small.append(index)
            else:
                runs.append([index])
                small = small if self.merged.get(index, [index])[0] != index else []
        return runs

    def _is_small(self, layer: Layer) -> bool:
        operator = operator_of(layer)
        if operator.kind is OpKind.OTHER:  # Such as a router's top-k.
            return self.is_served
        return self.is_definition and operator.kind in _SMALL and operator.dialect is not Dialect.PLUGIN

    def _is_done_by_reader(self, layer: Layer) -> bool:
        """Whether it dequantizes, or widens an operand of TensorRT's own product, which only asks for wider sums."""
        kind, tensors = operator_of(layer).kind, self.network.tensors
        if kind is not OpKind.CAST or tensors[layer.outputs[0]].dtype != "float32":
            return kind is OpKind.DEQUANTIZE
        readers = [operator_of(self.network.layers[index]) for index in self.facts.consumers[layer.outputs[0]]]
        return {(reader.kind, reader.dialect) for reader in readers} == {(OpKind.GEMM, Dialect.TENSORRT)}

    def _is_static(self, layer: Layer) -> bool:
        return all(isinstance(size, int) for tensor in layer.outputs for size in self.dims[tensor])

    def _read(self, layer: Layer) -> list[int]:
        return [tensor for tensor in layer.inputs if tensor is not None]

    def _made(self, run: list[int]) -> set[int]:
        return {tensor for index in run for tensor in self.network.layers[index].outputs}

    def _source(self, tensor: int) -> int:
        origin = self.origins[tensor]
        return self.stored.get(origin, origin)

    def _fused(self, run: list[int], leaving: set[int], joined: bool) -> tuple[int, Invocation, bool]:
        """It moves only what enters and leaves the run. Its norm or activation, if it has one, stands for it."""
        layers, made = self.network.layers, self._made(run)
        entering = {
            (self._source(tensor), self.dims[tensor]): tensor
            for index in run
            for tensor in self._read(layers[index])
            if self._source(tensor) not in made
        }
        kinds = {operator_of(layers[index]).kind: index for index in run}
        chief = kinds.get(OpKind.NORM, kinds.get(OpKind.ACTIVATION, kinds.get(OpKind.ELEMENTWISE, run[0])))
        inputs = [self._argument(tensor, OperandRole.DATA) for tensor in entering.values() if tensor not in self.pools]
        outputs = [self._argument(tensor, OperandRole.RESULT) for tensor in sorted(leaving)]
        return chief, Invocation(layers[chief].op, fields_of(layers[chief]), tuple(inputs), tuple(outputs)), joined

    def _call(self, layer: Layer) -> Invocation:
        inputs = [
            self._argument(tensor, role, layer.arguments[position] if layer.arguments else "")
            for position, tensor in enumerate(layer.inputs)
            if tensor is not None
            and (role := role_of(layer, position)) not in (OperandRole.RESULT, OperandRole.SIZES)
            and tensor not in self.pools
        ]
        outputs = [self._argument(tensor, OperandRole.RESULT) for tensor in layer.outputs if tensor not in self.pools]
        around = self.around
        if operator_of(layer).kind is OpKind.RECURRENCE:  # Of several kernels, the first moves the block's state.
            around = replace(around, state_bytes=self.states.pop(block_number(layer.module), 0))
        return Invocation(layer.op, fields_of(layer, self.release), tuple(inputs), tuple(outputs), around)

    def _gemm(self, index: int) -> Invocation:
        """A GEMM of a definition, as its share of the kernel that the PyTorch back end runs."""
        layers, tensors = self.network.layers, self.network.tensors
        call = self._call(layers[index])
        widths = {other: max(tensors[layers[other].outputs[0]].shape[-1], 1) for other in self.merged[index]}
        call = call._replace(around=replace(call.around, share=widths[index] / sum(widths.values())))
        dtype = _FROM_A_NORM.get(call.fields.precision) if call.fields.activation_bits != 16 else None
        if dtype and self._source(self._read(layers[index])[0]) in self.normed:
            return call._replace(inputs=(replace(call.inputs[0], dtype=dtype), *call.inputs[1:]))
        return call

    def _argument(self, tensor: int, role: OperandRole, name: str = "") -> Argument:
        source = self._source(tensor)
        weight = self.facts.weights.get(source)
        seen, held = self.network.tensors[tensor], self.network.tensors[source]
        dtype = held.dtype if self.origins[tensor] in self.stored else seen.dtype
        is_broadcast = weight and seen.dtype == held.dtype and math.prod(seen.shape) > math.prod(held.shape)
        dims = self.dims[source if is_broadcast else tensor]
        return Argument(role, name, dtype, dims, source in self.constant, weight.packed_type if weight else None)


def _dims(facts: Facts) -> list[Dims]:
    """Where a recording could not tell which sizes vary, those that equal its number of tokens stand for that."""
    network = facts.network
    if not network.step or any(tensor.extents for tensor in network.tensors):
        return facts.dims
    tokens, recorded = Dim(("num_tokens",)), network.step.sizes.get("num_tokens")
    return [
        dims if origin in facts.weights else tuple(tokens if size == recorded else size for size in dims)
        for dims, origin in zip(facts.dims, facts.origins, strict=True)
    ]


def _pools(facts: Facts) -> set[int]:
    """A recording's tables and buffers of a fixed size, in all views and versions. A step touches little of one."""
    network = facts.network
    if not network.conventions.has_views:
        return set()
    pools = {*facts.inputs}
    for layer, role in zip(network.layers, facts.roles, strict=True):
        if (role is Role.CONSTANT and layer.parameter is None) or (layer.view and pools.issuperset(layer.inputs)):
            pools.update(layer.outputs)
        elif layer.writes:
            versions = zip(layer.writes, layer.outputs[-len(layer.writes) :], strict=False)
            pools.update(tensor for position, tensor in versions if layer.inputs[position] in pools)
    return {tensor for tensor in pools if DYNAMIC not in network.tensors[tensor].shape}


def _surroundings(rank: int, deployment: Deployment) -> Surroundings:
    model, parallelism, stepping = deployment.model, deployment.parallelism, deployment.stepping
    first = rank // parallelism.tp_size * parallelism.tp_size
    return Surroundings(
        rank=rank,
        group=tuple(range(first, first + parallelism.tp_size)),
        sources=parallelism.batches,
        experts=model.experts,
        top_k=model.top_k,
        quant_algo=deployment.quantization.algo,
        width=model.hidden_size,
        expert_backend=stepping.expert_backend,
        balances_experts=stepping.balances_experts,
    )
