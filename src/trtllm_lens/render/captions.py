"""The text and the kind of a node."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable

from trtllm_lens.analysis.breakdown import amount_of, weight_breakdown
from trtllm_lens.analysis.wording import steps_text, tensor_text, weight_text
from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.blocks import counts_blocks
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.fused import fused_steps
from trtllm_lens.graph.modules import block_of, common_module, is_within, leaf, parent_of
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.order import NO_LAYER
from trtllm_lens.graph.roles import Role
from trtllm_lens.graph.totals import distinct
from trtllm_lens.graph.weights import Weight, held_weights
from trtllm_lens.ops import is_custom, steps_of, summary_of, word_of
from trtllm_lens.printable import clip, counted, format_bytes, printable, span, value_text, wrap
from trtllm_lens.render.kinds import KIND_OF_PART, Kind, is_major, is_norm_module, kind_of
from trtllm_lens.render.pieces import Piece
from trtllm_lens.render.scope import Scope
from trtllm_lens.render.view import Line, Style
from trtllm_lens.render.wiring import Operands

_MAX_LINES = 24
_MAX_TOOLTIP_LAYERS = 12
_LISTED_STEPS = 3
_MAX_PART_WEIGHTS = 6
_NAMED_SHARE = 100  # A part's card names the weights that are at least one in so many of its largest.
_RESIDUAL_SEARCH = 500
_SCALAR_BYTES = 4  # A recording has such a scale at nearly every operator, and the overview leaves them out.
_SAID_ELSEWHERE = frozenset({"op", "activation", "to_type", "weights", "kernel", "fused"})


def lines(style: Style, texts: Iterable[str]) -> list[Line]:
    """Lines in one style, made printable and kept to a readable number."""
    found = [Line(clip(text), style) for text in texts if text]
    if len(found) > _MAX_LINES:
        found[_MAX_LINES:] = [Line(f"and {len(found) - _MAX_LINES:,} more lines", style)]
    return found


class Captions:
    """Words for the nodes of one picture."""

    def __init__(self, facts: Facts, scope: Scope, detail: str) -> None:
        self._facts = facts
        self._layers = facts.network.layers
        self._scope = scope
        self._detail = detail
        self._majors = sorted(index for index in scope.shown if is_major(self._layers[index]))

    def kind(self, piece: Piece) -> Kind:
        """The kind of the node's main layer. A norm's arithmetic counts as a norm."""
        if piece.form != "layers":
            return KIND_OF_PART.get(self._part(piece), Kind.MODULE)
        if self._facts.roles[piece.layers[0]] is not Role.COMPUTE:
            return Kind.SHAPE
        if main := self._main(piece):
            return kind_of(main)
        if is_norm_module(piece.module, self._facts.network.modules.get(piece.module, "")):
            return Kind.NORM
        kinds = Counter(kind_of(self._layers[index]) for index in piece.layers)
        return Kind.ELEMENTWISE if kinds[Kind.ELEMENTWISE] > kinds[Kind.OTHER] else Kind.OTHER

    def text(self, piece: Piece, name: str, operands: Operands) -> list[Line]:
        """`name` is the node's module as seen from its box, or empty where the box is that module."""
        if part := self._part(piece):
            return lines("title", [name or leaf(piece.module)]) + self._part_lines(piece, part)
        if piece.form == "blocks":
            return self._repeats(piece)
        if piece.form != "layers":
            return self._summary(piece, name)
        if piece.guest:
            name = f"{name}.{piece.guest[len(piece.module) :].lstrip('.')}".lstrip(".")
        found = self._heading(piece, name)
        if main := self._main(piece):
            if self._detail != "full":
                found += lines("detail", [summary_of(main)])
            fused = main.attrs.get("fused") or fused_steps(self._facts, main)  # A built engine's layers say it.
            if fused and not self._titled_by_steps(piece, name):
                found += lines("fused", [f"fused: {fused}"])
        if self._facts.network.conventions.is_fine_grained:
            found += self._operators(piece)
        if self._detail != "overview":
            found += lines("detail", wrap(self._settings(piece.layers[0], self._detail == "full")))
        return found + self._constants(piece, operands) + self._inputs(operands)

    def tooltip(self, piece: Piece) -> str:
        """The layers' own names and all their settings."""
        rows = [piece.module]
        for index in piece.layers[:_MAX_TOOLTIP_LAYERS]:
            rows.append(f"{self._layers[index].name} ({self._layers[index].op})")
            if len(piece.layers) == 1 or (is_custom(self._layers[index]) and piece.form == "layers"):
                rows += wrap(self._settings(index, fields=True), 100)
        if len(piece.layers) > _MAX_TOOLTIP_LAYERS:
            rows.append(f"and {len(piece.layers) - _MAX_TOOLTIP_LAYERS:,} more")
        return "\n".join(clip(row, 240) for row in rows[:60] if row)

    def _part(self, piece: Piece) -> str:
        return self._facts.network.parts.get(piece.module, "") if piece.form == "closed" else ""

    def _main(self, piece: Piece) -> Layer | None:
        return next((self._layers[index] for index in piece.layers if is_major(self._layers[index])), None)

    def _titled_by_steps(self, piece: Piece, name: str) -> bool:
        """A recorded call's own name says little, so where no module names its card, what it does is the title."""
        unnamed = not name or self.kind(piece) is Kind.COMMUNICATION
        return unnamed and len(piece.layers) == 1 and bool(self._layers[piece.layers[0]].arguments)

    def _operators(self, piece: Piece) -> list[Line]:
        """The names that a profile would show. Those of a row of PyTorch's small steps are left to the tooltip."""
        members = [self._layers[index] for index in piece.layers]
        names = dict.fromkeys(x.type for x in members if len(members) == 1 or is_custom(x) or is_major(x))
        return lines("input", wrap(names))

    def _heading(self, piece: Piece, name: str) -> list[Line]:
        main, first = self._main(piece), self._layers[piece.layers[0]]
        class_name = self._facts.network.modules.get(piece.guest or piece.module, "")
        steps = steps_text(self._facts, piece.layers) if len(piece.layers) > 1 else [word_of(first)]
        if main and main.arguments and len(steps) == 1:
            steps = [word_of(main)]
        elif main and main.arguments and len(steps) > _LISTED_STEPS:
            others = sum(word_of(self._layers[index]) != word_of(main) for index in piece.layers)
            steps = [word_of(main), counted(others, "small step")]
        if name and self.kind(piece) is not Kind.COMMUNICATION:
            if main and main.plugin:
                steps = [f"{step} plugin" if step == main.op else step for step in steps]
            elif class_name and self.kind(piece) is Kind.NORM and len(steps) > 3:
                steps = [counted(len(piece.layers), "layer")]
            elif first.arguments and len(steps) == 1 and steps_of(first):  # The line of fused steps says it.
                return lines("title", [name]) + lines("detail", [class_name])
            opening = wrap([f"{class_name}:", steps[0]], separator=" ") if class_name else steps[:1]
            described = opening[:-1] + wrap([opening[-1], *steps[1:]])
            return lines("title", [name]) + lines("detail", described)
        if steps[-1] == "add" and self._is_residual(self._layers[piece.layers[-1]]):
            steps = [*steps[:-1], "residual add"]
        elif self._titled_by_steps(piece, name):
            steps = [fused_steps(self._facts, first) or steps[0]]
        found = lines("title", wrap(steps, 40))
        if self._detail == "full" or not (piece.module or self._facts.modules[""].children):
            found += lines("detail", [clip(first.name.rpartition("/")[2] or first.name, 60)])
        return found

    def _is_residual(self, layer: Layer) -> bool:
        """Whether a sum adds a tensor to something that a GEMM or attention made from it."""
        facts = self._facts
        operands = [facts.origins[tensor] for tensor in layer.inputs if tensor is not None]
        if word_of(layer) != "add" or len(operands) != 2 or operands[0] == operands[1]:
            return False
        first_dims, second_dims = (
            facts.dims[x] for x in (layer.inputs if layer.arguments else operands) if x is not None
        )
        if first_dims != second_dims:
            return False
        earlier, later = sorted(operands, key=facts.producers.__getitem__)
        first, last = (bisect_right(self._majors, facts.producers[tensor]) for tensor in (earlier, later))
        if first == last:
            return False
        pending = [(later, False)]
        seen: set[tuple[int, bool]] = set()
        while pending and len(seen) < _RESIDUAL_SEARCH:
            tensor, worked = state = pending.pop()
            if tensor == earlier and worked:
                return True
            source = facts.producers[tensor]
            if state not in seen and source > facts.producers[earlier] and facts.roles[source] is Role.COMPUTE:
                seen.add(state)
                worked = worked or is_major(self._layers[source])
                pending += [(facts.origins[t], worked) for t in self._layers[source].inputs if t is not None]
        return False

    def _settings(self, index: int, fields: bool) -> list[str]:
        layer = self._layers[index]
        settings = {
            name: value_text(value)
            for name, value in layer.attrs.items()
            if name not in _SAID_ELSEWHERE and (fields or value not in ("NONE", "DEFAULT"))
        }
        if fields and layer.plugin:
            last = self._layers[max(self._scope.copies.get(index, [index]))].plugin or layer.plugin
            for name, value in layer.plugin.fields.items():
                settings[name] = value_text(value)
                if counts_blocks(name) and last.fields[name] != value:
                    settings[name] += f" … {last.fields[name]}"
        return [f"{name}={text}" for name, text in settings.items()]

    def _constants(self, piece: Piece, operands: Operands) -> list[Line]:
        facts = self._facts
        module = piece.guest or piece.module
        weights, values, tables = [], [], []
        for tensor in operands.constants:
            weight, source = facts.weights.get(tensor), facts.producers[tensor]
            if weight and self._detail == "overview" and not weight.parameters:
                if weight.bytes > _SCALAR_BYTES or not facts.network.conventions.is_fine_grained:
                    tables.append(weight)
            elif weight:
                weights.append(weight_text(facts, weight, self._short(weight.name, module)))
                weights += self._in_last_block(weight)
            elif source != NO_LAYER and (buffer := self._layers[source].attrs.get("buffer")):
                values.append(f"{leaf(str(buffer))} {tensor_text(facts, tensor)}")
            elif source != NO_LAYER and (value := self._layers[source].value) is not None:
                values.append(value_text(value[0] if len(value) == 1 else value))
            else:
                values.append(tensor_text(facts, tensor))
        for name, dtype, count in (held for index in piece.layers for held in held_weights(self._layers[index])):
            weights.append(f"{name}  {dtype} [{count}]  {format_bytes(byte_size(dtype, (count,)))}")
        if len(tables) == 1:
            weights.append(weight_text(facts, tables[0], self._short(tables[0].name, module)))
        elif tables:
            size = format_bytes(sum(table.bytes for table in tables))
            weights.append(f"{len(tables)} tables and scales  {size}")
        if self._detail == "overview" and (len(piece.layers) > 1 or self._main(piece)):
            return lines("weight", weights)
        values += ["from shapes"] * (operands.from_shapes and not facts.network.conventions.is_fine_grained)
        if values:
            values[0] = f"constant {values[0]}" if operands.constants else "operand from shapes"
        return lines("weight", weights + wrap(values))

    def _in_last_block(self, weight: Weight) -> list[str]:
        """The weight that the last of some folded blocks reads in this one's place, where that is no block's."""
        copies = self._scope.copies.get(self._facts.producers[weight.tensor], [])
        last = (
            self._layers[max(copies)].parameter if copies and self._facts.network.conventions.blocks_overlap else None
        )
        return [f"in the last block, {last}"] if last and not block_of(last) else []

    def _short(self, name: str, module: str) -> str:
        """A weight's name from its node's module. That of another block is counted from this one."""
        for run in self._scope.around(module):
            own = next((place for place, path in enumerate(run.units[0].paths) if is_within(module, path)), 0)
            for offset, path in enumerate(run.paths[own + 1 : own + 3], start=1):
                if is_within(name, path) and (
                    len(run.units[0].paths) == 1 or self._facts.network.conventions.blocks_overlap
                ):
                    return f"[block + {offset}]{name[len(path) :]}"
        shared = common_module([parent_of(name), module])
        if shared and name[len(shared) + 1 :][:1].isdigit():
            shared = parent_of(shared)
        return name[len(shared) + 1 :] if shared else name

    def _inputs(self, operands: Operands) -> list[Line]:
        names = list(operands.inputs.values())
        if self._detail == "full":
            typed = (f"← {name}  {tensor_text(self._facts, t)}" for t, name in operands.inputs.items())
            return [Line(clip(text, 120), "input") for text in typed][: 2 * _MAX_LINES]
        if self._detail == "overview" and len(names) > 2:
            names.sort(key=lambda name: "…" not in name)  # A block's own inputs say more than the shared ones.
            if self._facts.network.conventions.has_views and all("." in name for name in names):
                owners = dict.fromkeys(name.partition(".")[0] for name in names)
                names = [f"{len(names)} tensors of {' and '.join(owners)}"]
            else:
                names = [f"{names[0]} and {len(names) - 1} more inputs"]
        return lines("input", wrap([f"← {names[0]}", *names[1:]])) if names else []

    def _summary(self, piece: Piece, name: str) -> list[Line]:
        facts = self._facts
        everything = self.all_layers(piece)
        if piece.form == "stretch":
            positions = [facts.positions[index] for index in everything]
            title = f"layers @{min(positions)}-{max(positions)}"
        else:
            title = name or piece.module.rpartition(".")[2]
        class_name = facts.network.modules.get(piece.module, "") if piece.form == "closed" else ""
        count = counted(len(everything), facts.network.conventions.layer_word)
        likeness = self._scope.alike.get(piece.module) if piece.form == "closed" else None
        found = lines("title", [title]) + lines("detail", [f"{class_name}: {count}" if class_name else count])
        main = [index for index in everything if is_major(self._layers[index])]
        if likeness and facts.network.conventions.is_fine_grained:
            parts = [path for path in self._scope.submodules(facts, piece.module) if facts.modules[path].children]
            classes = [facts.network.modules.get(path, "") for path in parts if block_of(piece.module) == piece.module]
            found += lines("detail", wrap(filter(None, classes)))
        else:
            found += lines("detail", wrap(steps_text(facts, main or everything)[:8]))
        if weights := piece.entries(weight_breakdown(facts), everything):
            found += lines("weight", [f"{counted(len(weights), 'weight')}  {format_bytes(amount_of(weights))}"])
        if likeness and facts.network.conventions.blocks_overlap:
            model = likeness.model.removeprefix(parent_of(common_module([likeness.model, piece.module])) + ".")
            found += lines("fused", [f"as {model}, except for" if likeness.differences else f"the same as {model}"])
            found += lines("detail", [part for text in likeness.differences for part in wrap(text.split(), 60, " ")])
        elif likeness:
            found += lines("fused", [f"the same layers as {printable(likeness.model)}"])
        return found

    def _part_lines(self, piece: Piece, part: str) -> list[Line]:
        """What it is, the settings of its kernels, and its weights: the few matrices by name, or else their sum."""
        facts, members = self._facts, [self._layers[index] for index in piece.layers]
        class_name = facts.network.modules.get(piece.module)
        found = lines("detail", [f"{part}: {class_name}" if class_name else part])
        for kernel in (layer for layer in reversed(members) if layer.module == piece.module and is_custom(layer)):
            if kind_of(kernel) is not Kind.COMMUNICATION:
                found += lines("detail", wrap(summary_of(kernel).split(", ")))
        inside = Counter(word_of(layer) for layer in members if kind_of(layer) is Kind.COMMUNICATION)
        found += lines("fused", [f"with {count} × {word} inside" for word, count in inside.items()])
        everything = facts.modules[piece.module].layers
        weights = distinct(facts.weights[t] for i in everything for t in self._layers[i].outputs if t in facts.weights)
        weights = [weight for weight in weights if weight.parameters]
        named = [weight for weight in weights if "scale" not in leaf(weight.name) and facts.consumers[weight.tensor]]
        named = sorted(named, key=lambda weight: -weight.bytes)[:_MAX_PART_WEIGHTS]
        named = [weight for weight in weights if weight in named and weight.bytes * _NAMED_SHARE > named[0].bytes]
        texts = [weight_text(facts, x, self._short(x.name, piece.module).removesuffix(".weight")) for x in named]
        if len(held := weight_breakdown(facts).in_module(piece.module)) > len(named):
            texts.append(f"{counted(len(held), 'tensor')} in all  {format_bytes(amount_of(held))}")
        return found + lines("weight", texts) + lines("input", [counted(len(members), "operator")])

    def _repeats(self, piece: Piece) -> list[Line]:
        """Which of the blocks that are drawn open each of these is, in order."""
        scope, shown = self._scope, dict.fromkeys(block_of(self._layers[index].module) for index in piece.layers)
        paths = sorted((path for block in shown for path in scope.blocks_like(block)), key=lambda x: int(leaf(x)))
        models = [leaf(scope.alike[scope.folded_modules.get(path, path)].model) for path in paths]
        first, last = (".".join(path.split(".")[-2:]) for path in (paths[0], paths[-1]))
        found = lines("title", [span([first, last])]) + lines("fused", [f"{len(paths)} blocks, in turn the same as"])
        return found + lines("detail", wrap(models))

    def all_layers(self, piece: Piece) -> list[int]:
        """The piece's layers, and their copies in the blocks that are folded inside it."""
        copies = (copy for index in piece.layers for copy in self._scope.copies.get(index, ()))
        return [*piece.layers, *(copy for copy in copies if is_within(self._layers[copy].module, piece.module))]
