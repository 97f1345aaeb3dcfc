"""The modules that ModelOpt left unquantized, from the Hugging Face model's names to TensorRT-LLM's paths."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence

from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields
from trtllm_lens.errors import Unsupported

# A list replaces TensorRT-LLM's default one (quantization/quantize.py), so it has to repeat these.
_ALWAYS = ("*router", "*vocab_embedding", "*position_embedding", "*shared_expert_gate")
_HEAD = "*lm_head"
_MODELS = ("model", "language_model.model", "model.language_model")  # A multimodal model nests its language model.

Parts = Mapping[str, Sequence[str]]  # The Hugging Face modules that each of TensorRT-LLM's is made of.

_GATED = ("gate_proj", "up_proj", "down_proj")
_DENSE: Parts = {
    "attention.qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.dense": ("self_attn.o_proj",),
    "mlp.fc": ("mlp.gate_proj",),
    "mlp.gate": ("mlp.up_proj",),
    "mlp.proj": ("mlp.down_proj",),
}
_PHI3: Parts = {
    "attention.qkv": ("self_attn.qkv_proj",),
    "attention.dense": ("self_attn.o_proj",),
    "mlp.fc": ("mlp.gate_up_proj",),
    "mlp.proj": ("mlp.down_proj",),
}
_SHARED_EXPERT: Parts = {
    "mlp.shared_expert.fc": ("mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"),
    "mlp.shared_expert.proj": ("mlp.shared_expert.down_proj",),
}


def translated(hf: HuggingFaceFields, patterns: Sequence[str], pp_size: int) -> list[str] | None:
    """The `exclude_modules` that leaves the same layers unquantized. None where TensorRT-LLM's default does."""
    if not patterns:
        return None
    # A pattern covers the module that it names, and all within it.
    covered = re.compile("|".join(fnmatch.translate(form) for name in patterns for form in (name, f"{name}.*")))
    parts = _parts(hf)
    blocks = [_excluded(hf, covered, parts, block) for block in range(hf.integer("num_hidden_layers"))]
    has_plain_head = any(covered.match(name) for name in ("lm_head", "language_model.lm_head"))
    if has_plain_head and not any(blocks):
        return None
    if pp_size > 1 and len(set(blocks)) > 1:
        raise Unsupported(
            f"{hf.origin}: the model leaves other layers unquantized in some blocks than in the rest. TensorRT-LLM "
            "numbers the blocks of every pipeline stage from 0, so no exclude_modules can say that. Use pp_size 1."
        )
    paths = [f"transformer.layers.{block}.{module}" for block, modules in enumerate(blocks) for module in modules]
    return [*([_HEAD] if has_plain_head else []), *_ALWAYS, *paths]


def _parts(hf: HuggingFaceFields) -> Parts:
    if hf.family == "phi3":
        return _PHI3
    count = hf.integer("num_experts" if hf.family == "qwen" else "num_local_experts", 0, least=0)
    if not count:
        return _DENSE
    attention = {module: parts for module, parts in _DENSE.items() if module.startswith("attention")}
    ends = (0, count - 1)  # One plugin holds all experts, so the first and the last stand for the rest.
    if hf.family != "qwen":
        experts = [f"block_sparse_moe.experts.{expert}.{name}" for expert in ends for name in ("w1", "w2", "w3")]
        return {**attention, "mlp": experts}
    shared = _SHARED_EXPERT if hf.integer("shared_expert_intermediate_size", 0, least=0) else {}
    return {**attention, "mlp": [f"mlp.experts.{expert}.{name}" for expert in ends for name in _GATED], **shared}


def _excluded(hf: HuggingFaceFields, covered: re.Pattern[str], parts: Parts, block: int) -> tuple[str, ...]:
    modules = []
    for module, names in parts.items():
        plain = [name for name in names if any(covered.match(f"{model}.layers.{block}.{name}") for model in _MODELS)]
        if plain and len(plain) < len(names):
            other = next(name for name in names if name not in plain)
            raise Unsupported(
                f"{hf.origin}: block {block} leaves {plain[0]} unquantized but not {other}, and TensorRT-LLM holds "
                f"both in {module}. Quantize the model again with both or neither, or pass --quant_algo."
            )
        modules += [module] if plain else []
    return tuple(modules)
