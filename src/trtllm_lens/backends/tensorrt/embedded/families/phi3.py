"""Phi-3 mini and medium, Phi-4 and Phi-4-mini, with or without LongRoPE."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import MLP
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import LONG_ROPE_FACTORS, Positions, original_length
from trtllm_lens.backends.tensorrt.embedded.limits import Feature, unsupported
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import scoped


def _rotates_a_share(config: PretrainedConfig) -> bool:
    """The block began to read `rotary_pct` when the converter began to write it."""
    return "phi3.partial_rotary_factor" in config.release.converter_reads


class Phi3DecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        if "moe" in config.extras:
            raise unsupported(f"{config.origin}: moe in a {config.architecture}")
        kind, length = "rope_gpt_neox", config.get("max_position_embeddings")
        if config.get(LONG_ROPE_FACTORS):
            kind, length = "long_rope", original_length(config)
        positions = Positions(kind, config.rotary_base, share=self._rotated_share(), original_length=length)
        heads = Heads.of(self, positions, config.hidden_size // config.num_attention_heads, scales_query_first=True)
        self.input_layernorm = RmsNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=False)
        self.mlp = MLP(self, "mlp", config.intermediate_size, config.hidden_act, bias=False)
        self.post_layernorm = RmsNorm(self, "post_layernorm")

    def _rotated_share(self) -> float:
        config = self.config
        if not _rotates_a_share(config):
            return 1.0
        if config.get("rotary_pct") is None:
            problem = f"{config.release.title} needs rotary_pct in a Phi-3 config, and earlier converters left it out."
            raise self.failure(problem, 'Add "rotary_pct": 1.0, or convert the model again.', "model-config")
        return ConfigFields(config.extras, config.origin).number("rotary_pct", allow_zero=True)

    @scoped
    def __call__(self, x: Value) -> Value:
        x = x + self.attention(self.input_layernorm(x))
        return x + self.mlp(self.post_layernorm(x))


class Phi3Model(Transformer):
    block_class = Phi3DecoderLayer


class Phi3ForCausalLM(PretrainedModel):
    transformer_class = Phi3Model
    architectures = ("Phi3ForCausalLM",)
    lacks = (Feature.PIPELINE, Feature.DRAFT_TOKENS)

    def pitfalls(self) -> Iterator[str]:
        yield from super().pitfalls()
        config = self.config
        if config.get("rotary_pct", 1) != 1 and not _rotates_a_share(config):
            yield f"{config.release.title} rotates whole heads, whatever rotary_pct says. A later --release follows it."

    @property
    def hf_lora_targets(self) -> Mapping[str, str]:
        return {
            "qkv_proj": "attn_qkv",
            "o_proj": "attn_dense",
            "gate_up_proj": "mlp_h_to_4h",
            "down_proj": "mlp_4h_to_h",
        }
