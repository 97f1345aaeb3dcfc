"""How attention learns of token positions."""

from __future__ import annotations

import math
from typing import Any

from msgspec import Struct

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.module import Module

ROTARY_TYPES = ("rope_gptj", "rope_gpt_neox", "long_rope")
LONG_ROPE_FACTORS = "longrope_scaling_short_factors"
DEFAULT_ORIGINAL_LENGTH = 1024

_PLUGIN_TABLES = ("rotary_inv_freq", "embed_positions_for_gpt_attention")
_LOCAL = "_local"


class Positions(Struct, frozen=True):
    """A family's position scheme. `kind` is a `position_embedding_type`; `share` of each head is rotated.

    A block with a sliding window may have a base of its own. It `is_local` then, and reads a second set of tables.
    """

    kind: str
    base: float = 10000.0
    scaling: dict[str, Any] | None = None
    share: float = 1.0
    original_length: int = DEFAULT_ORIGINAL_LENGTH
    is_local: bool = False

    @property
    def is_rotary(self) -> bool:
        return self.kind in ROTARY_TYPES

    @property
    def is_alibi(self) -> bool:
        return self.kind.startswith("alibi")

    @property
    def tables(self) -> list[str]:
        """The root module's parameters that the attention plugin reads, where the model has them."""
        return [name + (_LOCAL if self.is_local else "") for name in _PLUGIN_TABLES]

    def rotary_size(self, head_size: int) -> int:
        return int(head_size * self.share) if self.is_rotary else 0

    @property
    def scaling_type(self) -> str:
        return str(self.scaling.get("type") or self.scaling["rope_type"]) if self.scaling else "none"

    @property
    def scaling_factor(self) -> float:
        return float((self.scaling or {}).get("factor") or 1)


def original_length(config: PretrainedConfig) -> int:
    """The context length of a LongRoPE model before it was stretched."""
    return ConfigFields(config.extras, config.origin).integer("original_max_position_embeddings", least=2)


def long_rope_scale(config: PretrainedConfig) -> float:
    """LongRoPE's correction of the attention scores (Ding et al., 2024); 1 in other models."""
    if config.position_embedding_type != "long_rope":
        return 1.0
    stretch = max(1.0, config.get("max_position_embeddings") / original_length(config))
    return math.sqrt(1 + math.log(stretch, original_length(config)))


def add_rotary_tables(model: Module) -> None:
    """The sine and cosine tables that all blocks share. They belong to the root module, and the config sizes them."""
    config = model.config
    if config.max_position_embeddings is None:
        problem = "The config has no max_position_embeddings, which TensorRT-LLM's attention needs."
        raise model.failure(problem, "Set it to the model's context length.", "model-config")
    scaling = config.rotary_scaling or {}
    scaling_type = Positions("", scaling=scaling).scaling_type
    if scaling_type not in (known := config.release.rotary_scaling_types):
        problem = f"{config.release.title} has no rotary_scaling of type {scaling_type}."
        raise model.failure(problem, f"Use one of {', '.join(known)}.", "model-config")
    if config.position_embedding_type not in ROTARY_TYPES:
        return

    extras = ConfigFields(config.extras, config.origin)
    size = extras.integer("rotary_dim", int(config.head_size * extras.number("rotary_pct", 1.0, allow_zero=True)))
    frequencies, length = -(-size // 2), config.max_position_embeddings
    is_long = config.position_embedding_type == "long_rope"
    if is_long:
        for name in (LONG_ROPE_FACTORS, "longrope_scaling_long_factors"):
            if len(extras.numbers(name)) != frequencies:
                raise extras.error(name, f"a list of {frequencies} numbers, one for each rotated pair of a head")
    elif scaling_type == "dynamic" and config.release.dynamic_rope_needs_alpha and "alpha" not in scaling:
        problem = f"{config.release.title} fails on dynamic rotary_scaling that has no alpha."
        raise model.failure(problem, "Remove the scaling, or use an earlier --release.", "model-config")
    shapes = {
        "embed_positions": (1, length, 2 * frequencies),
        "rotary_inv_freq": (1, frequencies) if is_long else (frequencies,),
        "embed_positions_for_gpt_attention": (1, length * 2 * frequencies),
    }
    forms = ["{}"]
    if is_long:
        forms.append("long_rope_{}")
    elif extras.has("rope_local_base_freq") and scaling_type != "yarn":  # TensorRT-LLM's YaRN makes only one set.
        forms.append("{}" + _LOCAL)
    for form in forms:
        for name, shape in shapes.items():
            model.parameter(form.format(name), shape, "float32", stored=False)
