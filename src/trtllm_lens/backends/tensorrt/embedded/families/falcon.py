"""Falcon. In most of its sizes attention and the MLP run side by side, and share one all-reduce."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.collectives import all_reduce
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import MLP
from trtllm_lens.backends.tensorrt.embedded.layers.norm import LayerNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import Feature
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import scoped

_FIXED_EPSILON = 1e-5  # TensorRT-LLM does not give norm_epsilon to the norms after attention and after the blocks.


class FalconDecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        positions = Positions(config.position_embedding_type, config.rotary_base)
        heads = Heads.of(self, positions, config.hidden_size // config.num_attention_heads, tells_tp_rank=True)
        self.input_layernorm = LayerNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=config.bias)
        has_own_norm = config.new_decoder_architecture and config.num_ln_in_parallel_attn != 1
        self.mlp_layernorm = LayerNorm(self, "mlp_layernorm") if has_own_norm else None
        self.mlp = MLP(self, "mlp", config.intermediate_size, config.hidden_act, config.bias)
        is_parallel = config.new_decoder_architecture or config.parallel_attention
        self.post_layernorm = None if is_parallel else LayerNorm(self, "post_layernorm", _FIXED_EPSILON)

    @scoped
    def __call__(self, x: Value) -> Value:
        normalized = self.input_layernorm(x)
        if self.post_layernorm:
            x = x + self.attention(normalized)
            return x + self.mlp(self.post_layernorm(x))
        attended = self.attention.dense.partial(self.attention.attend(normalized))
        mlp_input = self.mlp_layernorm(x) if self.mlp_layernorm else normalized
        both = self.mlp.proj.partial(self.mlp.expand(mlp_input)) + attended
        return x + (all_reduce(both)[0] if self.mapping.tp_size > 1 else both)


class FalconModel(Transformer):
    block_class = FalconDecoderLayer

    def final_norm(self) -> LayerNorm:
        return LayerNorm(self, "ln_f", _FIXED_EPSILON)


class FalconForCausalLM(PretrainedModel):
    transformer_class = FalconModel
    architectures = ("FalconForCausalLM", "RWForCausalLM")
    lacks = (Feature.LORA, Feature.PROMPT_TUNING, Feature.DRAFT_TOKENS)
