"""The steps that stand for a whole kernel in a model's `transformers` definition, and the collectives between them.

Their counts are those of one rank. A count of 0 means that the layer has no such thing.
"""

from __future__ import annotations

from typing import NamedTuple

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.description import OpKind
from trtllm_lens.ops.fields import Attending, Fields, count, indexer_heads, integer
from trtllm_lens.ops.torch.calls import described

LINEAR = "aten.linear"
EMBEDDING = "aten.embedding"
SLICE = "aten.slice"
EMPTY = "aten.empty"
QUANTIZED_LINEAR = "transformers.quantized_linear"
DEQUANTIZE = "transformers.dequantize"
ATTENTION = "transformers.attention"
TOKEN_SELECTION = "transformers.token_selection"
EXPERTS = "transformers.experts"
CAUSAL_CONV = "transformers.causal_conv"
STATE_SPACE_SCAN = "transformers.state_space_scan"
GATED_DELTA_RULE = "transformers.gated_delta_rule"
ALL_REDUCE = "trtllm.allreduce"
ALL_GATHER = "trtllm.allgather"
ALL_GATHER_LIST = "trtllm.allgather_list"
REDUCE_SCATTER = "trtllm.reducescatter"
DISPATCH = "trtllm.moe_a2a_dispatch"
COMBINE = "trtllm.moe_a2a_combine"
ACCEPT_TOKENS = "transformers.accept_tokens"
RMS_NORM = "aten.rms_norm"
CONCATENATE = "aten.cat"
SEND = "trtllm.pp_send_tensors"
RECEIVE = "trtllm.pp_recv_tensors"
PLAIN_SUM = {"op": 0, "strategy": 3}  # AllReduceFusionOp.NONE and AllReduceStrategy.AUTO
# Only a table of angles takes these.
TRIGONOMETRY = frozenset({"aten.cos", "aten.sin", "aten.polar"})
INVERSE_ROOTS = frozenset({"aten.rsqrt", "aten.sqrt", "aten.pow"})
PRODUCTS = frozenset({"aten.mul", "aten.mul_"})
SUMS = frozenset({"aten.add", "aten.add_"})


class WeightFormat(NamedTuple):
    """How an algorithm stores a matrix. A scale of type `scale` stands for `rows` by `columns` values.

    With 0 columns a scale stands for a whole row, and with no type it has the model's. `scalars` are float32.
    """

    dtype: str
    precision: str
    activation_bits: int
    rows: int = 0
    columns: int = 0
    scale: str = ""
    scalars: tuple[str, ...] = ()


_FP4_SCALARS = ("weight_scale_2", "input_scale")
WEIGHT_FORMATS = {
    "FP8": WeightFormat("fp8", "fp8", 8, scalars=("weight_scale", "input_scale")),
    "FP8_PER_CHANNEL_PER_TOKEN": WeightFormat("fp8", "fp8_rowwise", 8, 1, 0, "float32"),
    "FP8_BLOCK_SCALES": WeightFormat("fp8", "fp8_block", 8, 128, 128, "float32"),
    "MXFP8": WeightFormat("fp8", "mxfp8", 8, 1, 32, "e8m0"),
    "NVFP4": WeightFormat("fp4", "nvfp4", 4, 1, 16, "fp8", _FP4_SCALARS),
    "W4A16_NVFP4": WeightFormat("fp4", "nvfp4", 16, 1, 16, "fp8", _FP4_SCALARS[:1]),
    "W4A8_NVFP4_FP8": WeightFormat("fp4", "nvfp4_fp8", 8, 1, 32, "fp8", _FP4_SCALARS),
    "W4A16_MXFP4": WeightFormat("fp4", "mxfp4", 16, 1, 32, "e8m0"),
    "W4A8_MXFP4_MXFP8": WeightFormat("fp4", "mxfp4", 8, 1, 32, "e8m0"),
    "W4A8_MXFP4_FP8": WeightFormat("fp4", "mxfp4", 8, 1, 32, "e8m0", ("input_scale",)),
    "W8A16": WeightFormat("int8", "integer", 16, 1),
    "W4A16": WeightFormat("int4", "integer", 16, 1),
    "W8A16_GPTQ": WeightFormat("int8", "integer", 16, 1, 128),
    "W4A16_GPTQ": WeightFormat("int4", "integer", 16, 1, 128),
    "W4A16_AWQ": WeightFormat("int4", "integer", 16, 1, 128),
    "W4A8_AWQ": WeightFormat("int4", "integer", 8, 1, 128, scalars=_FP4_SCALARS),
    "W8A8_SQ_PER_CHANNEL": WeightFormat("int8", "integer", 8, 1, 0, "float32", ("input_scale",)),
}
_UNQUANTIZED = WeightFormat("", "", 16)


class StoredWeightFields(Fields):
    @property
    def quant_algo(self) -> str:
        return str(self.values.get("quant_algo") or "")

    @property
    def precision(self) -> str:
        return WEIGHT_FORMATS.get(self.quant_algo, _UNQUANTIZED).precision

    @property
    def activation_bits(self) -> int:
        return WEIGHT_FORMATS.get(self.quant_algo, _UNQUANTIZED).activation_bits


class QuantizedLinearFields(StoredWeightFields):
    @property
    def word(self) -> str:
        return f"{self.quant_algo} GEMM".strip()


class DefinedExpertsFields(StoredWeightFields):
    """`intermediate_size` is the width of this rank's share of one expert.

    A load balancer gives the ranks `num_slots` experts in all, some of them copies. Without one that is 0.
    """

    num_experts = count()
    local_experts = count()
    num_slots = count(implied=0)
    top_k = count()
    hidden_size = count()
    intermediate_size = count()
    gated = integer()
    ep_size = count(implied=1)
    tp_size = count(implied=1)

    @property
    def choice_of_experts(self) -> tuple[int, int]:
        return self.num_experts, self.top_k

    @property
    def word(self) -> str:
        return "gated experts" if self.given("gated") else "experts"

    @property
    def summary(self) -> str:
        held, total = self.given("local_experts"), self.given("num_experts")
        experts = f"{total} experts" if held == total else f"{held} of {total} experts"
        if self.given("num_slots"):
            experts = f"{held} of {self.num_slots} slots for {total} experts"
        return f"{experts}, {self.given('intermediate_size')} wide, top {self.given('top_k')}" if total else ""


class DefinedAttentionFields(Fields):
    """It attends to the last `window` tokens, or within a `chunk`, or to the `top_k` that were selected.

    With `compression`, it also attends to one cached entry for each so many tokens before the window.
    """

    num_heads = count()
    num_kv_heads = count()
    head_size = count()
    v_head_size = count()
    window = count(implied=0)
    chunk = count(implied=0)
    kv_lora_rank = count(implied=0)
    qk_rope_head_dim = count(implied=0)
    top_k = count(implied=0)
    compression = count(implied=0)
    writes_cache = integer(implied=0)

    @property
    def cache_dtype(self) -> str:
        return str(self.values.get("cache_dtype") or "")

    @property
    def attending(self) -> Attending:
        latent = self.kv_lora_rank and self.kv_lora_rank + self.qk_rope_head_dim
        values = latent or self.num_kv_heads * (self.head_size + self.v_head_size)
        bits = DTYPE_BITS.get(self.cache_dtype, 16)
        reach = (self.window or self.chunk, self.top_k, self.compression)
        sizes = (self.head_size, self.v_head_size, values * bits / 8, latent + self.kv_lora_rank)
        return Attending(self.num_heads, *sizes, *reach, cache_bits=bits)

    @property
    def word(self) -> str:
        if self.given("top_k") or self.given("compression"):
            return "sparse attention"
        return "latent attention" if self.given("kv_lora_rank") else "attention"

    @property
    def summary(self) -> str:
        given = self.given
        parts = (
            given("num_heads") and f"{self.num_heads} heads of {given('head_size')}",
            (given("kv_lora_rank") and f"latent {self.kv_lora_rank}")
            or (given("num_kv_heads") and f"{self.num_kv_heads} KV"),
            self.cache_dtype in ("fp8", "fp4") and f"{self.cache_dtype} cache",
            given("window") and f"window {self.window:,}",
            given("chunk") and f"chunks of {self.chunk:,}",
            given("compression") and f"compressed {self.compression}:1",
            given("top_k") and f"top {self.top_k:,}",
            "sinks" in self.arguments and "sinks",
            given("num_heads") and not given("writes_cache") and "an earlier block's cache",
        )
        return ", ".join(part for part in parts if part)


class TokenSelectionFields(Fields):
    """Each token scores all earlier ones, or one entry for each `compression` of them, and keeps the best."""

    num_heads = count()
    head_size = count()
    top_k = count()
    compression = count(implied=0)

    @property
    def attending(self) -> Attending:
        return indexer_heads(self.num_heads, self.head_size, self.top_k, self.compression)

    @property
    def summary(self) -> str:
        heads, size, top = map(self.given, ("num_heads", "head_size", "top_k"))
        return f"{heads} heads of {size}, top {top:,}" if heads and top else ""


class ShortConvolutionFields(Fields):
    channels = count()
    kernel = count()


class RecurrentStateFields(Fields):
    """Each head keeps `head_size` by `state_size` values."""

    num_heads = count()
    head_size = count()
    state_size = count()

    @property
    def summary(self) -> str:
        heads, size, state = map(self.given, ("num_heads", "head_size", "state_size"))
        return f"{heads} {'channels' if size == 1 else f'heads of {size}'}, state {state}" if heads else ""


OPERATORS = tuple(
    described(name.partition(".")[2], kind, word, "transformers", fields=fields, dequantizes=scaled)[0]
    for name, kind, word, fields, scaled in (
        (QUANTIZED_LINEAR, OpKind.GEMM, "GEMM", QuantizedLinearFields, True),
        (DEQUANTIZE, OpKind.DEQUANTIZE, "dequantize", StoredWeightFields, False),
        (ATTENTION, OpKind.ATTENTION, "attention", DefinedAttentionFields, False),
        (TOKEN_SELECTION, OpKind.ATTENTION, "score + choose tokens", TokenSelectionFields, False),
        (EXPERTS, OpKind.EXPERTS, "experts", DefinedExpertsFields, True),
        (ACCEPT_TOKENS, OpKind.REDUCTION, "sample + verify", Fields, False),
        (CAUSAL_CONV, OpKind.CONVOLUTION, "causal convolution", ShortConvolutionFields, False),
        (STATE_SPACE_SCAN, OpKind.RECURRENCE, "state-space scan", RecurrentStateFields, False),
        (GATED_DELTA_RULE, OpKind.RECURRENCE, "gated delta rule", RecurrentStateFields, False),
    )
)
