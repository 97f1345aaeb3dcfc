"""The same change in many blocks, or on many ranks, as one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trtllm_lens.analysis.diff.change import Detail, NetworkChange
from trtllm_lens.graph.blocks import counts_blocks
from trtllm_lens.graph.numbered import INDEX, fold_names, stems


@dataclass(frozen=True)
class Repeated:
    """Changes that differ only in their block's number. `place` names them all: `transformer.layers.{0-79}.mlp`.

    Where there are several, `details` call the block's number `i`. `step` is set where only that step has the change.
    """

    members: tuple[NetworkChange, ...]
    place: str
    details: tuple[Detail, ...]
    step: str | None = None

    @property
    def first(self) -> NetworkChange:
        return self.members[0]

    @property
    def key(self) -> str:
        """The same for the same change on another rank."""
        what = self.first.what if self.first.subject == "layer" else ""
        return repr((self.first.kind, self.first.subject, self.place, what, self.details, self.step))


def fold_repeats(changes: Sequence[NetworkChange]) -> list[Repeated]:
    """In the order given. Blocks may each name their own number, or all name the same one, as with a shared table."""
    relative = list(_folded(changes, _relative_details))
    found = [repeated for repeated in relative if len(repeated.members) > 1]
    alone = [repeated.first for repeated in relative if len(repeated.members) == 1]
    found += _folded(alone, lambda change: change.details)
    positions = {id(change): position for position, change in enumerate(changes)}
    return sorted(found, key=lambda repeated: positions[id(repeated.first)])


def _folded(
    changes: Sequence[NetworkChange], details_of: Callable[[NetworkChange], tuple[Detail, ...]]
) -> Iterator[Repeated]:
    groups: dict[str, dict[str, list[NetworkChange]]] = defaultdict(lambda: defaultdict(list))
    for change in changes:
        what = change.what if change.subject == "layer" else ""
        key = repr((change.kind, change.subject, stems(_place(change)), what, details_of(change)))
        groups[key][_place(change)].append(change)
    for by_place in groups.values():
        for place, names in fold_names(by_place).items():
            members = tuple(change for name in names for change in by_place[name])
            yield Repeated(members, place, details_of(members[0]) if len(names) > 1 else members[0].details)


def _place(change: NetworkChange) -> str:
    return change.module if change.subject == "layer" else change.what


def _relative_details(change: NetworkChange) -> tuple[Detail, ...]:
    match = INDEX.search(_place(change))
    if not match:
        return change.details
    block, stem = int(match[1]), _place(change)[: match.start()]
    # Another block's module or weight, or an input that is numbered by block.
    after_stem = f"(?<={re.escape(stem)})" if stem else "(?:^|(?<= in ))"
    named = re.compile(rf"{after_stem}[0-9]{{1,9}}\b|(?<=[a-z]_)[0-9]{{1,9}}$")

    def relative(number: int) -> str:
        return "{i}" if number == block else f"{{i{number - block:+}}}"

    def restated(name: str, value: Any) -> Any:
        if isinstance(value, int) and counts_blocks(name):
            return relative(value)
        if isinstance(value, str) and name in ("reads", "module"):
            return named.sub(lambda found: relative(int(found[0])), own_names(value, change.module))
        return value

    return tuple(Detail(d.name, restated(d.name, d.before), restated(d.name, d.after)) for d in change.details)


def own_names(text: str, module: str) -> str:
    """A weight of the module itself needs no path."""
    return text.removeprefix(f"{module}.") if module else text
