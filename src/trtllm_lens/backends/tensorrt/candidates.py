"""The changes of a build's settings that may clear a finding, and their words."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.base import Spelling
from trtllm_lens.backends.tensorrt.deployment import CONVERSION_SETTINGS, Build, Flags
from trtllm_lens.ops import OPERATORS
from trtllm_lens.printable import either
from trtllm_lens.results import PARALLELISM_CODES, RESERVE_BYTES, STAGE_CODES, Finding, Fit, Memory
from trtllm_lens.spec.deployment import DEFAULT_KV_FRACTION, Change
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.parallelism import NODE_SIZE, layouts

_MOST_TP_SIZE = 64
_MOST_OFFERED = 6
_SMALL_BATCH = 8
_LIMITS = ("max_batch_size", "max_num_tokens", "max_input_len", "max_seq_len")
# The switches that cost memory, each with the value that does and its word.
_COSTLY = {
    "context_fmha": (False, "disable"),
    "streamingllm": (True, "enable"),
    "gather_context_logits": (True, ""),
    "gather_generation_logits": (True, ""),
}


def candidates(finding: Finding, build: Build) -> list[Change]:
    """Those that the rule proposes, or else those that the configuration suggests."""
    proposed = finding.changes or _suggested(finding.code, build)
    possible = (change for change in proposed if build.flags or set(change).issubset(CONVERSION_SETTINGS))
    return [_with_experts(change, build) for change in possible]


def other_layouts(build: Build) -> Iterator[Change]:
    """The layouts on as many GPUs, with the most tensor parallelism first."""
    present = build.parallelism
    for layout in layouts([present.tp_size * present.pp_size], min(max(present.tp_size, NODE_SIZE), _MOST_TP_SIZE)):
        if layout.tp_size != present.tp_size and build.fills_stages(layout.pp_size):
            yield _with_experts(Change(tp_size=layout.tp_size, pp_size=layout.pp_size), build)


def _with_experts(change: Change, build: Build) -> Change:
    """The ranks that share out the experts are among the tensor-parallel ones."""
    shared_out = build.parallelism.expert_split[1]
    tp_size = change.get("tp_size", shared_out)
    return change.then({"moe_ep_size": math.gcd(tp_size, shared_out)}) if tp_size % shared_out else change


def _suggested(code: str, build: Build) -> list[Change]:
    model = build.model
    if code in PARALLELISM_CODES:
        return [*_other_sharding(build), *(_other_stages(build) if code == "converter-lacks" else ())]
    if code in STAGE_CODES and model.blocks % build.parallelism.pp_size:
        return _other_stages(build)
    if code == "group-size":
        return [Change(group_size=size) for size in (64, 128)]
    if code == "plugin-type" and build.flags:
        flags = sorted({operator.flag for operator in OPERATORS.values()})
        typed = [name for name in flags if getattr(build.flags, name, "") not in ("", "auto", "fp8", "nvfp4")]
        if wrong := [name for name in typed if getattr(build.flags, name) != model.dtype]:
            return [Change(dict.fromkeys(wrong, "auto"))]
    return []


def _other_stages(build: Build) -> list[Change]:
    blocks, stages = build.model.blocks, build.parallelism.pp_size
    sizes = range(1, max(stages + 1, NODE_SIZE) + 1) if stages > 1 else ()
    return [Change(pp_size=size) for size in sizes if size != stages and blocks % size == 0]


def _other_sharding(build: Build) -> Iterator[Change]:
    model, tp_size = build.model, build.parallelism.tp_size
    for size in range(1, min(max(tp_size, NODE_SIZE), _MOST_TP_SIZE) + 1):
        if size != tp_size and model.heads % size == 0:
            yield Change(tp_size=size)
    if model.experts:
        yield from (
            Change(moe_ep_size=size) for size in range(1, min(tp_size, _MOST_TP_SIZE) + 1) if tp_size % size == 0
        )
    if build.quantization.algo.endswith(("_AWQ", "_GPTQ")) and build.quantization.group_size != 64:
        yield Change(group_size=64)


def drivers(build: Build) -> dict[str, object]:
    named: dict[str, object] = {name: getattr(build.parallelism, name) for name in ("tp_size", "pp_size")}
    if flags := build.flags:
        named |= {name: getattr(flags, name) for name in _LIMITS}
        named |= {name: word for name, (value, word) in _COSTLY.items() if getattr(flags, name) is value}
    return {} if build.unread else named


def relieve(build: Build, shortage: Finding, fit: Fit, memory: Memory) -> Finding:
    flags, fix = build.flags, "Use a larger GPU, or more of them."
    changes = [Change(tp_size=fit.smallest[0], pp_size=fit.smallest[1])] if fit.smallest else []
    if shortage.code == "does-not-fit" and memory.weights_bytes + RESERVE_BYTES < fit.gpu.memory_bytes:
        fix += " The weights fit, so lower limits may be enough."
        changes += _lower_limits(memory, fit.gpu, flags) if flags else ()
    elif flags and shortage.code == "kv-cache-short":
        changes += [*_shorter(fit, flags, 1), *_lower_limits(memory, fit.gpu, flags, ("max_batch_size",))]
    elif flags and shortage.code == "batch-exceeds-cache":
        changes = [Change(max_batch_size=fit.sequences), *_shorter(fit, flags, flags.max_batch_size)]
    return replace(shortage, fix=fix, changes=tuple(changes))


def _shorter(fit: Fit, flags: Flags, sequences: int) -> Iterator[Change]:
    """The max_seq_len at which the cache holds so many sequences."""
    block = max(flags.tokens_per_block, 1) if flags.is_paged else 1
    length = (fit.kv_tokens_left or 0) // (sequences * max(flags.max_beam_width, 1) * block) * block
    if length > flags.max_draft_len:  # The build adds the drafts.
        yield Change(max_seq_len=length - flags.max_draft_len)


def _lower_limits(memory: Memory, gpu: Gpu, flags: Flags, limits: Sequence[str] = _LIMITS) -> Iterator[Change]:
    """Each costly switch turned over, and each limit as low as its own parts need it. A trial shows which works."""
    parts = memory.parts
    for name, (value, _) in _COSTLY.items():
        if getattr(flags, name) is value and any(name in part.settings for part in parts):
            yield Change(**{name: not value})
    room = gpu.memory_bytes - memory.weights_bytes - RESERVE_BYTES
    sequence = (memory.kv_bytes_per_token or 0) * flags.max_seq_len * flags.max_beam_width / DEFAULT_KV_FRACTION
    rest = memory.needed_bytes - memory.weights_bytes - RESERVE_BYTES
    excess = rest - (room - sequence if sequence < room else room / 2)
    for name in limits if excess > 0 else ():
        driven = sum(part.bytes for part in parts if name in part.settings)
        if (limit := getattr(flags, name)) > 1 and (driven > excess or name != "max_seq_len"):
            factor = max(1 - excess / (driven if driven > excess else rest), 0)
            factor **= 0.5 if name == "max_input_len" else 1  # Unfused attention grows with the prompt's square.
            yield Change(**{name: _power_of_two(limit * factor)})
    if sequence >= room > 0:  # No batch is small enough while sequences are this long.
        batch = min(flags.max_batch_size, _SMALL_BATCH)
        length = _power_of_two((room - memory.activation_bytes) / sequence * flags.max_seq_len / max(batch, 1))
        if length > flags.max_input_len and batch < flags.max_batch_size:
            yield Change(max_batch_size=batch, max_seq_len=length)


def _power_of_two(most: float) -> int:
    return 1 << max(int(most), 1).bit_length() - 1


def offer(changes: Sequence[Change]) -> str:
    """`tp_size 1, 2 or 4, or group_size 64`. A change that holds another is left out."""
    values: dict[str, list[str]] = {}
    joint = []
    for change in changes:
        if len(change) == 1:
            ((name, value),) = change.items()
            values.setdefault(name, []).append(_spelled(value))
        elif not any(other.items() < change.items() for other in changes):
            joint.append(_together(change))
    phrases = [f"{_named(name)} {either(options[:_MOST_OFFERED])}" for name, options in values.items()]
    phrases += joint[:_MOST_OFFERED]
    return ", or ".join(phrases) + ("," if len(phrases) > 1 else "")


def _together(change: Change) -> str:
    """The converter's settings, then the build's flags as they are typed."""
    words = {name: f"{_named(name)} {_spelled(value)}" for name, value in change.items()}
    flags = " ".join(text for name, text in words.items() if name not in CONVERSION_SETTINGS)
    return " with ".join(filter(None, [*(text for name, text in words.items() if name in CONVERSION_SETTINGS), flags]))


def _named(setting: str) -> str:
    return setting if setting in CONVERSION_SETTINGS else f"--{setting}"


def _spelled(value: Any) -> str:
    return "enable" if value is True else "disable" if value is None or value is False else str(value).lower()


def spell(change: Change) -> Spelling:
    words = [
        (f"--{name}", str(value) if name in CONVERSION_SETTINGS else _spelled(value)) for name, value in change.items()
    ]
    conversion = Change({name: value for name, value in change.items() if name in CONVERSION_SETTINGS})
    return Spelling(tuple(itertools.chain(*words)), conversion=conversion)
