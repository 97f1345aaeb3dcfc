"""`trtllm-lens trace`: run a Hugging Face model, and print or save what each module computes."""

from __future__ import annotations

import argparse
import bdb
import contextlib
import inspect
import re
from typing import TYPE_CHECKING, Any

from trtllm_lens.cli.live_flags import add_live_flags, regex, source_of
from trtllm_lens.errors import InputError
from trtllm_lens.printable import printable
from trtllm_lens.terminal import paint

if TYPE_CHECKING:
    from trtllm_lens.debug.recording.context import DebuggerContext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command's arguments."""
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face model's folder, or its name on the hub")
    running = parser.add_argument_group("running")
    add_live_flags(running)
    running.add_argument(
        "--steps", type=_positive, metavar="N", help="passes: the prompt, then N-1 tokens (default: 1)"
    )
    running.add_argument("--follow", metavar="TRACE", help="feed the prompt and the tokens that this trace was fed")
    running.add_argument("--break_at", metavar="MODULE[:STEP]", help="stop in the debugger as this module begins")
    showing = parser.add_argument_group("showing")
    showing.add_argument("--filter", type=regex, metavar="REGEX", help="only modules whose path holds a match")
    lines = showing.add_mutually_exclusive_group()
    lines.add_argument("--ops", action="store_true", help="a line for each operator, not for each module")
    lines.add_argument("--profile", action="store_true", help="each module's time and memory, not its values")
    lines.add_argument("--quiet", "-q", action="store_true", help="no line for modules")
    saving = parser.add_argument_group("saving")
    saving.add_argument("--output_dir", "--out", "-o", dest="out", metavar="DIR", help="save the trace, for compare")
    saving.add_argument("--format", choices=("safetensors", "pt"), help="pt: TensorRT-LLM's file names")
    saving.add_argument("--stats_only", action="store_true", help="save shapes and statistics, and no values")
    saving.add_argument("--max_bytes", type=_size, metavar="SIZE", help="save no more values than this, such as 2G")


def run(args: argparse.Namespace) -> int:
    """1 if a NaN or an Inf appears."""
    try:
        return _trace(args)
    except bdb.BdbQuit:
        raise KeyboardInterrupt from None


def _trace(args: argparse.Namespace) -> int:
    tokens, forced = _plan(args)
    source = source_of(args.model, args)
    from trtllm_lens.debug.models import check_tokens, decode
    from trtllm_lens.debug.recording.context import DebuggerContext
    from trtllm_lens.debug.recording.hooks import hook
    from trtllm_lens.debug.tracer import Tracer

    steps = args.steps or len(forced) + 1
    model = source.load()
    tokens = tokens or source.tokenize(args.prompt)
    check_tokens(model, [*tokens, *forced[: steps - 1]], max(1, steps - len(forced)))
    paths = [path for path, _ in model.named_modules()]
    if args.filter and not any(re.search(args.filter, path) for path in paths):
        raise InputError(f"--filter {args.filter} matches no module. Paths look like {paths[len(paths) // 2]}.")

    context = DebuggerContext(args.out)
    tracer = Tracer(model, context, args.filter, print)
    with contextlib.ExitStack() as undo:
        undo.callback(context.clear_state)
        tracer.watch(lines=not (args.ops or args.profile or args.quiet))
        if args.break_at:
            _break_at(args.break_at, paths, steps, context)
        if args.out:
            _save(args, context)
        hook(model, context, aside=tracer.off_the_clock)
        if args.ops:
            undo.enter_context(tracer.operators())
        if not (args.profile or args.quiet):
            print(tracer.header())
        for step, token in enumerate(decode(model, tokens, steps, forced)):
            fed = f"{len(tokens)} token{'s' * (len(tokens) > 1)}" if step == 0 else "1 token"
            likeliest = "" if token is None or tracer.fault else f"; the likeliest next is {token}"
            print(paint(f"End of step {step}: {fed}{likeliest}", "bold"))
            if tracer.fault:
                break
    if args.profile:
        print("\n".join(tracer.profile()))
    if args.out:
        print(f"Wrote {printable(args.out)}")
    if tracer.fault:
        first, *rest = map(printable, tracer.fault)
        print("\n".join(["", paint(first, "red"), *rest]))
    return 1 if tracer.fault else 0


def _plan(args: argparse.Namespace) -> tuple[list[int] | None, list[int]]:
    """The prompt's tokens if they are given, and those to feed after it."""
    for flag in ("format", "stats_only", "max_bytes"):
        if (value := getattr(args, flag)) is not None and value is not False and not args.out:
            raise InputError(f"--{flag} says how to save the trace. Add --output_dir DIR.")
    given = args.prompt is not None or args.tokens is not None
    if given == bool(args.follow):
        raise InputError("Give exactly one of --prompt TEXT, --tokens IDS and --follow TRACE.")
    if given:
        return args.tokens, []
    from trtllm_lens.debug.reading.opening import read_trace

    trace = read_trace(args.follow)
    fed = [trace.step(number).tokens for number in sorted({visit.step for visit in trace.visits()})]
    rows = [tokens[0] for tokens in fed if tokens and len(tokens) == 1 and tokens[0]]
    if len(rows) < len(fed):
        raise InputError(f"--follow {args.follow} does not hold the tokens of one sequence. Use --prompt or --tokens.")
    return rows[0], [row[-1] for row in rows[1:]]


def _save(args: argparse.Namespace, context: DebuggerContext) -> None:
    from trtllm_lens.debug.recording.dump import dump_tensor, start_dump
    from trtllm_lens.debug.recording.writer import DumpOptions

    start_dump(context, DumpOptions(args.format or "safetensors", args.stats_only, args.max_bytes))
    context.register_pre_forward_action(args.filter, dump_tensor)
    context.register_after_forward_action(args.filter, dump_tensor)


def _break_at(text: str, paths: list[str], steps: int, context: DebuggerContext) -> None:
    from trtllm_lens.debug.comparing.names import graph_path

    name, _, step = text.partition(":")
    path = next((path for path in paths if name and name in (path, graph_path(path))), None)
    if path is None:
        raise InputError(
            f"--break_at {text}: the model has no module {name}. Paths look like {paths[len(paths) // 2]}."
        )
    if step and not (step.isdecimal() and int(step) < steps):
        raise InputError(f"--break_at {text}: the step must be a number below --steps, which is {steps}.")

    def stop(module: Any, inputs: Any, ctx: DebuggerContext) -> None:
        if ctx.get_current_module_path() == path and ctx.get_current_step() == int(step or 0):
            forward = inspect.unwrap(type(module).forward)  # noqa: F841
            print(f"At {printable(path)}: see `module` and `inputs`. To step into it: tbreak forward, then c.")
            breakpoint()

    context.register_pre_forward_action(None, stop)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
