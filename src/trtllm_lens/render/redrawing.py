"""A picture's nodes and edges, kept for the ranks that are derived from its own. Only a few captions then change."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.render.boxes import Boxes
from trtllm_lens.render.captions import Captions
from trtllm_lens.render.pieces import Piece
from trtllm_lens.render.scope import Scope
from trtllm_lens.render.view import View
from trtllm_lens.render.wiring import Operands, wire

# What each caption is made from, by its node's layers.
_Subjects = dict[tuple[int, ...], tuple[Piece, str, Operands]]


@dataclasses.dataclass
class Assembled:
    """`view` has no marks and no margins yet. It is `coarsened` where it shows less than `detail` asks for."""

    network: Network
    scope: Scope
    pieces: list[Piece]
    detail: str
    view: View
    coarsened: bool
    _subjects: _Subjects = dataclasses.field(default_factory=dict, init=False)

    def serves(self, network: Network) -> bool:
        """Whether an identical rank was derived from this one. Any other may differ in more than its layers."""
        return network.tensors is self.network.tensors and network.model_config is self.network.model_config

    def view_of(self, facts: Facts) -> View:
        """A copy to write on, with this rank's own place in its captions."""
        nodes = [replace(node, lines=list(node.lines)) for node in self.view.nodes]
        if facts.network is not self.network:
            self._subjects = self._subjects or self._find_subjects(facts)
            captions = Captions(facts, self.scope, self.detail)
            ours, theirs = facts.network.layers, self.network.layers
            for node in nodes:
                if any(ours[index] is not theirs[index] for index in node.layers):
                    piece, name, operands = self._subjects[node.layers]
                    node.lines, node.tooltip = captions.text(piece, name, operands), captions.tooltip(piece)
        return View(nodes, list(self.view.edges), list(map(replace, self.view.boxes)))

    def _find_subjects(self, facts: Facts) -> _Subjects:
        drawn = {index for piece in self.pieces for index in piece.layers}
        boxes, wiring = Boxes(facts, self.scope, self.pieces), wire(facts, self.scope, self.pieces, drawn)
        return {
            tuple(piece.layers): (piece, boxes.place(piece.module)[1], operands)
            for piece, operands in zip(self.pieces, wiring.operands, strict=True)
        }
