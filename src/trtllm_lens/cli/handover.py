"""What is the user's own TensorRT-LLM's to do: read the flags of its release, and build real engines."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence

from trtllm_lens.backends.lines import FRONTEND_FLAGS, MODEL_NAMES
from trtllm_lens.backends.tensorrt.config.build import read_build_config
from trtllm_lens.backends.tensorrt.flags import CONVERSION_FLAGS, FEATURES, model_flag_names, model_flags
from trtllm_lens.cli.parser import Parser
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.headless.installation import installed, users_copy
from trtllm_lens.releases import is_named_by

_SHARED_FLAGS = ("output_dir", "workers", "log_level")
_OUR_FLAGS = ("--frontend", "--release")


def wants_engine(peeked: argparse.Namespace) -> bool:
    """Whether this is no dry run, and there is a TensorRT-LLM to build with."""
    if peeked.help or peeked.dry_run or _in_build_config(peeked, "dry_run"):
        return False
    if peeked.trtllm_source is not None:
        raise InputError("--trtllm_source runs with no GPU, so it builds no engine. Add --dry-run.")
    found = installed()
    return found is not None and found.has_build_command


def build_engine(
    words: Sequence[str],
    peeked: argparse.Namespace,
    parse: Callable[[], argparse.Namespace],
    dry_run: Callable[[argparse.Namespace], int],
) -> int:
    """Hand the command line over, after drawing if that is asked for."""
    require_installed_release(peeked.release)
    if not (peeked.visualize_network or _in_build_config(peeked, "visualize_network")):
        if peeked.frontend == "embedded":
            raise InputError("--frontend embedded builds no engine. Add --dry-run, or remove it.")
        return _run_installed(_without_our_flags(words))
    args = parse()
    if names := sorted(CONVERSION_FLAGS & vars(args).keys()):
        raise InputError(
            f"--{names[0]} needs --dry-run: an engine is built from a checkpoint that is already converted."
        )
    args.dry_run = True
    status = dry_run(args)
    # A finding is a forecast, and the real build is the judge of it.
    if status and (args.strict or status != BuildError.exit_status):
        return status
    from trtllm_lens.backends.tensorrt.upstream.model import command_words
    from trtllm_lens.builder.world import current_world

    if current_world().is_first:
        print("\nTensorRT-LLM now builds the engine.", flush=True)
    return _run_installed([*command_words(model_flags(args) | {name: getattr(args, name) for name in _SHARED_FLAGS})])


def _in_build_config(peeked: argparse.Namespace, name: str) -> bool:
    if peeked.build_config is not None:
        with contextlib.suppress(InputError):  # Whoever goes on to read the file says what is wrong with it.
            return bool(read_build_config(peeked.build_config).get(name))
    return False


def _without_our_flags(words: Sequence[str]) -> list[str]:
    before = ["", *words]
    return [
        word
        for word, previous in zip(words, before, strict=False)
        if word.partition("=")[0] not in _OUR_FLAGS and previous not in _OUR_FLAGS
    ]


def _run_installed(words: Sequence[str]) -> int:
    """Do what its own script does, in this process, so that signals, MPI and the exit status are all its own."""
    try:
        command = importlib.import_module("tensorrt_llm.commands.build")
    except Exception as error:
        raise InputError(
            f"TensorRT-LLM is installed but does not load, so no engine can be built: {error}\n"
            "Add --dry-run to build only the network."
        ) from None
    ours, sys.argv = sys.argv, ["trtllm-build", *words]
    try:
        return int(command.main() or 0)
    finally:
        sys.argv = ours


def require_installed_release(release: object) -> None:
    """An engine is built by the installed TensorRT-LLM, so `--release` may name no other."""
    if release is not None and (found := installed()) and not is_named_by(found.release, release):
        raise InputError(
            f"--release {str(release)[:40]} is not the installed {found.release}, which would build the engine. "
            "Add --dry-run, or remove --release."
        )


def peek(words: Sequence[str]) -> argparse.Namespace:
    """The few flags that decide who reads the rest of a command line."""
    parser = Parser(prog="trtllm-build")
    parser.add_argument("--dry_run", action="store_true")
    parser.add_argument("--visualize_network", nargs="?", const=True)
    parser.add_argument("--frontend", default="auto")
    parser.add_argument("--trtllm_source")
    parser.add_argument("--release")
    parser.add_argument("--build_config")
    parser.add_argument("-h", "--help", "--version", action="store_true")
    parsed: argparse.Namespace = parser.parse_known_args(words)[0]
    return parsed


def runs_own_build_command(peeked: argparse.Namespace) -> bool:
    """Whether the user's TensorRT-LLM may get the line. Its own parser then has the last word on its flags."""
    found = users_copy(peeked.trtllm_source) if peeked.frontend in ("auto", "upstream") else None
    if found is None or not found.has_build_command:
        return False
    return peeked.release is None or is_named_by(found.release, peeked.release)


def loosen(parser: Parser, words: Sequence[str]) -> None:
    """Let through the values and flags that only some releases have. Such a flag is stored under its own spelling."""
    passed_on = model_flag_names() - {"build_config", *MODEL_NAMES, *FRONTEND_FLAGS, *CONVERSION_FLAGS}
    for action in parser._actions:
        if action.dest in passed_on:
            action.choices = None
            if action.dest in FEATURES:  # Some were switches at first.
                action.nargs, action.const = "?", True
    # Those that every release has say nothing of the model, so a command that lacks them still refuses them.
    known = [flag.replace("-", "_") for flag in (*parser._option_string_actions, *(f"--{x}" for x in _SHARED_FLAGS))]
    for flag in dict.fromkeys(word.partition("=")[0] for word in words if word.startswith("--")):
        if not any(name.startswith(flag.replace("-", "_")) for name in known):
            parser.add_argument(flag, dest=flag, nargs="*", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
