"""What the parent and the child process tell each other."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

CANNOT_IMPORT = "upstream-unusable"


class Conversion(Struct, frozen=True, tag=True):
    """A Hugging Face config's fields, which the child answers with the config of their checkpoint."""

    fields: dict[str, Any]
    origin: str
    tp_size: int = 1
    pp_size: int = 1


class ChildRequest(Struct, frozen=True):
    """What the child is to build.

    `model` is the checkpoint's config, and `origin` its name in messages. `quant_config` is the per-layer file that
    lies beside it. `model_cls` is a class as "module:name". With `sets_plugins`, the plugin settings among `settings`
    count even where the release's command would drop those of a file.
    """

    model: dict[str, Any]
    origin: str
    words: tuple[str, ...] = ()
    settings: dict[str, Any] | None = None
    quant_config: dict[str, Any] | None = None
    model_cls: str | None = None
    tied: bool = False
    sets_plugins: bool = False


class RankOrder(Struct, frozen=True, tag=True):
    """One rank of a request, which the child answers with a `Reply` and the network."""

    request: ChildRequest
    rank: int


class Reply(Struct, frozen=True):
    """`asked` is the build config before TensorRT-LLM settled it, and `warnings` are those that it logged."""

    asked: dict[str, Any] = {}
    warnings: tuple[str, ...] = ()
    kept_untied: bool = False
    converted: dict[str, Any] = {}
