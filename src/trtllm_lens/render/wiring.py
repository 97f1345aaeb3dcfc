"""Where each node's operands come from: an edge from another node, or a line of its text."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.order import NO_LAYER
from trtllm_lens.graph.roles import Role
from trtllm_lens.ops import OperandRole, operator_of
from trtllm_lens.printable import span
from trtllm_lens.render.pieces import Piece
from trtllm_lens.render.scope import Scope

# An input that more nodes read than this would send edges all over the page.
MAX_FAN_OUT = 4
_MAX_PORTS = 24


class Operands(Struct):
    """What a node reads with no edge. `inputs` maps a network input to its name, or to the span of each block's."""

    constants: list[int] = []
    inputs: dict[int, str] = {}
    from_shapes: bool = False


class Wiring(Struct):
    """Pieces are given by position. A port is a tensor that comes from or goes to the outside of the picture."""

    operands: list[Operands]
    links: list[tuple[int, int, int]] = []  # Source piece, target piece, tensor.
    entries: list[tuple[int, int, int]] = []  # Port, target piece, tensor.
    exits: dict[tuple[int | None, int], list[int]] = {}  # (Piece, tensor): each block's.


def wire(facts: Facts, scope: Scope, pieces: list[Piece], drawn: set[int]) -> Wiring:
    """Edges pass through the layers that are hidden, and leave a folded run from the block that is drawn."""
    layers = facts.network.layers
    homes = {index: position for position, piece in enumerate(pieces) for index in piece.layers}
    covered = set(scope.layers)
    wiring = Wiring([Operands() for _ in pieces])

    def trace(tensor: int) -> tuple[int, int]:
        """The tensor before the hidden reshapes, and the layer that stands for its producer."""
        source = facts.producers[tensor]
        if scope.stand_ins.get(source, source) not in drawn:
            tensor = facts.origins[tensor]
            source = facts.producers[tensor]
        return tensor, scope.stand_ins.get(source, source)

    for target, piece in enumerate(pieces):
        operands = wiring.operands[target]
        for index in piece.layers:
            for slot, tensor in enumerate(layers[index].inputs):
                if tensor is None:
                    continue
                origin, source = trace(tensor)
                if source != NO_LAYER and facts.roles[source] is Role.ALLOCATION and source not in homes:
                    continue
                if facts.producers[tensor] not in drawn:
                    earlier = ((homes.get(trace(other)[1], target), other) for other in facts.overlaps.get(tensor, ()))
                    wiring.links += [(home, target, other) for home, other in earlier if home != target]
                if source in homes:
                    if homes[source] != target:
                        wiring.links.append((homes[source], target, tensor))
                elif origin in facts.weights or (source != NO_LAYER and facts.roles[source] is Role.CONSTANT):
                    if origin not in operands.constants:
                        operands.constants.append(origin)
                elif source == NO_LAYER and _is_side_input(facts, scope, index, slot, origin):
                    operands.inputs[origin] = _input_name(facts, scope, index, slot)
                elif source in covered:
                    operands.from_shapes |= OperandRole.SIZES not in operator_of(layers[index]).operands
                else:
                    wiring.entries.append((origin, target, tensor))
    _limit_entries(facts, wiring)

    leaving = list(facts.network.outputs)
    if len(covered) < len(facts.order):
        written = [tensor for index in scope.layers for tensor in layers[index].outputs]
        leaving = [t for t in written if t in facts.outputs or not covered.issuperset(facts.consumers[t])]
    for tensor in leaving:
        source = trace(tensor)[1]
        if source in homes or tensor in facts.outputs:
            producer = facts.producers[tensor]
            twin = tensor
            if producer in scope.stand_ins:
                twin = layers[scope.stand_ins[producer]].outputs[layers[producer].outputs.index(tensor)]
            wiring.exits.setdefault((homes.get(source), twin), []).append(tensor)
    return wiring


def _is_side_input(facts: Facts, scope: Scope, index: int, slot: int, tensor: int) -> bool:
    """Whether an input is a plugin's bookkeeping, or is read in every block of a run."""
    layer = facts.network.layers[index]
    if (layer.plugin and slot > 0) or tensor in facts.bookkeeping:
        return True
    runs = scope.around(layer.module)
    return any(run.carried and tensor not in {facts.origins[t] for t in run.carried} for run in runs)


def _input_name(facts: Facts, scope: Scope, index: int, slot: int) -> str:
    readers = (index, max(scope.copies.get(index, [index])))
    read = [facts.origins[t] for reader in readers if (t := facts.network.layers[reader].inputs[slot]) is not None]
    return span([facts.network.tensors[tensor].name for tensor in read if tensor in facts.inputs])


def _limit_entries(facts: Facts, wiring: Wiring) -> None:
    """Make lines of the inputs that many nodes read, and of those past the number that a picture can hold."""
    readers = Counter(port for port, _ in dict.fromkeys((port, target) for port, target, _ in wiring.entries))
    narrow = [port for port, count in readers.items() if count <= MAX_FAN_OUT or port not in facts.inputs]
    ports = set(narrow[:_MAX_PORTS])
    has_edge: set[int] = set()
    entries = []
    for port, target, tensor in wiring.entries:
        if port in ports or (port not in has_edge and len(ports | has_edge) < _MAX_PORTS):
            has_edge.add(port)
            entries.append((port, target, tensor))
        else:
            wiring.operands[target].inputs[port] = facts.network.tensors[port].name
    wiring.entries = entries
