"""A server's resolved options by name, and which of them the models of time and memory follow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.base import Setting
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.flags import IDLE_FLAGS
from trtllm_lens.backends.pytorch.keys import SERVER_KEYS
from trtllm_lens.backends.pytorch.options import flattened
from trtllm_lens.spec.deployment import Change

_ON = "on"
_DEFAULTS = {"cuda_graph_config": {}, "disable_overlap_scheduler": False}
_MODELLED = frozenset(
    (
        *("tensor_parallel_size", "pipeline_parallel_size", "moe_tensor_parallel_size", "moe_expert_parallel_size"),
        *("pp_partition", "gpus_per_node", "enable_attention_dp", "max_batch_size", "max_num_tokens", "max_seq_len"),
        *("kv_cache_config.free_gpu_memory_fraction", "kv_cache_config.dtype", "kv_cache_config.tokens_per_block"),
        *("kv_cache_config.max_tokens", "kv_cache_config.max_gpu_total_bytes", "kv_cache_config.max_attention_window"),
        "kv_cache_config.mamba_ssm_cache_dtype",
    )
)


def settings_of(serving: Serving) -> dict[str, Setting]:
    if serving.unread:
        return {}
    server = serving.server_options or {}
    stated = flattened({**server, **serving.stated})
    values = _with_groups(_DEFAULTS | flattened(server) | serving.resolved_options)
    defaults = _with_groups(serving.changed(Change(dict.fromkeys(serving.stated))).resolved_options)
    settings = {}
    asked = _with_groups(stated)
    for name, value in values.items():
        settings[name] = Setting(
            value, repr(asked[name]) if name in asked else "", defaults.get(name), name in _MODELLED
        )
    return settings


def is_unset(serving: Serving, name: str) -> bool:
    """Earlier files do not hold the options that concern only the server."""
    of_the_server = name.partition(".")[0] in (*SERVER_KEYS, *(flag.name for flag in IDLE_FLAGS))
    return not serving.unread and not (of_the_server and serving.server_options is None)


def _with_groups(options: Mapping[str, Any]) -> dict[str, Any]:
    """A group turns its feature on, even where it is empty. So it is a setting itself, beside those in it."""
    settings: dict[str, Any] = {}
    for name, value in options.items():
        if "." in name:
            settings.setdefault(name.partition(".")[0], _ON)
        settings[name] = _ON if value == {} else value
    return settings
