"""Calls on tensors, turned into layers as they happen."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from trtllm_lens.dtypes import BY_ARRAY
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Input, Layer, Network, RecordedStep, Tensor
from trtllm_lens.headless.recording.memory import Region, region_of, storage_of, tensors_in

_REREAD = "storage.view"
_UNWRITTEN = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_LONGEST_LIST = 1024
_SCALARS = (bool, int, float, str)
_DTYPE_NAMES = {getattr(torch, array): name for array, name in BY_ARRAY.items() if hasattr(torch, array)}
_DTYPE_NAMES[torch.quint4x2] = "int4"  # Only as an argument, which tells a GEMM how its weights are packed.


@dataclass
class _Storage:
    """`first` is the tensor that it came with, or None while it holds nothing."""

    first: int | None
    writes: list[tuple[Region, int]] = field(default_factory=list)


class HeldTensors:
    """A model's parameters, each once however it is shared, and the names of the other tensors that it holds."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self.parameters: dict[int, list[tuple[str, torch.Tensor]]] = {}
        self.buffers: dict[int, str] = {}
        for path, module in modules.items():
            prefix = f"{path}." if path else ""
            for name, parameter in module._parameters.items():
                if parameter is not None:
                    sharers = self.parameters.setdefault(storage_of(parameter), [])
                    if not any(region_of(other).covers(region_of(parameter)) for _, other in sharers):
                        sharers.append((prefix + name, parameter))
            for name, value in (*module._buffers.items(), *vars(module).items()):
                if isinstance(value, torch.Tensor):
                    self.buffers.setdefault(storage_of(value), prefix + name)


class Tape:
    """A tensor that is written gets a new id, so the layers are a graph of values whatever memory they share.

    `inputs` name the network's inputs. A view of one, made before the step, has its name too.
    """

    def __init__(self, held: HeldTensors, inputs: Mapping[str, torch.Tensor]) -> None:
        self._held = held
        self._input_names = {storage_of(tensor): name for name, tensor in reversed(list(inputs.items()))}
        self._tensors: list[Tensor] = []
        self._layers: list[Layer] = []
        self._inputs: list[Input] = []
        self._storages: dict[int, _Storage] = {}
        self._values: dict[Region, tuple[int, int]] = {}  # Its id, and how many of its storage's writes that has seen.
        self._unwritten: set[int] = set()
        self._read_parameters: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._alive: list[Any] = [inputs]  # A freed storage's address would be used again.

    def add(
        self, module: str, op: str, arguments: Mapping[str, Any], written: Collection[str] | None, result: Any
    ) -> None:
        """`written` names the arguments that the call overwrites. With None, they are those that hold nothing yet."""
        self._alive.append((arguments, result))
        names, regions, inputs, attrs = [], [], [], {}
        for name, value in arguments.items():
            if value is None:
                continue
            if type(value) in _SCALARS:
                attrs[name] = value
            elif tensors := list(tensors_in((value,))):
                for tensor in tensors:
                    regions.append(region_of(tensor))
                    names.append(name)
                    inputs.append(self._read(regions[-1], module, name))
            elif (plain := _plain(value)) is not None:
                attrs[name] = plain
        if written is None:
            writes = tuple(at for at, tensor in enumerate(inputs) if tensor in self._unwritten)
        else:
            writes = tuple(at for at, name in enumerate(names) if name in written) if written else ()

        returned = [region_of(tensor) for tensor in tensors_in((result,))]
        if writes:
            overwritten = {regions[at].storage for at in writes}
            returned = [region for region in returned if region.storage not in overwritten]
        shared = {region.storage for region in regions}
        is_view = not writes and bool(returned) and all(region.storage in shared for region in returned)
        holds_nothing = inputs[0] in self._unwritten if is_view else op.rpartition(".")[2] in _UNWRITTEN

        name = self._name(module, op)
        outputs = [self._new(f"{name}_output_{place}", region) for place, region in enumerate(returned)]
        for region, output in zip(returned, outputs, strict=True):
            storage = self._storages.setdefault(region.storage, _Storage(None if holds_nothing else output))
            self._values[region] = output, len(storage.writes)
        if holds_nothing:
            self._unwritten.update(outputs)
        for at in writes:
            outputs.append(self._new(f"{name}_output_{len(outputs)}", regions[at]))
            storage = self._storages[regions[at].storage]
            storage.writes.append((regions[at], outputs[-1]))
            self._values[regions[at]] = outputs[-1], len(storage.writes)
        layer = Layer(
            name, op, module, tuple(inputs), tuple(outputs), attrs, arguments=tuple(names), writes=writes, view=is_view
        )
        self._layers.append(layer)

    def finish(self, result: Any, modules: Mapping[str, nn.Module], step: RecordedStep) -> Network:
        """The network of a single rank, with no configs. Its outputs are the tensors in `result`."""
        outputs = [self._read(region_of(tensor), "", "output") for tensor in tensors_in((result,))]
        for sharers in self._held.parameters.values():
            for path, parameter in sharers:
                if path not in self._read_parameters:
                    self._parameter(path, parameter)
        return Network(
            name=type(modules[""]).__name__,
            source="PyTorch's meta device",
            rank=0,
            world_size=1,
            modules={path: type(module).__name__ for path, module in modules.items()},
            tensors=tuple(self._tensors),
            inputs=tuple(self._inputs),
            outputs=tuple(dict.fromkeys(outputs)),
            layers=tuple(self._layers),
            step=step,
        )

    def _read(self, region: Region, module: str, argument: str) -> int:
        if region not in self._values:
            self._introduce(region, module, argument)
        value, seen = self._values[region]
        writes = self._storages[region.storage].writes
        if seen == len(writes):
            return value
        sources = []
        for written, tensor in reversed(writes[seen:]):
            if written.overlaps(region):
                sources.append(tensor)
                if written.covers(region):
                    break
        else:
            if sources and value not in self._unwritten:
                sources.append(value)
        if sources:
            value = self._view(module, sources, region)
        self._values[region] = value, len(writes)
        return value

    def _introduce(self, region: Region, module: str, argument: str) -> None:
        """Give a source to a tensor that no recorded call has returned."""
        for path, parameter in self._held.parameters.get(region.storage, ()):
            whole = region_of(parameter)
            if whole == region or whole.overlaps(region):
                if path not in self._read_parameters:
                    self._parameter(path, parameter)
                if whole != region:
                    self._values[region] = self._view(module, [self._read(whole, module, argument)], region), 0
                return
        storage = self._storages.get(region.storage)
        if name := self._input_names.get(region.storage):
            self._counts[name] += 1
            value = self._new(name if self._counts[name] == 1 else f"{name}_{self._counts[name]}", region)
            self._inputs.append(Input(value, (), ()))
        elif storage and storage.first is not None:
            value = self._view(module, [storage.first], region)
        else:
            buffer = self._held.buffers.get(region.storage, argument)
            value = self._constant(module, region, {"buffer": buffer}, None)
        self._storages.setdefault(region.storage, _Storage(value))
        self._values[region] = value, 0

    def _parameter(self, path: str, parameter: torch.Tensor) -> None:
        region = region_of(parameter)
        value = self._constant(path.rpartition(".")[0], region, {}, path)
        self._read_parameters.add(path)
        self._storages.setdefault(region.storage, _Storage(value))
        self._values[region] = value, 0

    def _constant(self, module: str, region: Region, attrs: dict[str, Any], parameter: str | None) -> int:
        name = self._name(module, "CONSTANT")
        value = self._new(f"{name}_output_0", region)
        self._layers.append(Layer(name, "CONSTANT", module, (), (value,), attrs, parameter=parameter))
        return value

    def _view(self, module: str, sources: Sequence[int], region: Region) -> int:
        name = self._name(module, _REREAD)
        value = self._new(f"{name}_output_0", region)
        arguments = ("self",) * len(sources)
        self._layers.append(Layer(name, _REREAD, module, tuple(sources), (value,), arguments=arguments, view=True))
        return value

    def _name(self, module: str, op: str) -> str:
        stem = f"{module}/{op}" if module else op
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}"

    def _new(self, name: str, region: Region) -> int:
        self._tensors.append(Tensor(name, dtype_name(region.dtype), region.shape))
        return len(self._tensors) - 1


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in _DTYPE_NAMES:
        raise Unsupported(f"The model has a tensor of type {dtype}, which a network file cannot hold.")
    return _DTYPE_NAMES[dtype]


def _plain(value: Any) -> Any:
    """An argument as JSON holds it, or None for one that says nothing of the computation, such as a device."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, list | tuple):
        if len(value) > _LONGEST_LIST or (value and all(item is None for item in value)):
            return None
        return [_plain(item) for item in value]
    for kind in _SCALARS:
        if isinstance(value, kind):
            return kind(value)
    return None
