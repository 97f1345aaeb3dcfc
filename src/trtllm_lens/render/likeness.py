"""The blocks that are drawn closed, because another block in the picture says all but a line or two about them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from trtllm_lens.graph.blocks import uncounted
from trtllm_lens.graph.contrast import setting_difference
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.folding import Run
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.modules import leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import summary_of, word_of

_MAX_DIFFERENCES = 3
_LEAST_IN_PART = 6  # A part of a block with fewer operators is read as quickly as a card about it.
_LEAST_SHARE = 0.7  # Of the operators that must be the same.


class Likeness(NamedTuple):
    """The module that is drawn open, and in words, what this one does otherwise."""

    model: str
    differences: tuple[str, ...] = ()


class _Outline(NamedTuple):
    path: str
    layers: list[Layer]
    keys: list[str]


def find_likenesses(facts: Facts, runs: Mapping[str, Run], repeats: Mapping[str, int]) -> dict[str, Likeness]:
    """By the path of each closed block, or part of one. `runs` and `repeats` are by the block that is drawn.

    Fusion across blocks sets a recording's first and last blocks apart, so there a small difference is only told.
    """
    if not facts.network.conventions.blocks_overlap:
        return {path: Likeness(run.like) for path, run in runs.items() if run.like}
    found = {}
    opened: dict[tuple[str, str], list[_Outline]] = {}

    def closes(path: str, block: str, least: int) -> bool:
        outline = _outline(facts, path, runs[block])
        # A draft model's blocks lie in a list of the same name as the target's, and may be like them.
        models = opened.setdefault((leaf(parent_of(block)), path[len(block) :]), [])
        if len(outline.layers) < least:
            return False
        if likenesses := [likeness for model in models if (likeness := _likeness(facts, outline, model))]:
            found[path] = min(likenesses, key=lambda likeness: len(likeness.differences))
        else:
            models.append(outline)
        return path in found

    for block in sorted(runs, key=lambda path: -repeats[path]):
        if not closes(block, block, 2):
            for part in facts.modules[block].children:
                if part not in facts.network.parts:  # That is one card already.
                    closes(part, block, _LEAST_IN_PART)
    return found


def _outline(facts: Facts, path: str, run: Run) -> _Outline:
    network = facts.network
    members = [i for i in facts.modules[path].layers if facts.roles[i] is Role.COMPUTE and i not in run.outside]
    layers = [network.layers[index] for index in members]

    def key(layer: Layer) -> str:
        tensors = [(network.tensors[t].dtype, facts.dims[t]) for t in layer.inputs + layer.outputs if t is not None]
        return repr((layer.module[len(path) :], layer.type, uncounted(layer.attrs), layer.arguments, tensors))

    return _Outline(path, layers, list(map(key, layers)))


def _likeness(facts: Facts, ours: _Outline, model: _Outline) -> Likeness | None:
    matcher = SequenceMatcher(None, ours.keys, model.keys, autojunk=False)
    if matcher.ratio() < _LEAST_SHARE:
        return None
    differences = []
    for change, start, end, model_start, model_end in matcher.get_opcodes():
        if change != "equal":
            places = _by_place(ours, start, end), _by_place(model, model_start, model_end)
            for place in places[0] | places[1]:
                said = ", ".join(_difference(facts, places[0].get(place, []), places[1].get(place, [])))
                differences.append(f"{place}: {said}" if place else said)
    return Likeness(model.path, tuple(differences)) if len(differences) <= _MAX_DIFFERENCES else None


def _by_place(outline: _Outline, start: int, end: int) -> dict[str, list[Layer]]:
    places: dict[str, list[Layer]] = {}
    for layer in outline.layers[start:end]:
        places.setdefault(layer.module[len(outline.path) + 1 :], []).append(layer)
    return places


def _difference(facts: Facts, ours: list[Layer], theirs: list[Layer]) -> Iterator[str]:
    parts, model_parts = (_parts(facts, side, bool(ours and theirs)) for side in (ours, theirs))
    yield from (f"with {part}" for part in parts if part not in model_parts)
    yield from (f"no {part}" for part in model_parts if part not in parts)
    if parts.keys() == model_parts.keys():
        types = [", ".join(layer.type for layer in side) for side in (ours, theirs)]
        if types[0] != types[1]:
            yield f"{types[0]}, not {types[1]}"
        else:
            yield next(filter(None, map(setting_difference, ours, theirs)), "other tensors")


def _parts(facts: Facts, layers: list[Layer], with_settings: bool) -> dict[str, None]:
    """The steps and the settings that the layers' cards would give."""
    texts = [fused_steps(facts, layer) or word_of(layer) for layer in layers]
    texts += map(summary_of, layers) if with_settings else ()
    return dict.fromkeys(part for text in texts if text for part in re.split(r" \+ |, ", text))
