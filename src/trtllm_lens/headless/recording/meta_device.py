"""Run PyTorch code on the meta device, and record a model's steps."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Network, RecordedStep
from trtllm_lens.headless.recording.known_values import KnownValues
from trtllm_lens.headless.recording.memory import tensors_in
from trtllm_lens.headless.recording.paths import CallStack, module_paths
from trtllm_lens.headless.recording.schemas import OpSchema, schema_of, shape_function
from trtllm_lens.headless.recording.shape_cache import ShapeCache
from trtllm_lens.headless.recording.tape import HeldTensors, Tape

ShapeRule = Callable[..., Any]

_COPIES = ("aten._to_copy", "aten.copy_")
_NO_KERNEL = ("no fake impl", "with Meta tensors", "'Meta' backend")


class MetaDevice(TorchDispatchMode):
    """Inside this mode, meta tensors stand for a GPU's. Host tensors are real, and calls on them are not recorded.

    `rules` give operators their results, by name. A rule takes the arguments by their schema's names, and comes
    before the operator's own shape function.
    """

    def __init__(self, rules: Mapping[str, ShapeRule] | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.known = KnownValues()
        self._rules = rules or {}
        self._shapes = ShapeCache()
        self.tape: Tape | None = None
        self.stack: CallStack | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and the guard against it takes seconds to import.

    @property
    def running(self) -> str:
        """The module that is running, or that raised the last exception."""
        return self.stack.running if self.stack else ""

    def note(self, op: str, arguments: Mapping[str, Any], written: Collection[str] = (), result: Any = None) -> None:
        """Record a call that PyTorch's dispatcher never sees, such as a binding or a kernel launch."""
        with torch._C.DisableTorchFunction():
            self.known.forget(tensors_in(arguments[name] for name in written))
            if self.tape:
                self.tape.add(self.running, op, arguments, written if written or result is not None else None, result)

    @staticmethod
    def fresh(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """A result for `note`, made without a record of its own."""
        with _disable_current_modes():
            return torch.empty(tuple(shape), dtype=dtype, device="meta")

    def constant(self, value: torch.Tensor) -> torch.Tensor:
        """A meta tensor that is known to hold these values from the host."""
        with _disable_current_modes():
            result: torch.Tensor = self._to_device(value)
        return result

    def value_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """A host tensor with its values."""
        with _disable_current_modes():
            value = self.known.of(tensor)
        if value is None:
            raise self._needs_value("a copy to the host")
        return value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        schema = schema_of(op)
        if schema.composite:
            with self:
                return schema.decomposed(op, args, kwargs)
        with torch._C.DisableTorchFunction():
            inputs = list(tensors_in((args, kwargs)))
            target = kwargs.get("device")
            on_device = any(tensor.is_meta for tensor in inputs) or (target is not None and target.type == "meta")
            if schema.builtin and not on_device:
                return op(*args, **kwargs)
            result = op(*args, **kwargs) if schema.view else self._result(op, schema, args, kwargs, inputs)
            if self.tape and (not schema.returns or next(tensors_in((result,)), None) is not None):
                arguments = schema.bind(args, kwargs)
                self.tape.add(self.running, schema.name, arguments, _written(schema, arguments, result), result)
            return result

    def _result(self, op: Any, schema: OpSchema, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
        known = schema.repeatable and self.known.knows(inputs)
        if schema.name in _COPIES and _goes_to_host(args, kwargs):
            if known:
                return self.known.call(op, args, kwargs)
            if self.tape or schema.written:
                raise self._needs_value("a copy to the host")
            return op(*args, **{**kwargs, "device": args[0].device})  # A loader parks a weight there, unread.
        try:
            if schema.name in self._rules:
                result = self._rules[schema.name](**schema.bind(args, kwargs))
            else:
                result = self._shapes.call(shape_function(op), args, kwargs, inputs) if schema.returns else None
        except RuntimeError as error:
            if schema.needs_values and known:
                return self._to_device(self.known.call(op, args, kwargs))
            if schema.needs_values and (isinstance(error, NotImplementedError) or "meta" in str(error).lower()):
                raise self._needs_value(schema.name) from error
            if any(words in str(error) for words in _NO_KERNEL):
                problem = f"{self.running or 'The model'} calls {schema.name}, which has no shape rule"
                raise Unsupported(f"{problem}, so its results cannot be drawn ({_caller()}).") from error
            raise
        if not (known and self.known.repeat(op, args, kwargs, result)) and (schema.written or not schema.builtin):
            arguments = schema.bind(args, kwargs)
            self.known.forget(tensors_in(arguments[name] for name in _written(schema, arguments, result) or ()))
        return result

    def _to_device(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return tuple(map(self._to_device, value)) if isinstance(value, tuple) else value
        result = torch.empty_like(value, device="meta")
        self.known.repeat(torch.clone, (value,), {}, result)
        return result

    def _needs_value(self, how: str) -> Unsupported:
        return Unsupported(
            f"{self.running or 'The model'} needs a tensor's value for {how} ({_caller()}). "
            "A dry run has shapes and no values, so it cannot draw this."
        )


class RecordedModel:
    """A finished model whose steps can be recorded, any number of times, inside the device's mode."""

    def __init__(self, device: MetaDevice, model: nn.Module) -> None:
        self._device = device
        self.modules = module_paths(model)
        self._stack = CallStack(self.modules)
        with torch._C.DisableTorchFunction():
            self._held = HeldTensors(self.modules)
            # Their values would come from a checkpoint.
            device.known.forget(tensor for sharers in self._held.parameters.values() for _, tensor in sharers)

    def record(self, step: RecordedStep, run: Callable[[], Any], inputs: Mapping[str, torch.Tensor]) -> Network:
        """What `run` does, with static shapes. Those of `inputs` that it reads are the network's inputs."""
        device = self._device
        with torch._C.DisableTorchFunction():
            tape = Tape(self._held, inputs)
        device.tape, device.stack, self._stack.running = tape, self._stack, ""
        try:
            with torch.no_grad():
                result = run()
        finally:
            device.tape = None
        with torch._C.DisableTorchFunction():
            return tape.finish(result, self.modules, step)


def _written(schema: OpSchema, arguments: Mapping[str, Any], result: Any) -> Collection[str] | None:
    """Not every custom operator's schema tells. One that returns an argument has filled it."""
    if schema.written or not schema.returns:
        return schema.written or None
    returned = [] if schema.builtin or schema.view else [id(tensor) for tensor in tensors_in((result,))]
    return [name for name, value in arguments.items() if id(value) in returned] if returned else ()


def _goes_to_host(args: Any, kwargs: Any) -> bool:
    target = kwargs.get("device") or args[0].device
    return bool(target.type == "cpu")


def _caller() -> str:
    """The innermost line that is neither PyTorch's nor the recorder's."""
    ours = (Path(torch.__file__).parent, Path(__file__).parents[2])
    for frame in reversed(traceback.extract_stack()):
        path = Path(frame.filename)
        if not any(path.is_relative_to(folder) for folder in ours):
            return f"{path.name}:{frame.lineno}, {frame.name}"
    return "in PyTorch"
