"""How a deployment's experts lie on its ranks, and how tokens reach them."""

from __future__ import annotations

from enum import Enum

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.options import LoadBalancerOptions

_WITHOUT_ALL_TO_ALL = ("VANILLA", "TRITON")
_FORCED = "TRTLLM_FORCE_COMM_METHOD"
_ACTIVATION_BYTES = 2
_CHOICE_BYTES = 8  # An expert's number and its weight.


class ExpertExchange(Enum):
    """Without attention DP every rank has every token, and the ranks only sum their results."""

    SUM = "all-reduce"
    GATHER = "all-gather and reduce-scatter"
    ALL_TO_ALL = "all-to-all"


def expert_exchange(deployment: Serving) -> ExpertExchange:
    """As `create_strategy` in fused_moe/communication/communication_factory.py."""
    parallelism, variables = deployment.parallelism, deployment.options.env_overrides or {}
    split, shared_out = expert_split(deployment)
    if parallelism.batches == 1:
        return ExpertExchange.SUM
    if split > 1 or deployment.expert_backend in _WITHOUT_ALL_TO_ALL:
        return ExpertExchange.GATHER
    if forced := str(variables.get(_FORCED) or "").upper():
        return ExpertExchange.GATHER if forced == "ALLGATHER" else ExpertExchange.ALL_TO_ALL
    if deployment.release.all_to_all_needs_more_ranks and shared_out <= deployment.model.top_k:
        return ExpertExchange.GATHER
    has_deep_ep = str(variables.get("TRTLLM_CAN_USE_DEEP_EP")) == "1"
    is_linked = shared_out <= deployment.gpu.nvlink_reach(parallelism.gpus_per_node)
    return ExpertExchange.ALL_TO_ALL if is_linked or has_deep_ep else ExpertExchange.GATHER


def expert_split(deployment: Serving) -> tuple[int, int]:
    """As `Parallelism.expert_split`. Helix lends its context-parallel ranks to the experts (mapping.py)."""
    parallelism, context = deployment.parallelism, deployment.stated.get("cp_config")
    if isinstance(context, dict) and str(context.get("cp_type")).upper() == "HELIX":
        return parallelism.split_over(parallelism.stage_size)
    return parallelism.expert_split


def expert_slots(deployment: Serving) -> int | None:
    """How many experts the ranks hold together, where a load balancer keeps copies of the busy ones."""
    balancer = deployment.load_balancer
    if isinstance(balancer, LoadBalancerOptions) and expert_split(deployment)[1] > 1:
        return balancer.num_slots
    return None


def all_to_all_bytes(deployment: Serving) -> int:
    """Each rank has room for a full step of every rank, on the way out and back (nvlink_one_sided.py)."""
    model = deployment.model
    if not model.experts or expert_exchange(deployment) is not ExpertExchange.ALL_TO_ALL:
        return 0
    rows = expert_split(deployment)[1] * deployment.limits.max_num_tokens
    return rows * (2 * model.hidden_size * _ACTIVATION_BYTES + model.top_k * _CHOICE_BYTES)
