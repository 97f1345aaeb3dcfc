"""The plugin calls that a configuration leads to, at its own widths: before padding, and with no network."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.backends.tensorrt.deployment import Build, Flags
from trtllm_lens.dtypes import TYPE_IDS
from trtllm_lens.ops import Operator
from trtllm_lens.ops.fields import FP8_KV_CACHE, FP8_QDQ, INT4_WEIGHTS, INT8_KV_CACHE, INT8_WEIGHTS, NVFP4
from trtllm_lens.ops.plugins import gemms
from trtllm_lens.ops.plugins.attention import DECODER_ATTENTION, RELATIVE_POSITIONS

BLOCK = "transformer.layers.*"

_KV_BITS = {"INT8": INT8_KV_CACHE, "FP8": FP8_KV_CACHE}
_ALGO_BITS = {
    **dict.fromkeys(("W4A16", "W4A16_AWQ", "W4A8_AWQ", "W4A16_GPTQ"), INT4_WEIGHTS),
    **dict.fromkeys(("FP8", "MIXED_PRECISION"), FP8_QDQ),
    "W8A16": INT8_WEIGHTS,
    "NVFP4": NVFP4,
}
_NEVER_QUANTIZED = ("*lm_head",)


class Width(NamedTuple):
    """A size in the config, the ranks that split it, and the linear layer that reads or writes a shard of it."""

    module: str
    name: str
    size: int
    ranks: int
    ranks_name: str = "tp_size"

    def __str__(self) -> str:
        whole = f"{self.name} {self.size}"
        return whole if self.ranks == 1 else f"{whole} over {self.ranks_name} {self.ranks}"


def mlp_widths(build: Build) -> Iterator[Width]:
    """The inner widths of a block's MLP: the experts' first, if it has them."""
    model, checkpoint = build.model, build.checkpoint
    tp_size, size = build.parallelism.tp_size, checkpoint.intermediate_size
    if model.experts:
        name = "moe_intermediate_size" if checkpoint.moe_intermediate_size else "intermediate_size"
        split, shared_out = build.parallelism.expert_split
        ranks_name = "moe_tp_size" if shared_out > 1 else "tp_size"
        yield Width(f"{BLOCK}.mlp", name, checkpoint.moe_intermediate_size or size, split, ranks_name)
        if shared := model.shared_width:
            yield Width(f"{BLOCK}.mlp.shared_expert.proj", "moe_shared_expert_intermediate_size", shared, tp_size)
    elif checkpoint.qwen_type == "qwen":
        yield Width(f"{BLOCK}.mlp.proj", "half of intermediate_size,", size // 2, tp_size)
    else:
        yield Width(f"{BLOCK}.mlp.proj", "intermediate_size", size, tp_size)


def predict_products(build: Build) -> Iterator[Call]:
    """A call for each width that a quantized or an expert kernel meets."""
    model = build.model
    kernel = _kernel(build)
    for width in _widths(build):
        if not width.size or width.size % width.ranks:
            continue
        shard = width.size // width.ranks
        quantized = _is_quantized(build, width.module)
        if width.module == f"{BLOCK}.mlp":
            algo = build.quantization.algo if quantized else ""
            dtype = "fp8" if algo == "FP8" else model.dtype
            fields = {
                "type_id": TYPE_IDS.get(dtype),
                "quant_mode": _ALGO_BITS.get(algo, 0),
                "expert_inter_size": shard,
                "group_size": build.quantization.group_size if algo.endswith(("_AWQ", "_GPTQ")) else None,
            }
            yield _call(build, gemms.EXPERTS, width.module, fields, dtype, origin=str(width))
        elif kernel and quantized:
            operator, fields, dtype = kernel
            reads = width.module.endswith(("proj", "dense"))
            side = {"input_width" if reads else "output_width": shard}
            yield _call(build, operator, width.module, fields, dtype, origin=str(width), **side)


def predict_plugins(build: Build) -> Iterator[Call]:
    """The calls that the build's flags decide."""
    model = build.model
    flags = build.flags
    if not flags or not build.family:
        return
    if flags.gpt_attention_plugin:
        yield _call(build, DECODER_ATTENTION, f"{BLOCK}.attention", _attention_fields(build, flags), model.dtype)
    for operator, module in ((gemms.GEMM, "lm_head"), (gemms.LORA, BLOCK)):
        if (setting := getattr(flags, operator.flag)) and setting != "nvfp4":
            yield _call(build, operator, module, {"type_id": _type_id(build, setting), "use_fp8": 0}, model.dtype)
    if flags.gemm_swiglu_plugin:
        yield _call(build, gemms.SWIGLU, f"{BLOCK}.mlp", {}, "fp8")


def _call(build: Build, operator: Operator, module: str, fields: dict[str, Any], dtype: str, **rest: Any) -> Call:
    return Call(operator, module, operator.fields(fields, build.release), dtype, **rest)


def _widths(build: Build) -> Iterator[Width]:
    model = build.model
    tp_size = build.parallelism.tp_size
    yield from mlp_widths(build)
    if not build.family:
        return
    heads, kv_heads = model.heads, max(model.kv_heads, tp_size)
    if heads % tp_size == 0 and kv_heads % tp_size == 0:
        yield Width(f"{BLOCK}.attention.dense", "the attention width", heads * model.head_size, tp_size)
        yield Width(f"{BLOCK}.attention.qkv", "the QKV width", (heads + 2 * kv_heads) * model.head_size, tp_size)
    if heads * model.head_size != model.hidden_size and _is_weight_only(build):
        # The weight-only layers pad this side too as if it were split, and nothing takes the padding off.
        yield Width(f"{BLOCK}.attention.dense", "hidden_size", model.hidden_size, tp_size)
    yield Width("lm_head", "vocab_size", -(-model.vocab_size // tp_size) * tp_size, tp_size)


def _is_weight_only(build: Build) -> bool:
    algo = build.quantization.algo
    return algo in ("W8A16", "W4A16") or algo.endswith(("_AWQ", "_GPTQ"))


def _is_quantized(build: Build, module: str) -> bool:
    model = build.model
    if module == "lm_head" and not _is_weight_only(build):
        return False
    excluded = build.quantization.excluded or _NEVER_QUANTIZED
    names = (module.replace("*", str(block)) for block in range(model.blocks))
    return any(not any(fnmatchcase(name, pattern) for pattern in excluded) for name in names)


def _kernel(build: Build) -> tuple[Operator, dict[str, Any], str] | None:
    """The plugin that a quantized linear layer becomes, its fields, and the type that it reads."""
    model, checkpoint = build.model, build.checkpoint
    algo, type_id = build.quantization.algo, _type_id(build, "auto")
    if _is_weight_only(build) and checkpoint.disable_weight_only_quant_plugin:
        return None
    if algo in ("W8A16", "W4A16"):
        return gemms.PER_CHANNEL, {"type_id": type_id, "weight_type_id": 1 if algo == "W8A16" else 2}, model.dtype
    if _is_weight_only(build):
        bits = gemms.FP8_ACTIVATIONS * (algo == "W4A8_AWQ") | gemms.GROUPED_INT8 * (algo == "W8A16_GPTQ")
        fields = {"type_id": type_id, "quant_algo": bits, "group_size": build.quantization.group_size}
        return gemms.GROUPWISE, fields, model.dtype
    if algo == "FP8_PER_CHANNEL_PER_TOKEN":
        return gemms.FP8_ROWWISE, {}, "fp8"
    if algo == "NVFP4":
        return gemms.FP4_GEMM, {}, "fp4"
    if algo == "FP8":
        return gemms.GEMM, {"use_fp8": 1}, "fp8"
    return (gemms.SMOOTH_QUANT, {}, "int8") if algo.startswith("W8A8_SQ") and algo.endswith("_PLUGIN") else None


def _attention_fields(build: Build, flags: Flags) -> dict[str, Any]:
    model, checkpoint = build.model, build.checkpoint
    algo, kv_type = build.quantization.algo, build.quantization.kv_cache_algo
    positions = checkpoint.position_embedding_type
    paged_fmha, fp8_fmha = _context_fmha(build, flags)
    return {
        "type_id": _type_id(build, flags.gpt_attention_plugin),
        "num_heads": model.heads,
        "num_kv_heads": model.kv_heads,
        "head_size": model.head_size,
        "rotary_embedding_dim": checkpoint.rotary_embedding_dim if "rope" in positions else 0,
        "position_embedding_type": RELATIVE_POSITIONS if positions == "relative" else 0,
        "attn_logit_softcapping_scale": checkpoint.attn_logit_softcapping,
        "context_fmha_type": flags.context_fmha,
        "use_paged_context_fmha": paged_fmha,
        "use_fp8_context_fmha": fp8_fmha,
        "kv_cache_quant_mode": _KV_BITS.get(kv_type, 0) | _ALGO_BITS.get(algo, 0),
        "paged_kv_cache": flags.is_paged,
        "tokens_per_block": flags.tokens_per_block,
        "pos_shift_enabled": flags.streamingllm,
    }


def _context_fmha(build: Build, flags: Flags) -> tuple[bool, bool]:
    """Whether it is paged, and whether it is in FP8, once the build has turned off what cannot work."""
    paged, fp8 = flags.use_paged_context_fmha, flags.use_fp8_context_fmha
    if not build.release.settles_context_fmha:
        return paged, fp8
    kv_type = build.quantization.kv_cache_algo
    takes_fp8 = flags.context_fmha and build.quantization.algo in build.release.kernels.fp8_fmha_algos
    fp8 = takes_fp8 and (kv_type == "FP8" if paged else fp8)
    return paged and flags.context_fmha and (not kv_type or fp8), fp8


def _type_id(build: Build, setting: str) -> int:
    model = build.model
    return TYPE_IDS.get(model.dtype if setting in ("auto", "fp8") else setting, -1)
