"""The config by which `transformers` defines a deployment's draft model, which it has no class for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.pytorch.speculation import flat_config
from trtllm_lens.spec.model import ModelSpec

# The fields that list what each block is, and those by which a config gives MTP several blocks of other kinds.
_FOR_EACH_BLOCK = re.compile(r".*_(types?|ratios|pattern|freq)")
_OWN_KINDS = ("hybrid_override_pattern", "layers_block_type", "layer_types")
# Where blocks differ, MTP's has full attention, an indexer of its own, and experts with a learned router.
_LIKELIEST_KINDS = ("full_attention", "full", "sparse", "moe")
_ONLY_BLOCK: dict[str, Any] = {
    "first_k_dense_replace": 0,
    "num_hash_layers": 0,
    "mlp_only_layers": [],
    "decoder_sparse_step": 1,
}


def mtp_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The model itself, with MTP's block as its only one."""
    if isinstance(config.get("text_config"), Mapping):
        return {**config, "text_config": mtp_config(config["text_config"])}
    if own := {name: config[f"mtp_{name}"] for name in _OWN_KINDS if config.get(f"mtp_{name}")}:
        others = {name: value for name, value in config.items() if name not in _OWN_KINDS}
        return {**others, **own, "num_hidden_layers": len(next(iter(own.values())))}
    blocks = ModelSpec.read(config).blocks
    listed = {
        name: [_kind_of_mtp(value, blocks)]
        for name, value in config.items()
        if _FOR_EACH_BLOCK.fullmatch(name) and isinstance(value, list) and len(value) >= blocks > 0
    }
    settled = {name: value for name, value in _ONLY_BLOCK.items() if name in config}
    if "linear_num_key_heads" in config:  # Unless it is told, transformers starts such a model with a recurrence.
        settled["layer_types"] = ["full_attention"]
    return {**config, **listed, **settled, "num_hidden_layers": 1}


def _kind_of_mtp(kinds: list[Any], blocks: int) -> Any:
    if len(kinds) > blocks:
        return kinds[blocks]
    return next((kind for kind in _LIKELIEST_KINDS if kind in kinds), kinds[-1])


def eagle3_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Whatever its config calls it, it has Llama's blocks, or with latent attention DeepSeek's dense ones."""
    sizes = flat_config(config) | {"tie_word_embeddings": False}
    blocks = ModelSpec.read(sizes).blocks or 1
    if sizes.get("model_type") == "llama4_text":
        sizes["intermediate_size"] = sizes.get("intermediate_size_mlp")
    if sizes.get("kv_lora_rank"):
        sizes |= {"model_type": "deepseek_v3", "first_k_dense_replace": blocks}
    else:
        sizes |= {"model_type": "llama"}
    return sizes | {"architectures": None, "num_hidden_layers": blocks}
