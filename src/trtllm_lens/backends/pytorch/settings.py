"""A server's resolved options by name, and which of them the models of time and memory follow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.base import Setting
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.flags import IDLE_FLAGS
from trtllm_lens.backends.pytorch.keys import SERVER_KEYS
from trtllm_lens.backends.pytorch.options import OPEN_SIZES, flattened
from trtllm_lens.spec.deployment import Change

_ON = "on"
# The defaults, in llmapi/llm_args.py and commands/serve.py of 1.3.0rc3, of options that the checks do not read. Any
# other that is left out counts as unset, so stating its default is listed as a change, and no change is missed.
_OFF = """
    disable_overlap_scheduler enable_lora enable_lm_head_tp_in_adp enable_min_latency force_dynamic_quantization
    gather_generation_logits trust_remote_code skip_tokenizer_init return_perf_metrics print_iter_log enable_sleep
    enable_iter_perf_stats enable_iter_req_stats enable_layerwise_nvtx_marker disable_flashinfer_sampling
    fail_fast_on_attention_window_too_large cuda_graph_config.enable_padding kv_cache_config.use_uvm
    moe_config.disable_finalize_fusion moe_config.use_low_precision_moe_combine attention_dp_config.enable_balance
    torch_compile_config.enable_inductor torch_compile_config.enable_piecewise_cuda_graph
"""
_ENABLED = """
    enable_autotuner kv_cache_config.enable_partial_reuse kv_cache_config.copy_on_partial_reuse
    kv_cache_config.onboard_blocks torch_compile_config.enable_fullgraph torch_compile_config.enable_userbuffers
"""
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("cuda_graph_config", "scheduler_config"), _ON),
    **dict.fromkeys(_OFF.split(), False),
    **dict.fromkeys(_ENABLED.split(), True),
    **dict.fromkeys(("num_postprocess_workers", "batch_wait_timeout_ms", "batch_wait_timeout_iters"), 0),
    **dict.fromkeys(("cuda_graph_config.max_batch_size", "kv_cache_config.event_buffer_max_size"), 0),
    **dict.fromkeys(("allreduce_strategy", "load_format"), "AUTO"),
    **dict.fromkeys(("tokenizer_mode", "sampler_type"), "auto"),
    "host": "localhost",
    "port": 8000,
    "stream_interval": 1,
    "scheduler_config.capacity_scheduler_policy": "GUARANTEED_NO_EVICT",
    "attention_dp_config.timeout_iters": 50,
    "attention_dp_config.batching_wait_iters": 10,
    "torch_compile_config.max_num_streams": 1,
}
_IN_ANY_CASE = ("attn_backend", "load_format", "cache_transceiver_config.backend")
_IN_ANY_ORDER = ("cuda_graph_config.batch_sizes", "lora_config.lora_target_modules")
_MODELLED = frozenset(
    (
        *("tensor_parallel_size", "pipeline_parallel_size", "moe_tensor_parallel_size", "moe_expert_parallel_size"),
        *("pp_partition", "gpus_per_node", "enable_attention_dp", "max_batch_size", "max_num_tokens", "max_seq_len"),
        *("kv_cache_config.free_gpu_memory_fraction", "kv_cache_config.dtype", "kv_cache_config.tokens_per_block"),
        *("kv_cache_config.max_tokens", "kv_cache_config.max_gpu_total_bytes", "kv_cache_config.max_attention_window"),
        *("kv_cache_config.mamba_ssm_cache_dtype", "moe_config.backend", "disable_overlap_scheduler"),
        *("cuda_graph_config", "cuda_graph_config.batch_sizes", "cuda_graph_config.max_batch_size"),
        *("cuda_graph_config.enable_padding", "enable_chunked_prefill", "speculative_config"),
        *("speculative_config.decoding_type", "speculative_config.max_draft_len"),
        "speculative_config.num_nextn_predict_layers",
    )
)


def settings_of(serving: Serving) -> dict[str, Setting]:
    if serving.unread:
        return {}
    server = serving.server_options or {}
    asked = _with_groups(flattened({**server, **serving.stated}))
    defaults = _resolved(serving.changed(Change(dict.fromkeys(serving.stated))).resolved_options)
    return {
        name: Setting(value, repr(asked[name]) if name in asked else "", defaults.get(name), name in _MODELLED)
        for name, value in _resolved(flattened(server) | serving.resolved_options).items()
        if records(serving, name)
    }


def records(serving: Serving, name: str) -> bool:
    """Whether the option would be known had it been given. Earlier files lack those that concern only the server."""
    of_the_server = name.partition(".")[0] in (*SERVER_KEYS, *(flag.name for flag in IDLE_FLAGS))
    return not serving.unread and not (of_the_server and serving.server_options is None)


def _resolved(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with the defaults of the groups that are on, and each in one spelling."""
    values = _with_groups(options)
    for name, default in _DEFAULTS.items():
        group = name.rpartition(".")[0]
        if not group or values.get(group) == _ON:
            values.setdefault(name, default)
    values |= {name: 1 for name in OPEN_SIZES if values.get(name) in (None, -1)}  # As for a model with no experts.
    values |= {name: values[name].upper() for name in _IN_ANY_CASE if isinstance(values.get(name), str)}
    return values | {
        name: sorted(values[name], key=_rank) for name in _IN_ANY_ORDER if isinstance(values.get(name), list)
    }


def _rank(entry: Any) -> tuple[int, str]:
    """Whole numbers sort by size, and whatever else a user wrote by its text."""
    return (entry, "") if isinstance(entry, int) else (0, str(entry))


def _with_groups(options: Mapping[str, Any]) -> dict[str, Any]:
    """A group turns its feature on, even where it is empty. So it is a setting itself, beside those in it."""
    settings: dict[str, Any] = {}
    for name, value in options.items():
        if "." in name:
            settings.setdefault(name.partition(".")[0], _ON)
        settings[name] = _ON if value == {} else value
    return settings
