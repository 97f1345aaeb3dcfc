"""transformers 4 keeps a block's experts in a list, and loops over those that the router's values choose.

Here they are stacked as version 5 has them, so that the rest of a recording is the same for both.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn


class StackedExperts(nn.Module):
    """Its forward pass is the stand-in that every stack of experts gets."""

    is_transposed = False

    def __init__(self, experts: nn.ModuleList) -> None:
        super().__init__()
        matrix = next(experts[0].parameters())
        width, hidden = matrix.shape
        self.gate_up_proj = nn.Parameter(matrix.new_empty(len(experts), 2 * width, hidden))
        self.down_proj = nn.Parameter(matrix.new_empty(len(experts), hidden, width))


def stack_listed_experts(model: Any) -> None:
    """It knows two kinds of block: DeepSeek's, whose loop is a method, and Mixtral's, which holds only a router."""
    for block in [module for module in model.modules() if _lists_gated_experts(module)]:
        if hasattr(block, "moe"):
            vars(block)["moe"] = functools.partial(_call_experts, block)
        elif block._modules.keys() == {"gate", "experts"}:
            vars(block)["forward"] = functools.partial(_route, block)
        else:
            continue
        block.experts = StackedExperts(block.experts)


def _lists_gated_experts(module: nn.Module) -> bool:
    experts = getattr(module, "experts", None)
    return isinstance(experts, nn.ModuleList) and [x.dim() for x in experts[0].parameters()] == [2, 2, 2]


def _call_experts(block: Any, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Any:
    return block.experts(tokens, chosen, shares)


def _route(block: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
    tokens = hidden_states.view(-1, hidden_states.shape[-1])
    logits = block.gate(tokens)
    shares, chosen = logits.softmax(-1, torch.float32).topk(block.top_k)
    if getattr(block, "norm_topk_prob", True):
        shares = shares / shares.sum(-1, keepdim=True)
    return block.experts(tokens, chosen, shares.to(tokens.dtype)).view(hidden_states.shape), logits
