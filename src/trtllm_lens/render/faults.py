"""The checks' findings as an overlay."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from trtllm_lens.graph.network import Network
from trtllm_lens.ops import operator_of
from trtllm_lens.render.overlay import NO_OVERLAY, Mark, Overlay
from trtllm_lens.results import Finding

_COLOURS = {"error": "#cf222e", "warning": "#bf8700"}


def with_faults(findings: Sequence[Finding], overlay: Overlay | None = None) -> Overlay:
    """Each layer bears the first of the findings that names it. One that has no layer left stands under the title."""
    overlay = overlay or NO_OVERLAY
    marks = dict(overlay.layers)
    notes, legend = [], {}
    for finding in findings:
        if colour := _COLOURS.get(finding.severity):
            text = f"{finding.severity} {finding.code}: {finding.message}"
            unmarked = [index for index in finding.layers if index not in marks]
            marks.update(dict.fromkeys(unmarked, Mark(colour, text, priority=finding.severity == "error")))
            if unmarked:
                legend[colour] = Mark(colour, finding.severity)
            else:
                notes.append(text)
    return dataclasses.replace(
        overlay, layers=marks, legend=[*overlay.legend, *legend.values()], notes=[*overlay.notes, *notes]
    )


def in_generation(findings: Sequence[Finding], network: Network) -> list[Finding]:
    """The findings of a context step, on the layers that do the same work in its stored generation step."""
    if network.generation is None or not findings:
        return list(findings)
    places: dict[object, list[int]] = {}
    for index, layer in enumerate(network.generation.layers):
        places.setdefault((layer.module, operator_of(layer).kind), []).append(index)

    def moved(finding: Finding) -> Finding:
        marked = (network.layers[index] for index in finding.layers)
        found = (index for layer in marked for index in places.get((layer.module, operator_of(layer).kind), ()))
        return replace(finding, layers=tuple(dict.fromkeys(found)))

    return list(map(moved, findings))
