"""What attention's kernels and back ends refuse, by the GPU, the head size and the types together."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import ATTENTION, Serving
from trtllm_lens.backends.pytorch.releases.record import DATA_CENTRE_BLACKWELL
from trtllm_lens.ops.plugins.attention import HEAD_SIZES, LATENT_SIZES
from trtllm_lens.printable import either
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import BLOCK_FP8, FP8, NVFP4, ROWWISE

_WITH_SINKS = ("GptOssForCausalLM",)
_AMPERE, _ADA, _DESKTOP_BLACKWELL = (80, 86), (89,), (120, 121)
# The head sizes that a prompt's fused attention has (fmha_v2/setup.py, and fmhaDispatcher.cpp for SM 100).
_FUSED_HEAD_SIZES = (32, 40, 48, 64, 72, 80, 96, 104, 128, 160, 192, 256)
_SM100_HEAD_SIZES = (64, 72, 80, 128, 256)
# With an output projection in one of these, attention writes FP8 (`get_quantize_output_dtype`).
_TAKE_FP8 = (FP8, ROWWISE, BLOCK_FP8, NVFP4, "W4A8_NVFP4_FP8")
_UNFUSED = "Prompts run unfused, in a workspace that grows with the batch and the square of their length."


def check_attention_backend(deployment: Serving) -> Iterator[Finding]:
    """modules/attention.py and attention_backend/utils.py assert these."""
    backend, model, release = deployment.options.attention_backend, deployment.model, deployment.release
    form = "attention sinks" if model.architecture in _WITH_SINKS else "latent attention" if model.latent else ""
    if backend != "TRTLLM" and form in release.only_in_trtllm_attention:
        message = f"The model has {form}, which attn_backend {backend} does not take in {release}. Only TRTLLM does."
        yield Finding("attention-backend", "error", ATTENTION, message, changes=(Change(attn_backend=None),))


def check_attention_kernel(deployment: Serving) -> Iterator[Finding]:
    """What attentionOp.cpp and kvCacheUtils.h refuse on any GPU."""
    model, options = deployment.model, deployment.options
    if options.attention_backend != "TRTLLM":
        return
    if deployment.cache.tokens_per_block & (deployment.cache.tokens_per_block - 1):
        message = f"kv_cache_config.tokens_per_block is {deployment.cache.tokens_per_block}, and must be a power of 2."
        yield Finding("tokens-per-block", "error", ATTENTION, message)
    if model.latent and model.latent != LATENT_SIZES:
        message = f"kv_lora_rank is {model.latent[0]} and qk_rope_head_dim {model.latent[1]}."
        fix = "No option changes that."
        yield Finding("head-size", "error", ATTENTION, f"{message} Latent attention takes only 512 and 64.", fix)
    elif model.latent and deployment.kv_cache_algo == NVFP4:
        if model.architecture not in deployment.release.nvfp4_latent_caches:
            message = f"Latent attention has no NVFP4 KV cache for this model in {deployment.release}."
            yield Finding("kv-cache-type", "error", ATTENTION, message)
    elif not (model.latent or model.has_sparse_attention) and model.head_size and model.head_size not in HEAD_SIZES:
        # A release that serves a newer model has its kernel too.
        message = f"The head size is {model.head_size}, and the attention kernels take {either(HEAD_SIZES)}."
        severity: Severity = "error" if model.head_size < HEAD_SIZES[-1] else "warning"
        yield Finding("head-size", severity, ATTENTION, message, "Check that your release has a kernel for it.")


def check_attention_form(deployment: Serving) -> Iterator[Finding]:
    """The forms of attention that only some GPUs have a kernel for."""
    model, release, gpu = deployment.model, deployment.release, deployment.gpu
    forms = {
        "Sparse latent attention": model.has_sparse_attention,
        "Latent attention": bool(model.latent),
        "Attention with sinks": model.architecture in _WITH_SINKS,
        "A head size over 256": model.widest_head > HEAD_SIZES[-1] and not model.has_sparse_attention,
    }
    for form in (form for form, is_used in forms.items() if is_used):
        if gpu.sm in release.sms_without_attention[form]:
            message = f"{form} has no kernel in {release} for SM {gpu.sm}, which {gpu.name} is."
            yield Finding("gpu-lacks-kernel", "error", ATTENTION, message, "Use a B200, or another GPU of SM 100.")
            return


def check_prompt_kernel(deployment: Serving) -> Iterator[Finding]:
    """A prompt that reads an FP8 cache runs in FP8, and needs a kernel from that to the output's type."""
    model, gpu, size = deployment.model, deployment.gpu, deployment.model.head_size
    if deployment.options.attention_backend != "TRTLLM" or model.latent or size not in HEAD_SIZES:
        return
    writes_fp8 = deployment.attention_algo in _TAKE_FP8 and not model.has_gated_attention
    runs_in_fp8 = deployment.kv_cache_algo == FP8 and (writes_fp8 or _reads_the_cache(deployment))
    fused = _SM100_HEAD_SIZES if gpu.sm in DATA_CENTRE_BLACKWELL else _FUSED_HEAD_SIZES
    changes = tuple(_without_fp8_prompts(deployment))
    if deployment.kv_cache_algo == NVFP4 and not writes_fp8 and deployment.release.nvfp4_cache_needs_fp8_output:
        why = "gated" if model.has_gated_attention else deployment.attention_algo or "unquantized"
        message = f"In {deployment.release}, an NVFP4 KV cache needs attention that writes FP8, and this one is {why}."
        changes = (Change({"kv_cache_config.dtype": "fp8"}),)
        yield Finding("fp8-fmha", "error", ATTENTION, message, "Use an FP8 or a 16-bit KV cache.", changes=changes)
    elif runs_in_fp8 and gpu.sm in _AMPERE and not writes_fp8:  # With FP8 weights, their own rule says it.
        message = f"A prompt that reads an FP8 KV cache needs SM 89 or later, and {gpu.name} is SM {gpu.sm}."
        yield Finding("fp8-fmha", "error", ATTENTION, message, "Use a 16-bit KV cache.", changes=changes)
    elif size not in fused:
        message = f"SM {gpu.sm} has no fused attention for head size {size}. {_UNFUSED}"
        yield Finding("fmha-fallback", "warning", ATTENTION, message, "Keep the batch small and the prompts short.")
    elif runs_in_fp8 and not writes_fp8 and gpu.sm in (*_ADA, *_DESKTOP_BLACKWELL):
        sizes = deployment.release.ada_fp8_head_sizes if gpu.sm in _ADA else deployment.release.sm120_fp8_head_sizes
        if size not in sizes:
            message = (
                f"For head size {size}, SM {gpu.sm} has no fused attention from an FP8 KV cache to a 16-bit output in "
                f"{deployment.release}. {_UNFUSED}"
            )
            yield Finding("fmha-fallback", "error", ATTENTION, message, "Use a 16-bit KV cache.", changes=changes)


def _without_fp8_prompts(deployment: Serving) -> Iterator[Change]:
    """A cache that is not FP8, or prompts that never read it."""
    options = deployment.options
    if options.kv_cache_config.dtype == "fp8":
        yield Change({"kv_cache_config.dtype": "auto"})
    whole_prompts = Change({"kv_cache_config.enable_block_reuse": False})
    yield whole_prompts.then({"enable_chunked_prefill": None}) if options.enable_chunked_prefill else whole_prompts


def _reads_the_cache(deployment: Serving) -> bool:
    """`use_paged_context_fmha` in attention_backend/trtllm.py. A recurrent model starts only with no block reuse."""
    options = deployment.options
    reuses = options.kv_cache_config.enable_block_reuse and not deployment.model.recurrence
    return reuses or options.enable_chunked_prefill or deployment.limits.max_draft_len > 0
