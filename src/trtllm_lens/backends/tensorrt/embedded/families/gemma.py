"""Gemma, and Gemma 2, which adds a norm after attention and after the MLP, and caps scores and logits."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.collectives import FusionOp, ReduceFusion
from trtllm_lens.backends.tensorrt.embedded.functional.compute import activation
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.head_norms import head_norm_pitfalls
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import gated_mlp
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import Feature, unsupported
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import scoped

_GEMMA3 = "Gemma3ForCausalLM"


class GemmaDecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        positions = Positions("rope_gpt_neox", config.rotary_base, config.rotary_scaling)
        is_gemma3 = config.architecture == _GEMMA3
        if is_gemma3 and (self.block + 1) % config.get("_sliding_window_pattern"):
            positions = Positions("rope_gpt_neox", config.rope_local_base_freq, is_local=True)
        q_scaling, softcap = 1.0, 0.0
        if config.inter_layernorms:
            q_scaling = math.sqrt(config.query_pre_attn_scalar / config.head_size)
            softcap = 0.0 if is_gemma3 else config.get("attn_logit_softcapping", 0.0)
        heads = Heads.of(
            self, positions, q_scaling=q_scaling, softcap=softcap, scales_query_first=True, normalized=is_gemma3
        )
        self.input_layernorm = RmsNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=config.attn_bias)
        self.mlp = gated_mlp(self, "mlp", config.intermediate_size, config.hidden_act, config.mlp_bias)
        self.post_layernorm = RmsNorm(self, "post_layernorm")
        if config.inter_layernorms:
            self.pre_mlp_norm = RmsNorm(self, "pre_feedforward_layernorm")
            self.post_mlp_norm = RmsNorm(self, "post_feedforward_layernorm")
            if self.post_layernorm.quantizer or self.post_mlp_norm.quantizer:
                problem = f"{config.quantization.quant_algo} would quantize the norms that feed Gemma's residual."
                raise self.failure(problem, "Use FP8 or a weight-only quant_algo.", "quantization")
        if positions.is_local and self.attention.quantizer:
            raise unsupported(f"{config.origin}: Gemma 3's attention with {config.quantization.quant_algo}")

    @scoped
    def __call__(self, x: Value) -> Value:
        attended = self.attention(self.input_layernorm(x), self._after_attention(FusionOp.NONE, x))
        if not self.config.inter_layernorms:
            x = x + attended
            return x + self.mlp(self.post_layernorm(x))
        x = x + self.post_layernorm(attended)
        return x + self.post_mlp_norm(self.mlp(self.pre_mlp_norm(x)))

    @scoped
    def fused(self, x: Value, normalized: Value | None, following: DecoderBlock | None) -> tuple[Value, Value | None]:
        if self.plugins.user_buffer:
            raise self.failure("--user_buffer works only on Llama.", "Use --user_buffer disable.", "flag-conflict")
        op = FusionOp.RESIDUAL_RMS_PREPOST_NORM
        normalized, x = self.attention.fused(normalized or self.input_layernorm(x), self._after_attention(op, x))
        if not isinstance(following, GemmaDecoderLayer):
            return x + self.post_mlp_norm(self.mlp(normalized)), None
        fusion = following.input_layernorm.after_all_reduce(op, x, second=self.post_mlp_norm)
        normalized, x = self.mlp.fused(normalized, fusion)
        return x, normalized

    def _after_attention(self, op: FusionOp, residual: Value) -> ReduceFusion:
        """What the attention's all-reduce is told of the norms that follow."""
        if self.traits.gemma_swaps_fused_norms:
            second = None if op is FusionOp.NONE else self.pre_mlp_norm
            return self.post_layernorm.after_all_reduce(op, residual, second=second)
        if not self.config.inter_layernorms:
            return ReduceFusion(op, residual)
        return self.pre_mlp_norm.after_all_reduce(op, residual, second=self.post_layernorm)


class GemmaModel(Transformer):
    block_class = GemmaDecoderLayer

    def embed(self, words: Value) -> Value:
        return words * math.sqrt(self.config.hidden_size)

    def finish_logits(self, logits: Value) -> Value:
        cap = self.config.get("final_logit_softcapping") if self.config.inter_layernorms else None
        return activation(logits * (1 / cap), "TANH") * float(cap) if cap else logits


class GemmaForCausalLM(PretrainedModel):
    transformer_class = GemmaModel
    architectures = ("GemmaForCausalLM", "Gemma2ForCausalLM", _GEMMA3)
    lacks = (Feature.DRAFT_TOKENS,)

    def pitfalls(self) -> Iterator[str]:
        yield from super().pitfalls()
        if self.config.architecture == _GEMMA3:
            yield from head_norm_pitfalls(self.config)

    def lacking(self) -> tuple[Feature, ...]:
        return self.lacks if self.config.release.traits.gemma_has_lora else (Feature.LORA, *self.lacks)
