"""The patterns by which a quantization config names modules: names, wildcards and regular expressions."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Iterable
from fnmatch import translate
from typing import Any

from trtllm_lens.errors import InputError

_STEM = re.compile(r"^((model|language_model|backbone|transformer)\.)*")
_LEAST_REPEATS = re.compile(r"\{(\d{1,12})")
_MOST_REPEATS = 100_000  # The `regex` library writes counted repeats out.
_SECONDS = 2.0  # For all names together. A sound expression takes microseconds for each.


def plain_name(name: str) -> str:
    """A module's or a tensor's name under `model.`. Checkpoints differ in what they put before the blocks."""
    return name if name.startswith("*") else _STEM.sub("model.", name, count=1)


class Patterns:
    """Names, wildcards and, after `re:`, regular expressions. Each also stands for all that is under its module."""

    def __init__(self, patterns: Iterable[str], by_ending: bool) -> None:
        patterns = list(patterns)
        globs = [plain_name(text) for text in patterns if not text.startswith("re:")]
        self._names = set(globs)
        self._endings = tuple(f".{text}" for text in patterns if by_ending)
        wild = (translate(text + tail) for text in globs if set(text) & set("*?[") for tail in ("", ".*"))
        self._wildcards = re.compile("|".join(wild) or "$.")
        self._expressions = [_compiled(text[3:]) for text in patterns if text.startswith("re:")]
        self._matched: dict[str, bool] = {}
        self._seconds_left = _SECONDS

    def match(self, name: str) -> bool:
        if name not in self._matched:
            plain = above = plain_name(name)
            while above and above not in self._names:
                above = above.rpartition(".")[0]
            is_listed = bool(above or name.endswith(self._endings) or self._wildcards.match(plain))
            self._matched[name] = is_listed or any(self._matches(x, name) for x in self._expressions)
        return self._matched[name]

    def _matches(self, expression: Any, name: str) -> bool:
        start = time.process_time()
        try:
            return bool(expression.match(name, timeout=max(self._seconds_left, 0)))
        except (TimeoutError, MemoryError):
            raise _bad(expression.pattern, f"matching it takes over {_SECONDS:g} seconds") from None
        finally:
            self._seconds_left -= time.process_time() - start


@functools.lru_cache(maxsize=64)
def patterns_of(texts: tuple[str, ...], by_ending: bool = False) -> Patterns:
    return Patterns(texts, by_ending)


def _compiled(text: str) -> Any:
    """Python's own `re` cannot stop an expression that backtracks."""
    import regex

    if math.prod(max(int(count), 1) for count in _LEAST_REPEATS.findall(text)) > _MOST_REPEATS:
        raise _bad(text, f"it repeats more than {_MOST_REPEATS:,} times")
    try:
        return regex.compile(text)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise _bad(text, str(error)) from None


def _bad(text: str, reason: str) -> InputError:
    return InputError(
        f"The model's quantization_config has a bad regular expression, re:{text[:60]}: {reason}. Correct it."
    )
