"""The fusions of quantization into its neighbours (quantization/layers.py, quantization/quantize.py)."""

from __future__ import annotations

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites
from trtllm_lens.backends.tensorrt.fusions import with_fp4_gemm
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.plugins.quantizers import NormFields, ResidualNormFields
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import FP8, NVFP4

_UNQUANTIZED = "the model is not quantized"
_LEFT_TO_TENSORRT = "TensorRT may still merge them: see --kernels"


def _find_gemm(evidence: Evidence) -> Sites:
    def reads_dequantized(layer: Layer) -> bool:
        source = evidence.source(layer, 1)
        if source and operator_of(source).kind is OpKind.CAST:
            source = evidence.source(source)
        return source is not None and operator_of(source).kind is OpKind.DEQUANTIZE

    def dequantizes(layer: Layer) -> bool:
        return bool(operator_of(layer).dequantizes or evidence.field(layer, "reads_quantized"))

    fused = list(filter(dequantizes, evidence.gemms))
    return Sites(fused, list(filter(reads_dequantized, evidence.gemms)) if evidence.layers(OpKind.DEQUANTIZE) else ())


def _explain_gemm(evidence: Evidence, sites: Sites) -> Reason:
    if evidence.quantization in (FP8, NVFP4):
        word = evidence.quantization.lower()
        text = f"--gemm_plugin is not {word}, so dequantize and GEMM are separate layers. {_LEFT_TO_TENSORRT}"
        return Reason(text, Change(gemm_plugin=word))
    return Reason(f"the checkpoint's config asks for native layers, not for a quantization plugin. {_LEFT_TO_TENSORRT}")


def _find_norm(evidence: Evidence) -> Sites:
    def follows_norm(layer: Layer) -> bool:
        source = evidence.source(layer)
        return source is not None and evidence.network.modules.get(source.module, "").endswith("Norm")

    quantizers = evidence.layers(OpKind.QUANTIZE)
    by_norm = {layer.inputs[0]: layer for layer in quantizers if follows_norm(layer)}
    fused = [layer for layer in evidence.layers(ResidualNormFields) if evidence.field(layer, "need_quantize")]
    return Sites([*evidence.layers(NormFields), *fused], list(by_norm.values()))


def _explain_norm(evidence: Evidence, sites: Sites) -> Reason:
    has_flag = evidence.release.has_setting("norm_quant_fusion")
    if has_flag and evidence.quantization == NVFP4:
        return _explain_fp4_norm(evidence, sites)
    if sites.fused:
        return Reason("the other norms are left out of the quantization")
    plugins = f"only SmoothQuant with its plugins, row-wise FP8{', NVFP4' * has_flag} and QServe have it"
    return Reason(f"{plugins}, and {evidence.quantization_text}. {_LEFT_TO_TENSORRT}")


def _explain_fp4_norm(evidence: Evidence, sites: Sites) -> Reason:
    if sites.fused:
        return Reason("the plugin adds a residual too, and none comes before a stage's first norm")
    if evidence.architecture != "LlamaForCausalLM":
        return Reason(f"with NVFP4, TensorRT-LLM has it for Llama, not for {evidence.architecture}")
    if evidence.setting("reduce_fusion"):
        return Reason("--reduce_fusion takes the norms, and turns --norm_quant_fusion off")
    return Reason("--norm_quant_fusion is off", with_fp4_gemm(evidence, norm_quant_fusion=True))


RULES = (
    Rule("quantized_gemm", "dequantize+GEMM", "dequantize + GEMM", _UNQUANTIZED, _find_gemm, _explain_gemm),
    Rule(
        "norm_quantize",
        "norm+quantize",
        "norm + quantize",
        "no layer quantizes a norm's output",
        _find_norm,
        _explain_norm,
    ),
)
