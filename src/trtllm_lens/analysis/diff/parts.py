"""Two back ends name and cut a model's modules differently, so across them modules are paired by what they do."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import block_of, leaf, parent_of
from trtllm_lens.graph.totals import distinct, second_copies
from trtllm_lens.ops import OpKind, operator_of

_REST = "the rest"  # Such as the tables of RoPE.
_PARTS = ("embedding", "attention", "recurrent mixer", "MLP", "norm", "output head", _REST)
_BETWEEN_STAGES = (OpKind.SEND, OpKind.RECEIVE)


@dataclass
class Part:
    """All the modules that do one job, on one rank of each pipeline stage. `collectives` are counted by kind."""

    modules: list[str] = field(default_factory=list)
    weight_bytes: int = 0
    collectives: Counter[str] = field(default_factory=Counter)

    def add_module(self, path: str) -> None:
        if path and path not in self.modules:
            self.modules.append(path)


@dataclass(frozen=True)
class PartPair:
    name: str
    before: Part
    after: Part


def pair_parts(old: Side, new: Side) -> list[PartPair]:
    before, after = _parts(old), _parts(new)
    pairs = [PartPair(name, before[name], after[name]) for name in _PARTS]
    return [pair for pair in pairs if any(x.weight_bytes or x.collectives for x in (pair.before, pair.after))]


def _parts(side: Side) -> dict[str, Part]:
    parts: dict[str, Part] = defaultdict(Part)
    for network in side.stages:
        facts = Facts.of(network)
        kinds: dict[str, set[OpKind]] = defaultdict(set)
        for layer in (network.layers[index] for index in facts.compute):
            kinds[_unit_of(layer.module)].add(operator_of(layer).kind)
        held = [(parent_of(x.name), x.bytes, x.parameters > 0) for x in distinct(facts.weights.values())]
        held += [(network.layers[first].module, size, True) for (_, size), (first, *_) in second_copies(facts).items()]
        for module, size, has_parameters in held:
            unit = _unit_of(module)
            job = _job_of(unit, kinds[unit], has_parameters)
            parts[job].weight_bytes += size
            parts[job].add_module(unit)
        # A collective belongs to the work that it follows, in whichever module it stands.
        job = _REST
        for layer in (network.layers[index] for index in facts.compute):
            operator, unit = operator_of(layer), _unit_of(layer.module)
            if operator.collective:
                parts[_REST if operator.kind in _BETWEEN_STAGES else job].collectives[operator.kind.value] += 1
            elif (own := _job_of(unit, kinds[unit], has_parameters=False)) != _REST:
                job = own
                parts[job].add_module(unit)
    return parts


def _unit_of(path: str) -> str:
    """A block's own submodule, such as `layers.3.mlp` for `layers.3.mlp.fc`. Outside the blocks, the module itself."""
    block = block_of(path)
    return ".".join(path.split(".")[: block.count(".") + 2]) if block else path


def _job_of(unit: str, kinds: set[OpKind], has_parameters: bool) -> str:
    """A module that has parameters and no product or lookup is a norm, also where another's kernel applies it."""
    if OpKind.RECURRENCE in kinds:
        return "recurrent mixer"
    # Without its plugin, attention is products and a softmax, as a router is too.
    if OpKind.ATTENTION in kinds or (OpKind.SOFTMAX in kinds and "att" in leaf(unit)):
        return "attention"
    if kinds & {OpKind.GEMM, OpKind.EXPERTS}:
        return "MLP" if block_of(unit) else "output head"
    if OpKind.GATHER in kinds and "emb" in leaf(unit):
        return "embedding"
    return "norm" if has_parameters else _REST
