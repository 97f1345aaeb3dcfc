"""The sizes of a model that decide whether it can be sharded and served, whatever its architecture.

A size that the config does not give under a name known here is 0, and the rules on it do not run.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from trtllm_lens.spec.validation import MAX_DIMENSION, MAX_LAYERS, field_error

_UNSCALED_ROPE = ("su", "longrope", "llama3", "yarn")
_EXPERT_COUNTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
# The spellings of each of a `Recurrence`'s sizes.
_RECURRENT_SIZES = (
    ("mamba_num_heads", "mamba_n_heads", "linear_num_value_heads"),
    ("mamba_head_dim", "mamba_d_head", "linear_value_head_dim"),
    ("ssm_state_size", "mamba_d_state", "linear_key_head_dim"),
    ("n_groups", "mamba_n_groups", "linear_num_key_heads"),
    ("conv_kernel", "mamba_d_conv", "linear_conv_kernel_dim"),
)


class Recurrence(Struct, frozen=True):
    """The `blocks` that keep a state for each request: Mamba's and the gated delta rule's."""

    blocks: tuple[int, ...]
    heads: int
    head_size: int
    state_size: int
    groups: int
    kernel: int

    @property
    def conv_width(self) -> int:
        return self.heads * self.head_size + 2 * self.groups * self.state_size


class ModelSpec(Struct, frozen=True, kw_only=True):
    """`latent` is the rank and the RoPE width of latent attention. `longest` is the most tokens in a sequence."""

    architecture: str = ""
    dtype: str = ""
    blocks: int = 0
    hidden_size: int = 0
    vocab_size: int = 0
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    widest_head: int = 0  # Some blocks may have wider heads than the rest.
    latent: tuple[int, int] | None = None
    mlp_width: int = 0
    experts: int = 0
    top_k: int = 0
    expert_width: int = 0
    shared_width: int = 0
    recurrence: Recurrence | None = None
    has_sparse_attention: bool = False  # An indexer chooses the tokens that each token attends to.
    has_gated_attention: bool = False
    longest: int = 0

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> ModelSpec:
        """`config` is a Hugging Face model's, a converted checkpoint's, or a network's `model_config`."""
        text = {**text_config(config), **_mapping(config, "moe")}
        heads, hidden = _size(text, "num_attention_heads", "n_head"), _size(text, "hidden_size", "n_embd")
        kinds, names = text.get("layers_block_type"), config.get("architectures")
        blocks = _size(config, "num_hidden_layers") or _size(text, "num_hidden_layers", "n_layer")
        blocks = min(blocks or (len(kinds) if isinstance(kinds, list) else 0), MAX_LAYERS)
        experts = _size(text, *_EXPERT_COUNTS)
        latent = _size(text, "kv_lora_rank"), _size(text, "qk_rope_head_dim")
        head_size = _size(text, "head_dim", "head_size") or hidden // max(heads, 1)
        return cls(
            architecture=str(names[0] if isinstance(names, list) and names else config.get("architecture", "")),
            dtype=str(config.get("dtype") or text.get("dtype") or text.get("torch_dtype") or ""),
            blocks=blocks,
            hidden_size=hidden,
            vocab_size=_size(text, "vocab_size"),
            heads=heads,
            kv_heads=_size(text, "num_key_value_heads"),
            head_size=head_size,
            widest_head=max(head_size, _size(text, "global_head_dim")),
            latent=latent if all(latent) else None,
            mlp_width=_mlp_width(text, experts),
            experts=experts if experts > 1 else 0,
            top_k=_size(text, "num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts"),
            expert_width=_size(text, "moe_intermediate_size", "intermediate_size") if experts > 1 else 0,
            shared_width=_size(text, "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
            or _size(text, "n_shared_experts") * _size(text, "moe_intermediate_size"),
            has_sparse_attention=bool(_size(text, "index_topk")),
            has_gated_attention=bool(text.get("attn_output_gate") or _size(text, "linear_num_value_heads")),
            recurrence=_recurrence(text, blocks),
            longest=_longest(text),
        )

    @property
    def picks_mlp_ranks(self) -> bool:
        """Whether its code may split a dense MLP over fewer ranks (`_compute_mlp_tp_size` of DeepSeek and GLM)."""
        return bool(self.experts and (self.latent or self.architecture.startswith("Glm")))


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config's fields, under those of the language model that a multimodal one nests."""
    return {**config, **_mapping(config, "text_config"), **_mapping(config, "llm_config")}


def overridden(config: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """The config under `model_kwargs`. A nested model's config is merged, and any other field replaced."""
    merged = dict(config)
    for name, value in (overrides or {}).items():
        is_model = str(name).endswith("_config") and name != "quantization_config"
        is_nested = is_model and isinstance(value, Mapping) and isinstance(config.get(name), Mapping)
        merged[name] = overridden(config[name], value) if is_nested else value
    return merged


def require_sizes(config: Mapping[str, Any], origin: str) -> None:
    """Raises InputError for a size under 1 of a part that the model has."""
    text, model = text_config(config), ModelSpec.read(config)
    names = ["hidden_size", "vocab_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings"]
    if _size(text, "kv_lora_rank", "qk_nope_head_dim"):
        names += ["kv_lora_rank", "qk_nope_head_dim", "v_head_dim"]
    else:
        names += ["num_key_value_heads", "head_dim"]
    if any(_size(text, *spellings) for spellings in _RECURRENT_SIZES):
        names += [name for spellings in _RECURRENT_SIZES for name in spellings]
    if _size(text, "moe_intermediate_size") and not _size(text, *_EXPERT_COUNTS):
        names += _EXPERT_COUNTS
    if _has_dense_blocks(text, model.experts) and not (model.mlp_width or model.recurrence):
        names.append("intermediate_size")
    if model.experts:
        names += ["moe_intermediate_size" if "moe_intermediate_size" in text else "intermediate_size"]
        names += ["num_experts_per_tok"]
    for name in names:
        if type(text.get(name)) is int and text[name] < 1:
            raise field_error(origin, name, text[name], "a whole number from 1")


def _mapping(fields: Mapping[str, Any], name: str) -> dict[str, Any]:
    return dict(fields[name]) if isinstance(fields.get(name), Mapping) else {}


def _size(fields: Mapping[str, Any], *names: str) -> int:
    sizes = (fields.get(name) for name in names)
    return next((size for size in sizes if type(size) is int and 0 < size <= MAX_DIMENSION), 0)


def _mlp_width(text: Mapping[str, Any], experts: int) -> int:
    """Of the dense blocks. An expert model's config gives a width even where it has none."""
    if own := _size(text, "dense_intermediate_size"):
        return own
    return _size(text, "intermediate_size_mlp", "intermediate_size") if _has_dense_blocks(text, experts) else 0


def _has_dense_blocks(text: Mapping[str, Any], experts: int) -> bool:
    kinds = text.get("mlp_layer_types")
    return bool(
        experts <= 1
        or _size(text, "first_k_dense_replace")
        or text.get("mlp_only_layers")
        or max(_size(text, "interleave_moe_layer_step"), _size(text, "decoder_sparse_step")) > 1
        or (isinstance(kinds, list) and "dense" in kinds)
    )


def _recurrence(text: Mapping[str, Any], blocks: int) -> Recurrence | None:
    kinds = text.get("hybrid_override_pattern") or text.get("layers_block_type") or text.get("layer_types")
    if not isinstance(kinds, str | list):
        every = _size(text, "full_attention_interval") or 1
        kinds = ["M" if (block + 1) % every else "*" for block in range(blocks)]
    recurrent = tuple(block for block, kind in enumerate(kinds[:blocks]) if kind in ("M", "mamba", "linear_attention"))
    sizes = [_size(text, *spellings) for spellings in _RECURRENT_SIZES]
    return Recurrence(recurrent, *sizes) if recurrent and all(sizes) else None


def _longest(text: Mapping[str, Any]) -> int:
    """As `infer_max_seq_len` in _torch/models/modeling_utils.py."""
    scaling = _mapping(text, "rope_scaling")
    factor = 1 if scaling.get("type", scaling.get("rope_type")) in _UNSCALED_ROPE else scaling.get("factor")
    usable = isinstance(factor, int | float) and 0 < factor < MAX_DIMENSION
    return math.ceil((_size(text, "max_position_embeddings") or 2048) * (factor if usable and factor else 1))
