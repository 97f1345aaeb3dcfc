"""Table look-ups for tokens and positions."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import all_gather_along, all_reduce
from trtllm_lens.backends.tensorrt.embedded.functional.compute import where
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import concat, expand, shape_of, size_of, take
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.places import Place
from trtllm_lens.backends.tensorrt.embedded.quant_modes import is_excluded
from trtllm_lens.dtypes import TYPE_IDS

_ROW_ALIGNMENT = 8


class Embedding(Module):
    """Whole on every rank, unless `use_parallel_embedding` splits it by rows (dimension 0) or columns (1)."""

    def __init__(self, parent: Module, name: str, rows: int) -> None:
        super().__init__(parent, name)
        self.rows = rows
        self.shards = self.mapping.tp_size if self.config.use_parallel_embedding else 1
        self.by_rows = self.config.embedding_sharding_dim == 0
        hidden_size = self.config.hidden_size
        shape = (-(-rows // self.shards), hidden_size) if self.by_rows else (rows, hidden_size // self.shards)
        self.weight = self.parameter("weight", shape)

    @scoped
    def __call__(self, ids: Value) -> Value:
        rows, width = self.weight.shape
        table = self.weight.value
        if padding := -rows % _ROW_ALIGNMENT:
            table = concat([table, self.net.table((padding, width), table.dtype)], 0)
        return self._look_up(ids, table)

    def _look_up(self, ids: Value, table: Value) -> Value:
        if self.shards == 1:
            return take(table, ids)
        if not self.by_rows:
            return all_gather_along(take(table, ids), self.mapping.tp_size, -1)

        # Each rank answers for its own rows and gives zeros for the others, so the sum is the look-up.
        rows = size_of(self.weight.value, 0)
        local_ids = ids - rows * self.mapping.tp_rank
        is_local = (local_ids >= 0) & (local_ids < rows)
        found = take(table, where(is_local, local_ids, local_ids.like(0)))
        mask = is_local.with_trailing_axis()
        ones = mask.cast(found.dtype)
        return all_reduce(where(mask, found, ones - ones))[0]


class PromptTuningEmbedding(Embedding):
    """Ids past the vocabulary are looked up in a table that each request brings."""

    @scoped
    def __call__(self, ids: Value) -> Value:
        given = self.net.inputs
        is_virtual = ids > self.rows - 1
        words = self._look_up(where(is_virtual, ids.like(self.rows - 1), ids), self.weight.value)
        virtual_ids = where(is_virtual, ids - self.rows, ids.like(0))
        starts = given["tasks"] * given["prompt_vocab_size"]
        if self.traits.expands_prompt_tasks:  # Padded input has one task for each sequence.
            starts = expand(starts, shape_of(ids), None if self.plugins.remove_input_padding else 1)
        virtual_ids = virtual_ids + starts
        return where(is_virtual.with_trailing_axis(), take(given["prompt_embedding_table"], virtual_ids), words)


class WeightOnlyQuantEmbedding(Embedding):
    """An int8 table with a scale for each row."""

    def __init__(self, parent: Module, name: str, rows: int) -> None:
        super().__init__(parent, name, rows)
        self.weight = self.parameter("weight", self.weight.shape, "int8")
        self.scales = self.parameter("per_token_scale", (rows,))

    @scoped
    def __call__(self, ids: Value) -> Value:
        fields = {"type_id": TYPE_IDS[self.config.dtype], "rank": Place.TP_RANK if self.shards > 1 else 0}
        (found,) = self.net.plugin("Lookup", fields, [ids, self.weight.value, self.scales.value])
        return all_reduce(found)[0] if self.shards > 1 else found


def embedding(parent: Module, name: str, rows: int) -> Embedding:
    """The kind of table that the config and the build call for."""
    config, quantization = parent.config, parent.config.quantization
    is_tuned = name == "vocab_embedding" and parent.context.build.max_prompt_embedding_table_size > 0
    if quantization.quant_algo not in ("W8A16", "W4A16") or is_excluded(config, parent.path_of(name)):
        return (PromptTuningEmbedding if is_tuned else Embedding)(parent, name, rows)
    if is_tuned or (config.use_parallel_embedding and config.embedding_sharding_dim == 1):
        feature = "prompt tuning" if is_tuned else "embedding_sharding_dim 1"
        raise unsupported(f"{config.origin}: {feature} with a quantization.exclude_modules that lacks *{name}")
    return WeightOnlyQuantEmbedding(parent, name, rows)
