"""Which sizes follow the number of tokens, found by recording a step at two sizes.

A symbolic size would tell the same, but takes ten times as long, and many shape functions do not accept one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from trtllm_lens.graph.network import DYNAMIC, DynamicSize, Input, Layer, Network, Profile, Shape, Tensor

_SizePairs = tuple[tuple[str, int, int], ...]


def computation(network: Network) -> list[tuple[str, str]]:
    """The module and the type of each call that is more than a view."""
    return [(layer.module, layer.type) for layer in network.layers if _computes(layer)]


def with_dynamic_sizes(network: Network, other: Network, limits: Mapping[str, int]) -> Network:
    """`other` is the same computation at other sizes. `limits` has the most that each size of the step may be."""
    assert network.step and other.step
    sizes = tuple((name, size, other.step.sizes[name]) for name, size in network.step.sizes.items())
    tensors = list(network.tensors)

    def compare(ours: int | None, theirs: int | None) -> None:
        if ours is not None and theirs is not None and not tensors[ours].extents:
            tensors[ours] = _marked(tensors[ours], other.tensors[theirs].shape, sizes)

    for layer, twin in _paired(network, other):
        if twin is None:
            known = {x.recorded: x for source in layer.inputs if source is not None for x in tensors[source].extents}
            for output in layer.outputs:
                tensors[output] = _marked_alike(tensors[output], known)
            continue
        for ours, theirs in ((layer.inputs, twin.inputs), (layer.outputs, twin.outputs)):
            if len(ours) == len(theirs):
                for pair in zip(ours, theirs, strict=True):
                    compare(*pair)
    inputs = tuple(_described(entry, tensors[entry.tensor], limits) for entry in network.inputs)
    return replace(network, tensors=tuple(tensors), inputs=inputs)


def _computes(layer: Layer) -> bool:
    return not layer.view and layer.type != "CONSTANT"


def _paired(network: Network, other: Network) -> Iterator[tuple[Layer, Layer | None]]:
    """PyTorch skips a view that would change nothing, so between two computations the views may differ."""
    for ours, theirs in zip(_stretches(network), _stretches(other), strict=True):
        if [layer.type for layer in ours] == [layer.type for layer in theirs]:
            yield from zip(ours, theirs, strict=True)
        else:
            yield from ((layer, theirs[-1] if _computes(layer) else None) for layer in ours)


def _stretches(network: Network) -> Iterator[list[Layer]]:
    stretch = []
    for layer in network.layers:
        stretch.append(layer)
        if _computes(layer):
            yield stretch
            stretch = []
    yield stretch


def _marked(tensor: Tensor, other: Shape, sizes: _SizePairs) -> Tensor:
    if tensor.shape == other or len(tensor.shape) != len(other):
        return tensor
    return Tensor(tensor.name, tensor.dtype, *_differences(tensor.shape, other, sizes))


@functools.lru_cache(maxsize=4096)
def _differences(shape: Shape, other: Shape, sizes: _SizePairs) -> tuple[Shape, tuple[DynamicSize, ...]]:
    pairs = list(zip(shape, other, strict=True))
    return tuple(a if a == b else DYNAMIC for a, b in pairs), tuple(_size(a, b, sizes) for a, b in pairs if a != b)


def _size(ours: int, theirs: int, sizes: _SizePairs) -> DynamicSize:
    """It follows the step's size whose ratio between the two recordings is nearest to its own."""
    changed = [entry for entry in sizes if entry[1] != entry[2]]
    name, size, other = min(changed, key=lambda entry: abs(ours * entry[2] / entry[1] - theirs))
    return DynamicSize(name, ours / size, ours, ours * other == theirs * size)


def _marked_alike(tensor: Tensor, known: Mapping[int, DynamicSize]) -> Tensor:
    axes = {tensor.shape.index(size): extent for size, extent in known.items() if size in tensor.shape}
    if not axes:
        return tensor
    shape = tuple(DYNAMIC if axis in axes else size for axis, size in enumerate(tensor.shape))
    return Tensor(tensor.name, tensor.dtype, shape, tuple(axes[axis] for axis in sorted(axes)))


def _described(entry: Input, tensor: Tensor, limits: Mapping[str, int]) -> Input:
    extents = iter(tensor.extents)
    axes = [next(extents) if size == DYNAMIC else size for size in tensor.shape]
    profile = Profile(
        tuple(x if isinstance(x, int) else max(1, round(x.factor)) for x in axes),
        tuple(x if isinstance(x, int) else x.recorded for x in axes),
        tuple(x if isinstance(x, int) else round(x.factor * limits[x.name]) for x in axes),
    )
    return Input(entry.tensor, tuple(None if isinstance(x, int) else x.name for x in axes), (profile,))
