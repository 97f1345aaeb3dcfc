"""The inputs and outputs that one network adds, removes or changes."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.analysis.diff.change import Detail, NetworkChange
from trtllm_lens.analysis.diff.layers import LayerComparison
from trtllm_lens.analysis.wording import tensor_text
from trtllm_lens.graph.network import DYNAMIC, Input, Network, Tensor


def input_changes(comparison: LayerComparison) -> Iterator[NetworkChange]:
    old, new = _inputs(comparison.old.network), _inputs(comparison.new.network)
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield NetworkChange("added" if name in new else "removed", "input", "", name)
        elif details := tuple(_input_details(comparison, old[name], new[name])):
            yield NetworkChange("changed", "input", "", name, details)


def output_changes(comparison: LayerComparison) -> Iterator[NetworkChange]:
    old, new = comparison.old, comparison.new
    for name in {**old.outputs, **new.outputs}:
        if name not in old.outputs or name not in new.outputs:
            yield NetworkChange("added" if name in new.outputs else "removed", "output", "", name)
            continue
        tensors = old.outputs[name], new.outputs[name]
        before, after = old.operand(tensors[0]), new.operand(tensors[1])
        if not comparison.same_tensor(*tensors):
            yield NetworkChange("changed", "output", "", name, (_tensor_detail(comparison, *tensors),))
        elif not comparison.same_operand(before, after):
            yield NetworkChange("changed", "output", "", name, (comparison.reads(before, after),))


def _inputs(network: Network) -> dict[str, Input]:
    return {entry.parameter or network.tensors[entry.tensor].name: entry for entry in network.inputs}


def _tensor_detail(comparison: LayerComparison, old: int, new: int) -> Detail:
    return Detail("tensor", tensor_text(comparison.old.facts, old), tensor_text(comparison.new.facts, new))


def _input_details(comparison: LayerComparison, old: Input, new: Input) -> Iterator[Detail]:
    """An input's shape is declared, so every front end knows it, and it is compared exactly."""
    before, after = comparison.old.network.tensors[old.tensor], comparison.new.network.tensors[new.tensor]
    names = _dynamic_names(old, before), _dynamic_names(new, after)
    if (before.dtype, before.shape) != (after.dtype, after.shape):
        yield _tensor_detail(comparison, old.tensor, new.tensor)
    elif all(names) and names[0] != names[1]:  # TensorRT holds dimensions of one name equal.
        yield Detail("dim_names", *names)
    if len(old.profiles) != len(new.profiles):
        yield Detail("profiles", len(old.profiles), len(new.profiles))
    elif before.shape == after.shape or DYNAMIC in before.shape + after.shape:  # Or they only repeat the shapes.
        yield from _profile_details(old, new)


def _dynamic_names(entry: Input, tensor: Tensor) -> list[str]:
    return [name for name, size in zip(entry.dim_names, tensor.shape, strict=False) if name and size == DYNAMIC]


def _profile_details(old: Input, new: Input) -> Iterator[Detail]:
    for number, (before, after) in enumerate(zip(old.profiles, new.profiles, strict=True)):
        for point in ("min", "opt", "max"):
            shapes = list(getattr(before, point)), list(getattr(after, point))
            if shapes[0] != shapes[1]:
                yield Detail(point if len(old.profiles) == 1 else f"profile {number} {point}", *shapes)
