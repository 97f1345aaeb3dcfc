"""`trtllm-build`, which is also `trtllm-lens build`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.shared_flags import (
    add_check_flags,
    add_kernel_flags,
    add_kv_fraction_flag,
    add_workers_flag,
    report_level,
    workload_flags,
)
from trtllm_lens.render import DETAILS
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.notes import LOG_LEVELS, is_verbose

if TYPE_CHECKING:
    from trtllm_lens.api.run import Progress
    from trtllm_lens.builder.results import CheckResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--checkpoint_dir DIR | --model_config FILE) --dry-run [--visualize-network] [flags]"
    group = parser.add_argument_group("dry run")
    group.add_argument("--dry-run", action="store_true", help="do everything but build and write the engine")
    group.add_argument(
        "--visualize-network",
        nargs="?",
        const=True,
        metavar="DIR",
        help="write each rank's SVG, DOT and JSON to DIR (default: --output_dir)",
    )
    group.add_argument("--detail", choices=DETAILS, help="what to draw (default: overview)")
    group.add_argument("--focus", metavar="MODULE", help="draw only this module, such as transformer.layers.0.mlp")
    group.add_argument("--output_dir", default="engine_outputs", metavar="DIR", help="where to write (%(default)s)")
    add_workers_flag(group)
    group.add_argument("--log_level", choices=LOG_LEVELS, default="info", metavar="LEVEL", help="%(choices)s")
    add_check_flags(parser)
    add_kv_fraction_flag(parser)
    add_kernel_flags(parser)
    add_model_flags(parser)


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.dry_building import dry_build
    from trtllm_lens.api.options import kernel_target, read_policy, take_workload
    from trtllm_lens.cli.progress import reported

    def dry_run(progress: Progress) -> CheckResult:
        return dry_build(
            model_flags(args) | {KV_FRACTION: getattr(args, KV_FRACTION)},
            read_policy(args.gpu, args.strict, args.ignore, take_workload(workload_flags(args), args.gpu)),
            args.output_dir,
            is_dry=args.dry_run,
            visualize=args.visualize_network,
            detail=args.detail,
            focus=args.focus,
            kernels=kernel_target(args.kernels, args.kernels_sm, args.kernels_timeout, args.gpu),
            workers=args.workers,
            verbose=is_verbose(args.log_level),
            progress=progress,
        )

    return reported(dry_run, args.json, report_level(args, args.log_level), is_check=False)
