"""The passes' results for one network, each computed once, when it is first asked for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.dims import infer_dims, volume
from trtllm_lens.graph.file import FileTemplate
from trtllm_lens.graph.modules import ModuleNode, module_tree
from trtllm_lens.graph.network import Input, Layer, Network
from trtllm_lens.graph.order import find_producers, live_layers
from trtllm_lens.graph.placeless import Placeless, is_moved, without_place
from trtllm_lens.graph.roles import Role, find_origins, find_roles
from trtllm_lens.graph.views import Views, bookkeeping, follow_views
from trtllm_lens.graph.weights import Weight, find_weights
from trtllm_lens.ops import operator_of
from trtllm_lens.ops.description import OpKind
from trtllm_lens.ops.sizes import Dims

_Result = TypeVar("_Result")

# The results that do not depend on a rank's place, and that identical ranks therefore share.
_SHARED = (
    "producers",
    "order",
    "positions",
    "consumers",
    "outputs",
    "inputs",
    "roles",
    "compute",
    "_by_kind",
    "collectives",
    "origins",
    "views",
    "dims",
    "weights",
    "modules",
    "runs",
    "_kept",
)

_CHIEF_KINDS = (OpKind.GEMM, OpKind.EXPERTS, OpKind.ATTENTION, OpKind.RECURRENCE, OpKind.GATHER, OpKind.UNKNOWN)


class Facts:
    """Layers and tensors are given by their index in the network. Treat every result as read-only."""

    _latest: ClassVar[dict[str, Facts]] = {}

    def __init__(self, network: Network) -> None:
        self.network = network
        self.runs: dict[Hashable, Any] = {}  # What `folding.find_runs` has found, by its arguments.
        self._kept: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, subject: Network | Facts) -> Facts:
        """The holder for a network. The latest of each step is kept, so that callers with the bare network share it."""
        if isinstance(subject, Facts):
            return subject
        step = "generation" if subject.step_name == "generation" else ""
        latest = cls._latest.get(step)
        if latest is not None and latest.network is subject:
            return latest
        facts = cls._latest[step] = cls(subject)
        if latest is not None and facts._is_twin_of(latest):
            vars(facts).update({name: result for name, result in vars(latest).items() if name in _SHARED})
        return facts

    def _is_twin_of(self, other: Facts) -> bool:
        """Whether the other is another rank, identical to this one."""
        ours, theirs = self.network, other.network
        likely = ours.rank != theirs.rank and len(ours.layers) == len(theirs.layers)
        if likely and is_moved(ours, theirs, other.placeless.placed):
            self.placeless = other.placeless._replace(network=replace(ours, layers=other.placeless.network.layers))
        return likely and self.placeless.digest == other.placeless.digest

    def kept(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """The result of work that does not depend on the rank's place, so that identical ranks share it."""
        if key not in self._kept:
            self._kept[key] = work()
        result: _Result = self._kept[key]
        return result

    def by_layer(self, work: Callable[[Layer], _Result], indices: Iterable[int]) -> list[_Result]:
        """What a function of the layer alone gives for each. A derived rank pays only for those that it replaced."""
        known: dict[int, tuple[Layer, _Result]] = self.kept(work, dict)
        layers, results = self.network.layers, []
        for index in indices:
            entry = known.get(index)
            if entry is None or entry[0] is not layers[index]:
                entry = known[index] = layers[index], work(layers[index])
            results.append(entry[1])
        return results

    def encoded(self) -> bytes:
        """The network's file, of which identical ranks encode what they share once."""
        return self.kept(FileTemplate, lambda: FileTemplate(self.network, self.placeless.placed)).encode(self.network)

    @cached_property
    def collectives(self) -> list[int]:
        """The live layers that exchange tensors with other ranks, in data order."""
        return [index for index in self.compute if operator_of(self.network.layers[index]).collective]

    def carried_to(self, network: Network) -> Facts:
        """The same results for a network that differs only in settings that no pass reads."""
        twin = copy.copy(self)
        twin.network = network
        return twin

    @cached_property
    def placeless(self) -> Placeless:
        """The network apart from its rank's place."""
        return without_place(self.network)

    @cached_property
    def producers(self) -> list[int]:
        """For each tensor, the layer that writes it, or `NO_LAYER`."""
        return find_producers(self.network)

    @cached_property
    def order(self) -> list[int]:
        """The live layers, each after those that feed it."""
        return live_layers(self.network, self.producers)

    @cached_property
    def positions(self) -> dict[int, int]:
        """For each live layer, its place in `order`."""
        return {index: position for position, index in enumerate(self.order)}

    @cached_property
    def consumers(self) -> list[list[int]]:
        """For each tensor, the live layers that read it, in data order and once for each use."""
        consumers: list[list[int]] = [[] for _ in self.network.tensors]
        layers = self.network.layers
        for index in self.order:
            for tensor in layers[index].inputs:
                if tensor is not None:
                    consumers[tensor].append(index)
        return consumers

    @cached_property
    def inputs(self) -> dict[int, Input]:
        """The network's inputs, by tensor."""
        return {entry.tensor: entry for entry in self.network.inputs}

    @cached_property
    def outputs(self) -> frozenset[int]:
        """The network's outputs."""
        return frozenset(self.network.outputs)

    def output_name(self, tensor: int) -> str:
        """A recorded output that is only named after the call that made it has no name worth showing."""
        name = self.network.tensors[tensor].name
        return "output" if self.network.conventions.names_calls and "/" in name else name

    @cached_property
    def roles(self) -> list[Role]:
        """For each layer, whether it computes, and if not, what it is."""
        return find_roles(self.network, self.order)

    @cached_property
    def compute(self) -> list[int]:
        """The live layers that compute something, in data order."""
        roles, compute = self.roles, Role.COMPUTE
        return [index for index in self.order if roles[index] is compute]

    def of_kind(self, kind: OpKind) -> list[int]:
        """Those of `compute` that are of one kind."""
        return self._by_kind.get(kind, [])

    @cached_property
    def _by_kind(self) -> dict[OpKind, list[int]]:
        found: dict[OpKind, list[int]] = {}
        for index in self.compute:
            found.setdefault(operator_of(self.network.layers[index]).kind, []).append(index)
        return found

    def largest_bytes(self, tensor: int) -> int:
        """The tensor's size in the profile where it is largest."""
        return volume(self.dims[tensor]) * DTYPE_BITS[self.network.tensors[tensor].dtype] // 8

    def working_layers(self, among: Sequence[int]) -> list[int]:
        """In each module, its products, attention or lookup. Failing those, as in a norm, all but its collectives."""
        layers = self.network.layers
        operators = {index: operator_of(layers[index]) for index in among}
        chief = {index for index, operator in operators.items() if operator.kind in _CHIEF_KINDS}
        led = {layers[index].module for index in chief}
        return [x for x in among if x in chief or not (layers[x].module in led or operators[x].collective)]

    @cached_property
    def origins(self) -> list[int]:
        """For each tensor, the one that it is before reshapes and casts that change no value."""
        return (
            self.views.origins
            if self.network.conventions.has_views
            else find_origins(self.network, self.order, self.roles)
        )

    @cached_property
    def views(self) -> Views:
        """What a recording's views show. Other networks have none."""
        return follow_views(self.network, self.order if self.network.conventions.has_views else [], self.producers)

    @cached_property
    def bookkeeping(self) -> frozenset[int]:
        """A recording's inputs that the run time keeps."""
        return bookkeeping(self.network)

    @property
    def overlaps(self) -> dict[int, tuple[int, ...]]:
        """For each view of memory that several calls wrote, the results that it shows besides its origin."""
        return self.views.overlaps

    @cached_property
    def dims(self) -> list[Dims]:
        """For each tensor, its dimensions: see `ops.sizes`."""
        return infer_dims(self.network, self.order, self.roles)

    @cached_property
    def weights(self) -> dict[int, Weight]:
        """The live weights, by tensor."""
        return find_weights(self.network, self.order, self.origins)

    @cached_property
    def modules(self) -> dict[str, ModuleNode]:
        """The modules that hold a live layer, by path. The root is `""`."""
        return module_tree(self.network, self.order)
