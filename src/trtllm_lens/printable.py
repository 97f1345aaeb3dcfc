"""Users' text, and numbers, as they may be shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out so that they cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clip(text: str, limit: int = 90) -> str:
    """Printable text, with the middle of an over-long one left out."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def wrap(items: Iterable[str], width: int = 56, separator: str = ", ") -> list[str]:
    """The items on as few lines as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(separator) + len(item) <= width:
            lines[-1] += separator + item
        else:
            if lines:
                lines[-1] += separator.rstrip()
            lines.append(item)
    return lines


def counted(count: int, noun: str) -> str:
    """`1 layer`, `7,734 layers`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(names: Sequence[str]) -> str:
    """The first and the last of names that differ in a number: `past_key_value_0 … 79`."""
    if names[0] == names[-1]:
        return names[0]
    stem = names[0][: _shared_length(names[0], names[-1])].rstrip("0123456789")
    return f"{names[0]} … {names[-1][len(stem) :]}"


def _shared_length(a: str, b: str) -> int:
    return next((position for position, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def value_text(value: Any) -> str:
    """A field's, attribute's or constant's value."""
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(value_text, value[:16])) + (", …]" if len(value) > 16 else "]")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def either(options: Iterable[object]) -> str:
    """`1, 2 or 4`."""
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last


def both(names: Iterable[object]) -> str:
    """`1, 2 and 4`."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def format_bytes(count: float) -> str:
    """A size in binary units: `16.1 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{_three_digits(count)} {unit}"
        count /= 1024
    return f"{_three_digits(count)} TiB"


def format_count(count: float) -> str:
    """A parameter count the way model cards give it: `8.85 B`."""
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if abs(count) >= size:
            return f"{_three_digits(count / size)} {unit}"
    return _three_digits(count)


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def time_text(milliseconds: float) -> str:
    """Three digits, in a unit that needs no leading zeros."""
    if milliseconds >= 100_000:
        return f"{milliseconds / 1000:,.0f} s"
    if milliseconds >= 100:
        return f"{milliseconds:,.0f} ms"
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.9995 else f"{milliseconds * 1000:.3g} µs"
