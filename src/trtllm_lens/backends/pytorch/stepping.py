"""The options that decide how the executor runs a step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from trtllm_lens.backends.pytorch.speculation import asks_for_two_models
from trtllm_lens.spec.deployment import Stepping
from trtllm_lens.spec.validation import Size, convert

if TYPE_CHECKING:
    from trtllm_lens.backends.pytorch.deployment import Serving

_USUAL_GRAPH_BATCH = 128
_AUTO_CONCURRENCY = 32  # auto_heuristic.py
_Schedule = Annotated[dict[int, Size], Meta(description="draft lengths by batch size, such as {1: 4, 8: 2}")]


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


class DraftOptions(Struct, frozen=True):
    """The keys of `speculative_config` that shorten the draft as the batch grows."""

    max_concurrency: int | None = None
    draft_len_schedule: _Schedule | None = None

    @classmethod
    def read(cls, deployment: Serving) -> DraftOptions:
        if deployment.speculation.kind == "AUTO":
            return cls(_AUTO_CONCURRENCY)
        options: DraftOptions = convert(
            deployment.stated.get("speculative_config") or {}, cls, name="speculative_config"
        )
        return options

    def caps(self, is_within: bool) -> tuple[tuple[int, int], ...]:
        """As `Stepping.draft_caps`. For a drafter (drafter.py), a key of the schedule is the first batch of its length.

        Within the model it is the last, and nothing is drafted beyond the largest.
        """
        caps = sorted((self.draft_len_schedule or {}).items())
        if caps and is_within:
            caps = list(zip([1, *(batch + 1 for batch, _ in caps)], [*(length for _, length in caps), 0], strict=True))
        if (most := self.max_concurrency) is not None:
            caps = [*(cap for cap in caps if cap[0] <= most), (most + 1, 0)]
        return tuple(caps)


def schedules_drafts(deployment: Serving) -> Literal["apart", "within"] | None:
    """Where the drafting is done, if it follows `DraftOptions` there."""
    kind, release = deployment.speculation.kind, deployment.release
    if asks_for_two_models(deployment.stated):
        return "apart"
    return "within" if kind in release.schedules_drafts_within else "apart" if kind in release.drafts_apart else None


def read_stepping(deployment: Serving) -> Stepping:
    """`cuda_graph_config: null` turns the graphs off, and leaving it out gives the usual ones."""
    stated, max_batch_size, speculation = deployment.stated, deployment.limits.max_batch_size, deployment.speculation
    graphs = convert(stated.get("cuda_graph_config", {}), GraphOptions | None, name="cuda_graph_config")
    sizes = graphs.batch_sizes or graphs.made_sizes if graphs else ()
    drafting = schedules_drafts(deployment)
    return Stepping(
        graph_batches=tuple(sorted({min(size, max_batch_size) for size in sizes})),
        pads_batches=bool(graphs and graphs.enable_padding),
        overlaps=speculation.allows_overlap and not stated.get("disable_overlap_scheduler"),
        chunks_prompts=deployment.options.enable_chunked_prefill,
        expert_backend=deployment.expert_backend,
        balances_experts=deployment.load_balancer is not None,
        draft_runs=max(speculation.runs // max(speculation.built_blocks, 1), 1),
        draft_caps=DraftOptions.read(deployment).caps(drafting == "within") if drafting else (),
        pads_drafts=drafting == "apart",
    )
