"""The optimization profiles of a build: the least, best and greatest size of each dynamic dimension."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from trtllm_lens.backends.tensorrt.config.build import BuildConfig

Range = tuple[int, int, int]

_TOKEN_SPLITS = (64, 128, 256, 512, 1024)


class InputDim(NamedTuple):
    """A named dimension: its size, or -1, and its range in each profile."""

    name: str
    size: int
    ranges: list[Range]


class ProfileRanges(Struct, frozen=True):
    """The ranges that differ between profiles. `sequences` counts beams; `cached` counts tokens in the KV cache."""

    sequences: Range
    tokens: Range
    input_length: Range
    position_length: Range
    mask_length: Range
    cached: Range


def up_to(most: int, least: int = 1) -> Range:
    return least, (least + most) // 2, most


def profiles_of(build: BuildConfig) -> list[ProfileRanges]:
    """One profile; or one for each span of token counts; or, without in-flight batching, one for each phase."""
    plugins = build.plugin_config
    in_flight = plugins.remove_input_padding and build.kv_cache_type != "CONTINUOUS"
    if not plugins.gpt_attention_plugin or not (plugins.gemm_plugin or in_flight):
        context = _context_profile(build)
        return [context] if build.kv_cache_type == "DISABLED" else [context, _generation_profile(build)]
    length = (1, 1, build.max_input_len)
    mask_length = up_to(max_seq_len(build))
    return [
        ProfileRanges(_beams(build), tokens, length, length, mask_length, _cache_length(build))
        for tokens in _token_ranges(build)
    ]


def max_seq_len(build: BuildConfig) -> int:
    if build.max_seq_len is None:
        raise ValueError("The build config has no max_seq_len: pass it through config.resolve first.")
    return build.max_seq_len


def _context_profile(build: BuildConfig) -> ProfileRanges:
    length = up_to(build.max_input_len)
    return ProfileRanges(
        sequences=up_to(build.max_batch_size),
        tokens=up_to(build.max_batch_size * build.max_input_len),
        input_length=length,
        position_length=length,
        mask_length=length,
        cached=_cache_length(build) if build.plugin_config.gpt_attention_plugin else (0, 0, 0),
    )


def _generation_profile(build: BuildConfig) -> ProfileRanges:
    step = build.max_draft_len + 1
    least, best, most = up_to(max_seq_len(build))
    return ProfileRanges(
        sequences=_beams(build),
        tokens=up_to(build.max_batch_size * max(step, build.max_beam_width)),
        input_length=(1, 1, step),
        position_length=(1, 1, 1),
        mask_length=(least, best, most),
        cached=_cache_length(build) if build.plugin_config.gpt_attention_plugin else (least - 1, best - 1, most - 1),
    )


def _beams(build: BuildConfig) -> Range:
    """TensorRT-LLM does not hand `opt_batch_size` on to a decoder's inputs, so the best size is the middle."""
    return up_to(build.max_batch_size * build.max_beam_width)


def _cache_length(build: BuildConfig) -> Range:
    """Sink tokens and beams each need room for one more block."""
    block = build.plugin_config.tokens_per_block
    sinks = block - 1 if build.plugin_config.streamingllm else 0
    return up_to(max_seq_len(build) + sinks + (block if build.max_beam_width > 1 else 0))


def _token_ranges(build: BuildConfig) -> list[Range]:
    most = build.max_num_tokens or build.max_batch_size * max_seq_len(build)
    if not build.plugin_config.multiple_profiles:
        return [(1, build.opt_num_tokens or min(most, build.max_batch_size * build.max_beam_width), most)]
    if most <= _TOKEN_SPLITS[0]:  # TensorRT-LLM takes its one range for three profiles of fixed size.
        return [(count, count, count) for count in (1, most, most)]
    bounds = [1, *(split for split in _TOKEN_SPLITS if split < most), most]
    return [(low, high, high) for low, high in pairwise(bounds)]
