"""`trtllm-serve`'s flags in a command that takes `trtllm-build`'s too. A line that has none does not load them."""

from __future__ import annotations

import argparse
from typing import Any

from trtllm_lens.backends.lines import BACKENDS
from trtllm_lens.cli.parser import Parser


def add_serve_flags(parser: argparse.ArgumentParser, default_backend: str) -> None:
    """Call it last, when the parser has all its other flags."""
    if isinstance(parser, Parser) and parser.has_all_flags(besides="--backend"):
        parser.add_argument("--backend", choices=BACKENDS, default=argparse.SUPPRESS)
        parser.set_defaults(read_serve_flags=_backend_alone)
        return
    from trtllm_lens.backends.pytorch import flags

    flags.add_serve_flags(parser, default_backend)
    parser.set_defaults(read_serve_flags=flags.serve_flags)


def serve_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given."""
    given: dict[str, Any] = args.read_serve_flags(args)
    return given


def _backend_alone(args: argparse.Namespace) -> dict[str, Any]:
    return {"backend": args.backend} if "backend" in args else {}
