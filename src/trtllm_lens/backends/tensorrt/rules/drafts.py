"""Speculative decoding. Attention over draft tokens has only the XQA kernels, and stops where none of them fits."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.backends.tensorrt.deployment import Flags
from trtllm_lens.ops.plugins.attention import RELATIVE_POSITIONS, DecoderAttentionFields
from trtllm_lens.printable import either
from trtllm_lens.releases.kernels import DraftKernels
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change

_WITHOUT = "Do without draft tokens, or take them from an external draft model."


def check_drafts(call: Call, flags: Flags | None) -> Iterator[Finding]:
    """It is an error where every set of the release's kernels refuses, and a warning where the GPU decides."""
    fields = call.fields
    if not isinstance(fields, DecoderAttentionFields) or not fields.is_spec_decoding_enabled:
        return
    beams = flags.max_beam_width if flags else 1
    refusals = [dict(_refusals(kernels, fields, beams)) for kernels in fields.release.kernels.drafts]
    severity: Severity = "error" if all(refusals) else "warning"
    if reasons := min(filter(None, refusals), key=len, default={}):
        kernels = "has no XQA kernel" if severity == "error" else "has, on some GPUs, no XQA kernel"
        message = f"Speculative decoding {kernels} for {' and '.join(reasons)}."
        changes: list[Change] = [Change()]
        for ways in reasons.values():
            changes = [earlier.then(way) for earlier in changes for way in ways]
        yield call.finding("speculative-kernel", severity, message, _WITHOUT, *changes)


def _refusals(kernels: DraftKernels, fields: DecoderAttentionFields, beams: int) -> Iterator[tuple[str, list[Change]]]:
    """What the kernels do not take, each with the changes that would avoid it."""
    if fields.type_id == "float32":
        yield "float32", [Change(dtype="float16")]
    if fields.do_cross_attention:
        yield "cross attention", []
    if fields.head_size not in kernels.head_sizes:
        yield f"head size {fields.head_size}", []
    if fields.q_scaling != 1 and not kernels.scales_queries:
        yield f"q_scaling {fields.q_scaling:.4g}", []
    if kernels.scales_queries and (fields.has_alibi or fields.position_embedding_type == RELATIVE_POSITIONS):
        yield "ALiBi or relative positions", []
    if fields.pos_shift_enabled:
        yield "streamingllm", [Change(streamingllm=False)]
    group, most = fields.num_heads // max(fields.num_kv_heads, 1), kernels.most_in_a_group
    if most and group > most:
        yield f"{group} query heads for each KV head", []
    elif beams not in kernels.beams or (most and group * beams > most):
        yield f"max_beam_width {beams}", [Change(max_beam_width=1)]
    if fields.paged_kv_cache and fields.tokens_per_block not in (sizes := kernels.tokens_per_block):
        only = either([str(size) for size in sizes])
        ways = [Change(tokens_per_block=size) for size in sizes]
        yield f"tokens_per_block {fields.tokens_per_block} (only {only})", ways
