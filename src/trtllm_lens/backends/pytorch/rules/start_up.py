"""Options that the cache manager, the scheduler or the transceiver refuses as the server starts."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.backends.pytorch.speculation import asks_for_two_models
from trtllm_lens.backends.pytorch.transceiver import BUFFER, Transceiver
from trtllm_lens.results import Finding
from trtllm_lens.spec.deployment import Change

_SINK = "kv_cache_config.sink_token_length"
_POLICY = "scheduler_config.capacity_scheduler_policy"
_WINDOW_CHUNK = 256  # With a window, a prompt is cut at multiples of this (py_executor_creator.py).
# What executor/kvCacheConfig.cpp, cacheTransceiverConfig.cpp and executorConfig.cpp want above 0.
_POSITIVE = (
    "kv_cache_config.attention_dp_events_gather_period_ms",
    "cache_transceiver_config.kv_transfer_timeout_ms",
    "cache_transceiver_config.kv_transfer_sender_future_timeout_ms",
)


def check_transfer_buffer(deployment: Serving) -> Iterator[Finding]:
    """cacheTransBuffer.cpp. The Python transceiver has no such buffer."""
    transceiver, block = Transceiver.read(deployment.stated), deployment.cache.tokens_per_block
    tokens = transceiver.buffer_tokens or 0
    if transceiver.may_be_compiled and tokens % block and deployment.release.buffers_whole_blocks:
        message = f"{BUFFER} is {tokens}, and must be a multiple of the {block} tokens in a KV block."
        yield _refusal(message, Change({BUFFER: -(-tokens // block) * block}))


def check_cache_options(deployment: Serving) -> Iterator[Finding]:
    stated = deployment.stated
    if lookup(stated, _SINK) is not None and deployment.release.refuses_sink_tokens:  # kvCacheManager.cpp
        yield _refusal(f"{_SINK} is set, and the cache manager has no StreamingLLM.", Change({_SINK: None}))
    for key in _POSITIVE:
        if isinstance(value := lookup(stated, key), int) and value < 1:
            yield _refusal(f"{key} is {value}, and must be above 0.", Change({key: None}))


def check_chunks(deployment: Serving) -> Iterator[Finding]:
    """microBatchScheduler.cpp gives a prompt's chunks whole units, so with no room for one it is never run."""
    limits, windows = deployment.limits, deployment.options.kv_cache_config.max_attention_window
    unit = deployment.cache.tokens_per_block
    if windows and min(windows) < limits.max_seq_len:
        unit = max(unit, _WINDOW_CHUNK)
    if deployment.options.enable_chunked_prefill and limits.max_num_tokens < min(unit, limits.max_seq_len):
        message = (
            f"Prompts are cut into chunks of {unit} tokens, and max_num_tokens {limits.max_num_tokens} holds none."
        )
        yield Finding("prompt-limit", "warning", "", message, f"Use --max_num_tokens {unit} or more.")


def check_pipeline(deployment: Serving) -> Iterator[Finding]:
    """The executor's loop for a pipeline has no drafter and no connector (py_executor.py)."""
    parallelism, stated, kind = deployment.parallelism, deployment.stated, deployment.speculation.kind
    if parallelism.pp_size == 1:
        return
    one_stage = Change(tp_size=parallelism.tp_size * parallelism.pp_size, pp_size=1)
    if parallelism.pp_partition:
        one_stage = one_stage.then({"pp_partition": None})
    stages = f"in {deployment.release}, and pp_size is {parallelism.pp_size}"
    if kind in deployment.release.drafts_apart or asks_for_two_models(stated):
        message = f"{kind} drafts outside the model, which pipeline parallelism does not allow {stages}."
        yield _refusal(message, one_stage, Change(speculative_config=None))
    if stated.get("kv_connector_config") and deployment.release.limits_kv_connector:
        message = f"A KV connector takes no pipeline parallelism {stages}."
        yield _refusal(message, one_stage, Change(kv_connector_config=None))


def check_connector(deployment: Serving) -> Iterator[Finding]:
    """py_executor_creator.py, pyexecutor/_util.py and kvCacheManager.cpp."""
    if not (deployment.stated.get("kv_connector_config") and deployment.release.limits_kv_connector):
        return
    windows = deployment.options.kv_cache_config.max_attention_window or ()
    if (policy := lookup(deployment.stated, _POLICY)) not in (None, "GUARANTEED_NO_EVICT"):
        message = f"A KV connector needs {_POLICY} GUARANTEED_NO_EVICT, not {str(policy)[:40]}."
        yield _refusal(message, Change({_POLICY: None}))
    elif len({min(window, deployment.limits.max_seq_len) for window in windows}) > 1:
        message = "A KV connector takes one window, and kv_cache_config.max_attention_window has several."
        yield _refusal(message, Change({"kv_cache_config.max_attention_window": None}))
    elif deployment.model.recurrence:
        yield _refusal("A KV connector cannot carry a recurrent state.", Change(kv_connector_config=None))


def _refusal(message: str, *changes: Change) -> Finding:
    return Finding("start-up-check", "error", "", message, changes=changes)
