"""The breakdowns of weights and time as the page shows them. Each figure is sent as its text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from trtllm_lens.analysis.breakdown import Branch, Breakdown, Entry, amount_of
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import leaf
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import operator_of
from trtllm_lens.printable import format_bytes, printable, time_text
from trtllm_lens.render.margins import layers_text

_SCALE_STEPS = 4


class Measure(NamedTuple):
    """The weights, or the time of the step that is named, which leaves out the `untimed` layers."""

    breakdown: Breakdown
    step_name: str = ""
    untimed: frozenset[int] = frozenset()

    def text(self, amount: float) -> str:
        return f"~{time_text(amount)}" if self.step_name else format_bytes(amount)

    def text_with_share(self, amount: float) -> str:
        return f"{self.text(amount)}, {percent(self.breakdown.share(amount))}" if self.step_name else self.text(amount)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


class _Amounts(NamedTuple):
    """One measure of a module or a card: here, in all of `blocks`, and here without its submodules."""

    here: float
    everywhere: float
    blocks: int
    own: float


class Sheets:
    """The figures of modules and cards, each of which gets a sheet's number. Identical blocks share their sheets."""

    def __init__(self, facts: Facts, measures: Sequence[Measure]) -> None:
        self._facts, self.measures = facts, measures
        self._numbers: dict[tuple[int, int, tuple[_Amounts, ...]], int] = {}

    def of_module(self, path: str) -> int:
        def amounts(breakdown: Breakdown) -> _Amounts:
            entries, branch = breakdown.in_module(path), breakdown.branch_of(path)
            if branch is None:
                return _Amounts(0, 0, 0, 0)
            own = amount_of(entry for entry in entries if entry.module == path)
            return _Amounts(amount_of(entries), branch.amount, branch.blocks, own)

        return self._number(self._facts.modules[path].layers, amounts)

    def of_layers(self, layers: Sequence[int]) -> int:
        """For some steps of one module."""

        def amounts(breakdown: Breakdown) -> _Amounts:
            entries = breakdown.in_layers(layers)
            everywhere = breakdown.summed(breakdown.with_peers(entries))
            return _Amounts(amount_of(entries), everywhere.amount, everywhere.blocks, 0)

        return self._number(layers, amounts)

    def of_stretch(self, layers: Sequence[int], entries_in: Callable[[Breakdown], Iterable[Entry]]) -> int:
        """For what lies in no one block."""
        return self._number(layers, lambda breakdown: _Amounts(amount_of(entries_in(breakdown)), 0, 0, 0))

    def _number(self, layers: Sequence[int], amounts: Callable[[Breakdown], _Amounts]) -> int:
        computing = list(map(self._facts.roles.__getitem__, layers)).count(Role.COMPUTE)
        key = (len(layers), computing, tuple(amounts(measure.breakdown) for measure in self.measures))
        return self._numbers.setdefault(key, len(self._numbers))

    def as_data(self) -> list[dict[str, Any]]:
        """`rows` are the panel's. `here` and `own` have a text for each measure, and are for the lists of parts."""
        return [
            {
                "rows": [("Layers", layers_text(self._facts, count, computing)), *self._rows(amounts)],
                "here": [_nonzero(measure, x.here) for measure, x in zip(self.measures, amounts, strict=True)],
                "own": [_nonzero(measure, x.own) for measure, x in zip(self.measures, amounts, strict=True)],
            }
            for count, computing, amounts in self._numbers
        ]

    def _rows(self, amounts: Sequence[_Amounts]) -> Iterator[tuple[str, str]]:
        if (blocks := max(x.blocks for x in amounts)) > 1:
            yield "Blocks that have it", str(blocks)
        for measure, (here, everywhere, _, _) in zip(self.measures, amounts, strict=True):
            if measure.step_name and not (here or everywhere):
                yield _subject(measure), "none of its own"
            else:
                yield from _in_blocks(measure, measure.text_with_share(here), everywhere, blocks)


def _nonzero(measure: Measure, amount: float) -> str:
    return measure.text(amount) if amount else ""


def _subject(measure: Measure) -> str:
    return f"{measure.step_name.capitalize()} time" if measure.step_name else "Weights"


def _in_blocks(measure: Measure, here: str, everywhere: float, blocks: int) -> list[tuple[str, str]]:
    subject = _subject(measure)
    if blocks < 2:
        return [(subject, here)]
    return [
        (f"{subject}, in this block", here),
        (f"{subject}, in all blocks", measure.text_with_share(everywhere)),
    ]


def layer_times(measure: Measure) -> dict[str, Any]:
    """For each timed layer, the number of its sheet, which is its rows in the panel."""
    breakdown = measure.breakdown
    numbers: dict[tuple[float, str, float, int], int] = {}
    layers = {}
    for operator in (part for branch in breakdown.branches.values() for part in branch.parts if part.name):
        for entry in breakdown.entries_of(operator):
            number = numbers.setdefault((entry.amount, entry.bound, operator.amount, operator.blocks), len(numbers))
            layers.update(dict.fromkeys(entry.layers, number))
    sheets = [
        _in_blocks(measure, f"{measure.text(ms)}, bound by {bound}", total, blocks)
        for ms, bound, total, blocks in numbers
    ]
    return {"subject": _subject(measure), "layers": layers, "sheets": sheets, "untimed": sorted(measure.untimed)}


def tree_rows(facts: Facts, measure: Measure) -> list[dict[str, Any]]:
    """The tree for the sidebar. The modules around the blocks are left out, and their parts stand in their place."""
    breakdown = measure.breakdown

    def outermost(branch: Branch) -> Iterator[Branch]:
        for part in branch.parts:
            if not (part.name or part.blocks) and _holds_blocks(part):
                yield from outermost(part)
            else:
                yield part

    def is_collective(part: Branch) -> bool:
        layers = breakdown.entries_of(part)[0].layers if measure.step_name else ()
        return any(operator_of(facts.network.layers[index]).collective for index in layers)

    def row(branch: Branch, is_outermost: bool = False) -> dict[str, Any]:
        name = branch.name or leaf(branch.module)
        if is_outermost and branch.blocks:
            name = ".".join(branch.module.split(".")[-2:])
        found: dict[str, Any] = {"name": printable(name), "module": printable(branch.module), "share": branch.share}
        found |= {"text": measure.text(branch.amount), "percent": percent(branch.share), "bound": branch.bound}
        in_block = ".".join(filter(None, (branch.module, branch.name))).rpartition("*.")[2]
        found |= {"blocks": branch.blocks, "label": printable(in_block)}
        if branch.name:
            places = [{"layer": index} for entry in breakdown.entries_of(branch) for index in entry.layers]
            return found | {"places": places, "parts": []}
        paths = [path for path in breakdown.places.modules[branch.module] if breakdown.in_module(path)]
        tells_more = any(not part.name or is_collective(part) for part in branch.parts)
        parts = [row(part) for part in branch.parts] if tells_more else []
        return found | {"places": [{"module": path} for path in paths], "parts": parts}

    return [row(branch, True) for branch in sorted(outermost(breakdown.tree), key=lambda branch: -branch.amount)]


def _holds_blocks(branch: Branch) -> bool:
    return any(part.blocks or _holds_blocks(part) for part in branch.parts)


def heaviest_layers(weights: Breakdown) -> list[int]:
    """The layers that compute with the weight that takes the most bytes in all blocks together."""
    leaves = [part for branch in weights.branches.values() for part in branch.parts if part.name]
    entries = weights.entries_of(max(leaves, key=lambda part: part.amount)) if leaves else []
    return [index for entry in entries for index in entry.layers[:1]]


def byte_scale(largest: float) -> list[tuple[float, str]]:
    """The least size of each colour, and its name. Each step is a factor of 8, counted down from the largest."""
    top = 2.0 ** math.floor(math.log2(max(largest, 1)) - 1)
    sizes = [top / 8**step for step in range(_SCALE_STEPS)]
    return [*((size, f"{format_bytes(size)} or more") for size in sizes), (0, "less")]
