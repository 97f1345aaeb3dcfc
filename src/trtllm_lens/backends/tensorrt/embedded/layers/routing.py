"""From the router's scores to each token's experts, in releases whose MoE plugin leaves that to the network."""

from __future__ import annotations

import math
from typing import NamedTuple

from trtllm_lens.backends.tensorrt.embedded.functional.compute import reduce_last_axis, softmax, top_k, unary, where
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import concat, scatter
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.module import Module

RENORMALIZE, SPARSE_MIXER = 1, 2  # Of moe.normalization_mode. Those above route by groups, as DeepSeek does.


class ExpertChoice(NamedTuple):
    """Each token's experts, and the weight of each in its output."""

    experts: Value
    weights: Value


def route(moe: Module, scores: Value) -> ExpertChoice:
    mode, count = moe.config.moe["normalization_mode"], moe.config.moe["top_k"]
    if mode == SPARSE_MIXER:
        return _sparse_mixer(moe, scores)
    if mode == RENORMALIZE:
        best, experts = top_k(scores, count)
        return ExpertChoice(experts, softmax(best))
    weights, experts = top_k(softmax(scores), count)
    return ExpertChoice(experts, weights)


def _sparse_mixer(moe: Module, scores: Value) -> ExpertChoice:
    """The best expert and then the second, each weighed only against those whose scores come close to its own."""
    if moe.config.moe["top_k"] != 2:
        problem = "The sparse mixer, moe.normalization_mode 2, picks exactly two experts."
        raise moe.failure(problem, "Set moe.top_k to 2.", "model-config")

    def pick(among: Value) -> tuple[Value, Value]:
        best = reduce_last_axis(among, "MAX")
        gap = (best - among) / unary(among, "ABS").elementwise("MAX", best)
        is_far = gap > 2 * moe.config.moe["sparse_mixer_epsilon"]
        return top_k(softmax(where(is_far, among.like(-math.inf), among)), 1)

    first_weight, first = pick(scores)
    second_weight, second = pick(scatter(scores, first, first_weight * 0 - math.inf))
    return ExpertChoice(concat([first, second], 1), concat([first_weight, second_weight], 1))
