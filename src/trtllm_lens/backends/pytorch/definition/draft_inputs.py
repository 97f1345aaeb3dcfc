"""How MTP and Eagle3 take the target's hidden states in, added to a definition that reads only tokens.

They follow `DeepseekV3MTP` in modeling_deepseekv3.py, and `Eagle3DraftModel` in modeling_speculative.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import argument
from trtllm_lens.backends.pytorch.definition.editing import EditedNetwork
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.speculation import DraftSizes
from trtllm_lens.graph.modules import block_of, leaf, parent_of
from trtllm_lens.graph.network import Tensor
from trtllm_lens.ops.torch import definitions


class DraftInputs:
    """All that it adds comes before the first layer that reads the embedding. `taken` are the tensors from outside."""

    def __init__(self, model: DefinedModel, edited: EditedNetwork) -> None:
        self._model, self._edited, self._root = model, edited, parent_of(model.facts.embedding)
        self._embedded = model.flow.layers[model.lookups[0]].outputs[0]
        self._readers = model.flow.readers[self._embedded]
        self._like = edited.tensors[self._embedded]
        self._width = self._like.shape[-1]
        self.taken: list[int] = []

    def add_mtp(self, group: Sequence[int]) -> None:
        """The ranks of `group` each multiply a slice, and sum the results."""
        self._merge(self._take(self._width), group)

    def add_eagle3(self, sizes: DraftSizes, captured: int) -> None:
        """The first block's attention reads the embedding beside the hidden state, which is also the residual."""
        edited, layers = self._edited, self._model.flow.layers
        taken = [self._take(sizes.target_hidden_size or self._width) for _ in range(captured)]
        hidden = taken[0] if captured == 1 else self._project("fc", self._join(self._root, taken))
        if sizes.eagle_config.eh_proj_before_attn:
            self._merge(hidden, ())
            return
        block = next(filter(None, (block_of(layers[index].module) for index in self._readers)))
        normed = [layer for layer in layers if layer.module == f"{block}.input_layernorm"][-1].outputs[0]
        projections = self._model.flow.readers[normed]
        both = self._join(block, [normed, self._norm(f"{block}.hidden_norm", hidden, projections[0])], projections[0])
        for index in projections:
            edited.reroute(index, normed, both)
            edited.resize(argument(layers[index], "weight"), 1, 2 * self._width)
        for index in self._readers:
            if leaf(layers[index].module) != "input_layernorm":
                edited.reroute(index, self._embedded, hidden)

    def _merge(self, hidden: int, group: Sequence[int]) -> None:
        edited, at, root = self._edited, self._readers[0], self._root
        norms = [self._norm(f"{root}.enorm", self._embedded, at), self._norm(f"{root}.hnorm", hidden, at)]
        both = self._join(root, norms)
        if len(group) > 1:
            share = self._of_width(2 * self._width // len(group))
            partial = self._project(
                "eh_proj", edited.insert(at, definitions.SLICE, root, [("self", both)], share, view=True)
            )
            attrs = {"group": list(group), **definitions.PLAIN_SUM}
            merged = edited.insert(at, definitions.ALL_REDUCE, root, [("input", partial)], self._like, attrs)
        else:
            merged = self._project("eh_proj", both)
        for index in self._readers:
            edited.reroute(index, self._embedded, merged)

    def _take(self, width: int) -> int:
        self.taken.append(self._edited.new(self._of_width(width)))
        return self.taken[-1]

    def _norm(self, module: str, tensor: int, at: int) -> int:
        weight = self._edited.parameter(at, f"{module}.weight", self._like.dtype, (self._width,))
        return self._edited.insert(
            at, definitions.RMS_NORM, module, [("input", tensor), ("weight", weight)], self._like
        )

    def _join(self, module: str, tensors: Sequence[int], at: int | None = None) -> int:
        result = self._of_width(sum(self._edited.shape(tensor)[-1] for tensor in tensors))
        given, at = [("tensors", tensor) for tensor in tensors], self._readers[0] if at is None else at
        return self._edited.insert(at, definitions.CONCATENATE, module, given, result, {"dim": -1})

    def _project(self, name: str, tensor: int) -> int:
        edited, at, module = self._edited, self._readers[0], f"{self._root}.{name}"
        weight = edited.parameter(at, f"{module}.weight", self._like.dtype, (self._width, edited.shape(tensor)[-1]))
        return edited.insert(at, definitions.LINEAR, module, [("input", tensor), ("weight", weight)], self._like)

    def _of_width(self, width: int) -> Tensor:
        return replace(self._like, shape=(*self._like.shape[:-1], width))
