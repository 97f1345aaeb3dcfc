"""The models and layouts that an expert back end refuses as it is made (create_moe.py, and each back end's file)."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import EXPERTS, Serving
from trtllm_lens.backends.pytorch.expert_exchange import expert_split
from trtllm_lens.backends.pytorch.releases.option_types import names
from trtllm_lens.results import Finding

_OWN_ROUTERS = """
    DeepseekV3ForCausalLM DeepseekV32ForCausalLM ExaoneMoEForCausalLM Glm4MoeForCausalLM MiniMaxM2ForCausalLM
    NemotronHForCausalLM Qwen2MoeForCausalLM
"""
# What some models' experts need, the architectures that need it, and the back ends that lack it.
_NEEDS = (
    ("biases and a clamped SwiGLU", names("GptOssForCausalLM"), names("CUTEDSL DEEPGEMM VANILLA WIDEEP")),
    ("routing weights on their input", names("Llama4ForConditionalGeneration"), names("TRITON TRTLLM VANILLA")),
    ("a router other than a softmax over the chosen ones", names(_OWN_ROUTERS), names("TRITON")),
)
_WITHOUT_BALANCER = names("TRITON VANILLA")
_WITHOUT_CLUSTERS = names("TRITON TRTLLM VANILLA")


def check_expert_backend(deployment: Serving) -> Iterator[Finding]:
    if deployment.model.experts and deployment.release.limits_expert_backends and (refusal := _refusal(deployment)):
        message = f"In {deployment.release}, the {deployment.expert_backend} back end {refusal}."
        yield Finding("expert-backend", "error", EXPERTS, message)


def _refusal(deployment: Serving) -> str:
    backend, parallelism = deployment.expert_backend, deployment.parallelism
    for need, architectures, lacking in _NEEDS:
        if deployment.model.architecture in architectures and backend in lacking:
            return f"takes no experts with {need}, which this model has"
    if backend == "WIDEEP" and parallelism.batches == 1:
        return "needs enable_attention_dp and a tp_size above 1"
    if backend in _WITHOUT_BALANCER and deployment.load_balancer is not None and expert_split(deployment)[1] > 1:
        return "takes no moe_config.load_balancer"
    if backend in _WITHOUT_CLUSTERS and parallelism.moe_cluster_size > 1:
        return "takes no moe_cluster_parallel_size above 1"
    return ""
