"""Where a rank's weights and a step's time are: module by module, in one block and in all of them.

Each weight and each timed layer is one entry, in one module. Every figure of a module is a sum of those entries, so a
module's parts always add up to it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import numbered_children, only_lends
from trtllm_lens.graph.modules import common_module, is_within, parent_of
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.roles import Role
from trtllm_lens.graph.totals import second_copies
from trtllm_lens.graph.weights import Weight, held_weights
from trtllm_lens.ops import word_of

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.steps import LayerTime
    from trtllm_lens.analysis.timing.usage import StepShares, Usage


class Entry(NamedTuple):
    """A weight with the layers that compute with it, a layer's time, or time that is in no layer.

    One that `is_shared` is read in several blocks, and belongs to none of them.
    """

    module: str
    name: str
    amount: float
    layers: tuple[int, ...] = ()
    bound: str = ""
    is_shared: bool = False


class Branch(Struct, frozen=True):
    """A module in all the blocks that have it, or with a `name`, one weight or operator of that module.

    `module` has a `*` for the block's number. `amount` is the sum of the `parts`, which have the largest first.
    `per_block` are the amounts that one block has, each once. Where the blocks' modules of that name are of several
    classes, `classes` has the figures of each.
    """

    module: str
    name: str
    amount: float
    share: float
    blocks: int
    per_block: tuple[float, ...]
    bound: str
    parts: tuple[Branch, ...] = ()
    classes: tuple[tuple[str, Branch], ...] = ()

    def as_data(self, unit: str) -> dict[str, Any]:
        """For the JSON, in which the amounts are named after their `unit`."""
        data: dict[str, Any] = {"module": self.module, "name": self.name or None, unit: self.amount}
        data |= {"share": self.share, "blocks": self.blocks, f"{unit}_per_block": self.per_block}
        if self.bound:
            data["bound"] = self.bound
        if self.classes:
            data["classes"] = {name: branch.as_data(unit) for name, branch in self.classes}
        return data | {"parts": [part.as_data(unit) for part in self.parts]}


class Sum(NamedTuple):
    """The amount of some entries, how many blocks they lie in, and what bounds most of it."""

    amount: float
    blocks: int
    bound: str


class Places:
    """For each module, its path with a `*` for the block's number, and its block. The latter is empty outside them."""

    def __init__(self, facts: Facts) -> None:
        self.patterns, self.blocks = {"": ""}, {"": ""}
        self.modules: dict[str, list[str]] = {}  # By their pattern.
        stars: dict[str, str] = {}
        for path in facts.modules:
            parent = parent_of(path)
            if path in stars:
                self.patterns[path], self.blocks[path] = stars[path], path
            else:
                self.patterns[path] = self.patterns[parent] + path[len(parent) :]
                self.blocks[path] = self.blocks[parent]
            self.modules.setdefault(self.patterns[path], []).append(path)
            if not self.blocks[path]:
                for stem, members in numbered_children(facts, path).items():
                    stars.update((member, f"{stem}*") for _, member in members)
        self._foreign = {block for block in stars if only_lends(facts, block)}

    @classmethod
    def of(cls, facts: Facts) -> Places:
        return facts.kept(Places, lambda: cls(facts))

    def count_blocks(self, modules: Iterable[str]) -> int:
        """In how many of this rank's blocks the modules lie."""
        return len({self.blocks[path] for path in modules} - self._foreign - {""})


class Breakdown:
    """The entries of one rank, summed in each way that an output shows."""

    def __init__(self, facts: Facts, entries: Iterable[Entry]) -> None:
        self.places, self._classes = Places.of(facts), facts.network.modules
        self.entries = list(_numbered(entries))
        self._within: dict[str, list[Entry]] = {}
        self._by_layer: dict[int, list[Entry]] = {}
        self._leaves: dict[tuple[str, str], list[Entry]] = {}
        for entry in self.entries:
            self._leaves.setdefault(self._leaf_key(entry), []).append(entry)
            for index in () if entry.is_shared else entry.layers:
                self._by_layer.setdefault(index, []).append(entry)
            path = entry.module
            while path:
                self._within.setdefault(path, []).append(entry)
                path = parent_of(path)
        self._within[""] = self.entries
        self.total = sum(entry.amount for entry in self.entries)

    def in_module(self, path: str) -> list[Entry]:
        """The entries at and under one module."""
        return self._within.get(path, [])

    def in_layers(self, layers: Iterable[int]) -> list[Entry]:
        """The entries of these layers, each once. What several blocks share is not among them."""
        # By identity: to hash a weight that thousands of layers read would take as long as listing them.
        return list({id(entry): entry for index in layers for entry in self._by_layer.get(index, ())}.values())

    def with_peers(self, entries: Iterable[Entry]) -> list[Entry]:
        """The entries, and the same weights or operators of the same modules in every other block."""
        return [peer for key in dict.fromkeys(map(self._leaf_key, entries)) for peer in self._leaves[key]]

    def same_work(self, entries: Collection[Entry]) -> list[Entry]:
        """What does the work of these entries in any block, whether or not the blocks are identical.

        A whole module stands for those of its name and class. A whole block stands only for itself.
        """
        by_block: dict[str, list[Entry]] = {}
        for entry in entries:
            by_block.setdefault(self.places.blocks[entry.module], []).append(entry)
        if not by_block or "" in by_block or any(len(own) == len(self._within[x]) for x, own in by_block.items()):
            return list(entries)
        first = next(iter(by_block.values()))
        module = common_module(entry.module for entry in first)
        if len(first) < len(self._within[module]):
            return self.with_peers(entries)
        alike = self._by_class(self.places.patterns[module])[self._classes.get(module, "")]
        return [entry for entries in alike.values() for entry in entries]

    def summed(self, entries: Collection[Entry]) -> Sum:
        by_bound: dict[str, float] = {}
        for entry in entries:
            by_bound[entry.bound] = by_bound.get(entry.bound, 0) + entry.amount
        blocks = self.places.count_blocks(entry.module for entry in entries)
        return Sum(amount_of(entries), blocks, max(by_bound, key=by_bound.__getitem__, default=""))

    def share(self, amount: float) -> float:
        return amount / self.total if self.total else 0

    def entries_of(self, branch: Branch) -> list[Entry]:
        if branch.name:
            return self._leaves[branch.module, branch.name]
        return [entry for path in self.places.modules[branch.module] for entry in self.in_module(path)]

    @cached_property
    def branches(self) -> dict[str, Branch]:
        """Each module that has an entry at or under it, by its pattern. The root is `""`."""
        parts: dict[str, list[Branch]] = {"": []}
        for (pattern, name), entries in self._leaves.items():
            leaf = self._branch(pattern, name, {entry.module: [entry] for entry in entries}, [])
            parts.setdefault(pattern, []).append(leaf)
        found = {}
        for pattern, paths in reversed(self.places.modules.items()):  # A module comes after its parent.
            if pattern in parts:
                found[pattern] = self._branch(pattern, "", {x: self.in_module(x) for x in paths}, parts[pattern])
                if len(by_class := self._by_class(pattern)) > 1:
                    classes = tuple((name, self._branch(pattern, "", held, [])) for name, held in by_class.items())
                    found[pattern] = replace(found[pattern], classes=classes)
                parts.setdefault(parent_of(pattern), []).append(found[pattern])
        return found

    @property
    def tree(self) -> Branch:
        return self.branches[""]

    def branch_of(self, path: str) -> Branch | None:
        """The figures of a module's like: those of its name and class."""
        branch = self.branches.get(self.places.patterns[path])
        return branch and dict(branch.classes).get(self._classes.get(path, ""), branch)

    def _by_class(self, pattern: str) -> dict[str, dict[str, list[Entry]]]:
        found: dict[str, dict[str, list[Entry]]] = {}
        for path in self.places.modules[pattern]:
            found.setdefault(self._classes.get(path, ""), {})[path] = self.in_module(path)
        return found

    def _branch(self, pattern: str, name: str, held: Mapping[str, list[Entry]], parts: list[Branch]) -> Branch:
        amount, _, bound = self.summed([entry for entries in held.values() for entry in entries])
        blocks = self.places.count_blocks(held)
        per_block = sorted({amount_of(entries) for entries in held.values()}, reverse=True) if blocks else []
        largest_first = sorted(parts, key=lambda part: -part.amount)
        return Branch(pattern, name, amount, self.share(amount), blocks, tuple(per_block), bound, tuple(largest_first))

    def _leaf_key(self, entry: Entry) -> tuple[str, str]:
        return self.places.patterns[entry.module], entry.name


def amount_of(entries: Iterable[Entry]) -> float:
    return sum(entry.amount for entry in entries)


def _numbered(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The second entry of one name in a module is `add (2)`."""
    counts: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        counts[entry.module, entry.name] += 1
        count = counts[entry.module, entry.name]
        yield entry if count == 1 else entry._replace(name=f"{entry.name} ({count})")


def weight_breakdown(facts: Facts) -> Breakdown:
    """In bytes. It comes to `Totals.weight_bytes`."""
    return facts.kept(weight_breakdown, lambda: Breakdown(facts, _weight_entries(facts)))


def _weight_entries(facts: Facts) -> Iterator[Entry]:
    copies = second_copies(facts)
    for (name, size), (module, readers, is_shared) in weight_homes(facts).items():
        if products := copies.get((name, size)):
            readers = tuple(index for index in readers if index not in products)
            yield Entry(facts.network.layers[products[0]].module, "copy of the tied table", size, tuple(products))
        if module and is_within(name, module):
            name = name[len(module) + 1 :] or name
        elif Places.of(facts).blocks[module]:  # An exporter's serial number, which differs from block to block.
            name = "weight"
        yield Entry(module, name, size, readers, is_shared=is_shared)
    for index in facts.compute:
        layer = facts.network.layers[index]
        for name, dtype, count in held_weights(layer) if layer.attrs else ():
            yield Entry(layer.module, name, byte_size(dtype, (count,)), (index,))


class Home(NamedTuple):
    """The module in which a weight is counted, and the layers that compute with it."""

    module: str
    readers: tuple[int, ...]
    is_shared: bool


def weight_homes(facts: Facts) -> dict[tuple[str, int], Home]:
    """By each weight's name and bytes, however many constants hold it."""

    def find() -> dict[tuple[str, int], Home]:
        readers: dict[tuple[str, int], list[int]] = {}
        for weight in facts.weights.values():
            readers.setdefault((weight.name, weight.bytes), []).extend(_computing_readers(facts, weight))
        return {key: _home(facts, key[0], tuple(dict.fromkeys(layers))) for key, layers in readers.items()}

    return facts.kept(weight_homes, find)


def _computing_readers(facts: Facts, weight: Weight) -> Iterator[int]:
    pending = [weight.tensor]
    while pending:
        for index in facts.consumers[pending.pop()]:
            if facts.roles[index] is Role.COMPUTE:
                yield index
            elif facts.roles[index] is not Role.SHAPE:
                pending += facts.network.layers[index].outputs


def _home(facts: Facts, name: str, readers: tuple[int, ...]) -> Home:
    """A weight is in the module that its name gives, unless that has no part in the network or other blocks read it."""
    blocks, named = Places.of(facts).blocks, parent_of(name)
    modules = {facts.network.layers[index].module for index in readers}
    is_shared = len({blocks[module] for module in modules} - {""}) > 1
    is_named = bool(named) and named in facts.modules and not (is_shared and blocks[named])
    if readers and not is_named:
        return Home(common_module(modules), readers, is_shared)
    while named not in facts.modules:
        named = parent_of(named)
    return Home(named, readers, is_shared)


def time_breakdown(facts: Facts, times: Mapping[int, LayerTime], others: Iterable[Entry] = ()) -> Breakdown:
    """In milliseconds. `times` are by the layer's index, and `others` is the time that is in no layer."""
    layers = facts.network.layers
    timed = (Entry(layers[x].module, word_of(layers[x]), time.ms, (x,), time.bound) for x, time in times.items())
    return Breakdown(facts, [*timed, *others])


class TimedStep(NamedTuple):
    """A step, its time in the network that runs it, and the layers there whose time is not known."""

    shares: StepShares
    breakdown: Breakdown
    untimed: tuple[int, ...]


def timed_steps(network: Network, usage: Usage) -> tuple[TimedStep, ...]:
    """The context step, then the generation step, for which a recording may have a network of its own."""
    from trtllm_lens.analysis.timing.steps import StepTimer
    from trtllm_lens.analysis.timing.usage import step_shares

    found = []
    runners, gpu = (network, network.generation or network), usage.gpu_for(network)
    for shares, workload, runner in zip(step_shares(network, usage), usage.steps(network), runners, strict=True):
        timer = StepTimer(runner, nested=False)
        apart = (row for row in shares.modules if row.module.startswith("(") and row.module != "(top level)")
        others = [Entry("", row.module, row.ms, bound=row.bound) for row in apart]
        breakdown = time_breakdown(Facts.of(runner), timer.layers(gpu, workload), others)
        found.append(TimedStep(shares, breakdown, timer.untimed_layers))
    return tuple(found)
