"""`trtllm-lens plan`: which GPU, parallelism and quantization serve a workload best."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtllm_lens.backends.pytorch.flags import add_serve_flags, serve_flags
from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.shared_flags import add_acceptance_flag, add_cache_flag
from trtllm_lens.printable import counted, printable, time_text
from trtllm_lens.terminal import paint

if TYPE_CHECKING:
    from trtllm_lens.api.planning.results import Dropped, Plan, PlanResult

_LISTS = {
    "concurrency": "users who each keep one request open",
    "gpu": "such as H100,H200,B200",
    "tp_size": "(default: 1, 2, 4 and 8)",
    "pp_size": "(default: 1, then 2 and 4 if one node is too small)",
    "ep_size": "(default: all that divide tp_size, and attention DP)",
    "quant_algo": "such as bf16,FP8,NVFP4 (default: the checkpoint's own)",
    "price": "GPU=DOLLARS an hour, for the cost of a million tokens",
}
_OPTIONS = (*_LISTS, "input_len", "output_len", "ttft_ms", "tpot_ms", "strict", "ignore")
_OPTIONS += ("acceptance_length", "disaggregated", "options_dir")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --input_len N --output_len N --concurrency N --gpu NAME [flags]"
    parser.epilog = "Exit status: 0 a plan meets the limits, 1 none does, 2 bad input."
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a Hugging Face or TensorRT-LLM config, or a hub id")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--all", action="store_true", help="list every plan, and every deployment that was dropped")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the picture (default: plan.svg, unless --json)"
    )
    parser.add_argument(
        "--options_dir", metavar="DIR", help="where the lines' YAML files are written (default: plan_options)"
    )
    parser.add_argument("--strict", action="store_true", help="drop what has warnings too")
    parser.add_argument("--ignore", action="append", metavar="CODE", help="pass over the findings with this code")
    parser.conflict_handler = "resolve"
    add_model_flags(parser)
    add_cache_flag(parser)
    add_serve_flags(parser, "by the settings, or else by the model's format")
    group = parser.add_argument_group("the search", "A LIST has commas or spaces between its values.")
    group.add_argument("--input_len", type=int, metavar="N", help="tokens in a prompt")
    group.add_argument("--output_len", type=int, metavar="N", help="tokens in an answer")
    for name, summary in _LISTS.items():
        group.add_argument(f"--{name}", nargs="+", action="extend", metavar="LIST", help=summary)
    group.add_argument("--ttft_ms", type=float, metavar="MS", help="the longest time to the first token")
    group.add_argument("--tpot_ms", type=float, metavar="MS", help="the longest time for each later token")
    group.add_argument("--disaggregated", action="store_true", help="also try separate prefill and decode workers")
    add_acceptance_flag(group)


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.planning.plan import plan
    from trtllm_lens.api.planning.results import require_svg
    from trtllm_lens.cli.progress import RankProgress
    from trtllm_lens.cli.verdict import print_json, print_sections
    from trtllm_lens.outputs import place_for

    if args.output:
        require_svg(args.output)
    arguments = model_flags(args) | serve_flags(args) | {name: getattr(args, name) for name in _OPTIONS}
    with RankProgress(quiet=False, done="Tried {} of {} deployments") as progress:
        result = plan(args.model, progress=progress.update, **arguments)
    # The JSON holds every plan's line, and the terminal the winner's.
    files = result.save_options(None if args.json else filter(None, [result.best]))
    wrote = (
        [printable(f"Wrote {files[0] if len(files) == 1 else f'{len(files)} files in {files[0].parent}'}")]
        if files
        else []
    )
    if result.plans and (args.output or not args.json):
        wrote.append(printable(f"Wrote {result.save(args.output or place_for(Path(), 'plan.svg'))}"))
    if args.json:
        print_json(result.to_dict())
        print_sections([wrote], sys.stderr)
    else:
        notes = [f"{paint('note:', 'cyan')} {printable(note)}" for note in result.notes]
        sections = [_heading(result), _table(result, args.all), _dropped(result.dropped, args.all), notes]
        print_sections([*sections, [*wrote, *_closing(result)]])
    return 0 if result.ok else 1


def _heading(result: PlanResult) -> list[str]:
    question = result.question
    workload = f"{question.input_len:,} tokens in, {question.output_len:,} out"
    lines = [paint(printable(", ".join(filter(None, (result.title, workload)))), "bold")]
    return lines + [f"Front end: {printable(result.source)}"] * bool(result.source)


def _table(result: PlanResult, everything: bool) -> list[str]:
    from trtllm_lens.api.planning.table import USUAL_ROWS, plan_table
    from trtllm_lens.render.sections import terminal_lines

    shown = result.plans if everything else result.plans[:USUAL_ROWS]
    more = len(result.plans) - len(shown)
    return [*terminal_lines(plan_table(shown)), *([f"and {more} more: see --all"] if more else [])]


def _dropped(dropped: Sequence[Dropped], everything: bool) -> list[str]:
    """Those that fail alike share a line, with the reason of the last, which has the most GPUs."""
    alike: dict[object, list[Dropped]] = {}
    for entry in dropped:
        alike.setdefault(entry if everything else (entry.code, entry.gpu, entry.quant_algo), []).append(entry)
    lines = []
    for same in alike.values():
        last = same[-1]
        names = f"{len(same)} layouts up to {last.layout}" if len(same) > 4 else ", ".join(str(x.layout) for x in same)
        what = f"{last.gpu}, {last.quant_algo or 'unquantized'}, at {names}"
        lines.append(f"{paint('dropped:', 'yellow')} {printable(f'{what}: {last.reason} [{last.code}]')}")
    return lines


def _closing(result: PlanResult) -> list[str]:
    if best := result.best:
        warnings = [f"{paint('warning:', 'yellow')} {printable(warning)}" for warning in best.warnings]
        return [*warnings, f"{paint('Best:', 'green')} {_described(best)}", *map(printable, _commands(best))]
    if not result.plans:
        return [paint("No deployment that was tried can serve this.", "red")]
    return [f"{paint('Nothing meets the limits.', 'red')} The nearest miss is {_described(result.plans[0])}"]


def _commands(plan: Plan) -> list[str]:
    if (pair := plan.pair) is None:
        return [f"  {plan.command}"]
    return [
        f"Start {counted(pair.prefill_workers, 'prefill worker')}, each with a --port of its own:",
        f"  {pair.prefill_command}",
        f"Start {counted(pair.decode_workers, 'decode worker')} likewise:",
        f"  {plan.command}",
        "Join them with trtllm-serve disaggregated.",
        f"A prompt's cache takes about {time_text(pair.transfer_ms)} to move, "
        f"and {pair.prefill_per_decode:.2f} prefill workers keep one decode worker busy.",
    ]


def _described(plan: Plan) -> str:
    what = ", ".join([f"{plan.gpus} × {plan.gpu}", plan.ranks, plan.quant_algo or "unquantized"])
    times = f"{time_text(plan.ttft_ms)} to the first token and {time_text(plan.tpot_ms)} for each later one"
    return printable(f"{what}, with about {times}.")
