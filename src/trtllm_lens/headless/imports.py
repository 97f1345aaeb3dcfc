"""Stand in for the compiled modules and the GPU packages that TensorRT-LLM imports, for either back end.

A placeholder lets an import go through. If it is called afterwards it raises, so it can never shape a network.
"""

from __future__ import annotations

import builtins
import contextlib
import enum
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from trtllm_lens.errors import LensError

PACKAGE = "tensorrt_llm"


@dataclass(frozen=True, kw_only=True)
class ImportPlan:
    """What stands in for which of TensorRT-LLM's imports. Other code, a user's model class too, gets the real ones."""

    root: Path
    replaces_module: Callable[[str], bool]  # One of its own, by the name within the package.
    replaces_package: Callable[[str], bool]  # Another package, by its top-level name.
    working: Mapping[str, Any]  # The few names whose behaviour matters, each with what does that.
    unavailable: Callable[[str], LensError]  # The error where a placeholder of this name is called.
    absent: Collection[str] = ()  # These fail to import.
    lenient: Collection[str] = ()  # These are real, but a name that one lacks becomes a placeholder.


class StandInClass(type):
    """A class, so that it can be a base class, an annotation, a decorator, an enum's member or an exception."""

    importing: ClassVar[bool] = True
    plan: ClassVar[ImportPlan]

    def __getattr__(cls, name: str) -> Any:
        if name == "__members__":
            return {}
        if name.startswith("__") or "_stands_for" not in vars(cls):
            raise AttributeError(name)
        setattr(cls, name, stand_in(f"{cls._stands_for}.{name}"))
        return getattr(cls, name)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Before 2.14, pydantic asks this of the metaclass too, where a placeholder is a field's default."""
        return {"type": "any"}

    def __dir__(cls) -> list[str]:
        return []

    def __getitem__(cls, parameters: Any) -> Any:
        return cls

    def __iter__(cls) -> Iterator[Any]:
        cls()
        return iter(())

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "_stands_for" not in vars(cls):  # A real class, derived from a placeholder.
            return super().__call__(*args, **kwargs)
        if not _is_importing():
            raise cls.plan.unavailable(cls._stands_for)
        decorates = len(args) == 1 and callable(args[0]) and not kwargs
        return args[0] if decorates else cls


def _is_importing() -> bool:
    """Some modules are imported only when a model needs them."""
    return StandInClass.importing or "__qualname__" in (names := sys._getframe(2).f_locals) or "__spec__" in names


def stand_in(name: str) -> Any:
    if name in StandInClass.plan.working:
        return StandInClass.plan.working[name]
    leaf = name.rpartition(".")[2]
    return StandInClass(leaf, (Exception,) if "Error" in leaf or "Exception" in leaf else (), {"_stands_for": name})


class StandInModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        setattr(self, name, stand_in(f"{self.__name__}.{name}"))
        return getattr(self, name)


class _SourceFinder:
    def __init__(self, plan: ImportPlan) -> None:
        self._plan = plan

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name == PACKAGE:
            return PathFinder.find_spec(name, [str(self._plan.root)])
        top, _, inner = name.partition(".")
        if top != PACKAGE or not self._plan.replaces_module(inner):
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.submodule_search_locations = [str(self._plan.root.joinpath(*name.split(".")))]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandInModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        parent, _, leaf = module.__name__.rpartition(".")
        if isinstance(earlier := vars(sys.modules[parent]).get(leaf), StandInClass):  # Its members must stay the same.
            vars(module).update({name: value for name, value in vars(earlier).items() if not name.startswith("_")})


@contextlib.contextmanager
def importing(plan: ImportPlan) -> Iterator[None]:
    """Import TensorRT-LLM inside this block. The plan holds for good, and after the block a placeholder raises."""
    os.environ["TRT_LLM_NO_LIB_INIT"] = "1"
    StandInClass.plan = plan
    real_import = builtins.__import__
    modules: dict[str, ModuleType] = {}

    def guarded(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level or not globals or globals.get("__name__", "").partition(".")[0] != PACKAGE:
            return real_import(name, globals, locals, fromlist, level)
        top = name.partition(".")[0]
        if top in plan.absent or name in plan.absent:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if top in plan.lenient and fromlist:
            return _Lenient(name, real_import)
        if top == PACKAGE or top in sys.stdlib_module_names or not plan.replaces_package(top):
            return real_import(name, globals, locals, fromlist, level)
        wanted = name if fromlist else top
        return modules.setdefault(wanted, StandInModule(wanted))

    builtins.__import__ = guarded
    sys.meta_path.insert(0, _SourceFinder(plan))
    yield
    StandInClass.importing = False


class _Lenient:
    """A real module. What another release of its package has moved or dropped becomes a placeholder."""

    def __init__(self, name: str, real_import: Any) -> None:
        self.__name__, self._import = name, real_import

    def __getattr__(self, name: str) -> Any:
        full_name = f"{self.__name__}.{name}"
        if full_name not in StandInClass.plan.working:
            try:
                return getattr(self._import(self.__name__, None, None, (name,)), name)
            except (ImportError, AttributeError, NameError):  # Some name an absent package as they are imported.
                pass
        return stand_in(full_name)


def uncompiled(function: Any = None, **options: Any) -> Any:
    """In place of `torch.compile`, which takes seconds to import and would hide a function's calls."""
    return uncompiled if function is None else function


class StrEnum(str, enum.Enum):
    """The `strenum` package's class, whose `auto()` is the member's name as it is written."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    def __str__(self) -> str:
        return str(self.value)


class LowercaseStrEnum(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()
