"""The fusions of the TensorRT back end, each a plugin or a rewrite of the graph, and the reasons that they share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason
from trtllm_lens.ops.plugins.gemms import FP4_GEMM
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import FP8, NVFP4


def flag_off(name: str, value: bool | str = True, caveat: str = "") -> Reason:
    """The reason where nothing but the flag is in the way."""
    return Reason(f"--{name} is off", Change({name: value}), caveat)


def with_fp4_gemm(evidence: Evidence, **flags: Any) -> Change:
    """Only the NVFP4 GEMM plugin reads what a fused quantization to NVFP4 writes."""
    lacks_it = evidence.quantization == NVFP4 and not evidence.layers(FP4_GEMM)
    return Change(flags, gemm_plugin="nvfp4") if lacks_it else Change(flags)


def needing_fp8(evidence: Evidence, flags: Mapping[str, Any], caveat: str) -> Reason:
    """The reason for a fusion that only FP8 models have. The first flag is the fusion's own."""
    if evidence.quantization == FP8:
        return Reason(f"--{next(iter(flags))} is off", Change(flags), caveat)
    return Reason(f"it needs per-tensor FP8, and {evidence.quantization_text}", Change(quant_algo=FP8, **flags), caveat)
