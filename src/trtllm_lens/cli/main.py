"""The two commands' entry points: dispatch, and errors as messages."""

from __future__ import annotations

import atexit
import contextlib
import errno
import gc
import importlib
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from trtllm_lens.cli.help import add_help_flags
from trtllm_lens.cli.parser import Parser
from trtllm_lens.collector import rare_collection
from trtllm_lens.errors import LensError, UsageError
from trtllm_lens.files import NO_ROOM
from trtllm_lens.printable import printable
from trtllm_lens.terminal import paint
from trtllm_lens.version import __version__

# Each is a module of this package with `add_arguments(parser)` and `run(args)`, imported only when it runs.
COMMANDS = {
    "build": "Build each rank's network and draw it. The same as trtllm-build.",
    "trtllm-serve": "Record and draw what this trtllm-serve line would run. It serves nothing.",
    "disaggregated": "The same for a prefill and decode pair. It is also `trtllm-serve disaggregated`.",
    "trtllm-bench": "The same for a trtllm-bench line, with its dataset as the workload.",
    "view": "Draw a saved network again, or print it as a tree.",
    "check": "Say whether a build will fail, and whether it will fit.",
    "plan": "Estimate the speed of each deployment of a model, and rank them.",
    "diff": "Review a change: what differs between two deployments, and whether it keeps to limits.",
    "migrate": "Turn a trtllm-build line into a trtllm-serve line, and compare the two.",
    "fusions": "List what is fused, what is not, and why.",
    "trace": "Run a Hugging Face model, and print or save what each module computes.",
    "compare": "Find the first module where two traces part.",
    "doctor": "Show which TensorRT, TensorRT-LLM, Graphviz and MPI are found.",
}
_OF_A_STREAM = (errno.EPIPE, errno.EBADF, errno.EIO, *NO_ROOM)


def trtllm_build(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    return _reported(lambda: _run("build", "trtllm-build", words), words)


def trtllm_lens(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    return _reported(lambda: _dispatch(words), words)


def _dispatch(words: Sequence[str]) -> int:
    first = words[0] if words else None
    if first == "trtllm-serve" and tuple(words[1:2]) in (("disaggregated",), ("disaggregated_mpi_worker",)):
        return _run("disaggregated", f"trtllm-lens {first} {words[1]}", words[2:])
    if first in COMMANDS:
        return _run(first, f"trtllm-lens {first}", words[1:])
    if first == "--version":
        print(f"trtllm-lens {__version__}")
    elif first in ("-h", "--help"):
        listed = "\n".join(f"  {name:<15}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: trtllm-lens COMMAND [arguments]\n\ncommands:\n{listed}\n\nEach command has its own --help.")
    else:
        problem = f"{first} is not a command" if first else "No command is given"
        raise UsageError(f"{problem}. Use one of: {', '.join(COMMANDS)}. See trtllm-lens --help.")
    return 0


def command_named(name: str, program: str, line: Sequence[str] | None = None) -> tuple[ModuleType, Parser]:
    """A command's module, and its parser: for any line, or for this one."""
    command = importlib.import_module(f"trtllm_lens.cli.{name.removeprefix('trtllm-')}")
    parser = Parser(program, COMMANDS[name], line)
    add_help_flags(parser, name)
    command.add_arguments(parser)
    return command, parser


def _run(name: str, program: str, words: Sequence[str]) -> int:
    command, parser = command_named(name, program, words)
    if name in ("trtllm-serve", "trtllm-bench"):  # The model or the mode may stand anywhere among the flags.
        return int(command.run(parser.parse_intermixed(words)))
    if name == "migrate":
        words = command.own_words(words)
    if "--checkpoint_dir" in parser._option_string_actions:
        return _run_with_model(command, parser, words, builds_engines=name == "build")
    return int(command.run(parser.parse_args(words)))


def _run_with_model(command: ModuleType, parser: Parser, words: Sequence[str], builds_engines: bool) -> int:
    """Run a command that takes TensorRT-LLM's flags, which may be for the user's own release to read."""
    from trtllm_lens.cli import handover

    peeked = handover.peek(words)
    wants_engine = builds_engines and handover.wants_engine(peeked)
    if not peeked.help and handover.runs_own_build_command(peeked):
        handover.loosen(parser, words)
    if wants_engine:
        return handover.build_engine(words, peeked, lambda: parser.parse_args(words), command.run)
    return int(command.run(parser.parse_args(words)))


def _reported(command: Callable[[], int], words: Sequence[str]) -> int:
    if sys.stdout is None:  # It was closed. This fails as a write to it would.
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # The collector need not walk the networks at the exit.
    try:
        try:
            with rare_collection():
                return _answered(command, words)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno not in _OF_A_STREAM or error.filename is not None:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python fails again as it flushes.
        if error.errno == errno.EPIPE:
            return 141
        print_error(LensError(f"Cannot write to standard output: {error.strerror}. Send it somewhere else."))
        return LensError.exit_status


def _answered(command: Callable[[], int], words: Sequence[str]) -> int:
    try:
        return command()
    except LensError as error:
        print_error(error)
        if any(len(flag := word.partition("=")[0]) > 2 and "--json".startswith(flag) for word in words):
            refusal = {"format": "trtllm-lens-refusal", "version": 1, "code": error.code, "message": str(error)}
            print(json.dumps(refusal, indent=2))
        return error.exit_status


def print_error(error: LensError) -> None:
    text = "\n       ".join(printable(line) for line in str(error).split("\n"))
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # The exit status still tells.
            print(f"{paint('error:', 'red', sys.stderr)} {text}", file=sys.stderr)
