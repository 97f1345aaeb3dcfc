"""`trtllm-lens check`: whether a build will fail, and whether it will fit. It writes nothing."""

from __future__ import annotations

import argparse

from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.either_backend import add_serve_flags, serve_flags
from trtllm_lens.cli.shared_flags import (
    add_cache_flag,
    add_check_flags,
    add_pair_flags,
    add_workers_flag,
    pair_flags,
    report_level,
    workload_flags,
)
from trtllm_lens.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (MODEL | PATH ... | --checkpoint_dir DIR | --model_config FILE) [flags]"
    parser.add_argument(
        "paths", nargs="*", metavar="MODEL | PATH", help="a model, or a dry run's output folder or rank{N}.json files"
    )
    add_workers_flag(parser)
    add_check_flags(parser)
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a comment on a pull request")
    add_pair_flags(parser)
    add_model_flags(parser)
    add_cache_flag(parser)
    add_serve_flags(parser, "by the settings, or else by the model's format")


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.checking import check
    from trtllm_lens.cli.progress import reported

    if args.json and args.markdown:
        raise UsageError("--json and --markdown each say what to print. Remove one.")
    options = {name: getattr(args, name) for name in ("gpu", "strict", "ignore", "workers")} | workload_flags(args)
    options |= pair_flags(args)
    return reported(
        lambda progress: check(args.paths, progress=progress, **options, **model_flags(args) | serve_flags(args)),
        args.json,
        report_level(args),
        as_markdown=args.markdown,
    )
