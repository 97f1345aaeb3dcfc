"""The findings' codes. A new one gets an entry in codes.yaml."""

from __future__ import annotations

import functools
from importlib.resources import files

import msgspec


class CodeEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    severity: str
    rule: str
    source: str


@functools.cache
def code_groups() -> dict[str, dict[str, CodeEntry]]:
    """The entries by their code, under each group's title."""
    text = files("trtllm_lens.analysis").joinpath("codes.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, dict[str, CodeEntry]])


def known_codes() -> list[str]:
    return [code for group in code_groups().values() for code in group]
