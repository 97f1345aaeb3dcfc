"""Qwen, Qwen2 and Qwen3, dense or with experts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.embedded.adapters import ATTENTION_TARGETS, LLAMA_TARGETS
from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.head_norms import head_norm_pitfalls
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import FeedForward, gated_mlp
from trtllm_lens.backends.tensorrt.embedded.layers.moe import MixtureOfExperts, SharedMoE, has_experts
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import scoped
from trtllm_lens.backends.tensorrt.embedded.quantization.quantizers import RowwiseQuantizer

_EXPERT_TARGETS = {
    **ATTENTION_TARGETS,
    "gate": "moe_router",
    "mlp.experts.gate_proj": "moe_h_to_4h",
    "mlp.experts.down_proj": "moe_4h_to_h",
    "mlp.experts.up_proj": "moe_gate",
}
_LORA_TARGETS = {
    "qwen": {
        "c_attn": "attn_qkv",
        "attn.c_proj": "attn_dense",
        "w2": "mlp_h_to_4h",
        "mlp.c_proj": "mlp_4h_to_h",
        "w1": "mlp_gate",
    },
    "qwen2_moe": {
        **_EXPERT_TARGETS,
        "mlp.shared_expert.gate_proj": "mlp_h_to_4h",
        "mlp.shared_expert.down_proj": "mlp_4h_to_h",
        "mlp.shared_expert.up_proj": "mlp_gate",
        "mlp.shared_expert_gate": "mlp_router",
    },
    "qwen3_moe": LLAMA_TARGETS | _EXPERT_TARGETS,
}


class QWenDecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        positions = Positions(config.position_embedding_type, config.rotary_base, config.rotary_scaling)
        generation = self._generation()
        heads = Heads.of(
            self,
            positions,
            logn_scaling=config.use_logn_attn,
            normalized=generation.startswith("qwen3"),
            tells_tp_rank=self.traits.qwen_tells_its_ranks,
            context_parallel=self.traits.qwen_tells_its_ranks,
        )
        self.input_layernorm = RmsNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=config.attn_bias, dense_bias=False)
        self.mlp = self._mlp(generation)
        self.post_layernorm = RmsNorm(self, "post_layernorm")
        if isinstance(self.attention.quantizer, RowwiseQuantizer):
            problem = f"{self.config.release.title}'s FP8 rowwise attention does not work in a Qwen block."
            fix = "Use quant_algo FP8" + ("." if heads.normalized else ", or set quantization.use_meta_recipe.")
            raise self.failure(problem, fix, "quantization")

    def _generation(self) -> str:
        """The config's `qwen_type`. It decides on the block, whatever the architecture is called."""
        known: tuple[str, ...] = ("qwen", "qwen2", "qwen2_moe")
        if "Qwen3ForCausalLM" in self.config.release.families:
            known += ("qwen3", "qwen3_moe")
        return ConfigFields(self.config.extras, self.config.origin).choice("qwen_type", known)

    def _mlp(self, generation: str) -> FeedForward | MixtureOfExperts:
        config, fields = self.config, ConfigFields(self.config.extras, self.config.origin)
        width = config.intermediate_size
        if generation == "qwen":  # Its config counts the gate and the up projection together.
            width //= 2
        elif generation.endswith("_moe"):
            width = fields.integer("moe_intermediate_size")
        if not has_experts(self):
            return gated_mlp(self, "mlp", width, config.hidden_act, config.mlp_bias)
        if generation != "qwen2_moe":
            return MixtureOfExperts(self, "mlp", width, config.hidden_act, config.mlp_bias)
        shared_width = fields.integer("moe_shared_expert_intermediate_size")
        return SharedMoE(self, "mlp", width, shared_width, config.hidden_act, config.mlp_bias)

    @scoped
    def __call__(self, x: Value) -> Value:
        x = x + self.attention(self.input_layernorm(x))
        return x + self.mlp(self.post_layernorm(x))


class QWenModel(Transformer):
    block_class = QWenDecoderLayer


class QWenForCausalLM(PretrainedModel):
    transformer_class = QWenModel
    architectures = (
        "QWenForCausalLM",
        "QWenLMHeadModel",
        "Qwen2ForCausalLM",
        "Qwen2MoeForCausalLM",
        "Qwen3ForCausalLM",
        "Qwen3MoeForCausalLM",
    )

    def pitfalls(self) -> Iterator[str]:
        yield from super().pitfalls()
        if str(self.config.get("qwen_type")).lower().startswith("qwen3"):
            yield from head_norm_pitfalls(self.config)

    @property
    def hf_lora_targets(self) -> Mapping[str, str]:
        return _LORA_TARGETS.get(str(self.config.get("qwen_type")).lower(), LLAMA_TARGETS)
