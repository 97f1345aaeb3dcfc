"""Attention, the steps that latent and sparse attention add to it, and rotary positions."""

from __future__ import annotations

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.description import OperandRole, OpKind
from trtllm_lens.ops.fields import FP8_KV_CACHE, INT8_KV_CACHE, Attending, Fields, count, integer, joined
from trtllm_lens.ops.plugins.attention import POSITIONS, latent_heads
from trtllm_lens.ops.torch.calls import described

_NVFP4_KV_CACHE = 1 << 13  # QuantMode, in tensorrt_llm/quantization/mode.py.
_GENERATION_ONLY = 2  # AttentionInputType


class PagedAttentionFields(Fields):
    """`attention_window_size` is the longest sequence, where the block has no window of its own."""

    num_heads = count()
    num_kv_heads = count()
    head_size = count()
    attention_window_size = count()
    quant_mode = integer()
    position_embedding_type = integer()
    is_mla_enable = integer()
    update_kv_cache = integer()
    use_paged_context_fmha = integer()
    # The call passes None for these where they do not apply.
    tokens_per_block = count(implied=0)
    attention_input_type = integer(implied=0)
    attention_chunk_size = count(implied=0)
    kv_lora_rank = count(implied=0)
    qk_rope_head_dim = count(implied=0)
    v_head_dim = count(implied=0)
    max_context_length = count(implied=0)
    sparse_mla_topk = count(implied=0)

    @property
    def quantized_cache(self) -> str | None:
        """The cache's type, where that is not the model's."""
        types = {_NVFP4_KV_CACHE: "fp4", FP8_KV_CACHE: "fp8", INT8_KV_CACHE: "int8"}
        return next((name for bit, name in types.items() if (self.given("quant_mode") or 0) & bit), None)

    @property
    def absorbed(self) -> bool:
        """Whether it attends to the latent cache itself. Another operator has then applied RoPE and filled that."""
        return bool(self.given("is_mla_enable")) and self.given("attention_input_type") == _GENERATION_ONLY

    @property
    def attending(self) -> Attending:
        item = DTYPE_BITS[self.quantized_cache or "float16"] / 8
        if self.is_mla_enable:
            # In generation `v_head_dim` is the latent's rank, and only `latent_width` counts.
            heads = latent_heads(self.num_heads, self.v_head_dim, self.kv_lora_rank, self.qk_rope_head_dim, item)
        else:
            heads = Attending(
                self.num_heads, self.head_size, self.head_size, 2 * self.num_kv_heads * self.head_size * item
            )
        window = min(self.attention_window_size, self.attention_chunk_size or self.attention_window_size)
        return heads._replace(window=window, chosen=self.sparse_mla_topk, cache_bits=int(8 * item))

    @property
    def fuses_positions(self) -> bool:
        return self.given("position_embedding_type") in POSITIONS and not self.absorbed

    @property
    def word(self) -> str:
        return "latent attention" if self.given("is_mla_enable") else "attention"

    @property
    def steps(self) -> str:
        positions = self.fuses_positions and POSITIONS[self.position_embedding_type]
        cache = self.given("update_kv_cache") and not self.absorbed and "KV cache"
        steps = joined(positions, cache, self.word)
        return "" if steps == self.word else steps

    @property
    def summary(self) -> str:
        given = self.given
        window, longest = given("attention_window_size"), given("max_context_length")
        parts = (
            given("num_heads") and f"{self.num_heads} heads of {given('head_size')}",
            given("num_kv_heads") and f"{self.num_kv_heads} KV",
            self.quantized_cache and f"{self.quantized_cache} cache",
            window and longest and window < longest and f"window {window:,}",
            given("attention_chunk_size") and f"chunks of {self.attention_chunk_size:,}",
            given("sparse_mla_topk") and f"top {self.sparse_mla_topk:,} tokens",
            "attention_sinks" in self.arguments and "sinks",
        )
        return ", ".join(part for part in parts if part)


class QkNormRopeFields(Fields):
    is_qk_norm = integer(implied=1)

    @property
    def steps(self) -> str:
        return "Q and K norm + RoPE" if self.given("is_qk_norm") else ""


PAGED_ATTENTION = described(
    "attention", OpKind.ATTENTION, space="thop", fields=PagedAttentionFields, may_quantize=True
)[0]
OPERATORS = (
    PAGED_ATTENTION,
    *described("attn_custom_op_inplace", OpKind.ATTENTION, "attention"),
    *described("mla_custom_op_inplace", OpKind.ATTENTION, "latent attention"),
    *described("flash_mla_sparse_fwd", OpKind.ATTENTION, "sparse attention", "flash_mla"),
    *described("merge_chunked_attention_for_mla", OpKind.SOFTMAX, "merge attention chunks"),
    *described("helix_post_process helix_post_process_native", OpKind.SOFTMAX, "merge partial attention"),
    *described("create_attn_outputs", OpKind.ALLOCATION),
    *described("fused_qk_norm_rope", OpKind.ROPE, "RoPE", fields=QkNormRopeFields),
    *described("flashinfer_apply_rope_with_cos_sin_cache_inplace", OpKind.ROPE, "RoPE"),
    *described("mla_rope_generation mla_rope_append_paged_kv_assign_q", OpKind.ROPE, "RoPE", steps="RoPE + KV cache"),
    *described("load_paged_kv_cache_for_mla load_chunked_kv_cache_for_mla", OpKind.GATHER, "read the latent cache"),
    *described(
        "indexer_k_cache_scatter_op", OpKind.OTHER, "fill the indexer's cache", roles={"k_fp8_bytes": OperandRole.DATA}
    ),
    *described("indexer_topk_decode indexer_topk_prefill", OpKind.OTHER, "choose the top tokens"),
    *described("fp8_mqa_logits fp8_paged_mqa_logits", OpKind.ATTENTION, "indexer scores", "deep_gemm", indexes=True),
    *described(
        "_convert_req_index_to_global_index_kernel_with_stride_factor", OpKind.OTHER, "find tokens in cache", "triton"
    ),
    *described(
        """_index_gather_kernel rocket_qk_split_kernel bmm_kernel softmax_kernel flatten_to_batch_kernel topk_kernel
        rocket_batch_to_flatten_kernel rocket_update_kt_cache_gen_kernel rocket_update_kt_cache_ctx_kernel
        rocket_paged_kt_cache_bmm_kernel rocket_reduce_scores_kernel""",
        OpKind.OTHER,
        "choose sparse tokens",
        "triton",
    ),
)
