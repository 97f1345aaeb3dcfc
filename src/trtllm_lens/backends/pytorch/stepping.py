"""The options that decide how the executor runs a step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from trtllm_lens.spec.deployment import Stepping
from trtllm_lens.spec.validation import Count, Size, convert

if TYPE_CHECKING:
    from trtllm_lens.backends.pytorch.deployment import Serving

_USUAL_GRAPH_BATCH = 128


class _GraphOptions(Struct, frozen=True):
    batch_sizes: tuple[Count, ...] | None = None
    max_batch_size: Size = 0
    enable_padding: bool = False


def read_stepping(deployment: Serving) -> Stepping:
    """`cuda_graph_config: null` turns the graphs off, and leaving it out gives the usual ones."""
    stated, max_batch_size, speculation = deployment.stated, deployment.limits.max_batch_size, deployment.speculation
    graphs = convert(stated.get("cuda_graph_config", {}), _GraphOptions | None, name="cuda_graph_config")
    return Stepping(
        graph_batches=tuple(sorted({min(size, max_batch_size) for size in _batch_sizes(graphs)})) if graphs else (),
        pads_batches=bool(graphs and graphs.enable_padding),
        overlaps=not stated.get("disable_overlap_scheduler"),
        chunks_prompts=deployment.options.enable_chunked_prefill,
        expert_backend=deployment.expert_backend,
        balances_experts=deployment.options.moe_config.load_balancer is not None,
        draft_runs=max(speculation.runs // max(speculation.built_blocks, 1), 1),
    )


def _batch_sizes(graphs: _GraphOptions) -> list[int]:
    """As `CudaGraphConfig` in llmapi/llm_args.py."""
    if graphs.batch_sizes:
        return list(graphs.batch_sizes)
    most = graphs.max_batch_size or _USUAL_GRAPH_BATCH
    small = [1, 2, 4, *range(8, 129, 8)] if graphs.enable_padding else [*range(1, 33), 64, 128]
    return [size for size in (*small, *(2**power for power in range(8, most.bit_length())), most) if size <= most]
