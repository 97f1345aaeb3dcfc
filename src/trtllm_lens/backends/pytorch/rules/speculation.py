"""Speculative decoding that the model, the draft model or the release does not allow."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import perhaps
from trtllm_lens.backends.pytorch.speculation import EAGLE3, MTP
from trtllm_lens.backends.pytorch.stepping import DraftOptions, schedules_drafts
from trtllm_lens.results import Finding


def check_speculation(deployment: Serving) -> Iterator[Finding]:
    return _check_mtp(deployment) if deployment.speculation.kind == MTP else _check_sizes(deployment)


def check_draft_schedule(deployment: Serving) -> Iterator[Finding]:
    """Until a release heeds them within the model, only py_executor.py's drafter reads these keys."""
    release, kind = deployment.release, deployment.speculation.kind
    if DraftOptions.read(deployment) != DraftOptions() and not schedules_drafts(deployment):
        verb = "is not known to heed" if perhaps(release).schedules_drafts_within else "does not heed"
        message = (
            f"With {kind}, {release} {verb} max_concurrency or draft_len_schedule. Every batch is timed with drafts."
        )
        yield Finding("flag-no-effect", "warning", "", message, "Remove them from speculative_config.")


def _check_mtp(deployment: Serving) -> Iterator[Finding]:
    speculation, release, stated = deployment.speculation, deployment.release, deployment.options.speculative_config
    kind = deployment.model_config.get("model_type")
    if not (speculation.stored_blocks or speculation.model_name):
        name = deployment.model.architecture or "this model"
        message = f"MTP drafts with a block of the checkpoint's own, and the config of {name} has 0 such blocks."
        fix = "Remove speculative_config, or use decoding_type Eagle3 with a draft model, or NGram, which needs none."
        yield Finding("mtp-missing", "error", "", message, fix)
    elif release.mtp_model_types and kind not in release.mtp_model_types:
        message = f"{release} has no MTP for the model type {str(kind)[:60]}."
        yield Finding("mtp-missing", "error", "", message, "Remove speculative_config, or use a later release.")
    elif stated and stated.max_draft_len not in (None, speculation.tokens):
        is_read = release.mtp_reads_max_draft_len
        reason = "the checkpoint has no more MTP blocks" if is_read else f"{release} reads num_nextn_predict_layers"
        message = f"speculative_config.max_draft_len {stated.max_draft_len} becomes {speculation.tokens}: {reason}."
        fix = "Lower it." if is_read else f"Set speculative_config.num_nextn_predict_layers to {stated.max_draft_len}."
        yield Finding("flag-overridden", "warning", "", message, fix)


def _check_sizes(deployment: Serving) -> Iterator[Finding]:
    """Any draft model proposes the target's tokens. Eagle3's also reads the target's hidden states."""
    speculation, target = deployment.speculation, deployment.model
    if (draft := speculation.sizes) is None:
        return
    pairs = {"a vocabulary of": (draft.vocab_size, target.vocab_size)}
    if speculation.kind == EAGLE3:
        pairs["hidden states of"] = (draft.target_hidden_size or draft.hidden_size, target.hidden_size)
    if unlike := {name: pair for name, pair in pairs.items() if all(pair) and pair[0] != pair[1]}:
        its = " and ".join(f"{name} {own}" for name, (own, _) in unlike.items())
        targets = " and ".join(str(size) for _, size in unlike.values())
        message = f"The draft model {speculation.model_name} is made for {its}, and the model has {targets}."
        fix = "Set speculative_config.speculative_model to a draft model that was made for this model."
        yield Finding("draft-model", "error", "", message, fix)
