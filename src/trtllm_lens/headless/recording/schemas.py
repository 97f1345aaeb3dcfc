"""What the recorder needs to know of an operator, read once from its schema."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._library.simple_registry import singleton

from trtllm_lens.errors import Unsupported

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@dataclass(frozen=True)
class OpSchema:
    """`defaults` has every argument, in order. A `composite` operator is only ever run as the ones that it calls."""

    name: str
    defaults: dict[str, Any]
    written: tuple[str, ...]
    returns: int
    view: bool
    composite: bool
    builtin: bool
    needs_values: bool
    repeatable: bool

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **dict(zip(self.defaults, args, strict=False)), **kwargs}

    def decomposed(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return op._op_dk(_COMPOSITE, *args, **kwargs)


@functools.cache
def shape_function(op: Any) -> Callable[..., Any]:
    """A library's own is called directly: too many or too few results would crash PyTorch's dispatcher."""
    schema = schema_of(op)
    fake = None if schema.builtin or schema.returns < 2 else singleton.find(op.name()).fake_impl.kernel

    def counted(*args: Any, **kwargs: Any) -> Any:
        assert fake
        if len(results := fake(*args, **kwargs)) != schema.returns:
            problem = f"The shape function of {schema.name} gives {len(results)} results for {schema.returns}"
            raise Unsupported(f"{problem}, so it cannot be drawn.")
        return results

    return counted if fake else op


@functools.cache
def schema_of(op: Any) -> OpSchema:
    schema, tags = op._schema, op.tags
    written = tuple(arg.name for arg in schema.arguments if arg.alias_info and arg.alias_info.is_write)
    builtin = op.namespace in ("aten", "prims")
    reshapes = torch.Tag.inplace_view in tags or schema.name == "aten::_unsafe_view"
    return OpSchema(
        name=schema.name.replace("::", "."),
        defaults={arg.name: arg.default_value for arg in schema.arguments},
        written=() if reshapes else written,
        returns=len(schema.returns),
        view=reshapes or (not written and any(result.alias_info for result in schema.returns)),
        composite=builtin and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE),
        builtin=builtin,
        needs_values=torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags,
        repeatable=builtin and "empty" not in schema.name and torch.Tag.nondeterministic_seeded not in tags,
    )
