"""Every rule on a deployment. None needs a network, so they also run where none can be built."""

from __future__ import annotations

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.rules import attention, executor, kernels, load_balancer, sharding, speculation
from trtllm_lens.backends.pytorch.rules.dating import dated, sure_errors
from trtllm_lens.results import Finding

RULES = (
    kernels.check_gpu_kernels,
    attention.check_attention_kernel,
    sharding.check_layout,
    sharding.check_attention_shards,
    sharding.check_mlp_shards,
    sharding.check_expert_shards,
    sharding.check_recurrent_shards,
    load_balancer.check_load_balancer,
    speculation.check_speculation,
    executor.check_combinations,
    executor.check_unheeded,
    executor.check_limits,
)


def check_deployment(deployment: Serving) -> list[Finding]:
    return [finding for rule in RULES for finding in dated(rule, deployment)]


def error_codes(deployment: Serving) -> set[str]:
    return {error.code for rule in RULES for error in sure_errors(rule, deployment)}
