"""The kernels that a GPU lacks, in the network's release."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from trtllm_lens.backends.tensorrt.calls import Call, readable
from trtllm_lens.ops.plugins.attention import DecoderAttentionFields
from trtllm_lens.ops.plugins.collectives import AllReduceFields
from trtllm_lens.ops.plugins.gemms import REQUANTIZE, GroupwiseFields
from trtllm_lens.ops.plugins.quantizers import FP4_GPU
from trtllm_lens.printable import either
from trtllm_lens.releases import Release, first_with
from trtllm_lens.releases.kernels import KernelFamily
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.gpus import Gpu

_HOPPER = 90
_SM100_FAMILY = (100, 103)
_INTEGER_ALGOS = ("W8A16", "W4A16", "W4A8_AWQ", "W8A8_SQ", "FP8_PER_CHANNEL_PER_TOKEN")  # The starts of their names.
WITHOUT_FP8_FMHA = (
    Change(use_fp8_context_fmha=False),
    Change(use_fp8_context_fmha=False, use_paged_context_fmha=False),
)


class Need(Struct, frozen=True):
    """A feature that takes a GPU of at least `sm`. It is `sure` where the source refuses any other.

    The release may have its `family` of kernels for only some of those GPUs. `changes` do without the feature.
    """

    feature: str
    sm: int
    module: str
    way_out: str
    sure: bool = True
    family: KernelFamily | None = None
    changes: tuple[Change, ...] = ()


class Fallback(Struct, frozen=True):
    """On a GPU of this `sm`, context FMHA has no kernel for the `cause`, and attention runs unfused."""

    sm: int
    module: str
    cause: str
    changes: tuple[Change, ...] = ()


def find_needs(calls: Iterable[Call], computed_types: Collection[str], algo: str) -> tuple[Need, ...]:
    """`computed_types` are the types of the tensors that the network computes, and `algo` is its config's."""
    needs = [need for call in calls for need in readable(_plugin_needs(call))]
    if "fp4" in computed_types:
        needs.append(Need(FP4_GPU.feature, FP4_GPU.sm, "", FP4_GPU.way_out))
    elif "fp8" in computed_types:  # FP4 has FP8 scales.
        needs.append(Need("FP8 quantization", 89, "", REQUANTIZE))
    if "bfloat16" in computed_types:
        needs.append(Need("bfloat16", 80, "", "convert to float16", changes=(Change(dtype="float16"),)))
    if algo.startswith(_INTEGER_ALGOS):
        way_out = "quantize with FP8 or NVFP4"  # builder.py refuses these with and without their plugins.
        needs.append(Need(f"quant_algo {algo}", 0, "", way_out, family=KernelFamily.INTEGER))
    return distinct_needs(needs)


def distinct_needs(needs: Iterable[Need]) -> tuple[Need, ...]:
    first: dict[str, Need] = {}
    for need in needs:
        first.setdefault(need.feature, need)
    return tuple(first.values())


def _plugin_needs(call: Call) -> Iterator[Need]:
    fields, module = call.fields, call.module
    if least := call.operator.least_gpu:
        off = (Change(**{least.switch: None}),) if least.switch else ()
        yield Need(least.feature, least.sm, module, least.way_out, least.sure, least.family, off)
    if isinstance(fields, GroupwiseFields) and fields.fp8_activations:
        yield Need("W4A8_AWQ, whose activations are FP8,", 89, module, REQUANTIZE, family=KernelFamily.W4A8)
    if isinstance(fields, AllReduceFields) and fields.uses_user_buffer:
        feature, off = "user_buffer, which multicasts over NVSwitch,", (Change(user_buffer=False),)
        yield Need(feature, _HOPPER, module, "do without it", family=KernelFamily.MULTICAST, changes=off)
    if isinstance(fields, DecoderAttentionFields):
        yield from _attention_needs(fields, module)


def _attention_needs(fields: DecoderAttentionFields, module: str) -> Iterator[Need]:
    if fields.is_mla_enabled:
        yield Need("Latent attention", 80, module, "use another model", family=KernelFamily.LATENT_ATTENTION)
    elif fields.asks_fmha:
        off = (Change(context_fmha=False),)
        yield Need("context_fmha", 80, module, "do without it", family=KernelFamily.FMHA, changes=off)
    if fields.use_fp8_context_fmha:
        least = 0 if fields.release.settles_context_fmha else 89  # Such a build turns it off on an older GPU.
        yield Need(
            "use_fp8_context_fmha", least, module, "do without it", True, KernelFamily.FP8_FMHA, WITHOUT_FP8_FMHA
        )
    if fields.is_spec_decoding_enabled:
        least = min(kernels.fp8_cache_sm for kernels in fields.release.kernels.drafts)
        feature, sm = (" with an FP8 KV cache", least) if fields.kv_dtype == "fp8" else ("", 80)
        way_out = "do without draft tokens"
        yield Need(f"Speculative decoding{feature}", sm, module, way_out, family=KernelFamily.DRAFT_ATTENTION)
    if fields.kv_dtype == "fp8":
        yield Need("An FP8 KV cache", 89, module, "use an INT8 KV cache", sure=False)
    elif fields.kv_dtype == "int8":
        yield Need("An INT8 KV cache", 0, module, "use an FP8 KV cache", family=KernelFamily.INTEGER)


def find_fallbacks(calls: Iterable[Call]) -> tuple[Fallback, ...]:
    """The GPUs on which a fused attention runs unfused. No other GPU is told apart from the rest by its memory."""
    attention = [(call.module, call.fields) for call in calls if isinstance(call.fields, DecoderAttentionFields)]
    return tuple(dict.fromkeys(found for module, fields in attention for found in readable(_fallbacks(fields, module))))


def _fallbacks(fields: DecoderAttentionFields, module: str) -> Iterator[Fallback]:
    if not fields.runs_fmha or fields.is_mla_enabled:
        return
    kernels = fields.release.kernels
    yield from (Fallback(sm, module, "any model") for sm in kernels.unfused_sms)
    pages = kernels.sm100_tokens_per_block if fields.paged_kv_cache and fields.use_paged_context_fmha else ()
    for sm in set(_SM100_FAMILY) & set(kernels.newer_sms):  # fmhaDispatcher.cpp
        if fields.head_size not in kernels.sm100_head_sizes:
            yield Fallback(sm, module, f"head size {fields.head_size}")
        elif fields.has_alibi:
            yield Fallback(sm, module, "ALiBi")
        elif not fields.remove_input_padding:
            yield Fallback(sm, module, "padded input", (Change(remove_input_padding=True),))
        elif pages and fields.tokens_per_block not in pages:
            others = tuple(Change(tokens_per_block=size) for size in pages)
            yield Fallback(sm, module, f"tokens_per_block {fields.tokens_per_block}", others)


def fallback_finding(module: str, lack: str, *changes: Change) -> Finding:
    message = (
        f"Context FMHA has no kernel {lack}. The plugin falls back to unfused attention, whose scratch "
        "memory grows with max_batch_size × max_input_len²."
    )
    fix = "Keep the batch small and the prompts short."
    return Finding("fmha-fallback", "warning", module, message, fix, changes=changes)


def check_fallbacks(fallbacks: Iterable[Fallback], gpu: Gpu, release: Release) -> Iterator[Finding]:
    for fallback in fallbacks:
        if fallback.sm == gpu.sm:
            lack = f"for {fallback.cause} on SM {gpu.sm} in {release.title}"
            yield fallback_finding(fallback.module, lack, *fallback.changes)


def knows(release: Release, gpu: Gpu) -> bool:
    return gpu.sm <= _HOPPER or gpu.sm in release.kernels.newer_sms


def check_needs(needs: Iterable[Need], gpu: Gpu, release: Release) -> Iterator[Finding]:
    if knows(release, gpu):
        yield from (_lacking(need, gpu, release) for need in needs if not _has(release, need, gpu))
    else:
        yield _too_new(gpu, release)


def _too_new(gpu: Gpu, release: Release) -> Finding:
    first = first_with(lambda later: knows(later, gpu), release)
    message = f"{gpu.name} is SM {gpu.sm}, and TensorRT-LLM {release.name} has no kernels for it."
    if first is None:
        severity: Severity = "error" if release.has_known_kernels else "warning"
        return Finding("gpu-too-new", severity, "", message, "Use another GPU, or a release that was built for it.")
    message += f" They came in {first.name}."
    return Finding("gpu-too-new", "error", "", message, f"Use TensorRT-LLM {first.name} or later.")


def _sms(release: Release, need: Need) -> tuple[int, ...]:
    return release.kernels.sms.get(need.family, ()) if need.family else ()


def _has(release: Release, need: Need, gpu: Gpu) -> bool:
    sms = _sms(release, need)
    is_spared = not need.sm and gpu.sm < min(sms, default=0)
    return gpu.sm >= need.sm and (not sms or gpu.sm in sms or is_spared)


def _lacking(need: Need, gpu: Gpu, release: Release) -> Finding:
    sms = _sms(release, need)
    sure = need.sure or bool(sms)
    if gpu.sm < need.sm:
        verb = "needs" if sure else "is meant for"
        wanted = f"SM {need.sm}" if sms == (need.sm,) else f"SM {need.sm} or later"
        message = f"{need.feature} {verb} {wanted}, and {gpu.name} is SM {gpu.sm}."
    else:
        later = first_with(lambda record: _has(record, need, gpu), release)
        came = f" It came in {later.name}." if later else ""
        message = f"{need.feature} has no kernel for SM {gpu.sm}, which {gpu.name} is, in {release.title}.{came}"
        listed = either([str(sm) for sm in sorted(sms) if sm >= need.sm])
        wanted = f"SM {listed}" if need.family is not KernelFamily.INTEGER else "another SM"
    fix = f"Use a GPU of {wanted}, or {need.way_out}."
    return Finding("gpu-lacks-kernel", "error" if sure else "warning", need.module, message, fix, changes=need.changes)
