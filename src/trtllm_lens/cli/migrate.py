"""`trtllm-lens migrate`: a `trtllm-build` line as the `trtllm-serve` line that takes its place."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence

from trtllm_lens.api.migrating import OPTIONS_FILE, migrate
from trtllm_lens.backends.migration.translation import IDLE_FLAGS
from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.cli.shared_flags import add_cache_flag, add_kv_fraction_flag, add_workload_flags, workload_flags
from trtllm_lens.cli.verdict import print_json, print_sections
from trtllm_lens.errors import UsageError
from trtllm_lens.printable import printable
from trtllm_lens.releases.history import GONE
from trtllm_lens.render.sections import terminal_lines
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.notes import LOG_LEVELS
from trtllm_lens.terminal import paint

_COMMAND = "trtllm-build"
_OPTIONS = ("hf_model", "options_file", "to_release", "gpu", "ignore")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s [{_COMMAND}] (--checkpoint_dir DIR | --model_config MODEL) [its flags] [--hf_model MODEL]"
    parser.epilog = "Exit status: 0 the new line passes its check, 1 it does not, 2 bad input."
    summary = "a model, or a built engine's folder, in place of --model_config and --build_config"
    parser.add_argument("source", nargs="?", metavar="MODEL | ENGINE", help=summary)
    group = parser.add_argument_group("the new line")
    group.add_argument(
        "--hf_model", metavar="MODEL", help="the Hugging Face model that the checkpoint was converted from"
    )
    summary = "where to write its YAML, if it needs any; no file is replaced (default: %(default)s)"
    group.add_argument("--options_file", default=OPTIONS_FILE, metavar="FILE", help=summary)
    group.add_argument("--to_release", metavar="X", help="the release to move to (default: yours, or the newest)")
    group.add_argument("--gpu", metavar="NAME", help="such as L40S, H200 or B200")
    group.add_argument("--ignore", action="append", metavar="CODE", help="drop the findings with this code")
    group.add_argument("--json", action="store_true", help="print JSON")
    add_workload_flags(parser)
    add_cache_flag(parser)
    add_kv_fraction_flag(parser)
    add_model_flags(parser)
    # A line in an old script is taken as it stands, with the flags that steer a run and those that have gone since.
    parser.add_argument("--log_level", choices=LOG_LEVELS, help=argparse.SUPPRESS)
    parser.add_argument("--max_output_len", type=int, help=argparse.SUPPRESS)
    for name in (*IDLE_FLAGS, *GONE):
        if f"--{name}" not in parser._option_string_actions:
            parser.add_argument(f"--{name}", nargs="?", const=True, help=argparse.SUPPRESS)


def own_words(words: Sequence[str]) -> list[str]:
    """The line without the command's name. It may come in quotes, as one word."""
    found = []
    for word in words:
        found += _split(word)[1:] if word.split()[:1] == [_COMMAND] else [word]
    return found


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line.replace("\\\n", " "), comments=True)
    except ValueError as error:
        raise UsageError(
            f"The quoted line cannot be read: {str(error).lower()}. Paste it without the quotes."
        ) from None


def run(args: argparse.Namespace) -> int:
    others = {name: getattr(args, name) for name in (*_OPTIONS, *IDLE_FLAGS, *GONE, KV_FRACTION)}
    result = migrate(args.source, **model_flags(args), **others, **workload_flags(args))
    if args.json:
        print_json(result.to_dict())
    else:
        written = [printable(f"Its options are in {result.options_file}.")] if result.options_file else []
        answer = paint(result.headline, "green" if result.ok else "red")
        print_sections([[printable(result.command)], written, *map(terminal_lines, result.sections()), [answer]])
    return 0 if result.ok else 1
