"""The lines of a trace's `manifest.jsonl`. docs/formats.md describes them."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

FILE_NAME = "manifest.jsonl"
FORMAT = "trtllm-lens-trace"
VERSION = 1

Count = Annotated[int, msgspec.Meta(ge=0)]
Side = Literal["input", "output"]


class ManifestHeader(msgspec.Struct):
    """The first line."""

    format: str
    version: int
    rank: Count = 0
    world_size: Annotated[int, msgspec.Meta(ge=1)] = 1


class Stats(msgspec.Struct, omit_defaults=True):
    """Of the finite values. The others are counted."""

    sum: float | None
    rms: float | None
    min: float | None
    max: float | None
    nan: Count = 0
    inf: Count = 0


class TensorRecord(msgspec.Struct, omit_defaults=True):
    """`file` is relative to the manifest, and absent where the values were not kept."""

    name: str
    dtype: str
    shape: list[Count]
    stats: Stats | None = None
    file: str | None = None


class ManifestStep(msgspec.Struct, tag_field="event", tag="step", omit_defaults=True):
    """A pass through the model begins. `mask` has 1 for a token and 0 for padding."""

    step: Count
    tokens: list[list[int]] | None = None
    mask: list[list[int]] | None = None


class Capture(msgspec.Struct, tag_field="event", tag="module"):
    """A module is entered or left. `caller` is the module that ran it, `numbered` its name in a `.pt` dump."""

    step: Count
    side: Side
    module: str
    type: str
    tensors: list[TensorRecord]
    caller: str | None = None
    numbered: str = ""


class End(msgspec.Struct, tag_field="event", tag="end"):
    """The hooks came off. `complete` is false if the model raised."""

    complete: bool = True


Event = ManifestStep | Capture | End
