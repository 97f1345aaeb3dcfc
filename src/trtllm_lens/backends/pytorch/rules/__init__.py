"""Every rule on a deployment. None needs a network, so they also run where none can be built."""

from __future__ import annotations

from collections.abc import Sequence

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.rules import (
    attention,
    executor,
    expert_backends,
    formats,
    kernels,
    load_balancer,
    sharding,
    speculation,
    start_up,
    transfer,
)
from trtllm_lens.backends.pytorch.rules.dating import Rule, dated, sure_errors
from trtllm_lens.results import Finding

RULES = (
    formats.check_format,
    kernels.check_gpu_kernels,
    expert_backends.check_expert_backend,
    attention.check_attention_backend,
    attention.check_attention_kernel,
    attention.check_attention_form,
    attention.check_prompt_kernel,
    sharding.check_layout,
    sharding.check_attention_shards,
    sharding.check_mlp_shards,
    sharding.check_expert_shards,
    sharding.check_recurrent_shards,
    load_balancer.check_load_balancer,
    speculation.check_speculation,
    speculation.check_draft_schedule,
    executor.check_cache_type,
    executor.check_block_reuse,
    executor.check_combinations,
    executor.check_unheeded,
    executor.check_limits,
    start_up.check_transfer_buffer,
    start_up.check_cache_options,
    start_up.check_chunks,
    start_up.check_pipeline,
    start_up.check_connector,
    transfer.check_sender,
    transfer.check_recurrent_state,
    transfer.check_cache_shards,
)
# Where there is a network, its own GEMMs are judged instead.
WITHOUT_A_NETWORK = (*RULES, sharding.foresee_gemms)


def check_deployment(deployment: Serving, rules: Sequence[Rule] = WITHOUT_A_NETWORK) -> list[Finding]:
    return [finding for rule in rules for finding in dated(rule, deployment)]


def error_codes(deployment: Serving) -> set[str]:
    return {error.code for rule in WITHOUT_A_NETWORK for error in sure_errors(rule, deployment)}
