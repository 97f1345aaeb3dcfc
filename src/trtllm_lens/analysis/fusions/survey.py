"""Every fusion's state in one network."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from trtllm_lens.backends.base import Spelling
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.backends.evidence import Evidence
from trtllm_lens.backends.fusion_rules import Reason, Rule, Sites
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.graph.numbered import fold_names
from trtllm_lens.ops import FieldError, OpKind
from trtllm_lens.releases import first_with
from trtllm_lens.spec.deployment import Change

# These differ from model to model, and the layer's own fields say how.
_WORDED_BY_LAYER = ("attention", "moe", "reduce_fusion")
_UNSEEN = "this is the model's definition, and only a recording of your TensorRT-LLM (--trtllm_source) has its kernels"
_FOREIGN = Reason("TensorRT-LLM did not build this network")


@dataclass(frozen=True)
class Fusion:
    """It is in the network `count` times, and its steps stand apart in `missed` places, for `reason`.

    `relevant` is false where the model has nothing of the kind to fuse. `doubts` name the fields and operators
    that could not be read, and `checked` is false where the state depends on them.
    """

    name: str
    title: str
    meaning: str
    count: int
    where: tuple[str, ...]
    missed: int
    missed_where: tuple[str, ...]
    relevant: bool
    reason: str
    checked: bool = True
    doubts: tuple[str, ...] = ()
    sites: Sites = field(default_factory=Sites, compare=False, repr=False)
    change: Change = field(default_factory=Change)  # What would bring it about, if anything would.
    spelling: Spelling = field(default_factory=Spelling)
    caveat: str = ""
    needs_release: bool = False  # Only a later release has it, whatever use the model would have for it.


Survey = tuple[Fusion, ...]


def survey(network: Network | Facts) -> Survey:
    """One entry for each rule, in a fixed order."""
    return _survey(Facts.of(network))


@lru_cache(maxsize=1)  # The summary and the page ask about the same rank.
def _survey(facts: Facts) -> Survey:
    evidence = Evidence(facts)
    backend = backend_of(evidence.network)
    if evidence.network.conventions.is_definition:
        return tuple(_unchecked(rule, [_UNSEEN]) for rule in backend.fusion_rules)
    unknown = [
        f"the operator {op} is not known" for op in dict.fromkeys(layer.op for layer in evidence.layers(OpKind.UNKNOWN))
    ]
    fusions = [_judge(rule, evidence, unknown) for rule in backend.fusion_rules]
    deployment = backend.deployment_of(evidence.network)
    return tuple(dataclasses.replace(fusion, spelling=backend.spell(deployment, fusion.change)) for fusion in fusions)


def _judge(rule: Rule, evidence: Evidence, unknown: list[str]) -> Fusion:
    evidence.assumed.clear()
    try:
        sites = rule.find(evidence)
    except FieldError as error:
        return _unchecked(rule, [str(error)])
    if not (sites.fused or evidence.release.has_setting(rule.setting)):
        first = first_with(lambda release: release.has_setting(rule.setting), after=evidence.release)
        later = f"--{rule.setting} came in TensorRT-LLM {(first or evidence.release).name}"
        return Fusion(rule.name, rule.title, rule.meaning, 0, (), 0, (), False, later, needs_release=True)
    if unknown and not (sites.fused or sites.apart):  # An unknown operator may be the very thing.
        return _unchecked(rule, unknown)
    relevant = bool(sites.fused or sites.apart or not rule.absent)
    reason = _reason(rule, evidence, sites) if relevant else Reason(rule.absent)
    meaning = rule.meaning
    if sites.fused and rule.name in _WORDED_BY_LAYER:
        meaning = fused_steps(evidence.facts, sites.fused[0]) or rule.name
    return Fusion(
        name=rule.name,
        title=rule.title,
        meaning=meaning,
        count=len(sites.fused),
        where=places(sites.fused),
        missed=len(sites.apart),
        missed_where=places(sites.apart),
        relevant=relevant,
        reason=reason.text,
        doubts=(*unknown, *evidence.assumed),
        sites=sites,
        change=reason.change,
        caveat=reason.caveat,
    )


def _reason(rule: Rule, evidence: Evidence, sites: Sites) -> Reason:
    if rule.explain is None or (sites.fused and not sites.apart):
        return Reason("")
    try:
        return _FOREIGN if evidence.is_foreign else rule.explain(evidence, sites)
    except FieldError as error:
        return Reason(f"the cause cannot be told, because {error}")


def _unchecked(rule: Rule, doubts: list[str]) -> Fusion:
    return Fusion(rule.name, rule.title, rule.meaning, 0, (), 0, (), True, "; ".join(doubts), False, (*doubts,))


def places(layers: Sequence[Layer]) -> tuple[str, ...]:
    """The layers' modules, with those that differ only in their numbers as one."""
    return tuple(name or "the top level" for name in fold_names(layer.module for layer in layers))


def summary_line(network: Network | Facts) -> str:
    """One line for a dry run's summary. It names no flag, since none has been tried."""
    facts = Facts.of(network)
    if facts.network.conventions.is_definition:
        return f"Fusions are not checked: {_UNSEEN}."
    fusions = survey(facts)
    fused = ", ".join(f"{fusion.count} {fusion.title}" for fusion in fusions if fusion.count) or "nothing"
    line = f"Fused on rank {facts.network.rank}: {fused}." if facts.network.world_size > 1 else f"Fused: {fused}."
    if unused := [f.title for f in fusions if not f.count and f.change and not f.spelling.conversion]:
        line += f" Not fused: {', '.join(unused)} (trtllm-lens fusions says why)."
    if unchecked := [fusion.title for fusion in fusions if not fusion.checked]:
        line += f" Not checked: {', '.join(unchecked)}."
    return line
