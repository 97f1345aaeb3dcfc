"""A network's picture, as a Python object. Nothing here needs TensorRT."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, make_folder, write_file
from trtllm_lens.graph.network import ENGINE, Network
from trtllm_lens.render import dot, formats
from trtllm_lens.render.picture import draw


class Graph:
    """A network drawn at one `detail` (`overview`, `layers` or `full`), whole or just the module `focus`."""

    def __init__(self, network: Network, detail: str = "overview", focus: str | None = None) -> None:
        if not isinstance(network, Network):
            raise InputError(
                f"Graph takes a trtllm_lens network, not a {type(network).__name__}. "
                "Use trtllm_lens.visualize for a TensorRT network and trtllm_lens.load for a file."
            )
        self.network = network
        self._picture = draw(network, detail, focus)

    def to_dot(self) -> str:
        """The source for Graphviz."""
        return self._picture.dot

    def to_svg(self) -> str:
        """An SVG document."""
        return self._picture.svg

    def to_text(self) -> str:
        """A tree of modules and layers."""
        return self._picture.text

    def to_html(self) -> str:
        """The offline page, in which every module of the network can be opened."""
        from trtllm_lens.analysis.review import review
        from trtllm_lens.analysis.verdict import conclude
        from trtllm_lens.render.page.document import NO_VERDICT, page
        from trtllm_lens.render.page.parts import Known, page_part

        if self.network.frontend == ENGINE:
            return page([page_part(self.network)], NO_VERDICT)
        found = review(self.network)
        return page([page_part(self.network, known=Known(found.findings))], conclude([found]))

    def to_pydot(self) -> Any:
        """A new `pydot.Dot`."""
        return dot.to_pydot(self._picture.view)

    def to_graphviz(self) -> Any:
        """A new `graphviz.Digraph`."""
        return dot.to_graphviz(self._picture.view)

    def save(self, path: StrPath) -> Path:
        """Write the file, whole or not at all, in the form that its suffix names. `.json` and `.html` hold it all."""
        target = Path(path)
        if formats.suffix_of(target) == ".html":
            make_folder(target.parent)
            write_file(target, self.to_html())
        else:
            formats.save(self.network, self._picture, target)
        return target

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<Graph of {self._picture.view.title}: {len(self._picture.view.nodes)} nodes>"
