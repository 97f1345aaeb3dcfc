"""The module tree of one rank's model, and its parameters. Making the tree does not need TensorRT."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.adapters import Adapters
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Net, Value
from trtllm_lens.errors import BuildError


@dataclass
class Context:
    """What all modules of one build share. `net` is set before the first of them is called."""

    config: PretrainedConfig
    build: BuildConfig
    adapters: Adapters
    modules: dict[str, Module] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    net: Net = field(init=False)

    def close(self) -> None:
        """Breaks the reference cycles, so that a rank's network is freed as soon as its caller drops it."""
        for owner in (*self.modules.values(), self.net, self):
            vars(owner).clear()


class Module:
    """A part of the model, at TensorRT-LLM's path for it. `block` is the decoder block that it lies in."""

    prefix = ""  # Quantization puts its own name before that of the class.

    def __init__(self, parent: Module | Context, name: str) -> None:
        self.context: Context = parent if isinstance(parent, Context) else parent.context
        self.path: str = name if isinstance(parent, Context) else parent.path_of(name)
        self.block: int = -1 if isinstance(parent, Context) else parent.block
        self.config = self.context.config
        self.mapping = self.config.mapping
        self.traits = self.config.release.traits
        self.plugins = self.context.build.plugin_config
        self.context.modules[self.path] = self

    @property
    def kind(self) -> str:
        """The name of TensorRT-LLM's class for this module."""
        return self.prefix + type(self).__name__

    @property
    def net(self) -> Net:
        return self.context.net

    def path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def parameter(
        self, name: str, shape: tuple[int, ...], dtype: str | None = None, *, stored: bool = True
    ) -> Parameter:
        """A weight of this module, in the model's type by default. One that the build computes is not `stored`."""
        parameter = Parameter(self.context, self.path_of(name), shape, dtype or self.config.dtype, stored)
        self.context.parameters[parameter.path] = parameter
        return parameter

    def manage_weights(self) -> None:
        """Turns the weights that --fast_build manages into inputs. Done up front, as late inputs are slow to add."""

    def failure(self, problem: str, fix: str, code: str) -> BuildError:
        return BuildError(problem, fix, code, self.path)


class Parameter:
    """A weight's place, shape and type. It enters the network when it is first used."""

    __slots__ = ("_context", "_tensor", "dtype", "path", "shape", "stored")

    def __init__(self, context: Context, path: str, shape: tuple[int, ...], dtype: str, stored: bool) -> None:
        self._context = context
        self._tensor: Value | None = None
        self.path = path
        self.shape = shape
        self.dtype = dtype
        self.stored = stored

    @property
    def value(self) -> Value:
        if self._tensor is None:
            self._tensor = self._context.net.parameter(self.path, self.shape, self.dtype)
        return self._tensor

    def manage(self, transposed: bool = False) -> None:
        """Makes the weight a network input, which the runtime fills: what --fast_build does to GEMM weights."""
        shape = self.shape[::-1] if transposed else self.shape
        self._tensor = self._context.net.managed_parameter(self.path, shape, self.dtype)


_M = TypeVar("_M", bound=Module)
_P = ParamSpec("_P")
_R = TypeVar("_R")


def scoped(method: Callable[Concatenate[_M, _P], _R]) -> Callable[Concatenate[_M, _P], _R]:
    """The layers that the method adds belong to its module."""

    @functools.wraps(method)
    def run(module: _M, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        definition = module.context.net.definition
        if definition.module == module.path:
            return method(module, *args, **kwargs)
        outer = definition.enter(module.path)
        result = method(module, *args, **kwargs)
        definition.enter(outer)
        return result

    return run
