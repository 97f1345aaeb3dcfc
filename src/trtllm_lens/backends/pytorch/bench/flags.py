"""The flags of `trtllm-bench` and of its `throughput` and `latency`, from commands/bench.py and bench/benchmark."""

from __future__ import annotations

import argparse
from typing import Any

from trtllm_lens.spec.deployment import KV_FRACTION

MODES = ("throughput", "latency")
# Those that say what a flag of trtllm-serve does, with their types and that flag.
SERVE_FLAG_OF: dict[str, tuple[type, str]] = {
    "tp": (int, "tp_size"),
    "pp": (int, "pp_size"),
    "ep": (int, "ep_size"),
    "cluster_size": (int, "moe_cluster_parallel_size"),
    "max_batch_size": (int, "max_batch_size"),
    "max_num_tokens": (int, "max_num_tokens"),
    "max_seq_len": (int, "max_seq_len"),
    "beam_width": (int, "max_beam_width"),
    "kv_cache_free_gpu_mem_fraction": (float, KV_FRACTION),
    "backend": (str, "backend"),
    "revision": (str, "revision"),
}
# They concern only the client, the sampling or the report.
IDLE_FLAGS = (
    *("workspace", "warmup", "eos_id", "sampler_options", "custom_tokenizer", "image_data_format", "data_device"),
    *("report_json", "iteration_log", "output_json", "request_json", "duration", "medusa_choices"),
)
IDLE_SWITCHES = ("streaming", "no_skip_tokenizer_init", "telemetry", "no_telemetry")
_WORKLOAD = {
    "num_requests": "read only so many requests of the dataset",
    "concurrency": "requests that are open at once (default: all, or 1 for latency)",
    "target_input_len": "the mean prompt to choose the limits for (default: the dataset's)",
    "target_output_len": "the mean answer to choose the limits for (default: the dataset's)",
    "max_input_len": "with --modality, the tokens of each prompt (default: 4096)",
}
_OTHERS = (
    *("model", "model_path", "config", "dataset", "modality", "engine_dir", "custom_module_dirs"),
    *("enable_chunked_context", "scheduler_policy"),
)


def add_bench_flags(parser: argparse.ArgumentParser) -> None:
    idle = ", ".join(f"--{name}" for name in (*IDLE_FLAGS, *IDLE_SWITCHES))
    description = f"These are taken too, and have no effect: {idle}."
    add = parser.add_argument_group("trtllm-bench", description, argument_default=argparse.SUPPRESS).add_argument
    add("--model", "-m", metavar="NAME", help="a hub id or a Hugging Face folder")
    add("--model_path", metavar="DIR", help="the model's folder, where it is on this machine")
    add("--config", "--extra_llm_api_options", metavar="FILE", help="a YAML file of options")
    add("--dataset", metavar="FILE", help="requests as JSON lines, which give the workload and the limits")
    for name, (kind, other) in SERVE_FLAG_OF.items():
        add(f"--{name}", type=kind, metavar="NAME" if kind is str else "N", help=f"as {other} of trtllm-serve")
    for name, summary in _WORKLOAD.items():
        add(f"--{name}", type=int, metavar="N", help=summary)
    add("--modality", choices=("image", "video"), help="what the prompts hold besides text")
    add("--enable_chunked_context", action="store_true", help="run a long prompt in pieces (throughput's default)")
    add("--disable_chunked_context", action="store_false", dest="enable_chunked_context", help="do not")
    add("--scheduler_policy", choices=("guaranteed_no_evict", "max_utilization"), help="whether requests are evicted")
    add("--custom_module_dirs", action="append", metavar="DIR", help="as that of trtllm-serve")
    add("--engine_dir", help=argparse.SUPPRESS)
    add("-w", dest="workspace", help=argparse.SUPPRESS)
    for name in IDLE_FLAGS:
        add(f"--{name}", help=argparse.SUPPRESS)
    for name in IDLE_SWITCHES:
        add(f"--{name}", action="store_true", help=argparse.SUPPRESS)


def bench_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given."""
    names = {*SERVE_FLAG_OF, *IDLE_FLAGS, *IDLE_SWITCHES, *_WORKLOAD, *_OTHERS}
    return {name: value for name, value in vars(args).items() if name in names}
