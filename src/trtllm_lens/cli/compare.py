"""`trtllm-lens compare`: find the first module where two traces part."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from trtllm_lens.cli import live_flags
from trtllm_lens.errors import InputError
from trtllm_lens.files import make_folder, write_file
from trtllm_lens.printable import printable

if TYPE_CHECKING:
    from trtllm_lens.debug.comparing.result import Comparison

_PROMPT = "The first transatlantic telegraph cable was laid in 1858. It failed after three weeks, because"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's arguments."""
    parser.add_argument("reference", metavar="A", help="the trace to trust: a folder, or a .npz or .safetensors file")
    parser.add_argument("candidate", metavar="B", help="the trace to check")
    parser.add_argument("--mapping", "--map", metavar="FILE", help="a JSON object that pairs modules of other names")
    parser.add_argument(
        "--precision",
        choices=("float32", "tf32", "float16", "bfloat16", "fp8"),
        help="how coarse B's arithmetic was, where its tensors do not show it",
    )
    output = parser.add_argument_group("output")
    output.add_argument("--all", action="store_true", help="a row for every tensor of every step")
    output.add_argument("--json", action="store_true", help="print the result as JSON instead")
    output.add_argument("--plot", metavar="FILE.svg", help="write the error against depth as a picture")
    output.add_argument("--network", metavar="DIR", help="paint the errors on the graphs that a dry run wrote there")
    output.add_argument(
        "--output_dir",
        "--out",
        "-o",
        dest="out",
        metavar="DIR",
        help="where rank{N}.compare.svg goes (default: beside the graphs)",
    )
    live = parser.add_argument_group("two live models")
    live.add_argument("--isolate", action="store_true", help="A and B are models: rank blocks by the error each adds")
    live_flags.add_live_flags(live)
    live.add_argument("--candidate_dtype", choices=live_flags.DTYPES, help="B's precision (default: as --dtype)")
    live.add_argument("--blocks", type=live_flags.regex, metavar="REGEX", help="the whole paths of the modules to rank")


def run(args: argparse.Namespace) -> int:
    """0 if the two agree, 1 if they part or one was cut short."""
    import msgspec

    from trtllm_lens.debug.comparing.comparison import compare
    from trtllm_lens.debug.comparing.report import report

    _check(args)
    if args.isolate:
        result = _isolate(args)
    else:
        result = compare(args.reference, args.candidate, mapping=args.mapping, precision=args.precision)
    files = _paintings(result, args) if args.network else {}
    if args.plot:
        from trtllm_lens.debug.comparing.plot import plot

        files[Path(args.plot)] = plot(result)
    for path, content in files.items():
        make_folder(path.parent)
        write_file(path, content)
    if args.json:
        print(msgspec.json.format(msgspec.json.encode(result.to_dict()), indent=1).decode())
    else:
        print("\n".join(report(result, args.all)))
    for path in files:
        print(f"Wrote {printable(str(path))}", file=sys.stderr if args.json else sys.stdout)
    return 0 if result.agree and not result.cut_short else 1


def _check(args: argparse.Namespace) -> None:
    """Before the work, which may be long."""
    for name in ("mapping", "precision") if args.isolate else (*live_flags.NAMES, "candidate_dtype", "blocks"):
        if getattr(args, name) not in (None, False):
            fix = "is for traces. Leave it out with --isolate" if args.isolate else "is for live models. Add --isolate"
            raise InputError(f"--{name.replace('_', '-')} {fix}.")
    if args.out and not args.network:
        raise InputError("--output_dir is where the painted graphs go. Add --network DIR.")
    if args.plot and Path(args.plot).suffix.lower() != ".svg":
        raise InputError(f"--plot {args.plot}: the plot is an SVG. Name a file that ends in .svg.")
    if args.network:
        from trtllm_lens.graph.folder import read_networks

        next(read_networks(args.network))


def _isolate(args: argparse.Namespace) -> Comparison:
    sources = (
        live_flags.source_of(args.reference, args),
        live_flags.source_of(args.candidate, args, args.candidate_dtype),
    )
    from trtllm_lens.debug.isolation import isolate
    from trtllm_lens.debug.models import check_tokens, first_inputs

    reference, candidate = (source.load() for source in sources)
    tokens = args.tokens or sources[0].tokenize(_PROMPT if args.prompt is None else args.prompt)
    for model in (reference, candidate):
        check_tokens(model, tokens)
    result = isolate(reference, candidate, first_inputs(reference, tokens), blocks=args.blocks)
    result.reference, result.candidate = args.reference, args.candidate
    return result


def _paintings(result: Comparison, args: argparse.Namespace) -> dict[Path, str]:
    """Ranks of one pipeline stage have the same modules: the first of them stands for all."""
    from trtllm_lens.debug.comparing.painting import overlay
    from trtllm_lens.graph.folder import read_networks
    from trtllm_lens.render.picture import draw

    source = Path(args.network)
    folder = Path(args.out) if args.out else source if source.is_dir() else source.parent
    pictures = {}
    stages = set()
    for network in read_networks(source):
        if frozenset(network.modules) not in stages:
            stages.add(frozenset(network.modules))
            if marks := overlay(result, network):
                pictures[folder / f"rank{network.rank}.compare.svg"] = draw(network, overlay=marks).svg
    if not pictures:
        raise InputError(
            f"--network {source} has none of the compared modules. Name this model's build, or use --mapping."
        )
    return pictures
