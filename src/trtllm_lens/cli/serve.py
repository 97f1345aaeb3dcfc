"""`trtllm-lens trtllm-serve`: the user's own line, run dry. It serves nothing."""

from __future__ import annotations

import argparse
from typing import Any

from trtllm_lens.backends.lines import FRONTENDS
from trtllm_lens.backends.pytorch.flags import add_serve_flags, serve_flags
from trtllm_lens.cli.shared_flags import add_cache_flag, add_check_flags, add_workers_flag, report_level, workload_flags
from trtllm_lens.errors import Unsupported, UsageError
from trtllm_lens.render import DETAILS
from trtllm_lens.spec.notes import LOG_LEVELS, is_verbose

_OTHER_COMMANDS = ("mm_embedding_serve",)
_WHAT_IF = ("quant_algo", "kv_cache_quant_algo")
_CODE_FLAGS = ("frontend", "trtllm_source", "release")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [serve] MODEL [its flags] [--gpu NAME] [--output_dir DIR] [--trtllm_source DIR]"
    parser.add_argument("words", nargs="*", metavar="MODEL", help="a Hugging Face folder, config.json or hub id")
    add_workers_flag(add_dry_run_flags(parser, "serve_outputs"))
    add_check_flags(parser)
    add_serve_flags(parser, "pytorch")


def add_dry_run_flags(parser: argparse.ArgumentParser, output_dir: str) -> argparse._ArgumentGroup:
    """Those of our own that say whose code runs, and what is written."""
    group = parser.add_argument_group("dry run")
    group.add_argument("--output_dir", default=output_dir, metavar="DIR", help="where to write (%(default)s)")
    group.add_argument("--trtllm_source", metavar="DIR", help="run the TensorRT-LLM in this checkout or unpacked wheel")
    group.add_argument("--frontend", choices=FRONTENDS, metavar="NAME", help="whose definitions run: %(choices)s")
    for name, algos in zip(_WHAT_IF, ("FP8, FP8_BLOCK_SCALES, NVFP4 and others", "FP8 or NVFP4"), strict=True):
        group.add_argument(f"--{name}", metavar="ALGO", help=f"with the model's own definition, what if: {algos}")
    group.add_argument("--release", metavar="X", help="the release to follow (default: yours, or the newest)")
    group.add_argument("--detail", choices=DETAILS, default="overview", help="what to draw")
    group.add_argument("--focus", metavar="MODULE", help="draw only this module, such as model.layers.0.mlp")
    levels = (*LOG_LEVELS, "trace")
    group.add_argument("--log_level", "-l", choices=levels, default="info", metavar="LEVEL", help="%(choices)s")
    add_cache_flag(parser)
    return group


def code_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in (*_CODE_FLAGS, *_WHAT_IF)}


def log_level_of(args: argparse.Namespace) -> str:
    return "debug" if args.log_level == "trace" else str(args.log_level)


def run(args: argparse.Namespace) -> int:
    return serve_dry(args, _model(args.words), serve_flags(args))


def serve_dry(args: argparse.Namespace, model: str | None, flags: dict[str, Any]) -> int:
    """Run and report. `flags` are the command's own, besides those of every dry run."""
    from trtllm_lens.api.checking import dry_serve
    from trtllm_lens.cli.progress import reported

    log_level = log_level_of(args)
    options = {name: getattr(args, name) for name in ("gpu", "strict", "ignore", "detail", "focus", "workers")}
    options |= code_flags(args) | flags | workload_flags(args) | {"verbose": is_verbose(log_level)}
    return reported(
        lambda progress: dry_serve(model, args.output_dir, progress=progress, **options),
        args.json,
        report_level(args, log_level),
        is_check=False,
    )


def _model(words: list[str]) -> str:
    if words and words[0] in _OTHER_COMMANDS:
        raise Unsupported(
            f"trtllm-serve {words[0]} has no dry run. Run each model server's own line: trtllm-serve MODEL."
        )
    names = words[1:] if words[:1] == ["serve"] else words
    if len(names) != 1:
        problem = f"{names[1][:60]} is one word too many" if names else "No model is given"
        raise UsageError(f"{problem}. Write trtllm-lens trtllm-serve MODEL, and its flags.")
    return names[0]
