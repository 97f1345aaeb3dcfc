"""A load balancer whose slots the experts and their ranks cannot take (moe_load_balancer.py and interface.py)."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import EXPERTS, Serving
from trtllm_lens.backends.pytorch.expert_exchange import expert_split
from trtllm_lens.backends.pytorch.options import LoadBalancerOptions
from trtllm_lens.results import Finding


def check_load_balancer(deployment: Serving) -> Iterator[Finding]:
    balancer, experts = deployment.options.moe_config.load_balancer, deployment.model.experts
    ranks = expert_split(deployment)[1]
    if balancer is None or not deployment.model.heads:
        return
    if ranks <= 1 or not experts:
        reason = "the experts are not shared out among ranks" if experts else "the model has no experts"
        yield Finding(
            "flag-no-effect", "warning", "", f"moe_config.load_balancer has no effect: {reason}.", "Remove it."
        )
    elif deployment.load_balancer is None:
        message = f"moe_config.load_balancer has no effect: {deployment.release} does not balance this model."
        yield Finding("flag-no-effect", "warning", "", message, "Remove it.")
    elif not deployment.parallelism.enable_attention_dp:
        message = "moe_config.load_balancer needs enable_attention_dp."
        yield Finding("flag-conflict", "error", EXPERTS, message, "Set enable_attention_dp, or remove the balancer.")
    elif isinstance(balancer, LoadBalancerOptions) and (problem := _fault_of_slots(balancer, experts, ranks)):
        enough = -(-max(balancer.num_slots or 0, experts) // ranks) * ranks
        fix = f"Set moe_config.load_balancer.num_slots to {enough}"
        fix += ", and make initial_global_assignments anew for that." if balancer.initial_global_assignments else "."
        yield Finding("expert-slots", "error", EXPERTS, problem, fix)


def _fault_of_slots(balancer: LoadBalancerOptions, experts: int, ranks: int) -> str:
    slots = balancer.num_slots
    if slots is None:
        return "The load balancer has no num_slots."
    if slots % ranks:
        return f"The load balancer's {slots} slots do not divide by ep_size {ranks}."
    if slots < experts:
        return f"The load balancer's {slots} slots cannot hold the model's {experts} experts."
    for block, held in (balancer.initial_global_assignments or {}).items():
        if len(held) != slots or set(held) != set(range(experts)):
            found = f"{len(set(held))} experts in {len(held)} slots of block {block[:20]}"
            return f"The load balancer's table puts {found}. It must put all {experts} in {slots}."
    return ""
