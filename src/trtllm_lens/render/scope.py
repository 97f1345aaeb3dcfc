"""Which layers a picture covers, and which of them are folded into others."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection

from msgspec import Struct

from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run, find_runs
from trtllm_lens.graph.modules import parent_of
from trtllm_lens.graph.roles import Role
from trtllm_lens.printable import printable
from trtllm_lens.render.hosts import recorded_hosts, root_hosts
from trtllm_lens.render.likeness import Likeness, find_likenesses

_RANGE = re.compile(r"@([0-9]{1,9})-([0-9]{1,9})")


class Scope(Struct):
    """`layers` are all that it covers, and `shown` those left after folding.

    `runs` are those of single blocks, by the block that is drawn. That block may also lie in one of the `patterns`.
    `hosts` gives the module that a layer is drawn in, where that is not its own. The blocks in `alike` start closed,
    and so do the `parts`, such as a norm of eight operators.
    """

    module: str
    label: str
    layers: list[int]
    shown: list[int] = []
    runs: dict[str, Run] = {}
    patterns: dict[str, Run] = {}
    stand_ins: dict[int, int] = {}
    copies: dict[int, list[int]] = {}
    hosts: dict[int, str] = {}
    folded_modules: dict[str, str] = {}
    alike: dict[str, Likeness] = {}
    parts: set[str] = set()

    def submodules(self, facts: Facts, path: str) -> list[str]:
        """A module's children. In a recording, those that only hold a weight or are drawn in it do not count."""
        children = facts.modules[path].children
        if not facts.network.conventions.is_fine_grained:
            return children
        return [
            child
            for child in children
            if any(facts.roles[i] is Role.COMPUTE and self.hosts.get(i) != path for i in facts.modules[child].layers)
        ]

    def around(self, path: str) -> list[Run]:
        """The folded runs that a module lies in, innermost first."""
        runs = (held.get(step) for step in lineage(path) for held in (self.runs, self.patterns))
        return [run for run in runs if run and len(run.units) > 1]

    def blocks_like(self, path: str) -> list[str]:
        """The blocks that one which is drawn stands for, in order."""
        own = self.runs[path].paths
        if pattern := self.patterns.get(path):
            places = [pattern.units[0].paths.index(block) for block in own]
            return [unit.paths[place] for unit in pattern.units for place in places]
        return own


def lineage(path: str) -> list[str]:
    """A module and those above it, without the root."""
    paths = []
    while path:
        paths.append(path)
        path = parent_of(path)
    return paths


def select(facts: Facts, focus: str | None, apart: Collection[str] = ()) -> Scope:
    """The whole network, one module, or with `@FIRST-LAST` a stretch of the live layers in data order."""
    if focus and focus not in facts.modules and (match := _RANGE.fullmatch(focus)):
        first, last = int(match[1]), int(match[2])
        if not first <= last < len(facts.order):
            raise InputError(f"--focus {focus} is not a range within @0-{len(facts.order) - 1}. Choose one that is.")
        layers = facts.order[first : last + 1]
        return Scope("", focus, layers, layers)

    module = find_module(facts, focus) if focus else ""
    if (
        module
        and facts.network.conventions.blocks_overlap
        and all(facts.roles[i] is Role.CONSTANT for i in facts.modules[module].layers)
    ):
        raise InputError(
            printable(f"--focus {focus} names a module that runs nothing of its own here. Name its parent.")
        )
    return facts.kept((Scope, module, frozenset(apart)), lambda: _module_scope(facts, module, apart))


def _module_scope(facts: Facts, module: str, apart: Collection[str]) -> Scope:
    scope = Scope(module, module, facts.modules[module].layers)
    _fold(facts, scope, module, {step for path in apart for step in lineage(path)})
    for layer, stand_in in scope.stand_ins.items():
        while stand_in in scope.stand_ins:
            stand_in = scope.stand_ins[layer] = scope.stand_ins[stand_in]
        scope.copies.setdefault(stand_in, []).append(layer)
    scope.shown = [layer for layer in scope.layers if layer not in scope.stand_ins]
    if picks := facts.views.of_bookkeeping:  # Each block has its own, which stand for no other's.
        folded = {index for path in scope.folded_modules for index in facts.modules[path].layers if index in picks}
        scope.shown = [layer for layer in scope.shown if layer not in folded]
    scope.alike = find_likenesses(facts, scope.runs, {path: len(scope.blocks_like(path)) for path in scope.runs})
    scope.parts = _parts(facts, module)
    if facts.network.conventions.is_fine_grained:
        scope.hosts = recorded_hosts(facts, module, scope.shown, [*scope.patterns.values(), *scope.runs.values()])
    elif not module:
        scope.hosts = root_hosts(facts)
    return scope


def _parts(facts: Facts, focus: str) -> set[str]:
    inner = (path for path in facts.network.parts if path in facts.modules and len(path) > len(focus))
    return {path for path in inner if sum(facts.roles[i] is Role.COMPUTE for i in facts.modules[path].layers) > 1}


def _fold(facts: Facts, scope: Scope, parent: str, apart: set[str]) -> None:
    for run in find_runs(facts, parent, apart):
        if run.inner:
            scope.patterns.update(dict.fromkeys(run.units[0].paths, run))
            scope.stand_ins.update(run.counterparts(facts.producers))
        for single in run.inner or [run]:
            drawn = single.paths[0]
            scope.runs[drawn] = single
            scope.stand_ins.update(single.counterparts(facts.producers))
            scope.folded_modules.update(dict.fromkeys(scope.blocks_like(drawn)[1:], drawn))
    for child in facts.modules[parent].children:
        if child not in scope.folded_modules and facts.modules[child].children:
            _fold(facts, scope, child, apart)


def find_module(facts: Facts, name: str) -> str:
    """The module with this path, or the only one whose path ends so."""
    if name in facts.modules:
        return name
    paths = [path for path in facts.modules if path]
    endings = [path for path in paths if path.endswith("." + name)]
    if len(endings) == 1:
        return endings[0]
    if endings:
        problem = f"matches {len(endings)} modules. Name one, such as {', '.join(endings[:3])}"
    elif not paths:
        problem = f"names a module, but this network has none. Give a range of layers within @0-{len(facts.order) - 1}"
    elif name in facts.network.modules:
        problem = "names a module that has no live layer of its own in this network. Name its parent"
    else:
        parts = name.count(".") + 1
        tails = {".".join(path.split(".")[-parts:]): path for path in reversed(paths)}
        close = [tails[tail] for tail in difflib.get_close_matches(name[:200], tails)]
        hint = f"Did you mean {', '.join(close)}?" if close else f"It has {', '.join(paths[:3])}."
        problem = f"is not a module of this rank. {hint} `trtllm-lens view FILE --tree` lists the modules"
    raise InputError(printable(f"--focus {name} {problem}."))
