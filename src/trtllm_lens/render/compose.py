"""From a network to a view that is small enough to lay out and to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.printable import printable
from trtllm_lens.render import DETAILS
from trtllm_lens.render.assembly import assemble
from trtllm_lens.render.margins import write_margins
from trtllm_lens.render.marks import apply_marks, check_colours
from trtllm_lens.render.overlay import NO_OVERLAY, Overlay
from trtllm_lens.render.pieces import Piece, cut, drawn_layers, stretches, with_repeats_joined
from trtllm_lens.render.redrawing import Assembled
from trtllm_lens.render.scope import Scope, lineage, select
from trtllm_lens.render.view import View

MAX_NODES = {"overview": 250, "layers": 600, "full": 900}
# Graphviz adds a hidden node for each row that an edge crosses, and its time grows with about their square.
MAX_CROSSED_ROWS = 4000
_MAX_ROW_EDGES = 200
_AT_A_GLANCE = 45
_STRETCHES = 40


def compose(
    network: Network | Facts,
    detail: str = "overview",
    focus: str | None = None,
    overlay: Overlay = NO_OVERLAY,
    closed: Collection[str] = (),
) -> View:
    """The view of a network. Each module in `closed` is one node."""
    if detail not in DETAILS:
        raise InputError(f"--detail {printable(str(detail))} is not known. Use {', '.join(DETAILS)}.")
    check_colours(overlay)
    facts = Facts.of(network)
    scope = select(facts, focus, overlay.apart)
    # A group's frame changes its nodes' captions, so such a picture is not kept.
    kept: dict[object, Assembled] = {} if overlay.groups else facts.kept(Assembled, dict)
    key = (detail, focus, overlay.apart, frozenset(closed))
    assembled = kept.get(key)
    if assembled is None or not assembled.serves(facts.network):
        assembled = kept[key] = _assembled(facts, scope, detail, overlay, closed)
    view = assembled.view_of(facts)
    if overlay.layers or overlay.modules or overlay.summed:
        apply_marks(facts, scope, view, overlay)
    write_margins(facts, scope, view, detail, overlay, assembled.coarsened)
    return view


def _assembled(facts: Facts, scope: Scope, detail: str, overlay: Overlay, closed: Collection[str]) -> Assembled:
    drawn = drawn_layers(facts, scope, detail)
    groups = {
        scope.stand_ins.get(index, index): number
        for number, group in reversed(list(enumerate(overlay.groups)))
        for index in group.layers
    }
    marked = {step for path in overlay.apart for step in lineage(path)}
    alike = (path for path, likeness in scope.alike.items() if detail == "overview" or not likeness.differences)
    closed = {*closed, *(path for path in alike if path not in marked)}
    closed |= (
        scope.parts - {step for path in overlay.apart for step in lineage(path)[1:]} if detail == "overview" else set()
    )
    attempts = 0
    for pieces in _ever_coarser(facts, scope, drawn, detail, closed, groups):
        attempts += 1
        if len(pieces) <= MAX_NODES[detail]:
            view = assemble(facts, scope, pieces, detail, overlay, groups)
            if is_tractable(view):
                break
    return Assembled(facts.network, scope, pieces, detail, view, coarsened=attempts > 1)


def _ever_coarser(
    facts: Facts, scope: Scope, drawn: list[int], detail: str, closed: set[str], groups: dict[int, int]
) -> Iterator[list[Piece]]:
    """The pieces as asked for, then with modules closed from the innermost out, then in longer and longer stretches."""
    merge = detail == "overview"
    pieces = cut(facts, scope, drawn, merge, closed, groups)
    yield (
        with_repeats_joined(scope, pieces)
        if merge and facts.network.conventions.is_fine_grained and len(pieces) > _AT_A_GLANCE
        else pieces
    )
    held = Counter(path for piece in pieces for path in lineage(piece.module))
    inner = [path for path, count in held.items() if count > 1 and len(path) > len(scope.module)]
    for depth in sorted({path.count(".") for path in inner}, reverse=True):
        closed = closed | {path for path in inner if path.count(".") == depth}
        coarser = cut(facts, scope, drawn, merge, closed, groups)
        if len(coarser) == 1:
            break
        pieces = coarser
        yield pieces
    count = _STRETCHES
    while count and pieces:
        yield stretches(pieces, count)
        count //= 2


def is_tractable(view: View) -> bool:
    """Whether Graphviz will lay the view out in seconds."""
    positions = {node.id: position for position, node in enumerate(view.nodes)}
    rows = dict.fromkeys(positions, 0)
    for edge in sorted(view.edges, key=lambda edge: positions[edge.target]):
        rows[edge.target] = max(rows[edge.target], rows[edge.source] + 1)
    # Graphviz moves a node down to the first that reads it, so a side branch's edges are not long.
    readers: dict[str, list[str]] = {}
    for edge in view.edges:
        readers.setdefault(edge.source, []).append(edge.target)
    for node in reversed(view.nodes):
        if node.id in readers:
            rows[node.id] = max(rows[node.id], min(rows[reader] for reader in readers[node.id]) - 1)
    spans = [sorted((rows[edge.source], rows[edge.target])) for edge in view.edges]
    if sum(max(last - first, 1) for first, last in spans) > MAX_CROSSED_ROWS:
        return False
    crossing = Counter(row for first, last in spans for row in range(first, last))
    return max(crossing.values(), default=0) <= _MAX_ROW_EDGES
