"""The fusions in the MLP (`fuse_gate_mlp` in models/modeling_utils.py, layers/mlp.py, layers/moe.py)."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites
from trtllm_lens.backends.tensorrt.fusions import flag_off, needing_fp8
from trtllm_lens.graph.fused import GATE_UP
from trtllm_lens.graph.modules import is_within, leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import OpKind, word_of
from trtllm_lens.ops.plugins.gemms import FP8_ROWWISE, SWIGLU_STEPS, ExpertFields
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import FP8

_NO_GATE = "the model has no gated MLP outside an MoE plugin"
_SEPARATE_PROJECTIONS = (("gate", "fc"), ("gate_proj", "up_proj"))


def _find_gate_up(evidence: Evidence) -> Sites:
    fused = [layer for steps in (GATE_UP, SWIGLU_STEPS) for layer in evidence.fused_gemms.get(steps, ())]
    return Sites(fused, evidence.gemms_beside(_SEPARATE_PROJECTIONS))


def _is_silu(evidence: Evidence, gemm: Layer) -> bool:
    mlp = parent_of(gemm.module)
    own = (layer for layer in evidence.inside(mlp) if layer.module == mlp)
    return any(word_of(layer) == "sigmoid" for layer in own)


def _model_obstacle(evidence: Evidence) -> str | None:
    """What keeps gate and up apart in any quantization."""
    if evidence.architecture in ("EncoderModel", "DecoderModel"):
        return "TensorRT-LLM does not fuse the MLP of encoder-decoder models"
    if evidence.build("auto_parallel_config", "world_size") not in (None, 1):
        return "--auto_parallel turns the fused MLP off"
    return None


def _explain_gate_up(evidence: Evidence, sites: Sites) -> Reason:
    if obstacle := _model_obstacle(evidence):
        return Reason(obstacle)
    if evidence.quantization not in (None, FP8, FP8_ROWWISE.quantization):
        return Reason(f"it needs FP8 or no quantization, and {evidence.quantization_text}")
    if evidence.quantization == FP8 and evidence.architecture == "RecurrentGemmaForCausalLM":
        return Reason("TensorRT-LLM does not fuse RecurrentGemma's MLP in FP8")
    if not _is_silu(evidence, sites.apart[0]):
        activation = evidence.model("hidden_act")
        if activation is None:
            causes = "hidden_act is not exactly gelu (Gemma 2's is gelu_pytorch_tanh), or --use_fused_mlp is off"
            return Reason(f"{causes}: without the configs it is not known which")
        if activation != "gelu":
            return Reason(f"it needs a hidden_act of exactly silu or gelu, and the model's is {activation}")
    if evidence.setting("use_fused_mlp"):
        return Reason(
            "--use_fused_mlp is on, but the pass replaces only TensorRT-LLM's own GatedMLP, in FP8 or unquantized"
        )
    return flag_off("use_fused_mlp")


def _find_swiglu(evidence: Evidence) -> Sites:
    apart = [*evidence.fused_gemms.get(GATE_UP, ()), *evidence.gemms_beside(_SEPARATE_PROJECTIONS)]
    return Sites(evidence.fused_gemms.get(SWIGLU_STEPS, ()), apart)


def _explain_swiglu(evidence: Evidence, sites: Sites) -> Reason:
    gemm = sites.apart[0]
    if obstacle := _model_obstacle(evidence):
        return Reason(obstacle)
    if leaf(gemm.module) not in ("fused_fc", "gate"):
        return Reason(
            "only FusedGatedMLP calls the plugin, and this model keeps gate and up in one layer of a plain MLP"
        )
    if not _is_silu(evidence, gemm):
        return Reason("the plugin has only SiLU, and the MLP's activation is another")
    if evidence.has_bias(gemm.module):
        return Reason("the plugin takes no bias, and the MLP has one")
    mlp = parent_of(gemm.module)
    adapted = (layer.module for layer in evidence.layers(OpKind.LORA))
    if any(is_within(module, mlp) and not module.startswith(f"{mlp}.proj") for module in adapted):
        return Reason("the plugin does not work with LoRA on the gate or up projection")
    flags: dict[str, Any] = {"gemm_swiglu_plugin": "fp8"}
    if leaf(gemm.module) == "gate":
        flags["use_fused_mlp"] = True
    return needing_fp8(evidence, flags, "It runs on Hopper GPUs (SM 90).")


def _find_moe(evidence: Evidence) -> Sites:
    plugins = evidence.layers(ExpertFields)
    done = {layer.module for layer in plugins}
    routers = [layer for layer in evidence.gemms if leaf(layer.module) == "router"]
    return Sites(plugins, [layer for layer in routers if parent_of(layer.module) not in done])


def _explain_moe(evidence: Evidence, sites: Sites) -> Reason:
    return Reason("--moe_plugin is off, so each expert is an MLP of its own", Change(moe_plugin="auto"))


RULES = (
    Rule("gate_up", "gate+up", "gate + up projections in one GEMM", _NO_GATE, _find_gate_up, _explain_gate_up),
    Rule("gemm_swiglu", "GEMM+SwiGLU", "gate + up + SwiGLU", _NO_GATE, _find_swiglu, _explain_swiglu),
    Rule(
        "moe", "MoE plugin", "routing + expert GEMMs + activation", "the model has no experts", _find_moe, _explain_moe
    ),
)
