"""A network's calls of plugins and the like. Those that are alike in every block are one `Call`, judged once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block
from trtllm_lens.ops import Dialect, FieldError, Fields, Operator, fields_of, operator_of
from trtllm_lens.releases import release_of
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change

T = TypeVar("T")


class Call(Struct, frozen=True):
    """An operator that reads rows of `input_width` values and writes rows of `output_width`. 0 is unknown.

    `origin` says where a width comes from, for a call that is predicted from the config.
    """

    operator: Operator
    module: str
    fields: Fields
    input_dtype: str
    input_width: int = 0
    output_width: int = 0
    layers: tuple[int, ...] = ()
    data: int = 0  # The tensor that the first of the layers works on.
    origin: str = ""

    def finding(self, code: str, severity: Severity, message: str, fix: str = "", *changes: Change) -> Finding:
        return Finding(code, severity, self.module, message, fix, self.layers, changes=changes)


def readable(results: Iterable[T]) -> Iterator[T]:
    """A rule's results, up to where it needs a field that cannot be read. `find_calls` names every such field."""
    with suppress(FieldError):
        yield from results


def find_calls(facts: Facts) -> tuple[list[Call], list[str]]:
    """The distinct calls in data order, and what cannot be checked of them or of any other layer."""
    layers, tensors = facts.network.layers, facts.network.tensors
    release = release_of(facts.network.release)
    found: dict[object, tuple[Call, list[int]]] = {}
    unknown: dict[str, None] = {}
    for index in facts.compute:
        layer = layers[index]
        operator = operator_of(layer)
        if operator.dialect is Dialect.TENSORRT:
            continue
        data = layer.inputs[operator.data] if operator.data < len(layer.inputs) else None
        if operator.dialect is Dialect.UNKNOWN or data is None or not layer.outputs:
            unknown[layer.op] = None
            continue
        first, result, fields = tensors[data], tensors[layer.outputs[0]], fields_of(layer, release)
        reads, writes = (max(tensor.shape[-1], 0) if tensor.shape else 0 for tensor in (first, result))
        call = Call(operator, any_block(layer.module), fields, first.dtype, reads, writes, data=data)
        key = (operator, call.module, repr(fields), tuple(fields.values), first.dtype, reads, writes)
        found.setdefault(key, (call, []))[1].append(index)
    calls = [replace(call, layers=tuple(indices)) for call, indices in found.values()]
    not_checked = list(dict.fromkeys(text for call in calls for text in _unread(call)))
    if unknown:
        not_checked.append(f"The limits and the memory of operators that are not known: {', '.join(unknown)}.")
    return calls, not_checked


def _unread(call: Call) -> Iterator[str]:
    name, fields = call.operator.name, call.fields
    if lacking := fields.lacking():
        cause = f"{', '.join(lacking)}: missing or of another form" if fields.values else "fields: the network has none"
        yield f"What depends on {name}'s {cause}."
    if others := fields.unknown(call.operator.unread):
        yield f"The effect of fields of {name} that are not known: {', '.join(others)}."
