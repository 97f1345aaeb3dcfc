"""What an attention module holds, whether a plugin or TensorRT's own layers compute with it."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.adapters import QKV_TARGETS
from trtllm_lens.backends.tensorrt.embedded.layers.head_norms import HeadNorms
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.linear import Linear, RowLinear
from trtllm_lens.backends.tensorrt.embedded.layers.lora import Lora
from trtllm_lens.backends.tensorrt.embedded.module import Module
from trtllm_lens.backends.tensorrt.embedded.quantization.fp4 import Nvfp4
from trtllm_lens.backends.tensorrt.embedded.quantization.quantizers import quantizer_for


class AttentionWeights(Module):
    """The heads, the two GEMMs, and the scales and tables that the build calls for."""

    def __init__(self, parent: Module, heads: Heads, *, bias: bool, dense_bias: bool | None = None) -> None:
        super().__init__(parent, "attention")
        self.quantizer = quantizer_for(self)
        self.heads = heads.when_quantized() if self.quantizer else heads
        if self.quantizer and heads.positions.kind == "alibi_with_scale":
            problem = f"{self.config.quantization.quant_algo} does not work with alibi_with_scale."
            raise self.failure(problem, "Use FP8 or a weight-only quant_algo.", "quantization")
        kernel = self.quantizer.kernel if self.quantizer else None
        hidden_size, ranks = self.config.hidden_size, self.mapping.tp_size
        qkv_width, heads_width = ranks * sum(heads.widths), ranks * heads.widths[0]
        self.qkv = Linear(self, "qkv", hidden_size, qkv_width, bias=bias, lora_target="attn_qkv", kernel=kernel)
        dense_bias = bias if dense_bias is None else dense_bias
        self.dense = RowLinear(
            self, "dense", heads_width, hidden_size, bias=dense_bias, lora_target="attn_dense", kernel=kernel
        )
        widths = dict(zip(QKV_TARGETS, heads.widths, strict=True))
        self.qkv_lora = None if self.qkv.lora else Lora.if_targeted(self, "qkv_lora", hidden_size, widths)
        self.head_norms = HeadNorms(self, heads) if self.heads.normalized else None

        self.kv_scale = self.kv_reciprocal = self.output_scale = self.fp4_scale = None
        self.alibi_slopes = self.logn_scaling = None
        if self.config.quantization.kv_cache_quant_algo:
            self.kv_scale = self.parameter("kv_cache_scaling_factor", (1,), "float32")
            if self.traits.loads_reciprocal_kv_scale:
                self.kv_reciprocal = self.parameter("kv_cache_rcp_scaling_factor", (1,), "float32")
        if self.plugins.use_fp8_context_fmha and self.dense.kernel.has_input_scale and not self.quantizer:
            self.output_scale = self.parameter("attention_output_orig_quant_scale", (1,), "float32", stored=False)
        if self.plugins.fuse_fp4_quant and isinstance(self.dense.kernel, Nvfp4):
            self.fp4_scale = self.parameter("attention_output_sf_scale", (1,), "float32", stored=False)
        if heads.positions.is_alibi:
            self.alibi_slopes = self.parameter("alibi_slopes", (1, heads.queries, 1, 1), "float32", stored=False)
        if self.heads.logn_scaling:
            length = self.config.get("max_position_embeddings")
            self.logn_scaling = self.parameter("logn_scaling", (length,), "float32", stored=False)
