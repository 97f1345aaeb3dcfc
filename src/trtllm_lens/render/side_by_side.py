"""The two networks side by side. What was added, removed or fused is marked strongly, and a change of size faintly."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from trtllm_lens.analysis.diff.deployments import Comparison
from trtllm_lens.analysis.diff.networks import Pair
from trtllm_lens.analysis.diff.parts import PartPair
from trtllm_lens.analysis.diff.repeats import Repeated
from trtllm_lens.analysis.diff.report import SIGNS, details_text
from trtllm_lens.errors import InputError
from trtllm_lens.graph.modules import is_within
from trtllm_lens.printable import clip, counted, format_bytes, printable
from trtllm_lens.render.overlay import Mark, Overlay
from trtllm_lens.render.picture import draw

COLOURS = {"removed": "#c62828", "added": "#1b7f3b", "changed": "#a21caf", "resized": "#d8c5e3"}

_PRIORITIES = {"removed": 2, "added": 2, "changed": 1, "resized": 0}
_LEGEND = {"removed": "removed", "added": "added", "changed": "fused or changed", "resized": "only its sizes differ"}
_SIZE = re.compile(r'<svg [^>]*?width="(\d+)" height="(\d+)"')


def to_svg(comparison: Comparison, detail: str, focus: str | None) -> str:
    """Of the first rank that differs."""
    sides = comparison.old, comparison.new
    if unbuilt := [side.label for side in sides if not side.networks]:
        raise InputError(f"{unbuilt[0]} has no network to draw, since it would fail. Mend it, or draw no picture.")
    pair = comparison.difference.shown if comparison.difference else None
    networks = (pair.old, pair.new) if pair else (sides[0].first, sides[1].first)
    holds_focus = [any(is_within(layer.module, focus or "") for layer in network.layers) for network in networks]
    parts, width, height = [], 0, 0
    for position, network in enumerate(networks):
        # A module that only one side has is shown against the other side whole.
        shown = focus if holds_focus[position] or not any(holds_focus) else None
        overlay = _layer_marks(pair, position) if pair else _part_marks(comparison.parts, position)
        title = f"{'AB'[position]}: {clip(sides[position].label)}"
        svg = draw(network, detail, shown, replace(overlay, notes=[title, *overlay.notes])).svg
        size = _SIZE.search(svg)
        assert size
        parts.append(f'<g transform="translate({width} 0)">{svg[size.start() :]}</g>')
        width, height = width + int(size[1]), max(height, int(size[2]))
    frame = f'width="{width}" height="{height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} viewBox="0 0 {width} {height}">'
    return "\n".join([start, f'<rect {frame} fill="#fff"/>', *parts, "</svg>\n"])


def _mark(kind: str, note: str = "") -> Mark:
    return Mark(COLOURS[kind], clip(note, 240), _PRIORITIES[kind])


def _legend(*kinds: str) -> list[Mark]:
    return [_mark(kind, _LEGEND[kind]) for kind in kinds]


def _layer_marks(pair: Pair, position: int) -> Overlay:
    marks = {}
    for repeated in pair.changes:
        kind = repeated.first.kind
        if repeated.first.only_resizes:  # The cards show their sizes themselves.
            mark = _mark("resized")
        elif kind == "changed":
            mark = _mark(kind, f"{SIGNS[kind]} {_brief(repeated) if position else kind}")
        else:  # A node may stand for more layers than were added or removed, so the note says which.
            mark = _mark(kind, f"{SIGNS[kind]} {kind}: {repeated.first.what}")
        for change in repeated.members:
            marks.update(dict.fromkeys(change.new_layers if position else change.old_layers, mark))
    notes = []
    if undrawn := sum(len(repeated.members) for repeated in pair.changes if repeated.first.subject != "layer"):
        notes.append(f"Not marked here: {counted(undrawn, 'change')} to the inputs and outputs.")
    return Overlay(layers=marks, legend=_legend("added" if position else "removed", "changed", "resized"), notes=notes)


def _part_marks(pairs: Sequence[PartPair], position: int) -> Overlay:
    """Across back ends, a module is marked where it exchanges other data, or else where its weights differ."""
    marks = {}
    for pair in pairs:
        part = pair.after if position else pair.before
        if pair.before.collectives != pair.after.collectives:
            counts = ", ".join(f"{count} {kind}" for kind, count in part.collectives.items()) or "no collectives"
            marks.update(dict.fromkeys(part.modules, _mark("changed", f"{SIGNS['changed']} {counts} in all")))
        elif format_bytes(pair.before.weight_bytes) != format_bytes(pair.after.weight_bytes):
            marks.update(dict.fromkeys(part.modules, _mark("resized")))
    return Overlay(modules=marks, legend=_legend("changed", "resized"))


def _brief(repeated: Repeated) -> str:
    """The picture itself shows what a layer reads and writes, so those are spelled out only if nothing else changed."""
    settings = tuple(detail for detail in repeated.details if detail.name not in ("reads", "output"))
    return printable(details_text(replace(repeated, details=settings or repeated.details)))
