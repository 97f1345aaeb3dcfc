"""Running Graphviz: the copy in the pygraphviz wheel."""

from __future__ import annotations

import threading

from trtllm_lens.errors import LensError

_LOCK = threading.Lock()  # Graphviz keeps its state in globals.


def run_dot(source: str, output_format: str) -> bytes:
    """The DOT source, laid out and written in one of Graphviz's formats."""
    import pygraphviz

    with _LOCK:
        graph = pygraphviz.AGraph(string=source)
        graph.number_of_nodes = lambda: 0  # Past 1,000 it prints a warning, but our views are bounded already.
        try:
            return bytes(graph.draw(format=output_format, prog="dot"))
        except (ValueError, OSError) as error:
            raise LensError(f"Graphviz could not write {output_format}: {error}. Try another --detail.") from None
        finally:
            graph.close()
