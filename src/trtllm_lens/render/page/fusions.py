"""The fusions as the page lists them, in the words of `trtllm-lens fusions`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trtllm_lens.analysis.fusions.report import Trial, change_details, in_order, state_of
from trtllm_lens.analysis.fusions.survey import survey
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.numbered import fold_names
from trtllm_lens.printable import printable

_UNTRIED = Trial("unverified", "trtllm-lens fusions builds with them.")


def fusion_entries(facts: Facts) -> list[dict[str, Any]]:
    """Each fusion, with the layers that are it and those where its steps stand apart."""
    indices = {id(facts.network.layers[index]): index for index in facts.order}

    def places(layers: Sequence[Layer]) -> list[tuple[str, list[int]]]:
        by_module: dict[str, list[int]] = {}
        for layer in layers:
            by_module.setdefault(layer.module, []).append(indices[id(layer)])
        return [
            (printable(name) or "the top level", [index for module in modules for index in by_module[module]])
            for name, modules in fold_names(by_module).items()
        ]

    return [
        {
            "name": fusion.name,
            "title": fusion.title,
            "meaning": printable(fusion.meaning),
            "state": state_of(fusion),
            "isRelevant": fusion.relevant,
            "needsRelease": fusion.needs_release,
            "count": fusion.count,
            "reason": printable(fusion.reason),
            "doubts": [printable(doubt) for doubt in fusion.doubts if fusion.checked],
            "fused": places(fusion.sites.fused),
            "apart": places(fusion.sites.apart),
            "remedy": list(change_details(fusion, _UNTRIED)),
        }
        for fusion in in_order(survey(facts), {})
    ]


def tried_entries(facts: Facts, trials: Mapping[str, Trial]) -> dict[str, Any]:
    """For each fusion whose flags were built with, what stands in place of its untried remedy."""
    found = {}
    for fusion in survey(facts) if trials else ():
        if trial := trials.get(fusion.name):
            entry: dict[str, Any] = {
                "lines": [(label, printable(text)) for label, text in change_details(fusion, trial)]
            }
            if gain := trial.gain:
                basis = ", once converted" if fusion.spelling.conversion else ", if applied"
                change = f"~{abs(gain.saving):.1%} {'less' if gain.saving >= 0 else 'more'} time{basis}"
                entry |= {"saving": gain.saving, "change": change, "caveat": printable(gain.caveat)}
            found[fusion.name] = entry
    return found
