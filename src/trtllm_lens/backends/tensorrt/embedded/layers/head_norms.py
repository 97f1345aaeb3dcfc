"""The norms that some families apply to each head of Q and K, between the QKV GEMM and RoPE."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import concat, resized, sections, window
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.module import Module
from trtllm_lens.backends.tensorrt.embedded.quant_modes import has_smooth_quant_plugins

_EPSILON = 1e-5  # The default of TensorRT-LLM's Attention. No family hands it the config's own.


class HeadNorms:
    """One weight for all query heads, and one for all key heads. Both belong to the attention module."""

    def __init__(self, attention: Module, heads: Heads) -> None:
        self.heads = heads
        self.query = RmsNorm(attention, "q_layernorm", heads.size, _EPSILON)
        self.key = RmsNorm(attention, "k_layernorm", heads.size, _EPSILON)
        if self.query.quantizer or self.key.quantizer:
            problem = f"{attention.config.quantization.quant_algo} would quantize the norms of Q and K."
            fix = "Use quant_algo FP8, or add *q_layernorm and *k_layernorm to quantization.exclude_modules."
            raise attention.failure(problem, fix, "quantization")

    def __call__(self, qkv: Value) -> Value:
        tokens = (0,) * (qkv.rank - 1)
        query, key, value = self._by_head(qkv, tokens)
        return concat([self.query(query), self.key(key), value], -2).reshape(*tokens, sum(self.heads.widths))

    def _by_head(self, qkv: Value, tokens: tuple[int, ...]) -> list[Value]:
        queries, keys, size = self.heads.queries, self.heads.keys, self.heads.size
        if queries != keys:
            return sections(qkv.reshape(*tokens, queries + 2 * keys, size), (queries, keys, keys), -2)
        # With a KV head for every query head, TensorRT-LLM takes each head's Q, K and V to lie side by side.
        triples = qkv.reshape(*tokens, queries, 3, size)
        one = resized(triples, -2, -2)
        return [window(triples, (*tokens, 0, part, 0), one).reshape(*tokens, queries, size) for part in range(3)]


def head_norm_pitfalls(config: PretrainedConfig) -> Iterator[str]:
    """Where TensorRT-LLM drops these norms or gives them the wrong columns."""
    title, ranks = config.release.title, config.mapping.tp_size
    if has_smooth_quant_plugins(config.quantization):
        yield f"{title}'s SmoothQuant attention has no norms of Q and K, so the engine lacks them. Use FP8."
    elif 1 < config.num_attention_heads // ranks == -(-config.num_key_value_heads // ranks):
        yield (
            f"with as many KV heads as attention heads, {title} cuts Q, K and V from the wrong columns before it "
            "normalizes them. An engine built this way would not compute what the model does."
        )
