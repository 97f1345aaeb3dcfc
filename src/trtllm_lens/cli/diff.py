"""`trtllm-lens diff`: the review of a change to a deployment."""

from __future__ import annotations

import argparse
import copy
import json
import sys
from pathlib import Path

from trtllm_lens.analysis.diff.gate import EVENTS, FIGURE_LIMITS
from trtllm_lens.api.diffing import TO, DiffResult, diff, picture_suffix
from trtllm_lens.backends.pytorch.flags import add_serve_flags, serve_flags
from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.shared_flags import add_cache_flag, add_workload_flags, workload_flags
from trtllm_lens.cli.verdict import print_sections
from trtllm_lens.errors import InputError
from trtllm_lens.printable import printable
from trtllm_lens.render import DETAILS
from trtllm_lens.render.review import gate_section, headline, review_sections
from trtllm_lens.render.sections import terminal_lines
from trtllm_lens.terminal import paint

_LISTED_FOR_B = {"config": "B's YAML file", "release": "B's release of TensorRT-LLM, for an upgrade"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (A B | MODEL [--config FILE] --to_config FILE | MODEL --to_release X) [flags]"
    parser.epilog = "Exit status: 0 the limits hold, or with no limit nothing differs; 1 otherwise; 2 bad input."
    summary = "the baseline: a model, a dry run's output folder, a rank{N}.json or an ONNX model"
    parser.add_argument("a", nargs="?", metavar="A", help=summary)
    parser.add_argument("b", nargs="?", metavar="B", help="what to hold against it (default: A, with the --to_ flags)")
    parser.add_argument("--gpu", metavar="NAME", help="such as L40S, H200 or B200 (default: the runs' own, or an H100)")
    description = "The flags of `trtllm-lens check` hold for both sides. Any of them as --to_FLAG holds for B alone."
    second = parser.add_argument_group("the second side", description)
    second.add_argument(f"--{TO}gpu", metavar="NAME", help="B's GPU")
    _add_limits(parser.add_argument_group("limits", "With any of these, they alone set the exit status."))
    add_workload_flags(parser)
    add_cache_flag(parser)
    _add_outputs(parser.add_argument_group("output"))
    known = len(parser._actions)
    add_model_flags(parser)
    add_serve_flags(parser, "by the settings, or else by the model's format")
    for action in parser._actions[known:]:
        twin = copy.copy(action)
        twin.option_strings = [f"--{TO}{name[2:]}" for name in action.option_strings if name.startswith("--")]
        twin.dest, twin.help = TO + action.dest, _LISTED_FOR_B.get(action.dest, argparse.SUPPRESS)
        second._add_action(twin)


def _add_limits(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--fail_on", action="append", metavar="EVENT", help=f"{', '.join(EVENTS)}; repeat it, or use commas"
    )
    for name, limit in FIGURE_LIMITS.items():
        group.add_argument(f"--{name}", metavar="PERCENT", help=f"at most so much {limit.direction} {limit.subject}")
    group.add_argument("--ignore", action="append", metavar="CODE", help="drop the findings with this code")


def _add_outputs(group: argparse._ArgumentGroup) -> None:
    form = group.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--markdown", action="store_true", help="print Markdown, for a comment on a pull request")
    group.add_argument("--shapes", action="store_true", help="compare shape arithmetic and reshapes too")
    group.add_argument("-o", "--output", metavar="FILE", type=Path, help="also draw both, as .svg or .html")
    group.add_argument("--detail", choices=DETAILS, help="what to draw (default: overview)")
    group.add_argument("--focus", metavar="MODULE", help="draw only this module")


def run(args: argparse.Namespace) -> int:
    if args.output is None and (args.detail or args.focus):
        raise InputError("--detail and --focus apply to the picture. Add --output FILE.svg, or FILE.html.")
    if args.output:
        picture_suffix(args.output)  # Before the work, which may be long.
    options = {name: getattr(args, name) for name in ("gpu", "ignore", "fail_on", "shapes", *FIGURE_LIMITS)}
    options |= {name: value for name, value in vars(args).items() if name.startswith(TO)}
    result = diff(args.a, args.b, **options, **workload_flags(args), **model_flags(args) | serve_flags(args))
    said = _draw(result, args) if args.output else ""
    if args.json:
        print(json.dumps(result.to_dict(), indent=2, ensure_ascii=False))
    elif args.markdown:
        print(result.to_markdown(), end="")
    else:
        sections = [*review_sections(result.comparison), gate_section(result.limits)]
        answer = paint(headline(result.comparison, result.limits), "green" if result.ok else "red")
        print_sections([*map(terminal_lines, sections), [answer]])
    if said:
        print(printable(said), file=sys.stderr if args.json or args.markdown else sys.stdout)
    return 0 if result.ok else 1


def _draw(result: DiffResult, args: argparse.Namespace) -> str:
    """A side that would fail is an answer and not bad input, so the review is given without its picture."""
    if not (result.comparison.old.networks and result.comparison.new.networks):
        return f"{args.output} is not written: a side has no network to draw."
    return f"Wrote {result.save(args.output, args.detail, args.focus)}"
