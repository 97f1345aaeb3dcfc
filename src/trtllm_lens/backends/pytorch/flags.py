"""The flags of `trtllm-serve`, as commands/serve.py of TensorRT-LLM 1.3.0rc3 declares them."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from trtllm_lens.backends.pytorch.options import DEFAULT_MAX_BATCH_SIZE, DEFAULT_MAX_NUM_TOKENS
from trtllm_lens.spec.deployment import DEFAULT_KV_FRACTION, KV_FRACTION

BACKENDS = ("pytorch", "tensorrt", "trt", "_autodeploy")


class ServeFlag(NamedTuple):
    """`option` is the key of the YAML file that says the same, with a dot for each level. A `bool` is a switch."""

    name: str
    kind: type
    summary: str
    option: str = ""
    default: Any = None
    alias: str = ""


DEPLOYMENT_FLAGS = (
    ServeFlag("tp_size", int, "tensor-parallel ranks", "tensor_parallel_size", 1, "tensor_parallel_size"),
    ServeFlag("pp_size", int, "pipeline stages", "pipeline_parallel_size", 1, "pipeline_parallel_size"),
    ServeFlag("cp_size", int, "context-parallel ranks", "context_parallel_size", 1, "context_parallel_size"),
    ServeFlag(
        "ep_size", int, "ranks that share out the experts", "moe_expert_parallel_size", alias="moe_expert_parallel_size"
    ),
    ServeFlag("gpus_per_node", int, "GPUs in a node (default: 8)", "gpus_per_node"),
    ServeFlag("max_batch_size", int, "most requests in a batch", "max_batch_size", DEFAULT_MAX_BATCH_SIZE),
    ServeFlag("max_num_tokens", int, "most packed tokens in a batch", "max_num_tokens", DEFAULT_MAX_NUM_TOKENS),
    ServeFlag("max_seq_len", int, "longest prompt and output together (default: the model's)", "max_seq_len"),
    ServeFlag("max_beam_width", int, "most beams", "max_beam_width", 1),
    ServeFlag(
        KV_FRACTION,
        float,
        "the KV cache's share of the free memory",
        "kv_cache_config.free_gpu_memory_fraction",
        DEFAULT_KV_FRACTION,
        "free_gpu_memory_fraction",
    ),
    ServeFlag("enable_chunked_prefill", bool, "run a long prompt in pieces", "enable_chunked_prefill"),
)
CONFIG_FLAG = ServeFlag(
    "config", str, "a YAML file of options, which win over the flags", alias="extra_llm_api_options"
)

# What becomes of the others in a dry run.
_SERVER = "it concerns only the server"
IDLE_FLAGS = (
    *(ServeFlag(name, int, _SERVER) for name in ("port", "num_postprocess_workers")),
    *(ServeFlag(name, bool, _SERVER) for name in ("grpc", "fail_fast_on_attention_window_too_large")),
    *(
        ServeFlag(name, str, _SERVER)
        for name in (
            *("host", "tokenizer", "custom_tokenizer", "chat_template", "reasoning_parser", "tool_parser"),
            *("metadata_server_config_file", "server_role", "disagg_cluster_uri", "otlp_traces_endpoint"),
            "media_io_kwargs",
        )
    ),
    ServeFlag("trust_remote_code", bool, "a dry run never runs code from the model's repository"),
)
# Whoever gives one of these expects another network, and is warned.
UNHEEDED_FLAGS = (
    ServeFlag(
        "cluster_size",
        int,
        "trtllm-serve takes this flag and drops it. Set moe_cluster_parallel_size in the YAML file",
        alias="moe_cluster_parallel_size",
    ),
    ServeFlag("custom_module_dirs", str, "a dry run imports no such code, so a model that it registers is not known"),
)
REVISION_FLAG = ServeFlag("revision", str, "the hub model's branch, tag or commit", "revision")

SERVE_FLAGS = (CONFIG_FLAG, REVISION_FLAG, *DEPLOYMENT_FLAGS, *IDLE_FLAGS, *UNHEEDED_FLAGS)
FLAG_OF_OPTION = {flag.option: flag.name for flag in DEPLOYMENT_FLAGS}


def add_serve_flags(parser: argparse.ArgumentParser, default_backend: str) -> None:
    """Those that the parser does not have yet. One that is not given stays out of the namespace."""
    idle = (*IDLE_FLAGS, *UNHEEDED_FLAGS)
    description = f"These are taken too, and have no effect: {', '.join(f'--{flag.name}' for flag in idle)}."
    group = parser.add_argument_group("trtllm-serve", description, argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--backend", choices=BACKENDS, metavar="NAME", help=f"pytorch or tensorrt (default: {default_backend})"
    )
    for flag in SERVE_FLAGS:
        names = [
            f"--{name}" for name in (flag.name, flag.alias) if name and f"--{name}" not in parser._option_string_actions
        ]
        summary = (
            argparse.SUPPRESS if flag in idle else flag.summary + f" (default: {flag.default})" * bool(flag.default)
        )
        if names and flag.kind is bool:
            group.add_argument(*names, dest=flag.name, action="store_true", help=summary)
        elif names:
            metavar = "N" if flag.kind is not str else "FILE" if flag.name == "config" else "NAME"
            group.add_argument(*names, dest=flag.name, type=flag.kind, metavar=metavar, help=summary)


def serve_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given."""
    names = {"backend", *(flag.name for flag in SERVE_FLAGS)}
    return {name: value for name, value in vars(args).items() if name in names}
