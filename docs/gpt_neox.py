"""GPT-NeoX as an embedded family: attention and the MLP both read the block's input. See contributing.md."""

from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import MLP
from trtllm_lens.backends.tensorrt.embedded.layers.norm import LayerNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import Feature
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import scoped


class GPTNeoXDecoderLayer(DecoderBlock):
    def declare(self):
        config = self.config
        positions = Positions("rope_gpt_neox", share=config.get("rotary_pct", 1.0))
        self.input_layernorm = LayerNorm(self, "input_layernorm")
        self.post_attention_layernorm = LayerNorm(self, "post_attention_layernorm")
        self.attention = Attention(self, Heads.of(self, positions), bias=True)
        self.mlp = MLP(self, "mlp", config.intermediate_size, config.hidden_act, bias=True)

    @scoped
    def __call__(self, x):
        attended = self.attention(self.input_layernorm(x))
        return attended + self.mlp(self.post_attention_layernorm(x)) + x


class GPTNeoXModel(Transformer):
    block_class = GPTNeoXDecoderLayer

    def final_norm(self):
        return LayerNorm(self, "ln_f")


class GPTNeoXForCausalLM(PretrainedModel):
    transformer_class = GPTNeoXModel
    architectures = ("GPTNeoXForCausalLM",)
    lacks = (Feature.PIPELINE, Feature.LORA, Feature.PROMPT_TUNING, Feature.DRAFT_TOKENS)
