"""What the GPU has no kernel for in the release. A recording never runs the C++ that would refuse it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtllm_lens.backends.pytorch.deployment import ATTENTION, EXPERTS, Serving
from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.backends.pytorch.releases import is_unknown
from trtllm_lens.backends.pytorch.releases.record import ALL_SMS, BLACKWELL, DATA_CENTRE_BLACKWELL, FROM_ADA, HOPPER
from trtllm_lens.printable import both, either
from trtllm_lens.results import Finding
from trtllm_lens.spec.quantization import NVFP4

_FAMILY_NAMES = {BLACKWELL: "Blackwell", DATA_CENTRE_BLACKWELL: "Blackwell", HOPPER: "Hopper"}
_OTHER_FORMAT = "a checkpoint in another format"


def unknown_algos(deployment: Serving) -> list[str]:
    """Those of the model's that no rule here knows."""
    algos = {deployment.attention_algo, deployment.mlp_algo, deployment.expert_algo}
    return sorted(algos.difference(_expert_algos(deployment), deployment.release.linear_kernels))


def check_gpu_kernels(deployment: Serving) -> Iterator[Finding]:
    gpu, release = deployment.gpu, deployment.release
    if gpu.sm > ALL_SMS[-1]:
        message = f"{gpu.name} is SM {gpu.sm}, and the kernels that these checks follow end at SM {ALL_SMS[-1]}."
        if is_unknown(release):
            yield Finding("gpu-too-new", "warning", "", message, "Check that your release supports it.")
        else:
            yield Finding("gpu-too-new", "error", "", message, f"Use another GPU: {release} has no kernels for it.")
    elif gpu.sm not in release.attention_sms:
        yield _lacking(deployment, "The PyTorch back end's attention", release.attention_sms, "")
    elif gpu.sm in ALL_SMS:  # No table names the kernels of any other.
        yield from _model_kernels(deployment)


def _model_kernels(deployment: Serving) -> Iterator[Finding]:
    gpu, release = deployment.gpu, deployment.release
    linear = [algo for algo in dict.fromkeys((deployment.attention_algo, deployment.mlp_algo)) if algo]
    if not (linear or deployment.expert_algo):  # Its modules have other names, but some are quantized.
        linear = [deployment.quantization.algo]
    judged = set()
    if NVFP4 in (*linear, deployment.expert_algo) and (widened := _widened_nvfp4(deployment, NVFP4 in linear)):
        judged.add(NVFP4)
        yield widened
    for algo in linear:
        if algo not in judged and gpu.sm not in release.linear_kernels.get(algo, ALL_SMS):
            judged.add(algo)
            yield _lacking(deployment, algo, release.linear_kernels[algo], "", way_out=_OTHER_FORMAT)
    if deployment.model.experts and deployment.expert_algo not in judged:
        yield from _expert_kernels(deployment)
    if deployment.options.attention_backend == "TRTLLM":
        yield from _cache_kernels(deployment)


def _widened_nvfp4(deployment: Serving, has_linear: bool) -> Finding | None:
    """Before Blackwell, NVFP4 weights are widened to 16 bits as they are read: by Marlin, or by a model's own code."""
    gpu, release, model = deployment.gpu, deployment.release, deployment.model
    is_unasked = gpu.sm in release.widens_nvfp4.get(model.architecture, ())
    if not (is_unasked or gpu.sm in release.expert_kernels.get("MARLIN", {}).get(NVFP4, ())):
        return None
    unset = []
    if model.experts and deployment.expert_algo == NVFP4 and deployment.options.moe_config.backend != "MARLIN":
        unset.append("moe_config.backend: MARLIN")
    if has_linear and "marlin" not in lookup(deployment.stated, "nvfp4_gemm_config.allowed_backends", ()):
        unset.append("nvfp4_gemm_config.allowed_backends: [marlin]")
    no_arithmetic = f"{gpu.name} has no FP4 arithmetic"
    if is_unasked or not unset:
        return Finding(
            "gpu-lacks-kernel", "note", "", f"{no_arithmetic}, so {release} widens NVFP4 weights to 16 bits."
        )
    message = f"{no_arithmetic}. {release} runs NVFP4 there through Marlin, but is not known to choose that by itself."
    return Finding("gpu-lacks-kernel", "warning", "", message, f"Set {both(unset)} in the YAML file.")


def _expert_algos(deployment: Serving) -> set[str]:
    return {algo for kernels in deployment.release.expert_kernels.values() for algo in kernels}


def _expert_kernels(deployment: Serving) -> Iterator[Finding]:
    algo, backend, sm = deployment.expert_algo, deployment.expert_backend, deployment.gpu.sm
    kernels = deployment.release.expert_kernels
    if backend not in kernels or algo not in _expert_algos(deployment) or sm in kernels[backend].get(algo, ()):
        return
    experts = f"{algo or 'unquantized'} experts"
    anywhere = sorted({number for by_algo in kernels.values() for number in by_algo.get(algo, ())})
    if sm not in anywhere:
        yield _lacking(deployment, f"A kernel for {experts}", anywhere, EXPERTS, way_out=_OTHER_FORMAT)
    elif own := kernels[backend].get(algo):
        message = _lacking(deployment, f"For {experts}, the {backend} back end", own, EXPERTS).message
        yield Finding("expert-backend", "error", EXPERTS, message)
    else:
        message = f"In {deployment.release}, the {backend} back end has no kernel for {experts}."
        yield Finding("expert-backend", "error", EXPERTS, message)


def _cache_kernels(deployment: Serving) -> Iterator[Finding]:
    algo, sm, with_nvfp4 = deployment.kv_cache_algo, deployment.gpu.sm, deployment.release.nvfp4_cache_sms
    if algo == NVFP4 and sm not in with_nvfp4:
        yield _lacking(deployment, "An NVFP4 KV cache", with_nvfp4, ATTENTION, way_out="an FP8 KV cache")
    elif algo == "FP8" and deployment.model.latent and sm not in FROM_ADA:  # attentionOp.cpp
        yield _lacking(deployment, "An FP8 latent cache", FROM_ADA, ATTENTION, way_out="an unquantized KV cache")


def _lacking(deployment: Serving, what: str, sms: Sequence[int], module: str, way_out: str = "") -> Finding:
    gpu, needed = deployment.gpu, f"SM {either(sms)}"
    if family := _FAMILY_NAMES.get(tuple(sms)):
        needed = f"{family} ({needed})"
    name = "this GPU" if gpu.name.endswith(f"SM {gpu.sm}") else gpu.name
    message = f"{what} needs {needed} in {deployment.release}, and {name} is SM {gpu.sm}."
    fix = f"Use such a GPU, or {way_out}." if way_out else "Use such a GPU."
    return Finding("gpu-lacks-kernel", "error", module, message, fix)
