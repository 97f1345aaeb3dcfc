"""What a picture of one recorded step says about the steps that it does not show."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network, Threshold
from trtllm_lens.printable import counted, format_bytes

_MAX_CHANGES = 4
_MAX_THRESHOLDS = 8


def generation_step(network: Network) -> Network | None:
    """The stored generation step, if any. The file lists its thresholds with the context step's."""
    later = network.generation
    if later is None or later.step is None or network.step is None:
        return later
    return replace(later, step=replace(later.step, thresholds=network.step.thresholds))


def step_text(network: Network) -> str:
    """The step's size, and whether the other step is another graph."""
    step = network.step
    if step is None:
        return ""
    tokens = step.sizes.get("num_tokens")
    parts = [f"Recorded as a {step.name} step of {counted(tokens, 'token')}." if tokens else ""]
    if counts := sorted({threshold.above for threshold in _thresholds(network) if threshold.step == step.name}):
        listed = "".join(f"{count:,}, " for count in counts[:-1]) + counted(counts[-1], "token")
        parts.append(f"The graph changes above {listed}.")
    if step.name != "generation" and not network.conventions.is_definition:
        parts.append(f"Generation runs {'other' if network.generation else 'the same'} operators.")
    return " ".join(filter(None, parts))


def recording_notes(facts: Facts) -> list[str]:
    """What changes at other token counts, and the weights that this step leaves alone."""
    thresholds = _thresholds(facts.network)
    found = [
        f"{threshold.step.capitalize()} with more than {counted(threshold.above, 'token')}: {_changes(threshold)}."
        for threshold in thresholds[:_MAX_THRESHOLDS]
    ]
    if len(thresholds) > _MAX_THRESHOLDS:
        found.append(f"The network file lists {counted(len(thresholds) - _MAX_THRESHOLDS, 'more such change')}.")
    if idle := [
        weight for tensor, weight in facts.weights.items() if weight.parameters and not facts.consumers[tensor]
    ]:
        size = format_bytes(sum(weight.bytes for weight in idle))
        found.append(f"Counted, but not read in this step: {counted(len(idle), 'weight')} of {size} in all.")
    return found


def _thresholds(network: Network) -> list[Threshold]:
    """Those of this step, and those of the other if this picture stands for it too."""
    assert network.step
    name = network.step.name
    stands_for_both = name != "generation" and network.generation is None
    return [threshold for threshold in network.step.thresholds if stands_for_both or threshold.step == name]


def _changes(threshold: Threshold) -> str:
    added, removed = _by_module(threshold.added), _by_module(threshold.removed)
    changes = []
    for module in added | removed:
        runs, drops = ", ".join(added.get(module, ())), ", ".join(removed.get(module, ()))
        said = f"runs {runs} in place of {drops}" if runs and drops else f"adds {runs}" if runs else f"drops {drops}"
        changes.append(f"{module.rpartition('*.')[2] or 'the model'} {said}")
    if len(changes) > _MAX_CHANGES:
        changes[_MAX_CHANGES:] = [f"{counted(len(changes) - _MAX_CHANGES, 'more module')} differ"]
    return "; ".join(changes) or "the operators run in another order, or more often"


def _by_module(entries: Sequence[str]) -> dict[str, dict[str, None]]:
    found: dict[str, dict[str, None]] = {}
    for module, _, operator in (entry.rpartition(" ") for entry in entries):
        found.setdefault(module, {})[operator] = None
    return found
