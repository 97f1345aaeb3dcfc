"""The flags of `trtllm-serve`, of all its releases."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from trtllm_lens.backends.lines import BACKENDS
from trtllm_lens.backends.pytorch.options import DEFAULT_MAX_BATCH_SIZE, DEFAULT_MAX_NUM_TOKENS
from trtllm_lens.backends.pytorch.releases import ServeRelease, known_releases
from trtllm_lens.spec.deployment import DEFAULT_KV_FRACTION, KV_FRACTION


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
    ServeFlag(
        "enable_attention_dp", bool, "give each rank whole attention, and its own requests", "enable_attention_dp"
    ),
    ServeFlag("kv_cache_dtype", str, "the KV cache's type: auto, fp8 or nvfp4", "kv_cache_config.dtype"),
)
CONFIG_FLAG = ServeFlag("config", str, "a YAML file of options", alias="extra_llm_api_options")
SET_FLAG = ServeFlag("set", list, "one option of that file, which wins over it and over the flags; may be repeated")
CODE_FLAG = ServeFlag(
    "custom_module_dirs", list, "import this package of your own models into your TensorRT-LLM; may be repeated"
)
ROLE_FLAG = ServeFlag("server_role", str, "CONTEXT or GENERATION: check it as a prefill or a decode worker")
REVISION_FLAGS = (
    ServeFlag("revision", str, "the hub model's branch, tag or commit", "revision"),
    ServeFlag("hf_revision", str, "the same as --revision", "revision"),
)
# Whoever gives one of these expects another network, and is warned.
UNHEEDED_FLAGS = (
    ServeFlag(
        "cluster_size",
        int,
        "trtllm-serve takes this flag and drops it. Set moe_cluster_parallel_size in the YAML file",
        alias="moe_cluster_parallel_size",
    ),
    ServeFlag("enable_locality_domains", bool, "a dry run does not split weights within one GPU"),
    ServeFlag("enable_visual_gen", bool, "a dry run follows only language models"),
    ServeFlag("visual_gen_args", str, "a dry run follows only language models"),
)
_DESCRIBED = (CONFIG_FLAG, SET_FLAG, CODE_FLAG, ROLE_FLAG, *REVISION_FLAGS, *DEPLOYMENT_FLAGS, *UNHEEDED_FLAGS)
_LISTED = {name: kind for release in known_releases() for name, kind in release.flags.items() if kind}

# What becomes of the others in a dry run.
ONLY_SERVER = "it concerns only the server"
IDLE_FLAGS = (
    *(ServeFlag(name, kind, ONLY_SERVER) for name, kind in _LISTED.items() if all(name != x.name for x in _DESCRIBED)),
    ServeFlag("trust_remote_code", bool, "a dry run never runs code from the model's repository"),
)

SERVE_FLAGS = (*_DESCRIBED, *IDLE_FLAGS)
FLAG_OF_OPTION = {flag.option: flag.name for flag in DEPLOYMENT_FLAGS}
_METAVARS = {"config": "FILE", "set": "KEY=VALUE", CODE_FLAG.name: "DIR"}


def has_flag(release: ServeRelease, name: str) -> bool:
    return name not in _LISTED or bool(release.flags.get(name))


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
        if names:
            group.add_argument(*names, dest=flag.name, **_argument(flag, is_hidden=flag in idle))


def _argument(flag: ServeFlag, is_hidden: bool) -> dict[str, Any]:
    summary = f"{flag.summary} (default: {flag.default})" if flag.default else flag.summary
    settings: dict[str, Any] = {"help": argparse.SUPPRESS if is_hidden else summary}
    if flag.kind is bool:
        return settings | {"action": "store_true"}
    settings["metavar"] = _METAVARS.get(flag.name, "NAME" if flag.kind is str else "N")
    return settings | ({"action": "append"} if flag.kind is list else {"type": flag.kind})


def serve_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given."""
    names = {"backend", *(flag.name for flag in SERVE_FLAGS)}
    return {name: value for name, value in vars(args).items() if name in names}
