"""The fusions in LoRA and in recurrent layers (layers/lora.py, layers/ssm.py, layers/recurrent.py)."""

from __future__ import annotations

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites, switched
from trtllm_lens.backends.tensorrt.fusions import flag_off
from trtllm_lens.ops import OpKind
from trtllm_lens.ops.plugins.gemms import LoraFields
from trtllm_lens.ops.plugins.sequences import MAMBA_CONVOLUTION, RECURRENT_UNIT, SELECTIVE_SCAN


def _find_lora(evidence: Evidence) -> Sites:
    return Sites([layer for layer in evidence.layers(LoraFields) if evidence.field(layer, "num_lora_modules") > 1])


def _find_convolution(evidence: Evidence) -> Sites:
    classes = evidence.network.modules  # The module's class has its plugin's name.
    native = [
        layer for layer in evidence.layers(OpKind.CONVOLUTION) if classes.get(layer.module) == MAMBA_CONVOLUTION.name
    ]
    return Sites(evidence.layers(MAMBA_CONVOLUTION), native)


RULES = (
    Rule(
        "lora",
        "grouped LoRA",
        "the adapters of Q, K, V or of gate, up in one call",
        "the build has no LoRA on Q, K and V, or on a fused gate and up",
        _find_lora,
    ),
    Rule(
        "mamba_conv1d",
        "Mamba convolution",
        "convolution + state update + activation",
        "the model has no recurrent layers",
        _find_convolution,
        lambda *_: flag_off("mamba_conv1d_plugin", "auto"),
    ),
    Rule(
        "selective_scan",
        "selective scan",
        "discretization + scan + gate",
        "the model has no Mamba layers",
        lambda evidence: Sites(evidence.layers(SELECTIVE_SCAN)),
    ),
    Rule(
        "rg_lru",
        "RG-LRU gates",
        "input gate + recurrent gate in one GEMM",
        "the model has no RG-LRU layers",
        lambda evidence: switched(evidence, evidence.layers(RECURRENT_UNIT), "fuse_gate_enabled"),
        lambda *_: Reason("TensorRT-LLM fuses them only in RecurrentGemmaForCausalLM"),
    ),
)
