"""Engines that build, and that the C++ run time then refuses to load."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES
from trtllm_lens.backends.tensorrt.deployment import Build, Flags
from trtllm_lens.results import Finding
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.quantization import NVFP4

_RECURRENT = ("MambaForCausalLM", "RecurrentGemmaForCausalLM")


def check_start_up(build: Build, flags: Flags) -> Iterator[Finding]:
    if flags.manage_weights and build.quantization.algo == NVFP4:  # builder.py saves them, and tllmRuntime.cpp checks.
        message = (
            "--fast_build saves the managed weights in a file that has no FP4 type, and the engine wants FP4, so it "
            "does not load."
        )
        yield Finding("start-up-check", "error", "", message, "Remove --fast_build.")
    if build.model.architecture in _RECURRENT and flags.max_beam_width > 1:  # trtGptModelInflightBatching.cpp
        message = (
            f"The C++ run time has no beam search for a recurrent model, and max_beam_width is {flags.max_beam_width}."
        )
        yield Finding("start-up-check", "error", "", message, changes=(Change(max_beam_width=1),))
    takes_drafts = flags.speculative_decoding_mode == SPECULATIVE_MODES["draft_tokens_external"]
    if takes_drafts and not flags.use_paged_context_fmha:  # trtGptModelInflightBatching.cpp
        message = (
            "The C++ run time takes external draft tokens only with block reuse, which needs use_paged_context_fmha."
        )
        fix = "Use --use_paged_context_fmha enable."
        yield Finding("start-up-check", "warning", "", message, fix, changes=(Change(use_paged_context_fmha=True),))
