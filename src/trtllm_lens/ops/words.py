"""What the pictures read from names alone. It holds for operators that are not described too, so no sum rests on it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from trtllm_lens.ops.description import OpKind
from trtllm_lens.ops.fields import FP8_KV_CACHE, INT8_KV_CACHE
from trtllm_lens.printable import value_text

# For a built engine's kernels, ONNX's nodes and other people's plugins. The first that matches counts.
_HINTS = {
    OpKind.ATTENTION: "attention|fmha",
    OpKind.SOFTMAX: "softmax",
    OpKind.GEMM: "gemm|matmul|matrix_mul",
    OpKind.EINSUM: "einsum",
    OpKind.CONVOLUTION: "convolution|^conv(transpose|integer)?(?![a-z])",
    OpKind.LORA: "lora",
    OpKind.EXPERTS: "experts|^moe$",
    OpKind.NORM: "norm|^lrn$",
    OpKind.DEQUANTIZE: "dequantize",
    OpKind.QUANTIZE: "quantize",
}
_UNSET = -1  # Such as the group size of experts that are not quantized.
_PHRASES = {
    "number_of_experts": "{} experts",
    "top_k": "top {}",
    "experts_per_token": "top {}",
    "group_size": "groups of {}",
    "max_low_rank": "rank up to {}",
    "tgt_rank": "to rank {}",
    "src_rank": "from rank {}",
}


@lru_cache(maxsize=512)
def hinted_kind(name: str) -> OpKind:
    """The kind that an operator's name suggests."""
    return next((kind for kind, hint in _HINTS.items() if re.search(hint, name, re.IGNORECASE)), OpKind.UNKNOWN)


def summary(fields: Mapping[str, Any]) -> str:
    """The few fields that say most about a plugin."""
    parts = []
    if "num_heads" in fields and "head_size" in fields:
        parts.append(f"{fields['num_heads']} heads of {fields['head_size']}")
    if "num_kv_heads" in fields:
        parts.append(f"{fields['num_kv_heads']} KV")
    if "context_fmha_type" in fields:
        parts.append("FMHA" if fields["context_fmha_type"] else "no FMHA")
    if fields.get("use_cache", 1) and "paged_kv_cache" in fields:
        mode = mode if isinstance(mode := fields.get("kv_cache_quant_mode"), int) else 0
        stored = "int8 " if mode & INT8_KV_CACHE else "fp8 " if mode & FP8_KV_CACHE else ""
        parts.append(f"{'paged' if fields['paged_kv_cache'] else 'continuous'} {stored}cache")
    for name, phrase in _PHRASES.items():
        if fields.get(name, _UNSET) != _UNSET:
            parts.append(phrase.format(value_text(fields[name])))
    if "group" in fields:
        parts.append(ranks_text(fields["group"]))
    return ", ".join(parts)


def ranks_text(group: Any) -> str:
    if not isinstance(group, list | tuple):
        return f"rank {group}"
    if len(group) > 2 and isinstance(group[0], int) and list(group) == list(range(group[0], group[0] + len(group))):
        return f"ranks {group[0]}–{group[-1]}"
    return "ranks " + value_text(group)[1:-1]
