"""Modules' dotted paths: the tree that they form, and the block that each belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from trtllm_lens.graph.network import Network

# A part of a path that is a number. The first is the block's; a later one is an expert's, or a step's in a list.
_NUMBER = re.compile(r"(?<![^.])[0-9]{1,9}(?![^.])")
DRAFT_MODULE = "draft_model"  # It holds the layers that propose the tokens of speculative decoding.


class ModuleNode(Struct):
    """`layers` are the live layers at or under the module, and `children` its submodules' paths, in data order."""

    path: str
    layers: list[int] = []
    children: list[str] = []


def parent_of(path: str) -> str:
    """The path of the enclosing module."""
    return path.rpartition(".")[0]


def leaf(path: str) -> str:
    """A module's own name."""
    return path.rpartition(".")[2]


def block_of(path: str) -> str:
    """`layers.7` for `layers.7.experts.2`, and nothing for a path outside the blocks."""
    return path[: match.end()] if (match := _NUMBER.search(path)) else ""


def block_number(path: str) -> int | None:
    """7 for `layers.7.experts.2`."""
    return int(match[0]) if (match := _NUMBER.search(path)) else None


def stack_number(path: str) -> int | None:
    """As `block_number`, but only in `layers`, the list that `num_hidden_layers` counts. Medusa's heads are not."""
    return block_number(path) if leaf(parent_of(block_of(path))) == "layers" else None


def with_block(path: str, number: str = "*") -> str:
    """The same place in another block, or in every one: `layers.*.experts.2`."""
    return _NUMBER.sub(lambda _: number, path, count=1)


@lru_cache(maxsize=8192)
def any_block(path: str) -> str:
    """The path as a finding gives it, with a `*` for every number: `layers.*.experts.*`."""
    return _NUMBER.sub("*", path)


def is_within(path: str, ancestor: str) -> bool:
    """Whether the module is the ancestor or lies under it."""
    return not ancestor or path == ancestor or path.startswith(ancestor + ".")


def module_tree(network: Network, order: list[int]) -> dict[str, ModuleNode]:
    """Every module that holds one of these layers."""
    modules = {"": ModuleNode("")}
    lineages = {"": [modules[""].layers]}

    def lineage(path: str) -> list[list[int]]:
        if path not in lineages:
            above = lineage(parent_of(path))
            modules[parent_of(path)].children.append(path)
            modules[path] = ModuleNode(path)
            lineages[path] = [*above, modules[path].layers]
        return lineages[path]

    layers = network.layers
    for index in order:
        path = layers[index].module
        for members in lineages.get(path) or lineage(path):
            members.append(index)
    return modules


def common_module(paths: Iterable[str]) -> str:
    """The innermost module that holds all of these."""
    shared = []
    for parts in zip(*(path.split(".") for path in set(paths)), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return ".".join(shared)
