"""One rank's share of every tensor, and the collectives that follow, as TensorRT-LLM's PyTorch back end has them."""

from __future__ import annotations

import math
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import argument
from trtllm_lens.backends.pytorch.definition.editing import EditedNetwork
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.splits import WIDTH, Split, Stretch
from trtllm_lens.backends.pytorch.definition.sums import sum_places
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.expert_exchange import ExpertExchange, expert_exchange, expert_slots, expert_split
from trtllm_lens.backends.pytorch.releases import WHOLE_EMBEDDING
from trtllm_lens.errors import BuildError
from trtllm_lens.graph.modules import any_block, is_within, parent_of
from trtllm_lens.graph.network import DYNAMIC, Tensor
from trtllm_lens.graph.parts import Part, outermost_part
from trtllm_lens.ops.torch import definitions
from trtllm_lens.ops.torch.axes import KV_HEADS, SIZE_ARGUMENTS

_NORM_LAYERS = 20  # More than any norm has.
# The attributes that count an argument's axis.
_COUNTS = {
    definitions.ATTENTION: {"num_heads": ("query", 1), "num_kv_heads": ("key", 1)},
    definitions.CAUSAL_CONV: {"channels": ("weight", 0)},
    definitions.STATE_SPACE_SCAN: {"num_heads": ("input", -2)},
    definitions.GATED_DELTA_RULE: {"num_heads": ("value", -2)},
}
# The collectives that take tokens to the experts' ranks, and their results back.
_EXCHANGES = {
    ExpertExchange.GATHER: (definitions.ALL_GATHER_LIST, definitions.REDUCE_SCATTER),
    ExpertExchange.ALL_TO_ALL: (definitions.DISPATCH, definitions.COMBINE),
}


class Sharding:
    """It gives the network of the stage's first rank. Context-parallel ranks lie between its tensor-parallel ones."""

    def __init__(self, model: DefinedModel, deployment: Serving, edited: EditedNetwork, stage: int) -> None:
        self._model, self._deployment, self._edited = model, deployment, edited
        self._parallelism = parallelism = deployment.parallelism
        first = stage * parallelism.stage_size
        self._group = list(range(first, first + parallelism.stage_size, parallelism.cp_size))

    def apply(self) -> None:
        experts = self._model.layers_of(definitions.EXPERTS)
        if self._parallelism.attention_ranks > 1:
            self._split_tensors()
            sums = {index for index in self._model.splits.sums if not self._gather_for_norm(index)}
            for index in sum_places(self._model.flow, {*sums, *experts}):
                self._sum(index)
            self._split_vocabulary()
        exchange = expert_exchange(self._deployment)
        for index in experts:
            self._split_experts(index)
            if exchange is not ExpertExchange.SUM:
                self._exchange_tokens(index, *_EXCHANGES[exchange])

    @property
    def attention_group(self) -> list[int]:
        return self._group[: self._parallelism.attention_ranks]

    def share_head(self) -> None:
        """With attention DP, a node's ranks gather their rows, and each takes a slice of a draft's head.

        Every rank still holds the whole head (`LMHead` in modules/embedding.py).
        """
        edited, parallelism, module = self._edited, self._parallelism, parent_of(self._model.facts.head)
        group = self._group[: math.gcd(parallelism.batches, parallelism.gpus_per_node)]
        if len(group) == 1:
            return
        for index in self._model.heads:
            layer = edited.layers[index]
            rows, table, logits = (edited.tensors[x or 0] for x in (*layer.inputs[:2], layer.outputs[0]))
            share = -(-table.shape[0] // len(group))
            edited.precede(index, definitions.ALL_GATHER, module, [0], [_scaled(rows, 0, len(group), 1)], group=group)
            sliced = replace(table, shape=(share, *table.shape[1:]))
            own = edited.insert(
                index, definitions.SLICE, layer.module, [("self", layer.inputs[1] or 0)], sliced, view=True
            )
            edited.reroute(index, layer.inputs[1] or 0, own)
            edited.tensors[layer.outputs[0]] = _scaled(logits, 0, len(group), 1)
            edited.resize(layer.outputs[0], -1, share)

    def _split_tensors(self) -> None:
        edited, flow = self._edited, self._model.flow
        shards: dict[tuple[Split, tuple[int, ...]], int] = {}
        for tensor, split in self._model.splits.of.items():
            value, index = edited.tensors[tensor], flow.producers[tensor]
            if (key := (split, value.shape)) not in shards:
                module = outermost_part(self._model.parts, flow.layers[index].module) or flow.layers[index].module
                shards[key] = split.outer * sum(x.size - self._kept(x, module) for x in split.stretches)
            if value.shape[split.axis] == DYNAMIC:
                place = value.shape[: split.axis].count(DYNAMIC)
                whole = value.extents[place].recorded
                edited.tensors[tensor] = _scaled(value, place, whole - shards[key], whole)
            else:
                edited.resize(tensor, split.axis, value.shape[split.axis] - shards[key])
            if not SIZE_ARGUMENTS.isdisjoint((layer := edited.layers[index]).attrs):
                attrs = {name: x for name, x in layer.attrs.items() if name not in SIZE_ARGUMENTS}
                edited.layers[index] = replace(layer, attrs=attrs)
        for op, counts in _COUNTS.items():
            for index in self._model.layers_of(op):
                layer = edited.layers[index]
                edited.set(
                    index, **{name: edited.shape(argument(layer, x))[axis] for name, (x, axis) in counts.items()}
                )

    def _kept(self, stretch: Stretch, module: str) -> int:
        """With fewer KV heads than ranks, each rank keeps a copy of one."""
        ranks, units = len(self._group), stretch.units
        if stretch.kind == WIDTH:
            ranks = self._deployment.mlp_ranks(units, is_shared_expert="shared_expert" in module)
        if units % ranks and (stretch.kind != KV_HEADS or ranks % units):
            what = {WIDTH: f"A width of {units} does", KV_HEADS: f"{units} KV heads do"}
            code = {WIDTH: "intermediate", KV_HEADS: "kv-heads"}.get(stretch.kind, "heads")
            problem = f"{what.get(stretch.kind, f'{units} heads do')} not divide by tp_size {ranks}."
            raise BuildError(problem, "Use another --tp_size.", code=f"{code}-not-divisible", module=any_block(module))
        return stretch.size // min(ranks, units)

    def _gather_for_norm(self, index: int) -> bool:
        """A norm across all of attention's heads runs whole, on what the ranks gather, and each keeps its slice."""
        edited, flow, parts = self._edited, self._model.flow, self._model.parts
        norm = flow.layers[index].module
        if parts.get(norm) != Part.NORM or parts.get(parent_of(norm)) != Part.ATTENTION:
            return False
        around = range(max(index - _NORM_LAYERS, 0), min(index + _NORM_LAYERS, len(flow.layers)))
        members = [at for at in around if flow.layers[at].module == norm]
        source = next(flow.layers[at].inputs[0] for at in members if flow.layers[at].inputs)
        if source is None or not set(flow.readers[source]) <= set(members):
            return False
        shard, result = edited.tensors[source], flow.layers[members[-1]].outputs[0]
        for tensor in {source, *(tensor for at in members for tensor in flow.layers[at].outputs)} - {result}:
            edited.tensors[tensor] = flow.network.tensors[tensor]
        edited.follow(flow.producers[source], definitions.ALL_GATHER, parent_of(norm), shard, group=self._group)
        edited.follow(members[-1], definitions.SLICE, parent_of(norm), flow.network.tensors[result])
        return True

    def _sum(self, index: int) -> None:
        """A sum that ends a part is drawn after that part's card."""
        layers, module = self._model.flow.layers, self._model.flow.layers[index].module
        part = outermost_part(self._model.parts, module)
        later = next((layers[at] for at in range(index + 1, len(layers)) if not layers[at].view), None)
        if part and not (later and is_within(later.module, part)):
            module = parent_of(part)
        self._edited.follow(index, definitions.ALL_REDUCE, module, group=self._group, **definitions.PLAIN_SUM)

    def _split_vocabulary(self) -> None:
        """Both tables are split by token, and padded to divide."""
        edited, facts, flow = self._edited, self._model.facts, self._model.flow
        heads, lookups = self._model.heads, self._model.lookups
        tables = {flow.layers[index].inputs[1] for index in heads}
        if self._deployment.model.architecture in WHOLE_EMBEDDING:
            lookups = [index for index in lookups if flow.layers[index].inputs[0] in tables]
        biases = {tensor for index in heads for tensor in flow.layers[index].inputs[2:]}
        for tensor in tables | biases | {flow.layers[index].inputs[0] for index in lookups}:
            edited.resize(tensor, 0, -(-edited.shape(tensor)[0] // len(self._group)))
        for index in lookups:
            module = parent_of(facts.embedding)
            edited.follow(index, definitions.ALL_REDUCE, module, group=self._group, **definitions.PLAIN_SUM)
        for index in heads:
            whole, rows = edited.tensors[flow.layers[index].outputs[0]], edited.shape(flow.layers[index].inputs[1])[0]
            shard = replace(whole, shape=(*whole.shape[:-1], rows))
            edited.follow(index, definitions.ALL_GATHER, parent_of(facts.head), shard, group=self._group)

    def _split_experts(self, index: int) -> None:
        edited, (split, shared_out) = self._edited, expert_split(self._deployment)
        layer = edited.layers[index]
        count, width, module = layer.attrs["num_experts"], layer.attrs["intermediate_size"], any_block(layer.module)
        slots = expert_slots(self._deployment) or count
        if slots % shared_out:
            problem = f"{count} experts do not divide by ep_size {shared_out}."
            raise BuildError(problem, "Use another --ep_size.", code="experts-not-divisible", module=module)
        if width % split:
            problem = f"Each expert is {width} wide, and is split over {split} ranks, which do not divide that."
            raise BuildError(problem, "Use a larger --ep_size.", code="intermediate-not-divisible", module=module)
        for name in ("up_weight", "down_weight", "up_bias", "down_bias"):
            if (tensor := argument(layer, name)) is not None:
                edited.resize(tensor, 0, slots // shared_out)
        edited.set(index, local_experts=slots // shared_out, ep_size=shared_out, tp_size=split)
        if slots != count:
            edited.set(index, num_slots=slots)
        resize_experts(edited, index, layer.attrs["hidden_size"], width // split, layer.attrs["hidden_size"])

    def _exchange_tokens(self, index: int, out: str, back: str) -> None:
        """With attention DP each rank has its own requests, and the experts see those of all ranks."""
        edited, ranks = self._edited, len(self._group)
        layer = edited.layers[index]
        rows = {
            at: edited.tensors[x] for at, x in enumerate(layer.inputs) if x is not None and edited.tensors[x].extents
        }
        gathered = [_scaled(tensor, 0, ranks, 1) for tensor in rows.values()]
        module = parent_of(layer.module)
        attrs: dict[str, Any] = {"group": self._group}
        if out == definitions.DISPATCH:
            attrs |= {"ep_size": ranks, "top_k": layer.attrs["top_k"]}
        edited.precede(index, out, module, list(rows), gathered, **attrs)
        result = _scaled(edited.tensors[layer.outputs[0]], 0, ranks, 1)
        edited.follow(index, back, module, result, **attrs)


def resize_experts(edited: EditedNetwork, index: int, hidden: int, width: int, result: int) -> None:
    layer = edited.layers[index]
    up = width * (2 if layer.attrs["gated"] else 1)
    for name, sizes in {"up": (up, hidden), "down": (result, width)}.items():
        for axis, size in enumerate(sizes[::-1] if layer.attrs["transposed"] else sizes, 1):
            edited.resize(argument(layer, f"{name}_weight"), axis, size)
        if (bias := argument(layer, f"{name}_bias")) is not None:
            edited.resize(bias, 1, sizes[0])
    edited.set(index, intermediate_size=width)


def _scaled(tensor: Tensor, place: int, times: int, over: int) -> Tensor:
    extents = list(tensor.extents)
    old = extents[place]
    extents[place] = replace(old, factor=old.factor * times / over, recorded=old.recorded * times // over)
    return replace(tensor, extents=tuple(extents))
