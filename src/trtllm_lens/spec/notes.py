"""What became of a setting that was not simply honoured."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

LOG_LEVELS = ("internal_error", "error", "warning", "info", "verbose", "debug")


def is_brief(log_level: str) -> bool:
    return LOG_LEVELS.index(log_level) < LOG_LEVELS.index("info")


def is_verbose(log_level: str) -> bool:
    return LOG_LEVELS.index(log_level) > LOG_LEVELS.index("info")


class Note(Struct, frozen=True):
    """A remark on one setting, named as in the build config.

    `overridden`: the build uses another value than the one asked for. `no-effect`: the build is the same without it.
    `harmless`: so it is, but nobody is misled. `later`: it is honoured, by the engine build or the run time.
    `caution`: it is honoured, but needs attention. `derived`: a value left open was filled in.
    `routine`: so it was, with the usual default, or the remark stands in every run of its kind.
    """

    setting: str
    kind: Literal["overridden", "no-effect", "harmless", "later", "caution", "derived", "routine"]
    message: str

    @property
    def is_warning(self) -> bool:
        return self.kind in ("overridden", "no-effect", "caution")

    def shown_at(self, log_level: str) -> bool:
        return LOG_LEVELS.index(log_level) >= LOG_LEVELS.index("warning" if self.is_warning else "info")
