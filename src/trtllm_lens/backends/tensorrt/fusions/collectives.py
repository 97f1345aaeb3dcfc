"""The fusions into the all-reduce (`build` in builder.py, models/llama/model.py, models/gemma/model.py)."""

from __future__ import annotations

from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites, switched
from trtllm_lens.backends.tensorrt.config.resolve import reduce_fusion_obstacle
from trtllm_lens.backends.tensorrt.fusions import flag_off, with_fp4_gemm
from trtllm_lens.graph.modules import is_within, leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.ops import OpKind
from trtllm_lens.ops.plugins.collectives import GEMM_ALL_REDUCE, AllReduceFields
from trtllm_lens.releases import FIRST_RELEASE
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import FP8, NVFP4

_LLAMA = FIRST_RELEASE.reduce_fusion_architectures[0]
_IN_THE_GEMMS = Reason("--gemm_allreduce_plugin has fused the all-reduces into the GEMMs before them")


def _all_reduces(evidence: Evidence) -> list[Layer]:
    """Those of the blocks. No residual or norm follows a sharded embedding's."""
    return [layer for layer in evidence.layers(AllReduceFields) if "embedding" not in leaf(layer.module)]


def _find_reduce(evidence: Evidence) -> Sites:
    return switched(evidence, _all_reduces(evidence), "fusion_op")


def _find_user_buffer(evidence: Evidence) -> Sites:
    return switched(evidence, _all_reduces(evidence), "uses_user_buffer")


def _layout_obstacles(evidence: Evidence) -> list[str]:
    layouts = ((evidence.tp_size, 1), (2, evidence.pp_size))
    found = (reduce_fusion_obstacle(_LLAMA, *layout, evidence.release) for layout in layouts)
    return [obstacle for obstacle in found if obstacle]


def _layout_needed(evidence: Evidence) -> Change:
    """At least as many GPUs as now, so that the model still fits, and a power of two, as head counts mostly are."""
    gpus = max(2, evidence.tp_size * evidence.pp_size)
    return Change(tp_size=1 << (gpus - 1).bit_length(), pp_size=1) if _layout_obstacles(evidence) else Change()


def _explain_reduce(evidence: Evidence, sites: Sites) -> Reason:
    if sites.fused:
        return Reason("the last block's MLP has no next block whose norm it could take")
    obstacles = _layout_obstacles(evidence)
    if unsupported := reduce_fusion_obstacle(evidence.architecture, 2, 1, evidence.release):
        return Reason("; ".join([*obstacles, unsupported]))
    if evidence.layers(GEMM_ALL_REDUCE):
        return _IN_THE_GEMMS
    if evidence.setting("norm_quant_fusion"):
        return Reason("--norm_quant_fusion takes the norms, and the two do not work together")
    return Reason(
        "; ".join(obstacles) or "--reduce_fusion is off", _layout_needed(evidence).then({"reduce_fusion": True})
    )


def _explain_user_buffer(evidence: Evidence, sites: Sites) -> Reason:
    if evidence.architecture != _LLAMA:
        return Reason(f"TensorRT-LLM has it for Llama, not for {evidence.architecture}")
    if evidence.layers(GEMM_ALL_REDUCE):
        return _IN_THE_GEMMS
    obstacles = _layout_obstacles(evidence)
    change = _layout_needed(evidence)
    if evidence.quantization not in (FP8, NVFP4):
        change = change.then({"quant_algo": FP8})
        obstacles.append(f"it needs per-tensor FP8, and {evidence.quantization_text}")
    flags = with_fp4_gemm(evidence, reduce_fusion=True, user_buffer=True)
    return Reason("; ".join(obstacles) or "--user_buffer is off", change.then(flags))


def _find_gemm_all_reduce(evidence: Evidence) -> Sites:
    homes = {layer.module for layer in evidence.gemms}
    return Sites(evidence.layers(GEMM_ALL_REDUCE), [layer for layer in _all_reduces(evidence) if layer.module in homes])


def _explain_gemm_all_reduce(evidence: Evidence, sites: Sites) -> Reason:
    layer = sites.apart[0]
    dtype = evidence.field(layer, "type_id")
    if sites.fused or evidence.quantization not in (None, FP8, NVFP4):
        return Reason(f"it needs layers in FP8, in NVFP4 or unquantized, and {evidence.quantization_text}")
    if dtype not in ("float16", "bfloat16"):
        return Reason(f"the plugin sums in float16 or bfloat16, and the model is {dtype}")
    if evidence.field(layer, "fusion_op"):
        return Reason("--reduce_fusion has fused the all-reduces with the norms after them")
    if any(is_within(lora.module, parent_of(layer.module)) for lora in evidence.layers(OpKind.LORA)):
        return Reason("the plugin does not work with LoRA")
    return flag_off("gemm_allreduce_plugin", dtype, "It runs on SM 90, 100 and 103, over an NVSwitch.")


# With one rank there is no all-reduce to find, and yet the model could have the fusion: the first two always explain.
RULES = (
    Rule("reduce_fusion", "all-reduce+norm", "all-reduce + residual + norm", "", _find_reduce, _explain_reduce),
    Rule(
        "user_buffer",
        "user buffer",
        "all-reduce + residual + norm + quantize, with no copy",
        "",
        _find_user_buffer,
        _explain_user_buffer,
    ),
    Rule(
        "gemm_allreduce",
        "GEMM+all-reduce",
        "GEMM + all-reduce",
        "no all-reduce follows a GEMM",
        _find_gemm_all_reduce,
        _explain_gemm_all_reduce,
        setting="gemm_allreduce_plugin",
    ),
)
