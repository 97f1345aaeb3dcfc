"""`trtllm-lens trtllm-serve disaggregated`: a prefill and decode pair, run dry."""

from __future__ import annotations

import argparse

from trtllm_lens.backends.pytorch.pair_file import ROUTER_FLAGS, ROUTER_SWITCHES
from trtllm_lens.cli.serve import add_dry_run_flags, code_flags, log_level_of
from trtllm_lens.cli.shared_flags import (
    add_check_flags,
    add_pair_flags,
    add_workers_flag,
    pair_flags,
    report_level,
    workload_flags,
)
from trtllm_lens.errors import UsageError
from trtllm_lens.spec.notes import is_verbose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [MODEL] (-c FILE | --prefill_config FILE --decode_config FILE) [flags]"
    parser.add_argument("model", nargs="?", metavar="MODEL", help="the model, in place of the one that FILE names")
    summary = "the router's YAML file, with context_servers and generation_servers"
    parser.add_argument("--config_file", "--config", "-c", metavar="FILE", help=summary)
    add_pair_flags(parser)
    add_workers_flag(add_dry_run_flags(parser, "serve_outputs"))
    add_check_flags(parser)
    for name, short in ROUTER_FLAGS.items():
        action = "store_true" if name in ROUTER_SWITCHES else "store"
        parser.add_argument(f"--{name}", *short, action=action, default=None, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from trtllm_lens.api.checking import dry_serve
    from trtllm_lens.cli.progress import reported

    if args.config_file is None and not pair_flags(args):
        raise UsageError("No pair is given. Add -c FILE, or --prefill_config FILE and --decode_config FILE.")
    log_level = log_level_of(args)
    names = ("config_file", "gpu", "strict", "ignore", "detail", "focus", "workers", *ROUTER_FLAGS)
    options = {name: getattr(args, name) for name in names}
    options |= code_flags(args) | pair_flags(args) | workload_flags(args) | {"verbose": is_verbose(log_level)}
    return reported(
        lambda progress: dry_serve(args.model, args.output_dir, progress=progress, **options),
        args.json,
        report_level(args, log_level),
        is_check=False,
    )
