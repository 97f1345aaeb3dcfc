"""The attention plugins."""

from __future__ import annotations

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.description import Inputs, OpKind, Spec, plugin
from trtllm_lens.ops.fields import (
    CUBLAS_BYTES,
    FP8_KV_CACHE,
    INT8_KV_CACHE,
    Attending,
    Fields,
    Load,
    TypedFields,
    count,
    integer,
    joined,
    number,
)
from trtllm_lens.ops.plugins.quantizers import in_fp4

# PositionEmbeddingType, in tensorrt_llm/functional.py.
RELATIVE_POSITIONS = 6
POSITIONS = {1: "RoPE", 2: "RoPE", 3: "RoPE", 4: "ALiBi", 5: "ALiBi", 8: "RoPE", 9: "RoPE"}
_CUSTOM_MASK = 6  # AttentionMaskType
# QKV, sequence lengths, past lengths, window sizes, sink length, context lengths, cache indirection, request types.
_INPUTS_BEFORE_CACHE = 8
_UNFUSED_HEAD_SIZES = (112, 144, 224)  # fmha_cubin.h lists no kernel for them.
_MULTIPROCESSORS = 132  # An H100's.


def latent_heads(heads: int, size: int, rank: int, rope: int, item: float) -> Attending:
    """Latent attention, whose cache holds one vector of `rank` values and one rotated key for all heads."""
    return Attending(heads, size + rope, size, (rank + rope) * item, 2 * rank + rope, cache_bits=int(8 * item))


# Both back ends run the same kernels (decoderMaskedMultiheadAttention.cu and attentionOp.cpp).
HEAD_SIZES = (32, 48, 64, 80, 96, 104, 112, 128, 144, 160, 192, 224, 256)
LATENT_SIZES = (512, 64)  # kv_lora_rank and qk_rope_head_dim


class AttentionFields(TypedFields):
    num_heads = count()
    head_size = count()
    context_fmha_type = integer()


class EncoderAttentionFields(AttentionFields):
    do_relative_attention = integer()

    def scratch(self, load: Load) -> int:
        """Without FMHA: a mask, the scores in two types, and Q, K, V and the result (bertAttentionPlugin.cpp)."""
        if self.context_fmha_type and not self.do_relative_attention:
            return CUBLAS_BYTES
        length, width = load.tokens // max(load.sequences, 1), self.num_heads * self.head_size
        return CUBLAS_BYTES + load.tokens * (
            (load.item + (load.item + 4) * self.num_heads) * length + 4 * load.item * width
        )

    @property
    def attending(self) -> Attending:
        return Attending(self.num_heads, self.head_size, self.head_size, 0, causal=False)


class DecoderAttentionFields(AttentionFields):
    num_kv_heads = count()
    v_head_dim = count()
    rotary_embedding_dim = count()
    position_embedding_type = integer()
    kv_cache_quant_mode = integer()
    paged_kv_cache = integer()
    tokens_per_block = count()
    max_context_length = count()
    qkv_bias_enabled = integer()
    attn_logit_softcapping_scale = number(assumed=0)
    cp_size = count(assumed=1)
    use_cache = integer(assumed=1)
    do_cross_attention = integer(assumed=0)
    use_paged_context_fmha = integer(assumed=0)
    use_fp8_context_fmha = integer(assumed=0)
    pos_shift_enabled = integer(assumed=0)
    is_mla_enabled = integer(assumed=0)
    unfuse_qkv_gemm = integer(assumed=0)
    mask_type = integer(assumed=1)
    has_full_attention_mask = integer(assumed=0)
    q_scaling = number(implied=1)
    remove_input_padding = integer(implied=1)
    is_spec_decoding_enabled = integer(implied=0)
    kv_lora_rank = count(implied=0)
    qk_rope_head_dim = count(implied=0)
    fuse_fp4_quant = integer(implied=0)

    @property
    def has_alibi(self) -> bool:
        return POSITIONS.get(self.position_embedding_type) == "ALiBi"

    @property
    def kv_dtype(self) -> str:
        mode = self.kv_cache_quant_mode
        return "int8" if mode & INT8_KV_CACHE else "fp8" if mode & FP8_KV_CACHE else self.type_id

    @property
    def kv_values(self) -> int:
        """The keys and values that each token adds to the cache."""
        if not self.use_cache or self.do_cross_attention:
            return 0
        return 2 * -(-self.num_kv_heads // max(self.cp_size, 1)) * self.head_size

    @property
    def attending(self) -> Attending:
        item = DTYPE_BITS[self.kv_dtype] / 8
        if not self.is_mla_enabled:
            size = self.head_size
            return Attending(self.num_heads, size, size, self.kv_values * item, cache_bits=int(8 * item))
        return latent_heads(self.num_heads, self.v_head_dim, self.kv_lora_rank, self.qk_rope_head_dim, item)

    @property
    def asks_fmha(self) -> bool:
        """Whether fused attention is on, and the plugin's constructor leaves it on."""
        half = self.type_id in ("float16", "bfloat16")
        return bool(self.context_fmha_type) and half and self.position_embedding_type != RELATIVE_POSITIONS

    @property
    def runs_fmha(self) -> bool:
        return self.asks_fmha and self.head_size not in _UNFUSED_HEAD_SIZES

    @property
    def steps(self) -> str:
        given = self.given
        positions = POSITIONS.get(given("position_embedding_type"))
        before = joined(given("qkv_bias_enabled") and "QKV bias", positions, given("use_cache") and "KV cache")
        quantizes = given("use_fp8_context_fmha") or given("fuse_fp4_quant")
        return before and joined(before, "attention", quantizes and "quantize")

    def scratch(self, load: Load) -> int:
        """As gptAttentionPlugin.cpp: the larger of the two phases' workspaces, and then a copy of the input."""
        tokens, item, queries = load.tokens, load.item, self.num_heads * self.head_size
        packed = queries + 2 * self.num_kv_heads * self.head_size
        exchanged = 2 * item * tokens * packed if self.cp_size > 1 else 0
        copy = item * tokens * (queries if self.is_mla_enabled else packed if self.unfuse_qkv_gemm else 0)
        return max(CUBLAS_BYTES + self._context_scratch(load) + exchanged, self._generation_scratch(load)) + copy

    def _context_scratch(self, load: Load) -> int:
        tokens, item, sequences = load.tokens, load.item, load.sequences
        queries, keys = self.num_heads * self.head_size, self.num_kv_heads * self.head_size
        if not self.runs_fmha:
            length = self.max_context_length
            scores = (item + 4) * sequences * self.num_heads * length**2  # In the model's type, and in float32.
            return scores + item * (tokens * (length + 2 * queries) + 2 * sequences * length * keys)
        if self.use_paged_context_fmha:
            return (1 if self.use_fp8_context_fmha else item) * tokens * queries
        return tokens * (queries + 2 * keys) if self.use_fp8_context_fmha else 0

    def _generation_scratch(self, load: Load) -> int:
        tokens, item, sequences, queries = load.tokens, load.item, load.sequences, self.num_heads * self.head_size
        if self.is_mla_enabled:
            return CUBLAS_BYTES + item * tokens * self.num_heads * self.kv_lora_rank
        tiles = -(-_MULTIPROCESSORS // max(self.num_heads, 1))
        shifted = load.length if self.pos_shift_enabled else 0
        all_tokens = self.release.allocations.sizes_xqa_for_prompts or self.is_spec_decoding_enabled
        return max(item * sequences * queries * (tiles + shifted), 4 * (tokens if all_tokens else sequences) * queries)

    @property
    def scratch_cause(self) -> tuple[str, tuple[str, ...]] | None:
        if not self.runs_fmha:
            return "activations of attention without FMHA", ("context_fmha", "max_batch_size", "max_input_len")
        if self.pos_shift_enabled:
            return "scratch for StreamingLLM's shifted keys", ("streamingllm", "max_batch_size", "max_seq_len")
        return None


def _gpt_attention(fields: DecoderAttentionFields, inputs: Inputs) -> list[Spec]:
    head_size = fields.v_head_dim if fields.is_mla_enabled else fields.head_size
    in_fp8 = fields.use_fp8_context_fmha and fields.context_fmha_type
    if fields.fuse_fp4_quant:  # The plugin declares the width of QKV here, though it fills only the queries' share.
        context = in_fp4(inputs[0])
    else:
        context = [inputs[0].with_width(fields.num_heads * head_size, "fp8" if in_fp8 else None)]
    if fields.paged_kv_cache or not fields.use_cache:
        return context
    # Optional inputs are left out, not passed as null, so each one moves the continuous cache along.
    position = _INPUTS_BEFORE_CACHE + 2 * bool(fields.unfuse_qkv_gemm)
    if fields.mask_type == _CUSTOM_MASK:
        position += 2 if fields.has_full_attention_mask else 1
    return [*context, inputs[position]]


def _bert_attention(fields: Fields, inputs: Inputs) -> list[Spec]:
    return [inputs[0].with_width(inputs[0].shape[-1] // 3)]


DECODER_ATTENTION = plugin(
    "GPTAttention",
    OpKind.ATTENTION,
    DecoderAttentionFields,
    _gpt_attention,
    unread="""layer_idx layer_idx_in_cache_pool vision_start vision_length num_kv_heads_origin unidirectional
    rotary_embedding_base rotary_embedding_scale_type rotary_embedding_scale rotary_embedding_short_m_scale
    rotary_embedding_long_m_scale rotary_embedding_max_positions rotary_embedding_original_max_positions tp_size tp_rank
    block_sparse_block_size block_sparse_homo_head_pattern block_sparse_num_local_blocks
    block_sparse_vertical_stride max_distance dense_context_fmha skip_attn cp_rank cp_group
    spec_decoding_is_generation_length_variable spec_decoding_max_generation_length q_lora_rank
    qk_nope_head_dim use_logn_scaling""",
    stateful=True,
    flag="gpt_attention_plugin",
    reads_own_type=True,
)
ENCODER_ATTENTION = plugin(
    "BertAttention",
    OpKind.ATTENTION,
    EncoderAttentionFields,
    _bert_attention,
    unread="""q_scaling max_distance remove_padding sage_attn sage_attn_q_block_size sage_attn_k_block_size
    sage_attn_v_block_size cp_size cp_rank cp_group""",
    reads_own_type=True,
)
OPERATORS = (DECODER_ATTENTION, ENCODER_ATTENTION)
