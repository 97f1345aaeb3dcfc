"""Memory as the page shows it. Figures are sent as the text that the terminal prints."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.printable import format_bytes
from trtllm_lens.results import Memory, Verdict

_COLOURS = (
    *("#2f6fdb", "#e8890c", "#2b9348", "#8a3ffc", "#0c8f8f", "#c2255c", "#a68a00", "#74b3f7"),
    *("#7a4a21", "#f08cb8", "#8fce5a", "#34445e", "#868e96", "#c9ced6"),
)
PURPOSES = {
    "weights": "This rank's share of the parameters, with their scales and tables.",
    "activations": "The tensors between kernels, and the kernels' workspaces, in the largest step.",
    "activations of attention without FMHA": "The scores of every token against every other, for a full batch.",
    "scratch for StreamingLLM's shifted keys": "A rotated copy of the keys, for a full batch.",
    "scratch for Mamba-2's scan": "The states of the scan's chunks, for a full batch.",
    "logits": "A score for each word of the vocabulary, for a full batch, as the sampler gets them.",
    "recurrent state": "The mixers' state for each request of a full batch, whether or not it is in use.",
    "encoders' weights": "The image or audio encoders, which every rank loads whole.",
    "input buffers": "The engine's inputs at their largest, for each batch in flight.",
    "token tables": "The tokens of a full batch of the longest sequences.",
    "block tables": "Where each sequence's keys and values lie in the KV cache.",
    "decoder buffers": "The sampler's copy of the logits, its penalties and its workspace.",
    "gathered logits": "The logits of the last steps, which are kept to be returned.",
    "all-reduce buffers": "The workspace that the ranks share for TensorRT-LLM's own all-reduce.",
    "all-to-all buffers": "The tokens of the largest step, on their way to other ranks' experts and back.",
    "transfer buffers": "The KV cache on its way from a prefill worker to a decode worker.",
    "NCCL's buffers": "What NCCL sets aside for the links to the other ranks.",
    "CUDA graphs and libraries": "The captured steps, and the libraries' kernels and workspaces.",
    "CUDA context": "What CUDA takes for any process.",
    "driver's reserve": "What the driver keeps, and no process can have.",
}


def memory_figures(ranks: Sequence[Memory]) -> list[dict[str, Any]]:
    """What each rank holds before any KV cache, part by part, and what it sends. A part has one colour on all ranks."""
    names = dict.fromkeys(part.name for memory in ranks for part in memory.parts)
    colours = dict(zip(names, cycle(_COLOURS)))
    return [_rank_figures(memory, colours) for memory in ranks]


def _rank_figures(memory: Memory, colours: dict[str, str]) -> dict[str, Any]:
    per_token = memory.kv_bytes_per_token
    parts = [
        {"name": part.name, "bytes": float(part.bytes), "text": format_bytes(part.bytes), "colour": colours[part.name]}
        | {"purpose": PURPOSES.get(part.name, ""), "settings": part.settings}
        for part in memory.parts
    ]
    return {
        "rank": memory.rank,
        "parts": parts,
        "total": format_bytes(memory.needed_bytes),
        "cache": "not checked" if per_token is None else per_token and f"{per_token:,} B",
        "traffic": [(x.collective, x.module, x.count, f"{x.bytes_per_token:,} B") for x in memory.collectives],
    }


def fit_figures(verdict: Verdict) -> dict[str, Any]:
    """The verdict is that of the `fullest` rank. Those in `exceeding` need more than the GPU has."""
    fit, fullest = verdict.fit, max(verdict.memory, key=lambda memory: memory.needed_bytes, default=None)
    return {
        "lines": fit_lines(verdict),
        "gpu": fit and fit.gpu.name,
        "fits": fit and fit.fits,
        "fullest": fullest and fullest.rank,
        "exceeding": [memory.rank for memory in verdict.memory if fit and memory.needed_bytes > fit.gpu.memory_bytes],
    }
