"""Access by type to the fields of a model's config, which differ too much from model to model for one struct."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta

from trtllm_lens.errors import InputError
from trtllm_lens.releases import DEFAULT_RELEASE
from trtllm_lens.releases.release import Release
from trtllm_lens.spec.validation import MAX_DIMENSION, convert, convert_word, field_error


def _number(description: str, least: float) -> Any:
    """An integer stays one, since the config is written out again."""
    whole = Meta(ge=math.ceil(least), le=2**62, description=description)
    return Annotated[int, whole] | Annotated[float, Meta(ge=least, le=sys.float_info.max)]


_POSITIVE = _number("a positive number", sys.float_info.min)
_NOT_NEGATIVE = _number("a number that is not negative", 0)
_NUMBERS = Annotated[list[_number("", -(2**62))], Meta(description="a list of numbers")]  # type: ignore[misc, valid-type]


@functools.cache
def _whole_number(least: int, most: int) -> Any:
    return Annotated[int, Meta(ge=least, le=most)]


class ConfigFields:
    """A JSON object that remembers which of its fields were read. A null counts as an absent field.

    A field that is read without a default is required. `release` is the one that is to read the object.
    """

    def __init__(self, data: dict[str, Any], origin: str, prefix: str = "", release: Release = DEFAULT_RELEASE) -> None:
        self.data = data
        self.release = release
        self.origin = origin
        self.prefix = prefix
        self._read: set[str] = set()

    def has(self, name: str) -> bool:
        self._read.add(name)
        return self.data.get(name) is not None

    def unread(self) -> dict[str, Any]:
        """The fields that nothing has asked for."""
        return {name: value for name, value in self.data.items() if name not in self._read}

    def error(self, name: str, wanted: str) -> InputError:
        return field_error(self.origin, self.prefix + name, self.data.get(name), wanted)

    def get(self, name: str, kind: Any, default: Any = None) -> Any:
        if not self.has(name) and default is not None:
            return default
        return convert(self.data.get(name), kind, self.origin, self.prefix + name)

    def integer(self, name: str, default: int | None = None, least: int = 1, most: int = MAX_DIMENSION) -> int:
        return int(self.get(name, _whole_number(least, most), default))

    def number(self, name: str, default: float | None = None, allow_zero: bool = False) -> float:
        number: float = self.get(name, _NOT_NEGATIVE if allow_zero else _POSITIVE, default)
        return number

    def numbers(self, name: str) -> list[float]:
        return list(self.get(name, _NUMBERS))

    def switch(self, name: str, default: bool = False) -> bool:
        return bool(self.get(name, bool, default))

    def text(self, name: str, default: str | None = None, wanted: str = "a name, in quotes") -> str:
        return str(self.get(name, Annotated[str, Meta(pattern=r"\S", description=wanted)], default)).strip()

    def texts(self, name: str) -> list[str]:
        return list(self.get(name, list[str]))

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.data[name] if self.has(name) else default
        return str(convert_word(value, choices, self.origin, self.prefix + name))

    def section(self, name: str) -> ConfigFields:
        """The object nested under `name`; an empty one if it is absent."""
        value = self.data[name] if self.has(name) else {}
        if hasattr(value, "to_dict"):  # A Mapping or a QuantConfig, given from Python.
            value = value.to_dict()
        nested = convert(value, dict, self.origin, self.prefix + name)
        return ConfigFields(dict(nested), self.origin, f"{self.prefix}{name}.", self.release)
