"""Triton kernels, whose launches are recorded and never compiled."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from trtllm_lens.headless.recording.meta_device import MetaDevice

# The calls of triton.language that write through their first argument.
_STORES = ("store", "atomic_")


class TritonKernel:
    def __init__(self, function: Callable[..., Any], device: MetaDevice) -> None:
        self.fn, self._device = function, device

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return self._launch

    def _launch(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._parameters, args, strict=False)) | kwargs
        arguments = {name: given[name] for name in self._parameters if name in given}
        written = [name for name in self._stored if isinstance(arguments.get(name), torch.Tensor)]
        self._device.note(f"triton.{self.fn.__name__}", arguments, written)

    @functools.cached_property
    def _parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.fn).parameters)

    @functools.cached_property
    def _stored(self) -> list[str]:
        """The parameters that it stores through: a pointer is a parameter plus offsets, by way of any variables."""
        sources: dict[str, set[str]] = {}
        reached: set[str] = set()
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(self.fn)))):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                sources.setdefault(node.targets[0].id, set()).update(_summands(node.value))
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                if node.func.attr.startswith(_STORES) and node.args:
                    reached |= _summands(node.args[0])
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                callee = self.fn.__globals__.get(node.func.id)
                if isinstance(callee, TritonKernel) and callee is not self:
                    for name, value in zip(callee._parameters, node.args, strict=False):
                        reached |= _summands(value) if name in callee._stored else set()
        while more := {source for name in reached for source in sources.get(name, ())} - reached:
            reached |= more
        return [name for name in self._parameters if name in reached]


def _summands(node: ast.expr) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _summands(node.left) | _summands(node.right)
    if isinstance(node, ast.Subscript):
        return _summands(node.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr == "make_block_ptr":
            return _summands(node.args[0] if node.args else node.keywords[0].value)
        return _summands(node.func.value) if node.func.attr == "to" else set()
    return set()


def triton_names(device: MetaDevice) -> dict[str, Any]:
    """What the package must do on the host."""

    def jit(function: Any = None, **options: Any) -> Any:
        return jit if function is None else TritonKernel(function, device)

    def unchanged(*args: Any, **kwargs: Any) -> Any:
        return lambda kernel: kernel

    return {
        "triton.__version__": "3.5.1",
        "triton.jit": jit,
        "triton.runtime.driver.active.get_current_target": lambda: SimpleNamespace(backend="cuda"),
        "triton.autotune": unchanged,
        "triton.heuristics": unchanged,
        "triton.cdiv": lambda a, b: -(-a // b),
        "triton.next_power_of_2": lambda n: 1 << max(n - 1, 0).bit_length(),
    }
