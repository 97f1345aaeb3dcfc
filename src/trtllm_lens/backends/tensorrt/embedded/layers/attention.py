"""Causal self-attention, with the heads split over the tensor-parallel ranks."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import NO_FUSION, ReduceFusion
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import concat
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.attention_plugin import attend_with_plugin
from trtllm_lens.backends.tensorrt.embedded.layers.attention_weights import AttentionWeights
from trtllm_lens.backends.tensorrt.embedded.layers.plain_attention import attend_with_layers
from trtllm_lens.backends.tensorrt.embedded.module import scoped


class Attention(AttentionWeights):
    """One GEMM for Q, K and V, the attention itself, and `dense`, which mixes the heads."""

    def __call__(self, x: Value, unfused: ReduceFusion = NO_FUSION) -> Value:
        return self.dense(self.attend(x), unfused)

    def fused(self, x: Value, fusion: ReduceFusion) -> tuple[Value, Value]:
        return self.dense.fused(self.attend(x), fusion)

    @scoped
    def attend(self, x: Value) -> Value:
        """What `dense` reads: the output of this rank's heads."""
        context = self._context(x)
        return self.quantizer.quantize(context, self.dense.kernel) if self.quantizer else context

    def _context(self, x: Value) -> Value:
        has_plugin = self.plugins.gpt_attention_plugin is not None
        if x.dtype == "fp4" and not has_plugin:
            problem = "--norm_quant_fusion needs the attention plugin."
            raise self.failure(
                problem, "Use --gpt_attention_plugin auto, or --norm_quant_fusion disable.", "flag-conflict"
            )
        # TensorRT-LLM's one graph rewrite moves the bias into the plugin. It only matches a plugin with exactly two
        # outputs: the second is a continuous KV cache, or the scales of FP4 output.
        has_two_outputs = (self.context.build.kv_cache_type == "CONTINUOUS") != self.plugins.fuse_fp4_quant
        is_rewritten = has_plugin and has_two_outputs and not self.qkv_lora and not self.head_norms
        if is_rewritten and self.qkv.bias and self.qkv.has_separate_bias:
            return attend_with_plugin(self, self.qkv.product(x), self.qkv.bias.value)
        qkv = self.qkv(x)
        if self.qkv_lora:
            qkv = self.qkv_lora.rescaled(qkv + concat(self.qkv_lora(x), -1))
        if self.head_norms:
            qkv = self.head_norms(qkv)
        return attend_with_plugin(self, qkv) if has_plugin else attend_with_layers(self, qkv)
