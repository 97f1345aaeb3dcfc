"""What the GPU has no kernel for. A recording never runs the C++ that would refuse it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtllm_lens.backends.pytorch.deployment import ATTENTION, EXPERTS, Serving
from trtllm_lens.printable import either
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.quantization import BLOCK_FP8, NVFP4

# The SM numbers that each kernel exists for. These are all that attention takes (fmhaRunner.cpp).
_ALL = (80, 86, 89, 90, 100, 103, 120, 121)
_FROM_ADA = _ALL[2:]
_BLACKWELL = (100, 103, 120, 121)
_DATA_CENTRE_BLACKWELL = (100, 103)
_HOPPER = (90,)

_LINEAR = {
    "FP8": _FROM_ADA,
    "FP8_PER_CHANNEL_PER_TOKEN": _FROM_ADA,
    "W4A8_AWQ": _FROM_ADA,
    BLOCK_FP8: (89, 90, 100, 103, 120),  # thop/fp8BlockScalingGemm.cpp
    NVFP4: _BLACKWELL,  # fp4_gemm_template.h
    "W4A8_NVFP4_FP8": _BLACKWELL,
}
# From each back end's `can_implement`. CUTLASS's leaves out SM 120, for which moe_gemm_template_dispatch.h has FP4.
_CUTLASS = {
    "": _ALL,
    "W8A16": _ALL,
    "FP8": _FROM_ADA,
    BLOCK_FP8: _HOPPER,
    "W4A8_AWQ": (89, 90),
    "W4A16_MXFP4": _HOPPER,
    **dict.fromkeys((NVFP4, "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"), _BLACKWELL),
}
_FP4 = (NVFP4, "W4A8_NVFP4_FP8", "W4A16_MXFP4", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8")
_EXPERT_KERNELS: dict[str, dict[str, tuple[int, ...]]] = {
    "CUTLASS": _CUTLASS,
    "TRTLLM": dict.fromkeys((BLOCK_FP8, *_FP4), _DATA_CENTRE_BLACKWELL),
    "DEEPGEMM": {BLOCK_FP8: _DATA_CENTRE_BLACKWELL},
    "CUTEDSL": {NVFP4: _DATA_CENTRE_BLACKWELL, BLOCK_FP8: (90, 100, 103)},
    "TRITON": dict.fromkeys(("", "FP8", "W4A16_MXFP4", "W4A8_MXFP4_FP8"), _HOPPER),
    "WIDEEP": {**{algo: _CUTLASS[algo] for algo in ("", "FP8", NVFP4, "W4A8_AWQ")}, BLOCK_FP8: (90, 100, 103)},
}
_KNOWN_ALGOS = {*_CUTLASS, *_FP4}
_FAMILY_NAMES = {_BLACKWELL: "Blackwell", _DATA_CENTRE_BLACKWELL: "Blackwell", _HOPPER: "Hopper"}


def unknown_algos(deployment: Serving) -> list[str]:
    """Those of the model's that no rule here knows."""
    algos = (deployment.attention_algo, deployment.mlp_algo, deployment.expert_algo)
    return sorted(set(algos).difference(_KNOWN_ALGOS, _LINEAR, ["W4A16", "W4A16_AWQ"]))


def check_gpu_kernels(deployment: Serving) -> Iterator[Finding]:
    quantization = deployment.quantization
    gpu, model = deployment.gpu, deployment.model
    if gpu.sm > _ALL[-1]:
        message = f"{gpu.name} is SM {gpu.sm}, and the kernels that these checks follow end at SM {_ALL[-1]}."
        yield Finding("gpu-too-new", "warning", "", message, "Check that your TensorRT-LLM release supports it.")
        return
    if gpu.sm not in _ALL:
        yield _lacking(deployment, "The PyTorch back end's attention", _ALL, "", "error" if gpu.sm < 80 else "warning")
        return
    linear = dict.fromkeys((deployment.attention_algo, deployment.mlp_algo))
    if not (any(linear) or deployment.expert_algo):  # Its modules have other names, but some are quantized.
        linear = {quantization.algo: None}
    lacking = [algo for algo in linear if gpu.sm not in _LINEAR.get(algo, _ALL)]
    for algo in lacking:
        yield _lacking(deployment, algo, _LINEAR[algo], "", way_out="a checkpoint in another format")
    if model.experts and deployment.expert_algo not in lacking:
        yield from _expert_kernels(deployment)
    if deployment.options.attention_backend == "TRTLLM":
        yield from _cache_kernels(deployment)


def _expert_kernels(deployment: Serving) -> Iterator[Finding]:
    algo, backend, sm = deployment.expert_algo, deployment.expert_backend, deployment.gpu.sm
    if backend not in _EXPERT_KERNELS or algo not in _KNOWN_ALGOS or sm in _EXPERT_KERNELS[backend].get(algo, ()):
        return
    experts = f"{algo or 'unquantized'} experts"
    anywhere = sorted({number for kernels in _EXPERT_KERNELS.values() for number in kernels.get(algo, ())})
    if sm not in anywhere:
        yield _lacking(
            deployment, f"A kernel for {experts}", anywhere, EXPERTS, way_out="a checkpoint in another format"
        )
    elif own := _EXPERT_KERNELS[backend].get(algo):
        message = _lacking(deployment, f"For {experts}, the {backend} back end", own, EXPERTS).message
        yield Finding("expert-backend", "error", EXPERTS, message)
    else:
        yield Finding("expert-backend", "error", EXPERTS, f"The {backend} back end has no kernel for {experts}.")


def _cache_kernels(deployment: Serving) -> Iterator[Finding]:
    algo, sm = deployment.kv_cache_algo, deployment.gpu.sm
    if algo == NVFP4 and sm not in _DATA_CENTRE_BLACKWELL:  # attentionOp.cpp finds no kernel elsewhere.
        yield _lacking(deployment, "An NVFP4 KV cache", _DATA_CENTRE_BLACKWELL, ATTENTION, way_out="an FP8 KV cache")
    elif algo == "FP8" and deployment.model.latent and sm not in _FROM_ADA:  # attentionOp.cpp
        yield _lacking(deployment, "An FP8 latent cache", _FROM_ADA, ATTENTION, way_out="an unquantized KV cache")


def _lacking(
    deployment: Serving, what: str, sms: Sequence[int], module: str, severity: Severity = "error", way_out: str = ""
) -> Finding:
    gpu, needed = deployment.gpu, f"SM {either(sms)}"
    family = _FAMILY_NAMES.get(tuple(sms))
    name = "this GPU" if gpu.name.endswith(f"SM {gpu.sm}") else gpu.name
    message = f"{what} needs {f'{family} ({needed})' if family else needed}, and {name} is SM {gpu.sm}."
    return Finding("gpu-lacks-kernel", severity, module, message, f"Use such a GPU{f', or {way_out}' * bool(way_out)}.")
