"""An argument parser that takes every long flag with dashes or with underscores."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from trtllm_lens.backends.lines import respelled
from trtllm_lens.errors import UsageError
from trtllm_lens.releases.history import removal_notice


class Parser(argparse.ArgumentParser):
    """Usage errors become UsageError: one line, where argparse would print every flag first.

    `line` is the one that it will parse, where that is known while its flags are added.
    """

    def __init__(self, prog: str, description: str | None = None, line: Sequence[str] | None = None) -> None:
        super().__init__(prog, description=description, add_help=False)
        self._line = line

    def has_all_flags(self, besides: str) -> bool:
        """Whether it has every flag of its line by now, in full. A line that asks for help needs all that there are."""
        known = {*self._option_string_actions, besides} - {"--help", "-h"}
        flags = (respelled(word.partition("=")[0], known) for word in self._line or () if word.startswith("-"))
        return self._line is not None and known.issuperset(flags)

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        return super().parse_known_args(
            [respelled(word, self._option_string_actions) for word in args or ()], namespace
        )

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        parsed, unknown = self.parse_known_args(args, namespace)
        if unknown:
            self.reject(unknown)
        return parsed

    def parse_intermixed(self, args: Sequence[str]) -> Any:
        """For a command whose positional arguments are a list called `words`."""
        parsed, unknown = self.parse_known_args(args)
        if any(word.startswith("-") for word in unknown):
            self.reject(unknown)
        parsed.words += unknown
        return parsed

    def reject(self, unknown: Sequence[str]) -> NoReturn:
        """Refuse words that are no flag of this command, by the first flag among them."""
        word = next((word.split("=")[0] for word in unknown if word.startswith("-")), unknown[0])
        is_build_flag = word.startswith("--") and "--max_seq_len" in self._option_string_actions
        if is_build_flag and (message := removal_notice(word[2:].replace("-", "_"), "--")):
            raise UsageError(message)
        close = difflib.get_close_matches(word, self._option_string_actions, n=1, cutoff=0.8)
        fix = f"Did you mean {close[0]}?" if close else f"See {self.prog} --help."
        raise UsageError(f"{word} is not an argument of {self.prog}. {fix}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")
