"""The fusions of the PyTorch back end. Its models choose them in Python, so the recording shows each as it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites, split
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.rules import error_codes
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.modules import block_of, leaf
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import FieldError, OpKind, steps_of
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import NVFP4

_ENVIRONMENT = "env_overrides"
_LLAMA = "LlamaForCausalLM"
_SMALL_LLAMA = 4096  # modeling_llama.py
_BY_MODEL = "TensorRT-LLM's code for this architecture does not ask for it there"


def _reason(evidence: Evidence, text: str, changes: Mapping[str, Any], caveat: str = "") -> Reason:
    """A change is offered only where the checks find no new error in it."""
    deployment, change = _deployment(evidence), Change(changes)
    if error_codes(deployment.changed(change)) - error_codes(deployment):
        return Reason(text)
    return Reason(text, change, caveat)


def _deployment(evidence: Evidence) -> Serving:
    deployment = Serving.of(evidence.network)
    if deployment.unread:
        raise FieldError(f"the network's configuration cannot be read ({deployment.unread})")
    return deployment


def _does(step: str) -> Callable[[Layer], bool]:
    return lambda layer: step in steps_of(layer)


def _fed_by(evidence: Evidence, kind: OpKind, sources: Sequence[Layer]) -> list[Layer]:
    """The layers of a kind that work on what one of the sources gives."""
    names = {layer.name for layer in sources}
    return [x for x in evidence.layers(kind) if (source := evidence.source(x)) and source.name in names]


def _in_modules(evidence: Evidence, *names: str) -> list[Layer]:
    """One GEMM of each such module."""
    return list({x.module: x for x in evidence.layers(OpKind.GEMM) if leaf(x.module) in names}.values())


def _rope(evidence: Evidence) -> Sites:
    apart = [layer for layer in evidence.layers(OpKind.ROPE) if not _does("norm")(layer)]
    return Sites([layer for layer in evidence.layers(OpKind.ATTENTION) if _does("RoPE")(layer)], apart)


def _why_no_rope(evidence: Evidence, sites: Sites) -> Reason:
    if (backend := _deployment(evidence).options.attention_backend) != "TRTLLM":
        return _reason(evidence, f"attn_backend {backend} does not apply RoPE itself", {"attn_backend": "TRTLLM"})
    return Reason(_BY_MODEL)


def _qk_norm(evidence: Evidence) -> Sites:
    norms = {x.module: x for x in evidence.layers(OpKind.NORM) if leaf(x.module) in ("q_norm", "qk_norm")}
    return Sites([layer for layer in evidence.layers(OpKind.ROPE) if _does("norm")(layer)], list(norms.values()))


def _residual_norm(evidence: Evidence) -> Sites:
    added = _fed_by(evidence, OpKind.NORM, evidence.layers(OpKind.ELEMENTWISE))
    fused = [layer for layer in evidence.layers(OpKind.NORM, OpKind.ALL_REDUCE) if _does("residual")(layer)]
    return Sites(fused, [layer for layer in added if block_of(layer.module) and not _does("residual")(layer)])


def _reduce_fusion(evidence: Evidence) -> Sites:
    """The embedding's all-reduce has no residual to add."""
    sums = evidence.layers(OpKind.ALL_REDUCE)
    return split([layer for layer in sums if block_of(layer.module) or _does("norm")(layer)], _does("norm"))


def _why_no_reduce_fusion(evidence: Evidence, sites: Sites) -> Reason:
    deployment = _deployment(evidence)
    model, parallelism = deployment.model, deployment.parallelism
    environment = deployment.stated.get(_ENVIRONMENT)
    for name, value in environment.items() if isinstance(environment, dict) else ():
        if name.endswith("_EAGER_FUSION_DISABLED") and str(value) != "0":
            return _reason(evidence, f"{name} is set", {f"{_ENVIRONMENT}.{name}": "0"})
    if parallelism.enable_attention_dp:
        caveat = "Each rank then caches every request."
        return _reason(evidence, "attention DP turns it off", {"enable_attention_dp": False}, caveat)
    if not sites.apart:
        return Reason(
            "with tp_size 1 there is no all-reduce" if parallelism.tp_size == 1 else "no block has an all-reduce"
        )
    if model.architecture == _LLAMA and model.hidden_size <= _SMALL_LLAMA:
        return Reason(
            f"Llama leaves it off for accuracy up to hidden_size {_SMALL_LLAMA}, and this is {model.hidden_size}"
        )
    if parallelism.pp_size > 1 and (sites.fused or model.architecture.startswith("Llama4")):
        sizes = {"tp_size": parallelism.tp_size * parallelism.pp_size, "pp_size": 1}
        return _reason(evidence, "pipeline parallelism turns it off there", sizes)
    if sites.fused and model.picks_mlp_ranks and deployment.mlp_algo != NVFP4:
        return Reason("before a dense block's MLP, this architecture has it only with NVFP4")
    return Reason(_BY_MODEL)


def _quantizing(*kinds: OpKind) -> Callable[[Evidence], Sites]:
    """The layers of these kinds that quantize their result, and the quantizers that follow those that do not."""

    def find(evidence: Evidence) -> Sites:
        sites = split(evidence.layers(*kinds), lambda layer: "quantize" in fused_steps(evidence.facts, layer))
        return Sites(sites.fused, _fed_by(evidence, OpKind.QUANTIZE, sites.apart))

    return find


def _why_no_quantizing(*formats: str) -> Callable[[Evidence, Sites], Reason]:
    def explain(evidence: Evidence, sites: Sites) -> Reason:
        algo = _deployment(evidence).quantization.algo
        if algo not in formats:
            return Reason(f"its kernel writes only {' and '.join(formats)}, and the model is {algo or 'not quantized'}")
        return Reason(_BY_MODEL)

    return explain


def _why_no_norm_quantizing(evidence: Evidence, sites: Sites) -> Reason:
    reason, sums = _why_no_quantizing("FP8", NVFP4)(evidence, sites), _reduce_fusion(evidence)
    if reason.text != _BY_MODEL:
        return reason
    if sums.fused and not sums.apart:
        return Reason("no all-reduce comes before the first block's norm") if len(sites.apart) == 1 else reason
    return Reason(f"it comes with the all-reduce's fusion, and {_why_no_reduce_fusion(evidence, sums).text}")


def _why_no_attention_quantizing(evidence: Evidence, sites: Sites) -> Reason:
    """`get_quantize_output_dtype` in attention_backend/trtllm.py."""
    deployment = _deployment(evidence)
    if deployment.attention_algo == "FP8" and not (deployment.kv_cache_algo or deployment.model.latent):
        caveat = "The cache is then quantized too, which may cost accuracy."
        return _reason(evidence, "it needs an FP8 KV cache", {"kv_cache_config.dtype": "fp8"}, caveat)
    return _why_no_quantizing("FP8", NVFP4)(evidence, sites)


def _experts(evidence: Evidence) -> Sites:
    alone = {block_of(x.module): x for x in evidence.layers(OpKind.GEMM) if ".experts." in x.module}
    return Sites(list({x.module: x for x in evidence.layers(OpKind.EXPERTS)}.values()), list(alone.values()))


def _why_no_experts(evidence: Evidence, sites: Sites) -> Reason:
    backend = _deployment(evidence).expert_backend
    return _reason(evidence, f"the {backend} back end runs each expert alone", {"moe_config.backend": "AUTO"})


def _routing(evidence: Evidence) -> Sites:
    return split(list({x.module: x for x in evidence.layers(OpKind.EXPERTS)}.values()), _does("routing"))


def _why_no_routing(evidence: Evidence, sites: Sites) -> Reason:
    deployment, change = _deployment(evidence), Change({"moe_config.backend": "TRTLLM"})
    if deployment.expert_backend == "TRTLLM":
        return Reason("tokens are routed before they are sent to the experts' ranks")
    text = f"only the TRTLLM back end routes in its kernel, and {deployment.expert_backend} runs"
    if deployment.expert_algo not in deployment.release.expert_kernels["TRTLLM"]:
        return Reason(f"{text}. That one takes only block FP8 and FP4 experts")
    reason = _reason(evidence, text, change, "That back end is tuned for small batches.")
    if reason.change and deployment.changed(change).expert_backend == "TRTLLM":
        return reason
    return Reason(f"{text}. That one needs SM 100 or 103, and shards that it can take")


RULES = (
    Rule(
        "qkv",
        "QKV",
        "Q + K + V projections",
        "the model has no such projections",
        lambda evidence: Sites(
            _in_modules(evidence, "qkv_proj", "kv_a_proj_with_mqa"), _in_modules(evidence, "k_proj")
        ),
    ),
    Rule("rope", "RoPE+attention", "RoPE + KV cache + attention", "no RoPE stands alone", _rope, _why_no_rope),
    Rule(
        "qk_norm_rope",
        "QK norm+RoPE",
        "Q and K norm + RoPE",
        "Q and K have no norm",
        _qk_norm,
        lambda evidence, sites: Reason(_BY_MODEL),
    ),
    Rule(
        "gate_up",
        "gate+up",
        "gate + up projections",
        "the model has no dense gated MLP",
        lambda evidence: Sites(_in_modules(evidence, "gate_up_proj"), _in_modules(evidence, "gate_proj")),
    ),
    Rule(
        "residual_norm",
        "residual+norm",
        "residual + RMS norm",
        "no norm follows an addition",
        _residual_norm,
        lambda evidence, sites: Reason(_BY_MODEL),
    ),
    Rule(
        "reduce_fusion",
        "all-reduce+norm",
        "all-reduce + residual + RMS norm",
        "",
        _reduce_fusion,
        _why_no_reduce_fusion,
    ),
    Rule(
        "norm_quantize",
        "norm+quantize",
        "RMS norm + quantize",
        "no quantizer follows a norm",
        _quantizing(OpKind.NORM, OpKind.ALL_REDUCE),
        _why_no_norm_quantizing,
    ),
    Rule(
        "attention_quantize",
        "attention+quantize",
        "attention + quantize",
        "no quantizer follows attention",
        _quantizing(OpKind.ATTENTION),
        _why_no_attention_quantizing,
    ),
    Rule(
        "swiglu_quantize",
        "SwiGLU+quantize",
        "SwiGLU + quantize",
        "no quantizer follows an activation",
        _quantizing(OpKind.ACTIVATION),
        _why_no_quantizing("FP8"),
    ),
    Rule("moe", "expert kernel", "all of a rank's experts", "the model has no experts", _experts, _why_no_experts),
    Rule("routing", "routing+experts", "routing + experts", "the model has no experts", _routing, _why_no_routing),
)
