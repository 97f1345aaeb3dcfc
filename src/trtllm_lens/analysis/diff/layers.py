"""The layers that one network adds, removes or changes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from trtllm_lens.analysis.diff.align import align
from trtllm_lens.analysis.diff.change import ChangeKind, Detail, NetworkChange
from trtllm_lens.analysis.diff.steps import Operand, Skeleton, Step
from trtllm_lens.analysis.wording import steps_text, tensor_text
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.network import DYNAMIC, Shape
from trtllm_lens.ops import word_of
from trtllm_lens.printable import value_text

# A front end may give these through shape arithmetic, or leave them unrecorded, so only known values are compared.
_OPTIONAL_SETTINGS = frozenset({"start", "size", "stride", "reshape_dims", "zero_is_placeholder", "shape"})
_OPTIONAL_BETWEEN_SOURCES = _OPTIONAL_SETTINGS | {"alpha", "beta"}
_LISTED_STEPS = 3


class LayerComparison:
    def __init__(self, old: Skeleton, new: Skeleton) -> None:
        self.old, self.new = old, new
        self.pairs = align(old, new)
        self._paired = ({*self.pairs}, {*self.pairs.values()})
        self.same_source = old.network.source == new.network.source

    def changes(self) -> list[NetworkChange]:
        """In the order of the data."""
        found = [*self._unpaired("removed", self.old, 0), *self._unpaired("added", self.new, 1)]
        for index, counterpart in self.pairs.items():
            old, new = self.old.steps[index], self.new.steps[counterpart]
            if details := tuple(self._details(old, new)):
                names, places = (old.layer.module, word_of(old.layer)), ((index,), (counterpart,))
                only_resizes = self._only_resizes(old, new, details)
                found.append(NetworkChange("changed", "layer", *names, details, *places, only_resizes))
        old_place = {index: place for place, index in enumerate(self.old.steps)}
        new_place, place = {}, -1
        back = {counterpart: index for index, counterpart in self.pairs.items()}
        for index in self.new.steps:
            new_place[index] = place = old_place[back[index]] if index in back else place
        return sorted(found, key=lambda c: old_place[c.old_layers[0]] if c.old_layers else new_place[c.new_layers[0]])

    def _unpaired(self, kind: ChangeKind, side: Skeleton, position: int) -> Iterator[NetworkChange]:
        """One change for each module, named by its class where the module comes or goes whole."""
        by_module = defaultdict(list)
        kept = (self.new if side is self.old else self.old).facts.modules
        for index, step in side.steps.items():
            if index not in self._paired[position]:
                by_module[step.layer.module].append(index)
        for module, members in by_module.items():
            words = steps_text(side.facts, members)
            what = ", ".join(words)
            if side.network.conventions.is_fine_grained and len(members) <= _LISTED_STEPS:
                what += f" ({', '.join(dict.fromkeys(side.steps[index].layer.type for index in members))})"
            elif module not in kept and (name := side.network.modules.get(module)):
                what = f"{name} ({what if len(words) <= _LISTED_STEPS else f'{len(members)} layers'})"
            layers = (tuple(members), ()) if kind == "removed" else ((), tuple(members))
            weights = [self.describe(side, o) for i in members for o in side.steps[i].operands if o.kind == "weight"]
            details = [
                Detail("reads", *((w, None) if kind == "removed" else (None, w))) for w in dict.fromkeys(weights)
            ]
            yield NetworkChange(kind, "layer", module, what, tuple(details), *layers)

    def _details(self, old: Step, new: Step) -> Iterator[Detail]:
        if old.layer.module != new.layer.module:
            yield Detail("module", old.layer.module, new.layer.module)
        if old.layer.op != new.layer.op:
            yield Detail("type", old.layer.op, new.layer.op)
        else:
            if old.layer.arguments:
                yield from self._work(old, new)
            optional = _OPTIONAL_SETTINGS if self.same_source else _OPTIONAL_BETWEEN_SOURCES
            for name in {**old.settings, **new.settings}:
                before, after = old.settings.get(name), new.settings.get(name)
                unknown = name in optional and old.layer.plugin is None and None in (before, after)
                if not unknown and not _same_value(before, after):
                    yield Detail(name, before, after)
        yield from self._operand_details(old, new)
        for before, after in zip_longest(old.layer.outputs, new.layer.outputs):
            if None in (before, after) or not self.same_tensor(before, after):
                yield Detail("output", _tensor(self.old, before), _tensor(self.new, after))

    def _only_resizes(self, old: Step, new: Step, details: tuple[Detail, ...]) -> bool:
        """Whether sizes differ and no type does. Whole numbers, such as a count of heads, may differ with the sizes."""
        settings = [detail for detail in details if detail.name not in ("reads", "output")]
        if not all(_is_whole(detail.before) and _is_whole(detail.after) for detail in settings):
            return False
        (old_types, old_shapes), (new_types, new_shapes) = _tensors_of(self.old, old), _tensors_of(self.new, new)
        return old_types == new_types and old_shapes != new_shapes

    def _work(self, old: Step, new: Step) -> Iterator[Detail]:
        """What a recorded call's arguments make it fuse, which their numbers would not tell a reader."""
        before, after = (
            fused_steps(side.facts, step.layer) or word_of(step.layer)
            for side, step in ((self.old, old), (self.new, new))
        )
        if before != after:
            yield Detail("does", before, after)

    def same_tensor(self, old: int, new: int) -> bool:
        before, after = self.old.network.tensors[old], self.new.network.tensors[new]
        if before.extents and after.extents:
            return tensor_text(self.old.facts, old) == tensor_text(self.new.facts, new)
        return before.dtype == after.dtype and self._same_shape(before.shape, after.shape)

    def _same_shape(self, before: Shape, after: Shape) -> bool:
        """Where shape arithmetic hides a size from TensorRT, another front end's network may show it."""
        if self.same_source or len(before) != len(after):
            return before == after
        return all(a == b or DYNAMIC in (a, b) for a, b in zip(before, after, strict=True))

    def _operand_details(self, old: Step, new: Step) -> Iterator[Detail]:
        orders = [new.operands, new.operands[::-1]] if old.commutes and new.commutes else [new.operands]
        differing = [
            [pair for pair in self._paired_operands(old.operands, order) if not self.same_operand(*pair)]
            for order in orders
        ]
        for before, after in min(differing, key=len):
            yield self.reads(before, after)

    def reads(self, before: Operand, after: Operand) -> Detail:
        """Two operands that differ, in words that differ."""
        texts = self.describe(self.old, before), self.describe(self.new, after)
        if texts[0] != texts[1]:
            return Detail("reads", *texts)
        if before.kind == after.kind == "constant":  # They differ beyond the digits shown.
            return Detail("reads", *(f"{side.dtype} {list(side.ref or ())}" for side in (before, after)))
        if self._source(before, 0) != self._source(after, 1):
            return Detail("reads", texts[0], "another layer like it")
        return Detail(
            "reads", f"{texts[0]} as {before.dtype} {list(before.shape)}", f"{after.dtype} {list(after.shape)}"
        )

    def _paired_operands(self, old: list[Operand], new: list[Operand]) -> Iterator[tuple[Operand, Operand]]:
        """By position, unless the lists differ in length: a plugin's optional inputs shift the rest."""
        if len(old) == len(new):
            yield from zip(old, new, strict=True)
            return
        matcher = SequenceMatcher(None, [self._source(o, 0) for o in old], [self._source(o, 1) for o in new], False)
        for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            yield from zip_longest(old[old_from:old_to], new[new_from:new_to], fillvalue=Operand("none"))

    def _source(self, operand: Operand, position: int) -> tuple[Any, ...]:
        """What an operand is, in terms that both sides share."""
        if operand.kind != "step":
            return operand.kind, repr(operand.ref)
        index, output = operand.ref
        if index not in self._paired[position]:
            return "unpaired", position, index
        return "step", self.pairs[index] if position == 0 else index, output

    def same_operand(self, before: Operand, after: Operand) -> bool:
        """A step that reads the same things through added or removed layers has not itself changed."""
        sources = self._source(before, 0), self._source(after, 1)
        if "unpaired" in (sources[0][0], sources[1][0]):
            ends = self._ends(self.old, before, 0), self._ends(self.new, after, 1)
            return bool(ends[0] & ends[1]) or sources[0][0] == sources[1][0]
        if sources[0] != sources[1]:
            return False
        if before.kind != "step":
            return before == after
        made = self.old.steps[before.ref[0]].layer.outputs, self.new.steps[after.ref[0]].layer.outputs
        reshaped_alike = not self.same_source or before.shape == after.shape
        return reshaped_alike or not self.same_tensor(made[0][before.ref[1]], made[1][after.ref[1]])

    def _ends(self, side: Skeleton, operand: Operand, position: int) -> set[tuple[Any, ...]]:
        """The paired steps, inputs and constants that an operand comes from."""
        ends, pending, seen = set(), [operand], set()
        while pending:
            current = pending.pop()
            source = self._source(current, position)
            if source[0] != "unpaired":
                ends.add(source[:2])
            elif source not in seen:
                seen.add(source)
                pending += side.steps[current.ref[0]].operands
        return ends

    def describe(self, side: Skeleton, operand: Operand) -> str | None:
        typed = f"{operand.dtype} {list(operand.shape)}"
        if operand.kind == "step":
            layer = side.steps[operand.ref[0]].layer
            output = f"output {operand.ref[1]} of " if len(layer.outputs) > 1 else ""
            return f"{output}{word_of(layer)}" + (f" in {layer.module}" if layer.module else "")
        if operand.kind == "constant":
            return f"constant {typed}" if operand.ref is None else f"{operand.dtype} {value_text(operand.ref)}"
        return {"input": operand.ref, "weight": f"{operand.ref} {typed}", "sizes": "sizes"}.get(operand.kind)


def _tensor(side: Skeleton, tensor: int | None) -> str | None:
    return None if tensor is None else tensor_text(side.facts, tensor)


def _tensors_of(side: Skeleton, step: Step) -> tuple[list[str], list[str]]:
    """The types of all that a step reads and writes, and the same with their sizes."""
    tensors = [tensor for tensor in (*step.layer.inputs, *step.layer.outputs) if tensor is not None]
    return [side.network.tensors[x].dtype for x in tensors], [tensor_text(side.facts, x) for x in tensors]


def _is_whole(value: Any) -> bool:
    return all(map(_is_whole, value)) if isinstance(value, list | tuple) else type(value) is int


def _same_value(before: Any, after: Any) -> bool:
    """Fractions agree to float32's precision, which is how TensorRT holds them."""
    if before == after:
        return True
    if isinstance(before, list | tuple) and isinstance(after, list | tuple):
        return len(before) == len(after) and all(map(_same_value, before, after))
    if isinstance(before, float) and isinstance(after, float):
        return math.isclose(before, after, rel_tol=2**-23) or (math.isnan(before) and math.isnan(after))
    return False
