"""One step of a model, recorded at two token counts to learn which sizes follow the count."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.child.kernels import unraised
from trtllm_lens.backends.pytorch.definition.definition import STEP_TOKENS
from trtllm_lens.backends.pytorch.definition.pruning import pruned
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import any_block, block_of
from trtllm_lens.graph.network import Layer, Network, RecordedStep, Tensor
from trtllm_lens.headless.recording.dynamic_sizes import computation, with_dynamic_sizes
from trtllm_lens.headless.recording.meta_device import MetaDevice, RecordedModel
from trtllm_lens.ops import OpKind, operator_of

# Both counts leave the same remainder in any chunk or group of tokens, so they take the same branches.
_MORE_TOKENS = STEP_TOKENS + 512
_MOST_CALLS = 150_000


class BoundedDevice(MetaDevice):  # type: ignore[no-untyped-call]
    """A definition that loops over the tokens would be recorded for minutes."""

    calls = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        if self.calls > _MOST_CALLS:
            raise Unsupported(f"One step of the model makes over {_MOST_CALLS:,} calls, which is too many to draw.")
        return super().__torch_dispatch__(op, types, args, kwargs)


def record_step(device: BoundedDevice, recorded: RecordedModel, shortcut: bool) -> Network:
    """With the `shortcut`, the second count leaves out the last blocks, where earlier ones show all that they do."""
    first = _record(device, recorded, STEP_TOKENS)
    if not any(operator_of(layer).kind in (OpKind.ATTENTION, OpKind.RECURRENCE) for layer in first.layers):
        raise unraised("attention or recurrence", "")
    blocks = {module: block_of(module) for module in {layer.module for layer in first.layers}}
    kinds = [_kind(layer, first) for layer in first.layers]
    firsts = dict(zip(reversed(kinds), (blocks[layer.module] for layer in reversed(first.layers)), strict=True))
    order = [*dict.fromkeys(blocks[layer.module] for layer in first.layers if layer.inputs and blocks[layer.module])]
    needed = set(firsts.values())
    last = max((place for place, block in enumerate(order) if block in needed), default=len(order))
    other = None
    if shortcut and (skipped := order[last + 1 :]):
        with _repeating(recorded, order[last], skipped):
            short = _record(device, recorded, _MORE_TOKENS)
        other = _whole(first, kinds, short, {module for module, block in blocks.items() if block in skipped})
    first, other = pruned(first), pruned(other or _record(device, recorded, _MORE_TOKENS))
    if computation(first) != computation(other):
        raise Unsupported(f"No one graph shows the model: it differs at {STEP_TOKENS} and {_MORE_TOKENS} tokens.")
    return with_dynamic_sizes(first, other, {"num_tokens": STEP_TOKENS})


def _record(device: BoundedDevice, recorded: RecordedModel, tokens: int) -> Network:
    device.calls = 0
    inputs = {
        "input_ids": device.fresh((1, tokens), torch.int64),
        "position_ids": device.constant(torch.arange(tokens)[None]),
    }
    step, model = RecordedStep("context", {"num_tokens": tokens, "batch_size": 1}), recorded.modules[""]
    return recorded.record(step, lambda: model(**inputs, use_cache=True, logits_to_keep=1).logits, inputs)


def _kind(layer: Layer, network: Network) -> tuple[Any, ...]:
    shapes = (network.tensors[tensor].shape for tensor in layer.outputs)
    return any_block(layer.module), layer.name[len(layer.module) :], *shapes


@contextlib.contextmanager
def _repeating(recorded: RecordedModel, last: str, skipped: list[str]) -> Iterator[None]:
    """The skipped blocks hand on what the last block gave."""
    results: list[Any] = []
    holders = [vars(recorded.modules[path]) for path in (last, *skipped)]
    forwards = [holder["forward"] for holder in holders]

    def remembered(*args: Any, **kwargs: Any) -> Any:
        results.append(forwards[0](*args, **kwargs))
        return results[-1]

    for holder in holders:
        holder["forward"] = remembered if holder is holders[0] else lambda *_, **__: results[-1]
    yield
    for holder, forward in zip(holders, forwards, strict=True):
        holder["forward"] = forward


def _whole(first: Network, kinds: list[Any], short: Network, skipped: set[str]) -> Network | None:
    """The first recording with the short one's sizes. None unless the two made the same calls."""
    twins = {layer.name: layer for layer in short.layers if layer.parameter is None}
    pairs = [(x, kind) for x, kind in zip(first.layers, kinds, strict=True) if x.parameter is None]
    if list(twins) != [layer.name for layer, _ in pairs if layer.module not in skipped]:
        return None
    tensors, known = list(first.tensors), dict[Any, list[Tensor]]()
    for layer, kind in pairs:
        if twin := twins.get(layer.name):
            known[kind] = [short.tensors[tensor] for tensor in twin.outputs]
        for tensor, value in zip(layer.outputs, known.get(kind, ()), strict=False):
            tensors[tensor] = value
    for ours, theirs in zip(first.inputs, short.inputs, strict=False):
        tensors[ours.tensor] = short.tensors[theirs.tensor]
    return replace(first, tensors=tuple(tensors), step=short.step)
