"""`trtllm-lens trtllm-serve disaggregated`: a prefill and decode pair, run dry."""

from __future__ import annotations

import argparse

from trtllm_lens.backends.pytorch.pair_file import ROUTER_FLAGS, ROUTER_SWITCHES
from trtllm_lens.cli.serve import add_dry_run_flags, serve_dry
from trtllm_lens.cli.shared_flags import add_check_flags, add_pair_flags, add_workers_flag, pair_flags
from trtllm_lens.errors import UsageError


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
    if args.config_file is None and not pair_flags(args):
        raise UsageError("No pair is given. Add -c FILE, or --prefill_config FILE and --decode_config FILE.")
    router = {name: getattr(args, name) for name in ("config_file", *ROUTER_FLAGS)}
    return serve_dry(args, args.model, router | pair_flags(args))
