"""The attention heads that one rank holds."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.embedded.layers.positions import DEFAULT_ORIGINAL_LENGTH, Positions
from trtllm_lens.backends.tensorrt.embedded.limits import tp_size_fix
from trtllm_lens.backends.tensorrt.embedded.module import Module
from trtllm_lens.errors import BuildError


class Heads(Struct, frozen=True):
    """Their number and size, and what a family sets about how they attend.

    Scores are divided by `q_scaling` and by `depth_scaling`, and bounded by `softcap`. TensorRT-LLM's families differ
    in whether they give the plugin their tensor-parallel rank, and their context-parallel one.
    """

    queries: int
    keys: int
    size: int
    positions: Positions
    cache_index: int
    q_scaling: float = 1.0
    depth_scaling: int = 1
    softcap: float = 0.0
    scales_query_first: bool = False
    logn_scaling: bool = False
    normalized: bool = False  # Each head of Q and K passes through an RMS norm.
    tells_tp_rank: bool = False
    context_parallel: bool = False

    @classmethod
    def of(cls, block: Module, positions: Positions, size: int = 0, **options: Any) -> Heads:
        """The block's share of the model's heads. KV heads are repeated on several ranks where they are too few."""
        config, ranks = block.config, block.mapping.tp_size
        if config.num_attention_heads % ranks:
            raise BuildError(
                f"{config.num_attention_heads} attention heads do not divide by tp_size {ranks}.",
                tp_size_fix(config, config.intermediate_size),
                "heads-not-divisible",
                block.path_of("attention"),
            )
        table = "long_rope_rotary_inv_freq" if positions.kind == "long_rope" else "rotary_inv_freq"
        if positions.is_rotary and table not in block.context.parameters:
            raise BuildError(
                f"This model uses {positions.kind}, but position_embedding_type is {config.position_embedding_type}, "
                "so TensorRT-LLM makes no tables for it.",
                f"Set position_embedding_type to {positions.kind}.",
                "model-config",
                block.path_of("attention"),
            )
        first_block = config.stage_blocks.start
        queries, keys = config.num_attention_heads // ranks, -(-config.num_key_value_heads // ranks)
        return cls(queries, keys, size or config.head_size, positions, block.block - first_block, **options)

    def when_quantized(self) -> Heads:
        """TensorRT-LLM's SmoothQuant and FP8 rowwise attentions have none of these options."""
        positions = replace(self.positions, original_length=DEFAULT_ORIGINAL_LENGTH)
        plain = replace(self, logn_scaling=False, normalized=False, context_parallel=False)
        return replace(plain, positions=positions, q_scaling=1.0, softcap=0.0)

    @property
    def widths(self) -> tuple[int, int, int]:
        """The columns of Q, K and V."""
        return self.queries * self.size, self.keys * self.size, self.keys * self.size
