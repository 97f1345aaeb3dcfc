"""Two networks, or two folders of them, compared rank by rank."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtllm_lens.analysis.diff.change import Change
from trtllm_lens.analysis.diff.interface import input_changes, output_changes
from trtllm_lens.analysis.diff.layers import LayerComparison
from trtllm_lens.analysis.diff.repeats import Repeated, fold_repeats
from trtllm_lens.analysis.diff.steps import Skeleton
from trtllm_lens.analysis.diff.tables import table_changes
from trtllm_lens.errors import InputError
from trtllm_lens.graph.file import read_network
from trtllm_lens.graph.folder import rank_files, read_beside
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

    paths: tuple[Path, Path]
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
    if (old.layers, old.tensors, old.inputs, old.outputs) == (new.layers, new.tensors, new.inputs, new.outputs):
        return Pair(old, new, fold_repeats(table_changes(old, new, ())), (totals(old),) * 2)
    comparison = LayerComparison(Skeleton(old, shapes), Skeleton(new, shapes))
    changes = [*input_changes(comparison), *comparison.changes(), *output_changes(comparison)]
    changes += table_changes(old, new, changes)
    return Pair(old, new, fold_repeats(changes), (totals(comparison.old.facts), totals(comparison.new.facts)))


def compare_paths(old: Path, new: Path, shapes: bool, read: Callable[[str], Network]) -> Difference:
    """A file, which `read` opens, is held against the same rank in a folder, or another file whatever its rank."""
    pairs = (compare_networks(*networks, shapes) for networks in _networks(old, new, read))
    first = next(pairs)
    difference = Difference((old, new), first)
    difference.add(first)
    for pair in pairs:
        difference.add(pair)
    if old.is_dir() and new.is_dir():
        _add_lone_ranks(difference)
    return difference


def _networks(old: Path, new: Path, read: Callable[[str], Network]) -> Iterator[tuple[Network, Network]]:
    if old.is_dir() and new.is_dir():
        files = rank_files(old), rank_files(new)
        shared = [rank for rank in files[0] if rank in files[1]]
        if not shared:
            raise InputError(f"{old} and {new} have no rank in common. Name a file in each.")
        first = read_network(files[0][shared[0]]), read_network(files[1][shared[0]])
        yield first
        for rank in shared[1:]:
            if rank < min(network.world_size for network in first):
                yield read_beside(first[0], files[0][rank]), read_beside(first[1], files[1][rank])
    elif old.is_dir():
        network = read(str(new))
        yield _same_rank(old, network), network
    else:
        network = read(str(old))
        yield network, _same_rank(new, network) if new.is_dir() else read(str(new))


def _same_rank(folder: Path, network: Network) -> Network:
    files = rank_files(folder)
    if network.rank not in files:
        raise InputError(f"{folder} holds no rank{network.rank}.json to compare with. Name a file in it.")
    return read_network(files[network.rank])


def _add_lone_ranks(difference: Difference) -> None:
    """The first folder is the baseline, and may keep only some ranks. The second must have all of those."""
    sizes = difference.shown.old.world_size, difference.shown.new.world_size
    old, new = (
        {rank for rank in rank_files(path) if rank < size} for path, size in zip(difference.paths, sizes, strict=True)
    )
    removed = (old - new) | set(range(sizes[1], sizes[0]))
    added = set(range(sizes[0], sizes[1]))
    for change, ranks in ((Change("removed", "rank", "", ""), removed), (Change("added", "rank", "", ""), added)):
        if ranks:
            repeated = Repeated((change,), number_ranges(ranks), ())
            difference.changes[repeated.key] = (repeated, sorted(ranks))
    if missing := {rank for rank in old - new if rank < sizes[1]}:
        difference.notes.append(f"{difference.paths[1]} holds no file for rank {number_ranges(missing)}.")
    if unchecked := new - old - added:
        difference.notes.append(f"{difference.paths[0]} holds no rank {number_ranges(unchecked)}: not compared.")
