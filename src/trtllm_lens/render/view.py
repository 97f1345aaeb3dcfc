"""What a picture shows, with no geometry. Every back end draws from this, so they cannot disagree."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.overlay import Mark

Style = Literal["title", "detail", "fused", "weight", "input", "note"]


class Line(NamedTuple):
    """A line of a node's text, already printable."""

    text: str
    style: Style


class Node(Struct):
    """`layers` are those that it draws, in the first of folded blocks. `closed` is set where it is a whole module."""

    id: str
    kind: Kind
    lines: list[Line]
    box: str | None = None
    module: str = ""
    layers: tuple[int, ...] = ()
    tensor: int | None = None
    closed: bool = False
    tooltip: str = ""
    mark: Mark | None = None


class Edge(Struct):
    """`tensor` is the one that the target reads, and `origin` the same before any hidden reshape."""

    source: str
    target: str
    label: str
    tensor: int
    origin: int


class Box(Struct):
    """A frame around a module, a run of `repeats` identical units, or an overlay's group."""

    id: str
    title: str
    detail: str = ""
    parent: str | None = None
    module: str | None = None
    repeats: int = 1
    mark: Mark | None = None
    abreast: tuple[Node, ...] = ()  # Nodes in it that stand in one row.

    @property
    def badge(self) -> str:
        """The mark of a folded run."""
        return f"× {self.repeats}" if self.repeats > 1 else ""


class View(Struct):
    """Nodes are in data order, and a box comes after its parent."""

    nodes: list[Node]
    edges: list[Edge]
    boxes: list[Box]
    title: str = ""
    header: list[str] = []
    footer: list[str] = []
    legend: list[Mark] = []

    @property
    def kinds(self) -> list[Kind]:
        """The kinds that the legend has to explain."""
        present = {node.kind for node in self.nodes}
        return [kind for kind in Kind if kind in present and kind is not Kind.CARRY]
