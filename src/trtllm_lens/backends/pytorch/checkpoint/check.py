"""All that a checkpoint's headers say of whether it will load."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from trtllm_lens.backends.pytorch.checkpoint.files import Checkpoint, some
from trtllm_lens.backends.pytorch.checkpoint.matching import DTYPE, MISSING, SHAPE, UNMATCHED, Fault, pattern_of
from trtllm_lens.backends.pytorch.checkpoint.stored import block_of, check_agreement
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.speculation import MTP
from trtllm_lens.results import Finding, ShardCheck

_CODES = {MISSING: "checkpoint-missing-tensor", SHAPE: "checkpoint-shape", DTYPE: "checkpoint-dtype"}
_MOST_LISTED = 4


def check_checkpoint(checkpoint: Checkpoint, deployment: Serving, faults: Iterable[Fault]) -> ShardCheck:
    """`faults` are those of its tensors against the model, which are asked for only if all its files are sound."""
    if checkpoint.unread or checkpoint.problems:
        reason = checkpoint.unread or "some of its files are missing or damaged"
        return ShardCheck(checkpoint.problems, (f"The checkpoint's tensors: {reason}.",))
    alike: dict[str, dict[str, list[Fault]]] = {}
    for fault in faults:
        alike.setdefault(fault.kind, {}).setdefault(pattern_of(fault.name), []).append(fault)
    not_checked = []
    if unmatched := list(alike.pop(UNMATCHED, ())):
        names = ", ".join(name[:160] for name in unmatched[:_MOST_LISTED]) + (
            " and more" if unmatched[_MOST_LISTED:] else ""
        )
        not_checked.append(f"Tensors that {checkpoint.name} may hold under other names: {names}.")
    problems = [_finding(checkpoint, kind, list(groups.values())) for kind, groups in alike.items()]
    problems += [*_check_mtp(checkpoint, deployment), *check_agreement(checkpoint, deployment.config)]
    return ShardCheck(tuple(problems), tuple(not_checked), checkpoint.shards)


def _finding(checkpoint: Checkpoint, kind: str, groups: list[list[Fault]]) -> Finding:
    """A fault that many blocks or experts have is said once."""
    listed = []
    for first, *others in groups[:_MOST_LISTED]:
        like = f" (as are {len(others)} like it)" if others else ""
        listed.append(f"{first.name[:160]} {first.detail or 'is missing'}{like}")
    if groups[_MOST_LISTED:]:
        listed.append(f"and {sum(map(len, groups[_MOST_LISTED:]))} more")
    return Finding(_CODES[kind], "error", "", f"In {checkpoint.name}: {'; '.join(listed)}.", groups[0][0].fix)


def _check_mtp(checkpoint: Checkpoint, deployment: Serving) -> Iterator[Finding]:
    """Its block follows the model's own, or has a name of its own. Fine-tuning and quantizing often drop it."""
    speculation, blocks = deployment.speculation, deployment.model.blocks
    if speculation.kind != MTP or speculation.model_name or not speculation.stored_blocks:
        return
    fix = "Remove speculative_config, or use a checkpoint that keeps the MTP block."
    has_block = any(name.startswith(f"model.layers.{blocks}.") for name in checkpoint.tensors)
    own, last = (_attention_of(checkpoint, block) for block in (blocks, blocks - 1))
    if has_block and (lacking := sorted(last - own)):
        names = some([f"model.layers.{blocks}.{name}" for name in lacking])
        yield Finding(_CODES[MISSING], "error", "", f"The MTP block of {checkpoint.name} lacks {names}.", fix)
    elif not any("mtp" in name or (block_of(name) or 0) >= blocks for name in checkpoint.tensors):
        message = (
            f"MTP is asked for, and {checkpoint.name} has no tensors of its block, neither model.layers.{blocks}.* "
            "nor mtp.*, though config.json counts one."
        )
        yield Finding(_CODES[MISSING], "error", "", message, fix)


def _attention_of(checkpoint: Checkpoint, block: int) -> set[str]:
    """Its matrices, by their names within the block. An indexer is left out, since blocks may share one."""
    start = f"model.layers.{block}."
    names = (name.removeprefix(start) for name in checkpoint.tensors if name.startswith(f"{start}self_attn."))
    return {name for name in names if name.endswith("proj.weight") and ".indexer." not in name}
