"""Saving a picture in the format that a file's suffix names."""

from __future__ import annotations

from pathlib import Path

from trtllm_lens.errors import InputError
from trtllm_lens.files import make_folder, write_file
from trtllm_lens.graph.file import encode
from trtllm_lens.graph.network import Network
from trtllm_lens.render.graphviz_call import run_dot
from trtllm_lens.render.picture import Picture

SUFFIXES = (".svg", ".dot", ".html", ".json", ".txt", ".png", ".pdf")


def suffix_of(target: Path) -> str:
    """The suffix in lower case, known to name a format."""
    if target.suffix.lower() not in SUFFIXES:
        raise InputError(f"{target}: the suffix does not name a format. Use one of {', '.join(SUFFIXES)}.")
    return target.suffix.lower()


def save(network: Network, picture: Picture, target: Path) -> None:
    """Write the file whole or not at all. `.json` holds the whole network, whatever the picture shows."""
    suffix = suffix_of(target)
    content: str | bytes
    if suffix in (".png", ".pdf"):
        content = run_dot(picture.dot, suffix[1:])
    elif suffix == ".json":
        content = encode(network)
    else:
        content = picture.svg if suffix == ".svg" else picture.dot if suffix == ".dot" else picture.text
    make_folder(target.parent)
    write_file(target, content)
