"""What attention's kernels and back ends refuse."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import ATTENTION, Serving
from trtllm_lens.ops.plugins.attention import HEAD_SIZES, LATENT_SIZES
from trtllm_lens.printable import either
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.quantization import NVFP4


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
        yield Finding("kv-cache-type", "error", ATTENTION, "Latent attention has no NVFP4 KV cache.")
    elif not model.latent and model.head_size and model.head_size not in HEAD_SIZES:
        # A release that serves a newer model has its kernel too.
        message = f"The head size is {model.head_size}, and the attention kernels take {either(HEAD_SIZES)}."
        severity: Severity = "error" if model.head_size < HEAD_SIZES[-1] else "warning"
        yield Finding("head-size", severity, ATTENTION, message, "Check that your release has a kernel for it.")
