"""What is done with one rank's network once it is built."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from trtllm_lens.analysis.breakdown import Branch, TimedStep, timed_steps, weight_breakdown
from trtllm_lens.analysis.fusions.report import Trial
from trtllm_lens.analysis.fusions.survey import summary_line
from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.verdict import DEFAULT_POLICY, Policy
from trtllm_lens.backends.base import Built
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.totals import Totals, totals
from trtllm_lens.outputs import CONFIG_MARK, write_own
from trtllm_lens.render.faults import in_generation, with_faults
from trtllm_lens.render.overlay import Overlay
from trtllm_lens.render.page.parts import Known, PagePart, page_part
from trtllm_lens.render.picture import Picture, draw
from trtllm_lens.render.recording import generation_step
from trtllm_lens.results import Finding, Review, located
from trtllm_lens.rtx_compile.target import Target
from trtllm_lens.spec.notes import Note
from trtllm_lens.version import __version__

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.steps import StepTimer
    from trtllm_lens.analysis.timing.usage import StepShares, Usage


class Pictures(Struct, frozen=True):
    """Where to draw, and what."""

    folder: Path
    detail: str = "overview"
    focus: str | None = None
    as_drafts: bool = False
    has_spare_core: bool = False


class RankReport(Struct, frozen=True):
    """The little that a worker sends back. The network itself stays where it was built.

    `warnings` say why kernels are missing. They are among the `fusion_lines` too. `visited` is what the job's own
    function made of the network.
    """

    rank: int
    source: str
    totals: Totals
    weight_tree: Branch
    review: Review
    notes: tuple[Note, ...]
    engine_config: dict[str, Any]
    files: tuple[Path, ...]
    missed_focus: InputError | None
    fusion_lines: tuple[str, ...]
    warnings: tuple[str, ...]
    page_part: PagePart | None
    times: tuple[StepShares, ...] = ()
    time_trees: tuple[Branch, ...] = ()  # One for each of the `times`.
    timer: StepTimer | None = None  # That of a rank with `times`.
    visited: Any = None


def finish_rank(
    built: Built,
    pictures: Pictures | None,
    policy: Policy = DEFAULT_POLICY,
    kernels: Target | None = None,
    known: Sequence[Finding] = (),
    trials: Mapping[str, Trial] | None = None,
    is_first: bool = False,
) -> RankReport:
    """`known` are findings from before the build, such as the checkpoint's. This rank's are marked in its picture.

    `trials` are those of the fusions' flags, for the page. The run's first rank is timed, whichever it is.
    """
    network = built.network
    reviewed = review(network)
    marked = [*reviewed.findings, *(located(Facts.of(network), x) for x in known if network.rank in x.ranks)]
    bare = Overlay(gpu=policy.gpu.name if policy.gpu else "")
    overlay, page_overlay = with_faults(policy.applied(marked), bare), bare  # The page marks findings itself.
    kernel_lines: Sequence[str] = ()
    warnings: list[str] = []
    if kernels:
        from trtllm_lens.rtx_compile import report
        from trtllm_lens.rtx_compile.overlay import kernel_view, with_kernels

        found, kernel_lines = kernel_view(network, kernels)
        overlay, page_overlay = with_kernels(network, found, overlay), with_kernels(network, found, bare)
        warnings = report.warnings(found)
    steps = _times(network, reviewed.deployment.parallelism.pp_size, policy.usage, is_first)
    files: list[Path] = []
    missed_focus = part = None
    if pictures:
        part = page_part(network, page_overlay, Known(marked, policy.usage, trials or {}), pictures.has_spare_core)
        picture, missed_focus = _picture(network, pictures, timed(network, policy.usage, "context", overlay))
        contents: dict[str, bytes | str] = {"svg": picture.svg, "dot": picture.dot, "json": Facts.of(network).encoded()}
        if generation := generation_step(network) or (policy.usage and network):
            marks = with_faults(in_generation(policy.applied(marked), network), bare)
            picture = _picture(generation, pictures, timed(generation, policy.usage, "generation", marks, network))[0]
            contents |= {"generation.svg": picture.svg, "generation.dot": picture.dot}
        for suffix, content in contents.items():
            files.append(write_own(pictures.folder, f"rank{network.rank}.{suffix}", content, pictures.as_drafts))
    summary = [summary_line(network)] if network.rank == 0 else []
    return RankReport(
        rank=network.rank,
        source=network.source,
        totals=totals(network),
        weight_tree=weight_breakdown(Facts.of(network)).tree,
        review=reviewed,
        notes=built.notes,
        engine_config=engine_config(network),
        files=tuple(files),
        missed_focus=missed_focus,
        fusion_lines=(*summary, *kernel_lines),
        warnings=tuple(warnings),
        page_part=part,
        times=tuple(step.shares for step in steps),
        time_trees=tuple(step.breakdown.tree for step in steps),
        timer=_timer(network) if steps else None,
    )


def _times(network: Network, stages: int, usage: Usage | None, is_first: bool) -> tuple[TimedStep, ...]:
    """The first rank of each pipeline stage stands for the stage."""
    if usage is None or not (is_first or network.rank % max(network.world_size // stages, 1) == 0):
        return ()
    return timed_steps(network, usage)


def _timer(network: Network) -> StepTimer:
    from trtllm_lens.analysis.timing.steps import StepTimer

    return StepTimer(network)


def timed(
    network: Network, usage: Usage | None, step: str, overlay: Overlay | None, whole: Network | None = None
) -> Overlay | None:
    """The overlay, over the colours of that step's times where a workload is given.

    A recorded generation step is part of a `whole` network, whose memory decides how many users it serves.
    """
    if usage is None:
        return overlay
    from trtllm_lens.render.heat import with_times

    return with_times(network, usage, usage.steps(whole or network)[step == "generation"], overlay)


def _picture(network: Network, pictures: Pictures, overlay: Overlay | None) -> tuple[Picture, InputError | None]:
    """A pipeline stage that lacks the module in focus is drawn whole: another stage may hold it."""
    try:
        return draw(network, pictures.detail, pictures.focus, overlay), None
    except InputError as error:
        if pictures.focus is None or backend_of(network).deployment_of(network).parallelism.pp_size == 1:
            raise
        return draw(network, pictures.detail, overlay=overlay), error


def engine_config(network: Network) -> dict[str, Any]:
    """What TensorRT-LLM writes beside its engines."""
    return {
        "version": network.release,
        "pretrained_config": network.model_config,
        "build_config": network.build_config,
    }


def write_config(config: dict[str, Any], source: str, folder: Path, as_draft: bool = False) -> Path:
    """Write the config with a mark that names its front end, and lets a later dry run replace it."""
    marked = {**config, CONFIG_MARK: {"dry_run": True, "version": __version__, "source": source}}
    return write_own(folder, "config.json", json.dumps(marked, indent=4) + "\n", as_draft)
