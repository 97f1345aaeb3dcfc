"""The one way that a configuration is checked: msgspec converts it to a type, and a failure becomes one message."""

from __future__ import annotations

import json
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from trtllm_lens.errors import InputError

MAX_DIMENSION = 2**31 - 1  # TensorRT-LLM passes sizes to its kernels as int32.
MAX_LAYERS = 4096
MAX_WORLD_SIZE = 4096

Count = Annotated[int, Meta(ge=1, le=MAX_DIMENSION)]
Size = Annotated[int, Meta(ge=0, le=MAX_DIMENSION)]
RankCount = Annotated[int, Meta(ge=1, le=MAX_WORLD_SIZE)]
BlockCount = Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
Fraction = Annotated[float, Meta(gt=0, lt=1, description="a number above 0 and below 1")]

_Value = TypeVar("_Value")
_LONGEST_SHOWN = 60
_WORDS: dict[Any, str] = {int: "a whole number", float: "a number", bool: "true or false", str: "a name, in quotes"}


def convert(value: Any, kind: Any, origin: str = "", name: str = "") -> Any:
    """The value as that type. Numbers and switches may be spelled as text.

    `origin` is the file that holds the value, and `name` its field or flag. An error names the innermost bad field.
    """
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        for key, inner, inner_kind in _members(value, kind):
            convert(inner, inner_kind, origin, f"{name}.{key}" if name else key)
        raise field_error(origin, name, value, _wanted(kind)) from None


def read_struct(value: Any, kind: type[_Value], origin: str = "", name: str = "") -> _Value:
    """A struct from a JSON object in which a null stands for an absent field, as in a model's config."""
    struct: _Value = convert(_without_nulls(value), kind, origin, name)
    return struct


def convert_word(value: Any, choices: Collection[Any], origin: str = "", name: str = "") -> Any:
    """The one of the choices that the value spells, in any letter case."""
    spellings = {str(choice).lower(): choice for choice in choices}
    if (word := str(value).strip().lower()) not in spellings:
        raise field_error(origin, name, value, _one_of(choices))
    return spellings[word]


def choices_of(kind: Any) -> list[Any]:
    """The values that a type lists, if it is a `Literal` or a union with one."""
    if typing.get_origin(kind) is Literal:
        return list(typing.get_args(kind))
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return [choice for option in typing.get_args(kind) for choice in choices_of(option)] if is_union else []


def field_error(origin: str, name: str, value: Any, wanted: str) -> InputError:
    field = ": ".join(filter(None, (origin, name)))
    if value is None:
        return InputError(f"{field} is missing. Set it to {wanted}.")
    shown = json.dumps(value, default=repr, ensure_ascii=False, skipkeys=True)
    if len(shown) > _LONGEST_SHOWN:
        shown = f"{shown[:_LONGEST_SHOWN]}..."
    return InputError(f"{field} is {shown}. Set it to {wanted}.")


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}


def _members(value: Any, kind: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name, the value and the type of each field of an object."""
    kind = _first_option(kind)
    if not isinstance(value, Mapping):
        return
    if typing.get_origin(kind) is dict:
        yield from ((str(key), inner, typing.get_args(kind)[1]) for key, inner in value.items())
    elif typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Struct):
        for member in msgspec.structs.fields(kind):
            if member.required or member.encode_name in value:
                yield member.encode_name, value.get(member.encode_name), member.type


def _first_option(kind: Any) -> Any:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind)[0] if is_union else kind


def _wanted(kind: Any) -> str:
    """A type in words."""
    kind = _first_option(kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        meta = arguments[-1]
        return str(meta.description or f"{_wanted(arguments[0])} from {meta.ge:,} to {meta.le:,}")
    if origin is Literal:
        return _one_of(arguments)
    if origin in (list, tuple):
        return "a list of names, in quotes" if arguments[0] is str else f"a list, each entry {_wanted(arguments[0])}"
    return _WORDS.get(kind, "an object, in braces")


def _one_of(choices: Collection[Any]) -> str:
    return "one of " + ", ".join("null" if choice is None else str(choice) for choice in choices)
