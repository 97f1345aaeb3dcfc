"""The options that decide how the executor runs a step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from trtllm_lens.spec.deployment import Stepping
from trtllm_lens.spec.validation import Count, Size, convert

_USUAL_GRAPH_BATCH = 128


class _GraphOptions(Struct, frozen=True):
    batch_sizes: tuple[Count, ...] | None = None
    max_batch_size: Size = 0
    enable_padding: bool = False


def read_stepping(stated: Mapping[str, Any], max_batch_size: int, expert_backend: str) -> Stepping:
    """`cuda_graph_config: null` turns the graphs off, and leaving it out gives the usual ones."""
    graphs = convert(stated.get("cuda_graph_config", {}), _GraphOptions | None, name="cuda_graph_config")
    return Stepping(
        graph_batches=tuple(sorted({min(size, max_batch_size) for size in _batch_sizes(graphs)})) if graphs else (),
        pads_batches=bool(graphs and graphs.enable_padding),
        overlaps=not stated.get("disable_overlap_scheduler"),
        chunks_prompts=bool(stated.get("enable_chunked_prefill")),
        expert_backend=expert_backend,
    )


def _batch_sizes(graphs: _GraphOptions) -> list[int]:
    """As `CudaGraphConfig` in llmapi/llm_args.py."""
    if graphs.batch_sizes:
        return list(graphs.batch_sizes)
    most = graphs.max_batch_size or _USUAL_GRAPH_BATCH
    small = [1, 2, 4, *range(8, 129, 8)] if graphs.enable_padding else [*range(1, 33), 64, 128]
    return [size for size in (*small, *(2**power for power in range(8, most.bit_length())), most) if size <= most]
