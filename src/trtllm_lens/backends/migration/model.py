"""The model that a converted checkpoint came from, and the quantized format in which the server loads it."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.huggingface.classes import MODEL_CLASSES, ModelClass
from trtllm_lens.spec.quantization import BLOCK_FP8, FP8, NVFP4, ROWWISE

# Those that Model Optimizer exports, and that `get_quant_method` in _torch/modules/linear.py has a method for.
_EXPORTED = (FP8, ROWWISE, BLOCK_FP8, NVFP4, "W4A16_AWQ", "W4A8_AWQ", "MIXED_PRECISION")
# A converted checkpoint's fields that a Hugging Face config has too, with their names there.
_FIELDS = {
    **{name: name for name in ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")},
    **{name: name for name in ("num_attention_heads", "num_key_value_heads", "max_position_embeddings")},
    **{name: name for name in ("tie_word_embeddings", "sliding_window", "query_pre_attn_scalar", "mlp_bias")},
    **{name: name for name in ("moe_intermediate_size", "mlp_only_layers", "decoder_sparse_step")},
    "dtype": "torch_dtype",
    "head_size": "head_dim",
    "attn_bias": "attention_bias",
    "rotary_base": "rope_theta",
    "rotary_scaling": "rope_scaling",
    "moe_shared_expert_intermediate_size": "shared_expert_intermediate_size",
}


def export_formats(algo: str) -> list[str]:
    """The exports that could take an algorithm's place, nearest first: its own, then one with as many bits."""
    if algo in _EXPORTED:
        nearest = algo
    elif algo.startswith("NVFP4"):
        nearest = NVFP4
    else:
        nearest = "W4A8_AWQ" if algo.startswith("W4A8") else "W4A16_AWQ" if algo.startswith("W4") else FP8
    return list(dict.fromkeys([nearest, FP8, "W4A16_AWQ"])) if algo else []


def stand_in_config(build: Build) -> dict[str, Any]:
    """A Hugging Face config with the checkpoint's sizes. It lacks a `model_type` where the family is not known."""
    converted, family = build.model_config, _family(build)
    config = {new: converted[old] for old, new in _FIELDS.items() if converted.get(old) is not None}
    config["pad_token_id"] = None  # A family's default may lie beyond this vocabulary.
    if experts := build.model.experts:
        name = "num_experts" if family and "num_experts" in family.defaults else "num_local_experts"
        config |= {name: experts, "num_experts_per_tok": (converted.get("moe") or {}).get("top_k")}
    if family is None:
        return {"architectures": [build.model.architecture], **config}
    return {"architectures": [family.architecture], "model_type": family.model_type, **config}


def _family(build: Build) -> ModelClass | None:
    """A converter may name only its own class, which serves several families, and then say which it is in a field."""
    architecture, config = build.model.architecture, build.model_config
    model_type = config.get("qwen_type") or config.get("gpt_variant")
    if architecture in ("LlamaForCausalLM", "MistralForCausalLM") and build.model.experts:
        model_type = "mixtral"
    by_type = [family for family in MODEL_CLASSES if family.model_type == model_type]
    by_name = [family for family in MODEL_CLASSES if family.architecture == architecture]
    return next(iter(by_type or by_name), None)
