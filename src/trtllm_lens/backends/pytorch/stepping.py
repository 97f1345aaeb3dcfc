"""The options that decide how the executor runs a step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from trtllm_lens.spec.deployment import Stepping
from trtllm_lens.spec.validation import Size, convert

if TYPE_CHECKING:
    from trtllm_lens.backends.pytorch.deployment import Serving

_USUAL_GRAPH_BATCH = 128


class GraphOptions(Struct, frozen=True):
    batch_sizes: list[int] | None = None
    max_batch_size: Size = 0
    enable_padding: bool = False

    @property
    def made_sizes(self) -> list[int]:
        """The batches that get a CUDA graph where none are listed (`CudaGraphConfig` in llmapi/llm_args.py)."""
        most = self.max_batch_size or _USUAL_GRAPH_BATCH
        small = [1, 2, 4, *range(8, 129, 8)] if self.enable_padding else [*range(1, 33), 64, 128]
        powers = [1 << shift for shift in range(8, most.bit_length())]
        return sorted({size for size in (*small, *powers, most) if size <= most})


def read_stepping(deployment: Serving) -> Stepping:
    """`cuda_graph_config: null` turns the graphs off, and leaving it out gives the usual ones."""
    stated, max_batch_size, speculation = deployment.stated, deployment.limits.max_batch_size, deployment.speculation
    graphs = convert(stated.get("cuda_graph_config", {}), GraphOptions | None, name="cuda_graph_config")
    sizes = graphs.batch_sizes or graphs.made_sizes if graphs else ()
    return Stepping(
        graph_batches=tuple(sorted({min(size, max_batch_size) for size in sizes})),
        pads_batches=bool(graphs and graphs.enable_padding),
        overlaps=not stated.get("disable_overlap_scheduler"),
        chunks_prompts=deployment.options.enable_chunked_prefill,
        expert_backend=deployment.expert_backend,
        balances_experts=deployment.options.moe_config.load_balancer is not None,
        draft_runs=max(speculation.runs // max(speculation.built_blocks, 1), 1),
    )
