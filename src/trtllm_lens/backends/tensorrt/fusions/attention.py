"""The fusions in and around attention (layers/attention.py, graph_rewriting.py, gptAttentionCommon.cpp)."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites, split, switched
from trtllm_lens.backends.tensorrt.fusions import flag_off, needing_fp8, with_fp4_gemm
from trtllm_lens.graph.fused import LATENT_QKV, QKV
from trtllm_lens.graph.modules import is_within, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.plugins.attention import (
    ENCODER_ATTENTION,
    RELATIVE_POSITIONS,
    AttentionFields,
    DecoderAttentionFields,
)
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import FP8, NVFP4

_NO_ATTENTION = "the model has no attention"
_SEPARATE_PROJECTIONS = (("q", "k"), ("q_proj", "k_proj"), ("query", "key"))


def _find_qkv(evidence: Evidence) -> Sites:
    fused = {layer.outputs: layer for steps in (QKV, LATENT_QKV) for layer in evidence.fused_gemms.get(steps, ())}
    # Whatever a model calls it, a GEMM that is the plugin's only source makes all three.
    for layer in evidence.layers(AttentionFields):
        source = evidence.source(layer)
        if source and operator_of(source).kind is OpKind.GEMM and not evidence.field(layer, "unfuse_qkv_gemm"):
            fused[source.outputs] = source
    return Sites(list(fused.values()), evidence.gemms_beside(_SEPARATE_PROJECTIONS))


def _explain_qkv(evidence: Evidence, sites: Sites) -> Reason:
    planned = evidence.build("auto_parallel_config", "world_size") not in (None, 1)
    if planned or any(evidence.field(layer, "unfuse_qkv_gemm") for layer in evidence.layers(DecoderAttentionFields)):
        return Reason("--auto_parallel splits the GEMM in three for its planner")
    return Reason("the model defines Q, K and V as three layers")


def _spelled_out(evidence: Evidence) -> list[Layer]:
    """The softmax of each attention that is made of native layers: a GEMM's scores, with no weights, in its module."""
    homes = {layer.module for layer in evidence.gemms if not layer.plugin}
    return [layer for layer in evidence.layers(OpKind.SOFTMAX) if layer.module in homes]


def _plugin_flag(evidence: Evidence) -> str:
    classes = set(evidence.network.modules.values())
    is_encoder = ENCODER_ATTENTION.name in classes  # The module's class has its plugin's name.
    return "bert_attention_plugin" if is_encoder else "gpt_attention_plugin"


def _without_plugin(evidence: Evidence, name: str) -> Reason:
    plugin = _plugin_flag(evidence)
    return Reason(f"it is part of the attention plugin, and --{plugin} is off", Change({plugin: "auto", name: True}))


def _fmha_obstacle(evidence: Evidence, layer: Layer) -> str | None:
    """Why the plugin falls back to separate kernels, whatever its `context_fmha_type` says."""
    if evidence.field(layer, "type_id") == "float32":
        return "the plugin has no fused kernel for float32"
    if evidence.field(layer, "position_embedding_type") == RELATIVE_POSITIONS or evidence.field(
        layer, "do_relative_attention"
    ):
        return "the plugin has no fused kernel for a relative position bias"
    if evidence.field(layer, "do_cross_attention") and not evidence.field(layer, "paged_kv_cache"):
        return "the plugin has no fused kernel for cross attention on a continuous KV cache"
    return None


def _find_fmha(evidence: Evidence) -> Sites:
    sites = split(
        evidence.layers(AttentionFields),
        lambda layer: evidence.field(layer, "context_fmha_type") and not _fmha_obstacle(evidence, layer),
    )
    return Sites(sites.fused, [*sites.apart, *_spelled_out(evidence)])


def _explain_fmha(evidence: Evidence, sites: Sites) -> Reason:
    layer = sites.apart[0]
    if not layer.plugin:
        return _without_plugin(evidence, "context_fmha")
    obstacle = _fmha_obstacle(evidence, layer)
    return Reason(obstacle) if obstacle else flag_off("context_fmha")


def _find_fp8_fmha(evidence: Evidence) -> Sites:
    sites = switched(evidence, evidence.layers(DecoderAttentionFields), "use_fp8_context_fmha")
    return Sites(sites.fused, [*sites.apart, *_spelled_out(evidence)])


def _explain_fp8_fmha(evidence: Evidence, sites: Sites) -> Reason:
    layer = sites.apart[0]
    if obstacle := _fmha_obstacle(evidence, layer):
        return Reason(f"it needs context FMHA, and {obstacle}")
    flags: dict[str, Any] = {"use_fp8_context_fmha": True}
    if not layer.plugin:
        flags["gpt_attention_plugin"] = "auto"
    if not evidence.field(layer, "context_fmha_type"):
        flags["context_fmha"] = True
    if not evidence.release.settles_context_fmha:
        return needing_fp8(evidence, flags, "It runs on Ada and Hopper GPUs (SM 89 and 90).")
    caveat, text = "It runs on SM 89 and later.", "--use_fp8_context_fmha is off"
    # Turning context FMHA on brings the paged kind back too, which is the default.
    is_paged = "context_fmha" in flags or evidence.field(layer, "use_paged_context_fmha")
    if is_paged and evidence.field(layer, "kv_dtype") != "fp8":
        flags["use_paged_context_fmha"] = False
        caveat += " An FP8 KV cache would bring it too, and keep paged context FMHA."
        text = "with paged context FMHA it needs an FP8 KV cache"
    if evidence.quantization in (FP8, NVFP4, "W4A8_AWQ"):
        return Reason(text, Change(flags), caveat)
    return Reason(
        f"it needs FP8, NVFP4 or W4A8_AWQ, and {evidence.quantization_text}", Change(quant_algo=FP8, **flags), caveat
    )


def _find_fp4_output(evidence: Evidence) -> Sites:
    sites = split(evidence.layers(DecoderAttentionFields), lambda layer: evidence.field(layer, "fuse_fp4_quant"))
    return sites if sites.fused or evidence.quantization == NVFP4 else Sites()


def _explain_fp4_output(evidence: Evidence, sites: Sites) -> Reason:
    if sites.fused:
        return Reason("the other attentions' output projections are left out of the quantization")
    flags = with_fp4_gemm(evidence, fuse_fp4_quant=True)
    if not evidence.field(sites.apart[0], "use_fp8_context_fmha"):
        first = _explain_fp8_fmha(evidence, sites)
        change = flags.then(first.change) if first.change else Change()
        return Reason("it needs FP8 context FMHA, which is not applied", change, first.caveat)
    return Reason("--fuse_fp4_quant is off", flags)


def _find_bias(evidence: Evidence) -> Sites:
    fused = [layer for layer in evidence.layers(DecoderAttentionFields) if evidence.field(layer, "qkv_bias_enabled")]
    done = {layer.module for layer in fused}
    biased = [layer for layer in evidence.fused_gemms.get(QKV, ()) if evidence.has_bias(layer.module)]
    return Sites(fused, [layer for layer in biased if parent_of(layer.module) not in done])


def _explain_bias(evidence: Evidence, sites: Sites) -> Reason:
    projection = sites.apart[0].module
    plugins = evidence.layers(DecoderAttentionFields)
    plugin = next((layer for layer in plugins if is_within(layer.module, parent_of(projection))), None)
    if plugin is None:
        return Reason("only the decoder's attention plugin takes a bias, and it is not used here")
    last = evidence.source(plugin)
    if last and operator_of(last).kind is OpKind.GEMM:
        return Reason("the quantized GEMM adds the bias itself")
    bias = last and evidence.source(last, 1)
    is_constant = bias and operator_of(bias).kind in (OpKind.CONSTANT, OpKind.CAST)
    if not (last and bias and last.module == bias.module == projection and is_constant):
        return Reason("the bias must be a constant and the last step before the plugin, and here it is not")
    if not evidence.field(plugin, "use_cache"):
        return Reason("the rewrite matches only a continuous KV cache, and the cache is disabled")
    if not evidence.field(plugin, "paged_kv_cache"):
        return Reason("the rewrite needs the plugin to be the only reader of the sum")
    flags: dict[str, Any] = {"kv_cache_type": "CONTINUOUS"}
    if evidence.field(plugin, "use_paged_context_fmha"):
        flags["use_paged_context_fmha"] = False
    caveat = "That gives up the paged cache, which in-flight batching needs."
    return Reason("the rewrite matches only a continuous KV cache, and this one is paged", Change(flags), caveat)


RULES = (
    Rule("qkv", "QKV", "Q + K + V projections in one GEMM", _NO_ATTENTION, _find_qkv, _explain_qkv),
    Rule(
        "attention",
        "attention plugin",
        "position embedding + KV cache + attention",
        _NO_ATTENTION,
        lambda evidence: Sites(evidence.layers(AttentionFields), _spelled_out(evidence)),
        lambda evidence, _: flag_off(_plugin_flag(evidence), "auto"),
    ),
    Rule(
        "context_fmha", "context FMHA", "Q·K + softmax + ·V over the prompt", _NO_ATTENTION, _find_fmha, _explain_fmha
    ),
    Rule(
        "fp8_context_fmha",
        "FP8 context FMHA",
        "attention in FP8 + quantize",
        "the model has no decoder attention",
        _find_fp8_fmha,
        _explain_fp8_fmha,
    ),
    Rule(
        "attention_fp4",
        "attention+NVFP4",
        "attention + quantize to NVFP4",
        "the model has no attention plugin that feeds an NVFP4 GEMM",
        _find_fp4_output,
        _explain_fp4_output,
        setting="fuse_fp4_quant",
    ),
    Rule("qkv_bias", "QKV bias", "QKV bias + attention", "the model has no QKV bias", _find_bias, _explain_bias),
)
