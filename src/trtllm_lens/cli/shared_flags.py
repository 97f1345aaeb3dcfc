"""The flags of our own that several commands have."""

from __future__ import annotations

import argparse
import os
from typing import Any

from trtllm_lens.cache import BYPASS_VARIABLE
from trtllm_lens.rtx_compile.target import DEFAULT_SECONDS, DEFAULT_SM, SM_TARGETS
from trtllm_lens.spec.deployment import KV_FRACTION


def add_workers_flag(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--workers", type=int, metavar="N", help="processes to build with (default: up to one for each core)"
    )


class _BypassCache(argparse.Action):
    """The cache is the whole process's and its workers', so the flag sets the variable that they read."""

    def __call__(self, *_: Any, **__: Any) -> None:
        os.environ[BYPASS_VARIABLE] = "1"


def add_cache_flag(parser: argparse.ArgumentParser) -> None:
    summary = "record the model's definition again, and neither read nor write the cache folder"
    parser.add_argument("--no_cache", action=_BypassCache, nargs=0, default=argparse.SUPPRESS, help=summary)


def add_workload_flags(parser: argparse.ArgumentParser, with_gpu: bool = False) -> None:
    group = parser.add_argument_group("time", "With all three, times are estimated on --gpu, or else on an H100.")
    group.add_argument("--input_len", type=int, metavar="N", help="tokens in a prompt")
    group.add_argument("--output_len", type=int, metavar="N", help="tokens in an answer")
    group.add_argument("--concurrency", type=int, metavar="N", help="users who each keep one request open")
    add_acceptance_flag(group)
    if with_gpu:
        group.add_argument("--gpu", metavar="NAME", help="such as L40S, H200 or B200")


def add_acceptance_flag(group: argparse._ActionsContainer) -> None:
    summary = "tokens that a speculative step gives a user (default: as if 70%% of draft tokens are accepted in turn)"
    group.add_argument("--acceptance_length", type=float, metavar="X", help=summary)


def workload_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("input_len", "output_len", "concurrency", "acceptance_length")}


def add_check_flags(parser: argparse.ArgumentParser) -> None:
    add_workload_flags(parser)
    add_verdict_flags(parser)


def add_verdict_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("checks", "Exit status: 0 no errors, 1 errors, 2 bad input.")
    group.add_argument("--gpu", metavar="NAME", help="hold the build against A10G, A100-80GB, H100, 48GB:sm89, ...")
    group.add_argument("--strict", action="store_true", help="count warnings as errors")
    group.add_argument(
        "--ignore", action="append", metavar="CODE", help="drop the findings with this code; repeat it, or use commas"
    )
    group.add_argument("--json", action="store_true", help="print the findings and the memory as JSON")
    summary = "also print the notes on defaults, and the standing caveats"
    group.add_argument("--verbose", action="store_true", help=summary)


def report_level(args: argparse.Namespace, log_level: str = "info") -> str:
    """How much the report says. Unlike the log level, `--verbose` does not make TensorRT-LLM talk."""
    return "verbose" if args.verbose else log_level


def add_pair_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a prefill and decode pair", argument_default=argparse.SUPPRESS)
    for role in ("prefill", "decode"):
        group.add_argument(f"--{role}_config", metavar="FILE", help=f"the {role} worker's YAML file")
        group.add_argument(f"--{role}_count", type=int, metavar="N", help="how many such workers there are")


def pair_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given."""
    return {name: value for name, value in vars(args).items() if name.startswith(("prefill_", "decode_"))}


def add_kv_fraction_flag(parser: argparse.ArgumentParser) -> None:
    summary = "the KV cache's share of the free memory, at run time (default: 0.9)"
    parser.add_argument(f"--{KV_FRACTION}", type=float, metavar="N", help=summary)


def add_kernel_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "kernels", "TensorRT-RTX compiles on the CPU. Other TensorRTs may fuse differently."
    )
    group.add_argument("--kernels", action="store_true", help="show which layers are merged into each kernel")
    group.add_argument(
        "--kernels_sm",
        type=int,
        choices=SM_TARGETS,
        help=f"the SM to compile for (default: the nearest to --gpu, else {DEFAULT_SM})",
    )
    group.add_argument(
        "--kernels_timeout",
        type=float,
        metavar="SECONDS",
        help=f"when to give up compiling (default: {DEFAULT_SECONDS:g})",
    )


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that name a built engine's files."""
    parser.add_argument(
        "--engine_layers",
        metavar="FILE",
        help="lay a built engine's layers over the network: JSON from trtexec --exportLayerInfo or the inspector",
    )
    parser.add_argument(
        "--profile", metavar="FILE", help="colour and list by measured time: JSON from trtexec --exportProfile"
    )
