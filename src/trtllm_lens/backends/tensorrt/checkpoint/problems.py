"""The faults of all shards as a few problems: those that repeat over blocks and ranks are said once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trtllm_lens.backends.tensorrt.checkpoint.diagnosis import Diagnosis
from trtllm_lens.backends.tensorrt.checkpoint.loader import Fault
from trtllm_lens.graph.modules import stack_number, with_block
from trtllm_lens.results import Finding, Severity
from trtllm_lens.terminal import number_ranges

_MOST_LISTED = 6
_MOST_LISTED_WITH_A_CAUSE = 2
_CONVERT_AGAIN = "Convert the checkpoint again, or use the config.json that was written with it."
_KINDS = {
    "missing": ("checkpoint-missing-tensor", "TensorRT-LLM's loader stops at a missing tensor.", _CONVERT_AGAIN),
    "shape": ("checkpoint-shape", "TensorRT-LLM's loader stops at a wrong shape.", _CONVERT_AGAIN),
    "dtype": ("checkpoint-dtype", "TensorRT-LLM's loader warns, and keeps the stored type.", _CONVERT_AGAIN),
    "unexpected": (
        "checkpoint-unexpected-tensor",
        "TensorRT-LLM's loader warns, and builds without what is unexpected.",
        "If the model needs it, correct config.json. Otherwise nothing needs doing.",
    ),
}


@dataclass
class _Pattern:
    """One fault, and every block and rank that has it."""

    fault: Fault
    blocks: set[int] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        fault = self.fault
        name = fault.name[:160]
        if len(self.blocks) > 1:
            name += f" (blocks {number_ranges(self.blocks)})"
        stored = f"{fault.stored}" if fault.stored == fault.loaded else f"{fault.stored}, loaded as {fault.loaded}"
        if fault.kind == "missing":
            return f"{name} is missing"
        if fault.kind == "unexpected":
            return f"{name} is unexpected"
        return f"{name} has the wrong {'shape' if fault.kind == 'shape' else 'type'}: {stored}, not {fault.needed}"


def shard_names(ranks: Collection[int]) -> str:
    if len(ranks) == 1:
        return f"rank{min(ranks)}.safetensors"
    if len(ranks) <= 3:
        return ", ".join(f"rank{rank}.safetensors" for rank in sorted(ranks))
    return f"rank{min(ranks)}.safetensors and {len(ranks) - 1} more (ranks {number_ranges(ranks)})"


def tensor_problems(faults: Mapping[int, Sequence[Fault]], diagnosis: Diagnosis | None) -> Iterator[Finding]:
    """One problem for each kind of fault. `faults` is by shard."""
    groups: dict[tuple[str, Severity], list[_Pattern]] = {}
    for pattern in _patterns(faults):
        groups.setdefault((pattern.fault.kind, _severity(pattern.fault)), []).append(pattern)
    most = _MOST_LISTED_WITH_A_CAUSE if diagnosis else _MOST_LISTED
    for (kind, severity), patterns in groups.items():
        code, consequence, fix = _KINDS[kind]
        ranks = set().union(*(pattern.ranks for pattern in patterns))
        listed = [
            str(pattern) if pattern.ranks == ranks else f"{pattern} (rank {number_ranges(pattern.ranks)})"
            for pattern in patterns[:most]
        ]
        if patterns[most:]:
            listed.append(f"and {len(patterns) - most} more")
        evidence = f"In {shard_names(ranks)}: {'; '.join(listed)}."
        message = f"{diagnosis} {evidence}" if diagnosis else f"{evidence} {consequence}"
        module = patterns[0].fault.name[:160].rpartition(".")[0]
        yield Finding(code, severity, module, message, diagnosis.fix if diagnosis else fix, ranks=tuple(sorted(ranks)))


def _patterns(faults: Mapping[int, Sequence[Fault]]) -> list[_Pattern]:
    patterns: dict[Fault, _Pattern] = {}
    for rank, found in faults.items():
        for fault in found:
            block = stack_number(fault.name)
            key = fault if block is None else fault._replace(name=with_block(fault.name))
            if key not in patterns:
                patterns[key] = _Pattern(fault)
            patterns[key].ranks.add(rank)
            if block is not None:
                patterns[key].blocks.add(block)
    return list(patterns.values())


def _severity(fault: Fault) -> Severity:
    """A weight of another type meets activations of the model's in a strongly typed network. A scale may be cast."""
    is_weight = fault.name.endswith((".weight", ".bias")) and ".router." not in fault.name
    return "warning" if fault.kind == "unexpected" or (fault.kind == "dtype" and not is_weight) else "error"
