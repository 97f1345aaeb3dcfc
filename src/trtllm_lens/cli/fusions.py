"""`trtllm-lens fusions`: what is fused, what is not, and why."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.either_backend import add_serve_flags, serve_flags
from trtllm_lens.cli.shared_flags import (
    add_cache_flag,
    add_engine_flags,
    add_kernel_flags,
    add_workers_flag,
    add_workload_flags,
    workload_flags,
)
from trtllm_lens.printable import printable
from trtllm_lens.terminal import number_ranges, paint

if TYPE_CHECKING:
    from trtllm_lens.api.fusing import FusionsResult, RankFusions

_OPTIONS = (
    "rank",
    "no_verify",
    "workers",
    "gpu",
    "kernels",
    "kernels_sm",
    "kernels_timeout",
    "engine_layers",
    "profile",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (MODEL | PATH | --checkpoint_dir DIR | --model_config FILE) [flags]"
    summary = "a model, or a dry run's output folder, one rank{N}.json, or an ONNX file"
    parser.add_argument("path", nargs="?", metavar="MODEL | PATH", help=summary)
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank (default: one of each pipeline stage)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--no_verify", action="store_true", help="suggest flags without building with them")
    parser.add_argument(
        "--gpu", metavar="NAME", help="the GPU for --kernels or --backend pytorch, such as L40S or A100-80GB"
    )
    add_workers_flag(parser)
    add_workload_flags(parser)
    add_engine_flags(parser)
    add_kernel_flags(parser)
    add_model_flags(parser)
    add_cache_flag(parser)
    add_serve_flags(parser, "by the settings, or else by the model's format")


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.fusing import fusions
    from trtllm_lens.cli.summary import note_lines
    from trtllm_lens.cli.verdict import print_json, print_sections

    result = fusions(
        args.path,
        **{name: getattr(args, name) for name in _OPTIONS} | workload_flags(args),
        **model_flags(args) | serve_flags(args),
    )
    remarks = note_lines(
        (note for note in result.notes if note.is_warning or note.setting in ("release", "gpu")), "info"
    )
    print_sections([remarks], sys.stderr)
    if args.json:
        print_json(result.to_dict())
    else:
        engine = result.engine.report if result.engine else ()
        print_sections([*(_lines(group, result) for group in result.networks), engine])
    return 0


def _lines(group: RankFusions, result: FusionsResult) -> list[str]:
    from trtllm_lens.analysis.fusions.report import table_lines
    from trtllm_lens.render.check_report import origin_line

    network = group.network
    title = network.name
    if network.world_size > 1:
        title += f", rank{'s' * (len(group.ranks) > 1)} {number_ranges(group.ranks)} of {network.world_size}"
    lines = [paint(printable(title), "bold"), origin_line(result.backend, result.release, network.source)]
    if not (network.model_config and network.build_config):
        lines.append("The file holds no configs, so the reasons rest on the graph alone.")
    lines += ["", *table_lines(group.fusions, result.trials)]
    if group.kernels:
        from trtllm_lens.rtx_compile import report

        lines += ["", *report.table_lines(network, group.kernels)]
    return lines
