"""The inputs that TensorRT-LLM's runtime feeds to one rank's network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.limits import takes_draft_tokens
from trtllm_lens.backends.tensorrt.embedded.profiles import (
    InputDim,
    ProfileRanges,
    Range,
    max_seq_len,
    profiles_of,
    up_to,
)

_WORKSPACE_POINTERS_PER_RANK = 7
_PERF_KNOBS = 16
_MASK_BITS = 32


class Feed(NamedTuple):
    name: str
    dtype: str
    dims: list[InputDim]


class RankInputs:
    """Iterates over the inputs of the config's rank, in TensorRT-LLM's order."""

    def __init__(self, config: PretrainedConfig, build: BuildConfig, lora_targets: Sequence[str]) -> None:
        self.lora_targets = lora_targets
        self.config = config
        self.build = build
        self.mapping = config.mapping
        self.traits = config.release.traits
        self.plugins = build.plugin_config
        self.profiles = profiles_of(build)
        self.blocks = config.stage_blocks
        self.step = build.max_draft_len + 1
        self.sequences = self._dynamic("batch_size_beam_width", lambda p: p.sequences)

    def __iter__(self) -> Iterator[Feed]:
        yield from self._tokens() if self.mapping.is_first_pp_rank() else self._hidden_states()
        if self.mapping.tp_size > 1:
            size = _WORKSPACE_POINTERS_PER_RANK * self.mapping.tp_size + self.traits.workspace_counters
            yield Feed("all_reduce_workspace", "int64", [self._fixed("all_reduce_size", size)])
        if self.build.max_prompt_embedding_table_size:
            yield from self._prompt_table()
        yield from self._adapters()
        if self.mapping.is_last_pp_rank() and not self.build.gather_context_logits:
            yield self._last_token_ids()
        if takes_draft_tokens(self.build):
            yield from self._drafts()
        if self.build.kv_cache_type == "PAGED":
            yield from self._paged_cache()
        elif self.build.kv_cache_type == "CONTINUOUS":
            yield from self._continuous_cache()
        if self.plugins.gpt_attention_plugin:
            yield from self._requests()
        else:
            yield Feed("attention_mask", "int32", [self.sequences, self._dynamic("mask_len", lambda p: p.mask_length)])
        if self.build.kv_cache_type != "DISABLED":
            yield self._cache_indirection()

    def _fixed(self, name: str, size: int) -> InputDim:
        return InputDim(name, size, [(size, size, size)] * len(self.profiles))

    def _dynamic(self, name: str, span: Range | Callable[[ProfileRanges], Range]) -> InputDim:
        return InputDim(name, -1, [span(profile) if callable(span) else span for profile in self.profiles])

    def _token_dims(self) -> list[InputDim]:
        if self.plugins.remove_input_padding:
            return [self._dynamic("num_tokens", lambda p: p.tokens)]
        return [self.sequences, self._dynamic("input_len", lambda p: p.input_length)]

    def _tokens(self) -> Iterator[Feed]:
        yield Feed("input_ids", "int32", self._token_dims())
        if self.plugins.remove_input_padding:
            name = "position_ids_num_tokens_range"
            dims = [self._dynamic(name, lambda p: (-(-p.tokens[0] // self.step), p.tokens[1], p.tokens[2]))]
        else:
            dims = [self.sequences, self._dynamic("position_ids_inlen_range", lambda p: p.position_length)]
        yield Feed("position_ids", "int32", dims)

    def _hidden_states(self) -> Iterator[Feed]:
        scattered = self.plugins.pp_reduce_scatter and self.plugins.remove_input_padding
        width = self.config.hidden_size // (self.mapping.tp_size if scattered else 1)
        yield Feed("hidden_states_input", self.config.dtype, [*self._token_dims(), self._fixed("hidden_size", width)])

    def _prompt_table(self) -> Iterator[Feed]:
        size = self.build.max_prompt_embedding_table_size
        rows = self._dynamic("prompt_embedding_table_size", (1, size // 2, size))
        width = self._fixed("hidden_size", self.config.hidden_size)
        yield Feed("prompt_embedding_table", self.config.dtype, [rows, width])
        if self.plugins.remove_input_padding:
            yield Feed("tasks", "int32", [self._dynamic("input_len_task", lambda p: p.tokens)])
        else:
            yield Feed("tasks", "int32", [self.sequences, self._fixed("broadcast_dim", 1)])
        yield Feed("prompt_vocab_size", "int32", [self._fixed("size", 1)])

    def _adapters(self) -> Iterator[Feed]:
        parts = ("in_out_scales", 3) if self.traits.adapters_have_magnitudes else ("in_out", 2)
        pointers = [self.sequences, self._fixed(*parts)]
        for block in self.blocks:
            for target in self.lora_targets:
                yield Feed(f"{target}_lora_weights_pointers_{block}", "int64", pointers)
                yield Feed(f"{target}_lora_ranks_{block}", "int32", [self.sequences])

    def _last_token_ids(self) -> Feed:
        step = self.step
        if step > 1 and not self.plugins.remove_input_padding:
            return Feed("last_token_ids", "int32", [self.sequences, self._dynamic("last_token_ids", (1, step, step))])
        name = "batch_size_last_token_ids"
        dim = self._dynamic(name, lambda p: (p.sequences[0], p.sequences[1] * step, p.sequences[2] * step))
        return Feed("last_token_ids", "int32", [dim])

    def _drafts(self) -> Iterator[Feed]:
        build, step = self.build, self.step
        generating = self._dynamic("batch_size_beam_width_0", lambda p: (0, p.sequences[1], p.sequences[2]))
        offsets = self._dynamic("spec_decoding_position_ids_dim0", (1, step, step))
        most_tokens = build.max_batch_size * build.max_beam_width * step
        mask_rows = self._dynamic("spec_decoding_packed_mask_dim0", up_to(most_tokens, least=0))
        mask_words = self._dynamic("spec_decoding_packed_mask_dim1", (0, 1, -(-step // _MASK_BITS)))
        yield Feed("spec_decoding_generation_lengths", "int32", [generating])
        yield Feed("spec_decoding_position_offsets", "int32", [generating, offsets])
        yield Feed("spec_decoding_packed_mask", "int32", [mask_rows, mask_words])
        yield Feed("spec_decoding_use", "int32", [self._fixed("spec_decoding_use_dim", 1)])

    def _continuous_cache(self) -> Iterator[Feed]:
        dims = [
            self.sequences,
            self._fixed("kv", 2),
            self._fixed("num_heads", -(-self.config.num_key_value_heads // self.mapping.tp_size)),
            self._dynamic("past_key_len", lambda p: p.cached),
            self._fixed("head_size", self.config.head_size),
        ]
        for block in self.blocks:
            yield Feed(f"past_key_value_{block}", self.config.kv_dtype, dims)

    def _paged_cache(self) -> Iterator[Feed]:
        def blocks_per_sequence(profile: ProfileRanges) -> Range:
            least, best, most = (-(-tokens // self.plugins.tokens_per_block) for tokens in profile.cached)
            return least, best, most

        blocks = self._dynamic("max_blocks_per_seq", blocks_per_sequence)
        places = [self._fixed("pools_mapping", len(self.blocks))]
        if self.traits.has_dynamic_cache_pools:
            places.append(self._fixed("layer_cache_pool_locator", 2))
        offsets = [self._pools("num_kv_cache_pools"), self.sequences, self._fixed("kv", 2), blocks]
        pools = [self._pools("num_pools_layers"), self._fixed("num_pools_kv", 2)]
        yield Feed("kv_cache_block_offsets", "int32", offsets)
        yield Feed("host_kv_cache_block_offsets", "int32", offsets)
        yield Feed("host_kv_cache_pool_pointers", "int64", pools)
        yield Feed("host_kv_cache_pool_mapping", "int32", places)

    def _pools(self, name: str) -> InputDim:
        if self.traits.has_dynamic_cache_pools:  # At most one for each block.
            return self._dynamic(name, (1, 1, len(self.blocks)))
        return self._fixed(name, 1)

    def _requests(self) -> Iterator[Feed]:
        names = ["sequence_length", "host_request_types", "host_past_key_value_lengths", "context_lengths"]
        if self.build.kv_cache_type == "DISABLED":
            names = ["host_request_types", "context_lengths"]
        for name in names:
            yield Feed(name, "int32", [self.sequences])
        yield Feed("host_runtime_perf_knobs", "int64", [self._fixed("perf_knob_size", _PERF_KNOBS)])
        yield Feed("host_context_progress", "int64", [self._fixed("context_progress_size", 1)])
        if self.plugins.remove_input_padding:
            yield Feed("host_context_lengths", "int32", [self.sequences])
        yield Feed("host_max_attention_window_sizes", "int32", [self._fixed("num_layers", len(self.blocks))])
        yield Feed("host_sink_token_length", "int32", [self._fixed("scalar", 1)])

    def _cache_indirection(self) -> Feed:
        dims = [
            self._dynamic("batch_size_cache", up_to(self.build.max_batch_size)),
            self._dynamic("beam_width", up_to(self.build.max_beam_width)),
            self._dynamic("max_seq_len", up_to(max_seq_len(self.build))),
        ]
        return Feed("cache_indirection", "int32", dims)
