"""`trtllm-lens trtllm-bench`: the user's own line, run dry. It sends no request."""

from __future__ import annotations

import argparse
from pathlib import Path

from trtllm_lens.backends.pytorch.bench.flags import MODES, add_bench_flags, bench_flags
from trtllm_lens.cli.serve import add_dry_run_flags, code_flags, log_level_of
from trtllm_lens.cli.shared_flags import add_acceptance_flag, add_verdict_flags, report_level
from trtllm_lens.errors import Unsupported, UsageError

_OTHER_COMMANDS = {
    "build": "Give the same model and limits to trtllm-build.",
    "prepare-dataset": "Run TensorRT-LLM's own, or give --target_input_len and --target_output_len to throughput.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --model MODEL throughput|latency [its flags] [--gpu NAME] [--output_dir DIR]"
    parser.add_argument("words", nargs="*", metavar="MODE", help=" or ".join(MODES))
    add_acceptance_flag(add_dry_run_flags(parser, "bench_outputs"))
    add_verdict_flags(parser)
    add_bench_flags(parser)


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.benchmarking import dry_bench
    from trtllm_lens.api.options import read_policy
    from trtllm_lens.backends.pytorch.bench.line import BenchLine
    from trtllm_lens.builder.rank import Pictures
    from trtllm_lens.cli.progress import reported

    line = BenchLine(_mode(args.words), bench_flags(args))
    policy = read_policy(args.gpu, args.strict, args.ignore)
    pictures = Pictures(Path(args.output_dir), args.detail, args.focus)
    return reported(
        lambda progress: dry_bench(line, code_flags(args), policy, pictures, args.acceptance_length, progress),
        args.json,
        report_level(args, log_level_of(args)),
        False,
    )


def _mode(words: list[str]) -> str:
    if words and words[0] in _OTHER_COMMANDS:
        raise Unsupported(f"trtllm-bench {words[0]} has no dry run. {_OTHER_COMMANDS[words[0]]}")
    if len(words) != 1 or words[0] not in MODES:
        stray = next((word for word in words if word not in MODES), "")
        problem = f"{stray[:60]} is no mode of trtllm-bench" if stray else "trtllm-bench takes one mode"
        raise UsageError(f"{problem}. Write trtllm-lens trtllm-bench --model MODEL throughput, or latency.")
    return words[0]
