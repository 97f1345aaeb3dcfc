"""GPT-2, StarCoder and StarCoder2."""

from __future__ import annotations

from collections.abc import Mapping

from trtllm_lens.backends.tensorrt.embedded.adapters import ATTENTION_TARGETS
from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.activations import GATED_ACTIVATIONS
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.embedding import Embedding, embedding
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import MLP, FeedForward, gated_mlp
from trtllm_lens.backends.tensorrt.embedded.layers.moe import MixtureOfExperts, has_experts
from trtllm_lens.backends.tensorrt.embedded.layers.norm import LayerNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.quantization.quantizers import RowwiseQuantizer


class GPTDecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        for name in ("qk_layernorm", "inner_layernorm"):
            if config.get(name):
                raise unsupported(f"{config.origin}: {name}")
        kind = config.position_embedding_type
        heads = Heads.of(
            self,
            Positions(kind, config.rotary_base, config.rotary_scaling, config.rotary_pct),
            q_scaling=config.q_scaling,
            depth_scaling=config.num_hidden_layers if config.apply_query_key_layer_scaling else 1,
            scales_query_first=config.norm_before_bmm1,
            tells_tp_rank=True,
        )
        self.input_layernorm = LayerNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=config.bias)
        self.mlp = self._mlp()
        self.post_layernorm = LayerNorm(self, "post_layernorm")

    def _mlp(self) -> FeedForward | MixtureOfExperts:
        width, function, bias = self.config.intermediate_size, self.config.hidden_act, self.config.bias
        if has_experts(self):
            return MixtureOfExperts(self, "mlp", width, function, bias)
        if function in GATED_ACTIVATIONS:
            return gated_mlp(self, "mlp", width, GATED_ACTIVATIONS[function], bias)
        return MLP(self, "mlp", width, function, bias)

    @scoped
    def __call__(self, x: Value) -> Value:
        x = x + self.attention(self.input_layernorm(x))
        normalized = self.post_layernorm(x)
        quantizer = self.mlp.quantizer if isinstance(self.mlp, FeedForward) else None
        if isinstance(quantizer, RowwiseQuantizer) and not self.traits.has_rowwise_layer_norm:
            normalized = quantizer.by_token(normalized, clamped=False)
        return x + self.mlp(normalized)


class GPTModel(Transformer):
    block_class = GPTDecoderLayer

    def __init__(self, model: Module) -> None:
        super().__init__(model)
        self.position_embedding: Embedding | None = None
        if self.vocab_embedding and self.config.position_embedding_type == "learned_absolute":
            self.position_embedding = embedding(self, "position_embedding", self.config.get("max_position_embeddings"))

    def final_norm(self) -> LayerNorm:
        return LayerNorm(self, "ln_f")

    def embed(self, words: Value) -> Value:
        if self.config.embedding_scale is not None:
            words = words * self.config.embedding_scale
        return words + self.position_embedding(self.net.inputs["position_ids"]) if self.position_embedding else words


class GPTForCausalLM(PretrainedModel):
    transformer_class = GPTModel
    architectures = ("GPTForCausalLM", "GPT2LMHeadModel", "GPTBigCodeForCausalLM", "Starcoder2ForCausalLM")

    @property
    def hf_lora_targets(self) -> Mapping[str, str]:
        return ATTENTION_TARGETS | {"c_fc": "mlp_h_to_4h", "c_proj": "mlp_4h_to_h"}
