"""Two networks, or those of two deployments, compared rank by rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from trtllm_lens.analysis.diff.change import NetworkChange
from trtllm_lens.analysis.diff.interface import input_changes, output_changes
from trtllm_lens.analysis.diff.layers import LayerComparison
from trtllm_lens.analysis.diff.repeats import Repeated, fold_repeats
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.analysis.diff.steps import Skeleton
from trtllm_lens.analysis.diff.tables import table_changes
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.totals import Totals, totals
from trtllm_lens.terminal import number_ranges

_ONE_GENERATION = (
    "Only one side stores a generation step, so that step's operators were compared, but not their settings."
)


@dataclass(frozen=True)
class Pair:
    """Two networks and what differs between them. `generation` holds what differs in that step alone."""

    old: Network
    new: Network
    changes: list[Repeated]
    totals: tuple[Totals, Totals]
    generation: Pair | None = None


@dataclass
class Difference:
    """`changes` come with the ranks that have them. `shown` is the first pair that differs, or else the first."""

    shown: Pair
    changes: dict[str, tuple[Repeated, list[int]]] = field(default_factory=dict)
    totals: dict[int, tuple[Totals, Totals]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, pair: Pair) -> None:
        self.totals[pair.new.rank] = pair.totals
        for step in filter(None, (pair, pair.generation)):
            if step.changes and not self.shown.changes:
                self.shown = step
            for repeated in step.changes:
                self.changes.setdefault(repeated.key, (repeated, []))[1].append(pair.new.rank)
        if bool(pair.old.generation) != bool(pair.new.generation) and _ONE_GENERATION not in self.notes:
            self.notes.append(_ONE_GENERATION)


def compare_networks(old: Network, new: Network, shapes: bool = False) -> Pair:
    """A recording that stores no generation step runs its context step's operators in it."""
    pair = _compare_step(old, new, shapes)
    if not (old.generation or new.generation) or not (old.conventions.is_eager and new.conventions.is_eager):
        return pair
    later = _compare_step(old.generation or old, new.generation or new, shapes)
    changes = later.changes if old.generation and new.generation else _operator_changes(later.changes)
    told = {repeated.key for repeated in (*pair.changes, *_operator_changes(pair.changes))}
    own = [replace(repeated, step="generation") for repeated in changes if repeated.key not in told]
    return replace(pair, generation=replace(later, changes=own))


def _operator_changes(changes: list[Repeated]) -> list[Repeated]:
    """The layers that come, go or change their type, which holds whatever the token count."""
    found = []
    for repeated in changes:
        types = tuple(detail for detail in repeated.details if detail.name == "type")
        if repeated.first.subject == "layer" and (types or repeated.first.kind != "changed"):
            found.append(replace(repeated, details=types or repeated.details))
    return found


def _compare_step(old: Network, new: Network, shapes: bool) -> Pair:
    if _has_same_graph(old, new):
        return Pair(old, new, fold_repeats(table_changes(old, new, ())), (totals(old),) * 2)
    comparison = LayerComparison(Skeleton(old, shapes), Skeleton(new, shapes))
    changes = [*input_changes(comparison), *comparison.changes(), *output_changes(comparison)]
    changes += table_changes(old, new, changes)
    return Pair(old, new, fold_repeats(changes), (totals(comparison.old.facts), totals(comparison.new.facts)))


def compare_ranks(old: Side, new: Side, shapes: bool) -> Difference:
    """Each rank against the same rank. Two sides that are one network each are compared whatever their ranks."""
    are_lone = len(old.networks) == len(new.networks) == 1
    shared = [(old.networks[rank], new.networks[rank]) for rank in old.networks if rank in new.networks]
    if not (shared or are_lone):
        raise InputError(f"{old.label} and {new.label} have no rank in common. Name a file in each.")
    pairs = _compared(shared or [(old.first, new.first)], shapes)
    difference = Difference(first := next(pairs))
    difference.add(first)
    for pair in pairs:
        difference.add(pair)
    if not (old.is_one_file or new.is_one_file):
        _add_lone_ranks(difference, old, new)
    return difference


def _compared(ranks: Iterable[tuple[Network, Network]], shapes: bool) -> Iterator[Pair]:
    """The ranks of a stage often run the very same layers, which are then compared once."""
    pair = None
    for old, new in ranks:
        if pair and _runs_alike(pair.old, old) and _runs_alike(pair.new, new):
            pair = replace(pair, old=old, new=new)
        else:
            pair = compare_networks(old, new, shapes)
        yield pair


def _runs_alike(first: Network, second: Network) -> bool:
    if first.generation and second.generation:
        return _has_same_graph(first, second) and _has_same_graph(first.generation, second.generation)
    return not (first.generation or second.generation) and _has_same_graph(first, second)


def _has_same_graph(old: Network, new: Network) -> bool:
    return (old.layers, old.tensors, old.inputs, old.outputs) == (new.layers, new.tensors, new.inputs, new.outputs)


def _add_lone_ranks(difference: Difference, old: Side, new: Side) -> None:
    """The first side is the baseline, and may keep only some ranks. The second must have all of those."""
    sizes = old.first.world_size, new.first.world_size
    absent = old.networks.keys() - new.networks.keys()
    removed = absent | set(range(sizes[1], sizes[0]))
    added = set(range(sizes[0], sizes[1]))
    for change, ranks in (
        (NetworkChange("removed", "rank", "", ""), removed),
        (NetworkChange("added", "rank", "", ""), added),
    ):
        if ranks:
            repeated = Repeated((change,), number_ranges(ranks), ())
            difference.changes[repeated.key] = (repeated, sorted(ranks))
    if missing := {rank for rank in absent if rank < sizes[1]}:
        difference.notes.append(f"{new.label} holds no file for rank {number_ranges(missing)}.")
    if unchecked := set(range(min(sizes))) - old.networks.keys():
        difference.notes.append(f"{old.label} holds no rank {number_ranges(unchecked)}: not compared.")
