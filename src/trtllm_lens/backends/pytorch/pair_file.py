"""The YAML file of `trtllm-serve disaggregated`, as llmapi/disagg_utils.py reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from trtllm_lens.backends.pytorch.options import lookup, with_options
from trtllm_lens.backends.pytorch.yaml_file import read_yaml
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import convert

Count = Annotated[int, msgspec.Meta(ge=1, le=4096)]

# The command's flags that only its router reads, with their short forms.
ROUTER_FLAGS = {
    "metadata_server_config_file": ["-m"],
    "server_start_timeout": ["-t"],
    "request_timeout": ["-r"],
    "metrics_log_interval": [],
    "schedule_style": ["-s"],
    "report_addr": [],
    "telemetry": [],
    "no_telemetry": [],
}
ROUTER_SWITCHES = ("telemetry", "no_telemetry")
_SECTIONS = {"prefill": "context_servers", "decode": "generation_servers"}
# The keys that the router keeps. Each section inherits any other key of the top level.
_OF_THE_ROUTER = """
    hostname port max_retries perf_metrics_max_requests return_perf_metrics perf_metrics_output_dir node_id num_workers
    conditional_disagg_config otlp_config disagg_cluster schedule_style allow_request_chat_template
    gen_strip_message_history gen_tokids_ctxbytes disagg_coordinator_url
"""
_FRACTION = "free_gpu_memory_fraction"


@dataclass(frozen=True)
class WorkerEntry:
    """One role's workers. `origin` names their section. They have no `options` where they are started by themselves."""

    origin: str
    count: int
    model: str | None
    options: dict[str, Any]


def read_pair_file(path: StrPath) -> tuple[dict[str, WorkerEntry], list[Note]]:
    """The entries by role."""
    written, notes = read_yaml(path)
    if not written.keys() & {*_SECTIONS.values(), "disagg_cluster"}:
        raise InputError(
            f"{path} has no context_servers and no generation_servers. "
            "If it is one worker's file, give it as --prefill_config or --decode_config."
        )
    kept = {*_OF_THE_ROUTER.split(), *_SECTIONS.values()}
    shared = {key: value for key, value in written.items() if key not in kept}
    return {role: _entry(f"{name} of {path}", written.get(name), shared) for role, name in _SECTIONS.items()}, notes


def _entry(origin: str, section: Any, shared: Mapping[str, Any]) -> WorkerEntry:
    own = convert(section, dict[str, Any] | None, name=origin) or {}
    if clashes := [key for key in shared if own.get(key, shared[key]) != shared[key]]:
        raise InputError(f"{origin} and the top level set {clashes[0][:60]} to different values. Keep one of them.")
    options = {**shared, **own}
    if options.get("num_instances") == 0:  # Upstream's benchmarks of one role.
        raise InputError(f"{origin} has no instance, so this is no pair. Check the other worker alone, with --config.")
    count = convert(options.pop("num_instances", 1), Count, name=f"num_instances in {origin}")
    urls = convert(options.pop("urls", None), list[str] | None, name=f"urls in {origin}")
    if urls and len(urls) != count:
        raise InputError(f"{origin} has {len(urls)} urls, and num_instances is {count}. Give each instance one.")
    model = convert(options.pop("model", None), str | None, name=f"model in {origin}")
    options.pop("router", None)
    if options.get("backend") == "pytorch":
        del options["backend"]
    if (fraction := options.pop(_FRACTION, None)) and lookup(options, f"kv_cache_config.{_FRACTION}") is None:
        options = with_options(options, {f"kv_cache_config.{_FRACTION}": fraction})
    return WorkerEntry(origin, count, model, options)
