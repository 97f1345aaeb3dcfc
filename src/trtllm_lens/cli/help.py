"""A command's help: its own flags and two examples, or else the flags of one of TensorRT-LLM's commands."""

from __future__ import annotations

import argparse
import shutil
import textwrap
from collections.abc import Iterator
from typing import Any

from trtllm_lens.version import __version__

# A group of flags whose title starts with one of these commands is shown only under that topic.
TOPICS = {"build": "trtllm-build", "serve": "trtllm-serve", "bench": "trtllm-bench"}
_USUAL = {"build": "--tp_size and --gemm_plugin", "serve": "--config and --backend", "bench": "--dataset and --tp"}
_WORKLOAD = "--input_len 2000 --output_len 200 --concurrency 32"
_EXAMPLES = {
    "build": (
        "--checkpoint_dir ckpt --gemm_plugin auto --dry-run --visualize-network",
        "--model_config Qwen/Qwen3-8B --tp_size 2 --gpu L40S --dry-run",
    ),
    "trtllm-serve": ("Qwen/Qwen3-32B --tp_size 2 --gpu H100", "MODEL --config serve.yaml --release 1.2 --gpu B200"),
    "disaggregated": ("-c disagg.yaml --gpu GB200", "MODEL --prefill_config ctx.yaml --decode_config gen.yaml"),
    "trtllm-bench": (
        "--model Qwen/Qwen3-8B throughput --dataset data.jsonl --tp 2 --gpu H100",
        "--model MODEL latency --target_input_len 1024 --target_output_len 256",
    ),
    "view": ("out/rank0.json --focus layers.0.mlp --output mlp.svg", "model.onnx --tree"),
    "check": ("Qwen/Qwen3-8B --gpu H100", "--checkpoint_dir ckpt --gemm_plugin auto --gpu L4 --strict"),
    "plan": (f"Qwen/Qwen3-32B --gpu H100,B200 {_WORKLOAD}", f"MODEL --gpu H200 --tpot_ms 30 {_WORKLOAD}"),
    "diff": ("MODEL --config old.yaml --to_config new.yaml --fail_on new_error", "before after --output diff.html"),
    "migrate": ("--checkpoint_dir ckpt --max_batch_size 64", "--model_config Qwen/Qwen3-8B --tp_size 2 --gpu H100"),
    "fusions": ("--checkpoint_dir ckpt --gemm_plugin auto", "out --kernels"),
    "trace": ('MODEL --prompt "Hello" --output_dir reference', 'MODEL --prompt "Hello" --ops --filter mlp'),
    "compare": ("reference candidate", "--isolate original-model quantized-model"),
    "doctor": ("--json", "--trtllm_source path/to/TensorRT-LLM"),
}
_COLUMN = 28


def add_help_flags(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--help", "-h", action=_Help, nargs="?", const="", default=argparse.SUPPRESS, metavar=name)
    parser.add_argument("--version", action="version", version=f"trtllm-lens {__version__}")


class _Help(argparse.Action):
    """Its `metavar` is the command's name."""

    def __call__(self, parser: argparse.ArgumentParser, _: Any, topic: Any, option_string: Any = None) -> None:
        print("\n".join(_help_lines(parser, str(self.metavar), topic if topic in TOPICS else "")))
        parser.exit()


def flag_groups(parser: argparse.ArgumentParser, topic: str) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Each group's title and description, and its flags with their summaries. With no topic, the command's own."""
    for group in parser._action_groups:
        title = group.title or ""
        if topic != next((name for name, command in TOPICS.items() if title.startswith(command)), ""):
            continue
        shown = [action for action in group._group_actions if action.dest not in ("help", "version")]
        flags = [(_form(action, bool(topic)), _summary(action)) for action in shown if action.help != argparse.SUPPRESS]
        if flags:
            yield title, group.description or "", flags


def _form(action: argparse.Action, with_aliases: bool) -> str:
    """Our own flags are shown in one spelling, and TensorRT-LLM's in all that it has."""
    value = str(action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper())
    if not action.option_strings:
        return value
    names = [name for name in action.option_strings if name.startswith("--")]
    name = ", ".join(names if with_aliases else names[:1])
    return {0: name, "?": f"{name} [{value}]"}.get(action.nargs, f"{name} {value}")


def _summary(action: argparse.Action) -> str:
    return (action.help or "") % {"default": action.default, "choices": ", ".join(map(str, action.choices or ()))}


def _help_lines(parser: argparse.ArgumentParser, name: str, topic: str) -> Iterator[str]:
    width = max(shutil.get_terminal_size((120, 24)).columns - 1, 2 * _COLUMN)
    usage = (parser.usage or "%(prog)s [arguments]") % {"prog": parser.prog}
    yield f"usage: {usage}\n{parser.description}\n"
    for title, description, flags in flag_groups(parser, topic):
        if title not in (parser._positionals.title, parser._optionals.title):
            yield textwrap.fill(f"{title}{'. ' if description else ''}{description}", width)
        for form, summary in flags:
            lead = f"  {form}  ".ljust(_COLUMN)
            yield textwrap.fill(summary or " ", width, initial_indent=lead, subsequent_indent=" " * _COLUMN) or lead
    if topic:
        return
    yield "\nexamples:"
    yield from (f"  {parser.prog} {example}" for example in _EXAMPLES[name])
    yield "\nEvery flag is taken with dashes or with underscores."
    for other, command in TOPICS.items():
        if any(flag_groups(parser, other)):
            yield f"It takes the flags of {command} too, such as {_USUAL[other]}. `--help {other}` lists them."
