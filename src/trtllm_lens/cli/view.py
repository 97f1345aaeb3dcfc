"""`trtllm-lens view`: draw saved networks again, as pictures, a tree or the offline page."""

from __future__ import annotations

import argparse
import sys

from trtllm_lens.cli.shared_flags import add_engine_flags, add_kernel_flags, add_workload_flags, workload_flags
from trtllm_lens.render import DETAILS

_ASCII = {"├": "|", "└": "`", "│": "|", "─": "-", "→": "->", "←": "<-", "×": "x", "·": "*", "…": "...", "–": "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's arguments."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a dry run's rank{N}.json or its folder, an .onnx file, or an engine's layers (trtexec --exportLayerInfo)",
    )
    parser.add_argument(
        "--detail",
        choices=DETAILS,
        default="overview",
        help="overview: a node for each step (default); layers: each layer that computes; full: every layer",
    )
    parser.add_argument("--focus", metavar="MODULE", help="draw only this module, such as transformer.layers.37")
    parser.add_argument(
        "--step",
        choices=("context", "generation"),
        help="which step of the PyTorch back end, or of a workload, to draw (default: context)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a .svg, .dot, .png, .pdf, .html, .txt or .json file, or a folder (default: an SVG in the current folder)",
    )
    parser.add_argument("--tree", action="store_true", help="print a tree, and write no picture without --output")
    parser.add_argument(
        "--html",
        action="store_true",
        help="write the offline page in place of pictures (default: index.html in FILE if that is a folder, else here)",
    )
    add_workload_flags(parser, with_gpu=True)
    add_engine_flags(parser)
    add_kernel_flags(parser)


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.options import kernel_target, workload_alone
    from trtllm_lens.api.viewing import Viewing, view

    names = ("detail", "focus", "step", "output", "tree", "html", "engine_layers", "profile")
    kernels = kernel_target(args.kernels, args.kernels_sm, args.kernels_timeout)
    usage = workload_alone(workload_flags(args), args.gpu)
    view(Viewing(args.file, kernels=kernels, usage=usage, **{name: getattr(args, name) for name in names}), _print)
    return 0


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(str.maketrans(_ASCII)).encode(encoding, "backslashreplace").decode(encoding)
    sys.stdout.write(text)
