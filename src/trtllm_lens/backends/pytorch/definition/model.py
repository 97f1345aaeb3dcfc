"""One recorded definition, with all that is the same in each of its deployments."""

from __future__ import annotations

import functools

import msgspec

from trtllm_lens.backends.pytorch.definition.definition import Dataflow, DefinitionFacts
from trtllm_lens.backends.pytorch.definition.parts import feed_forwards, find_parts
from trtllm_lens.backends.pytorch.definition.splits import Splits
from trtllm_lens.graph.modules import any_block, block_of, parent_of
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.parts import Part, outermost_part
from trtllm_lens.ops.torch import definitions


class DefinedModel:
    def __init__(self, network: Network) -> None:
        self.facts = msgspec.convert(network.build_config, DefinitionFacts)
        self.flow = Dataflow(network)
        self._forwards = feed_forwards(self.flow)
        self.parts = find_parts(self.flow, self._forwards)
        self.blocks = 1 + max((block for block in self.flow.blocks.values() if block is not None), default=0)

    @functools.cached_property
    def splits(self) -> Splits:
        return Splits(self.flow, self._forwards, self.facts.plan)

    @functools.cached_property
    def kept_whole(self) -> list[str]:
        """The blocks' matrices that no split reaches, where that is not known to be right, as it is for a router."""
        matrices = {f"{path}.weight" for path in self.facts.matrices if block_of(path)}
        weights = (x for x in self.flow.layers if x.parameter in matrices and x.outputs[0] not in self.splits.of)
        modules = (x.module for x in weights if min(self.flow.shape(x.outputs[0])) > 1)
        unsure = (x for x in modules if self.parts.get(outermost_part(self.parts, x)) in (None, Part.MIXER))
        return list(dict.fromkeys(map(any_block, unsure)))

    @functools.cached_property
    def lookups(self) -> list[int]:
        """The layers that look tokens up in the embedding."""
        return [x for x in self.layers_of(definitions.EMBEDDING) if self.flow.layers[x].module == self.facts.embedding]

    @functools.cached_property
    def heads(self) -> list[int]:
        """The products that give the logits."""
        return [x for x in self.layers_of(definitions.LINEAR) if self.flow.layers[x].module == self.facts.head]

    @property
    def head_table(self) -> str:
        """The module that holds the head's weight. Where the two are tied, that is the embedding."""
        table = self.flow.producer(self.flow.layers[self.heads[0]].inputs[1])
        return parent_of(table.parameter) if table and table.parameter else self.facts.head

    @functools.cached_property
    def last_hidden(self) -> int:
        """The last tensor that has a row for every token, and not only for each request's last."""
        made = (tensor for layer in reversed(self.flow.layers) for tensor in layer.outputs)
        tensors = self.flow.network.tensors
        return next(x for x in made if any(size.name == "num_tokens" for size in tensors[x].extents))

    def result_of(self, block: int) -> int:
        """The hidden states that a block hands on."""
        return next(x for x in reversed(self.flow.layers) if x.inputs and self.flow.blocks[x.module] == block).outputs[
            0
        ]

    def layers_of(self, op: str) -> list[int]:
        return self._by_type.get(op, [])

    @functools.cached_property
    def _by_type(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, layer in enumerate(self.flow.layers):
            found.setdefault(layer.type, []).append(index)
        return found
