"""Options that the loader or the executor refuses, changes or passes over, and the limits that requests meet."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import ATTENTION, EXPERTS, MIXER, Serving
from trtllm_lens.results import Finding

_CHUNKED_LATENT_SMS = (90, 100, 103, 120)  # py_executor_creator.py


def check_cache_type(deployment: Serving) -> Iterator[Finding]:
    """`validate_and_set_kv_cache_quant` in pyexecutor/model_loader.py."""
    stored, release = deployment.quantization.kv_cache_algo, deployment.release
    if not stored or deployment.kv_cache_algo == stored:
        return
    if (wanted := deployment.options.kv_cache_config.dtype) == "auto":
        message = f"The checkpoint's KV cache is {stored[:40]}, for which the PyTorch back end makes no pool."
        yield Finding("kv-cache-type", "warning", "", message, "Use an export with an FP8 or a 16-bit KV cache.")
    elif not release.overrides_cache_type:
        message = f"kv_cache_config.dtype is {wanted}, and the checkpoint's KV cache is {stored}. They must agree."
        yield Finding("kv-cache-type", "error", "", message)


def check_block_reuse(deployment: Serving) -> Iterator[Finding]:
    """mamba_cache_manager.py asserts that it is off, until a release can keep snapshots of the state."""
    options, release = deployment.options, deployment.release
    if not deployment.model.recurrence or options.attention_backend.startswith("FLASHINFER"):
        return
    if deployment.reuses_blocks and not release.reuses_recurrent_state:
        message = "A model with a recurrent state cannot reuse KV blocks, and kv_cache_config.enable_block_reuse is on."
        yield Finding("block-reuse", "error", MIXER, message, "Set it to false in the YAML file.")


def check_combinations(deployment: Serving) -> Iterator[Finding]:
    parallelism, limits = deployment.parallelism, deployment.limits
    model, options, given = deployment.model, deployment.options, deployment.stated
    if model.recurrence and limits.max_beam_width > 1:  # pyexecutor/_util.py
        message = f"A model with a recurrent state has no beam search, and max_beam_width is {limits.max_beam_width}."
        yield Finding("flag-conflict", "error", MIXER, message, "Use --max_beam_width 1.")
    if given.get("enable_lm_head_tp_in_adp") and not parallelism.enable_attention_dp:  # mapping.py
        message = "enable_lm_head_tp_in_adp needs enable_attention_dp."
        yield Finding("flag-conflict", "error", "", message, "Set both, or neither.")
    if given.get("sampler_type") == "TRTLLMSampler" and options.speculation.startswith(("MTP", "Eagle")):  # _util.py
        message = f"sampler_type TRTLLMSampler does not work with {options.speculation}."
        yield Finding("flag-conflict", "error", "", message, "Remove sampler_type.")


def check_unheeded(deployment: Serving) -> Iterator[Finding]:
    parallelism, model, options = deployment.parallelism, deployment.model, deployment.options
    if model.experts and options.moe_config.backend not in ("AUTO", deployment.expert_backend):
        message = (
            f"moe_config.backend {options.moe_config.backend} has no kernel for "
            f"{deployment.expert_algo or 'unquantized'} experts, so {deployment.expert_backend} runs."
        )
        yield Finding("flag-overridden", "warning", EXPERTS, message, "Remove the option.")
    if options.attn_backend.upper() != options.attention_backend:
        message = f"attn_backend {options.attn_backend[:60]} is not known to {deployment.release}, so TRTLLM runs."
        yield Finding("flag-overridden", "warning", ATTENTION, message, "Use TRTLLM, FLASHINFER or VANILLA.")
    if model.heads and not model.experts and parallelism.moe_ep_size > 1:
        yield Finding("flag-no-effect", "warning", "", "ep_size has no effect: the model has no experts.", "Remove it.")
    if options.enable_chunked_prefill and model.latent and deployment.gpu.sm not in _CHUNKED_LATENT_SMS:
        message = f"Chunked prefill is turned off: latent attention does not have it on SM {deployment.gpu.sm}."
        yield Finding("flag-overridden", "warning", "", message, "Remove the option.")


def check_limits(deployment: Serving) -> Iterator[Finding]:
    options, limits = deployment.options, deployment.limits
    longest, tokens = limits.max_seq_len, limits.max_num_tokens
    if (options.max_seq_len or 0) > longest:
        message = f"max_seq_len {options.max_seq_len} is over the model's {longest}, and is lowered to that."
        yield Finding("sequence-too-long", "note", "", message)
    reads_whole_prompts = deployment.role != "decode" and not options.enable_chunked_prefill
    if reads_whole_prompts and tokens * deployment.parallelism.cp_size < longest - 1:  # `_check_arguments` in llm.py
        limit = "max_seq_len is" if options.max_seq_len else "the model takes"
        refused = f"With no chunked prefill, a prompt of more than max_num_tokens {tokens} is refused"
        message = f"{refused}, though {limit} {longest}."
        fix = "For longer ones use --enable_chunked_prefill, or more --max_num_tokens."
        yield Finding("prompt-limit", "note", "", message, fix, is_routine=not options.max_seq_len)
    drafts = deployment.stepping.verified(limits.max_batch_size, limits.max_draft_len)
    step = limits.max_batch_size * limits.max_beam_width * (1 + drafts)
    if deployment.role != "prefill" and tokens < step:
        message = f"max_num_tokens {tokens} is under the {step} of a full batch's step, so a batch never fills."
        fix = f"Use --max_num_tokens {step}, or --max_batch_size {max(tokens * limits.max_batch_size // step, 1)}."
        is_default = "max_batch_size" not in deployment.given
        yield Finding("batch-limit", "note" if is_default else "warning", "", message, fix, is_routine=is_default)
