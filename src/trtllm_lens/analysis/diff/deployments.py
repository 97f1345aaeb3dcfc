"""Two deployments compared: their settings, findings, memory, speed and fusions, and last their networks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtllm_lens.analysis.diff.figures import TTFT, Figure, memory_figures, speed_figures
from trtllm_lens.analysis.diff.findings import FindingChange, finding_changes
from trtllm_lens.analysis.diff.fusions import FusionChange, fusion_changes
from trtllm_lens.analysis.diff.networks import Difference, compare_ranks
from trtllm_lens.analysis.diff.parts import PartPair, pair_parts
from trtllm_lens.analysis.diff.settings import SettingChange, setting_changes
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.printable import both
from trtllm_lens.spec.gpus import GPUS, Gpu

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage

_USUAL_GPU = GPUS["H100"]


@dataclass(frozen=True)
class Comparison:
    """`gpus` are those that the figures are for. `speed_remarks` qualify the `speed`, and `notes` all the rest.

    Networks of one back end have a `difference`, layer by layer. Those of two have `parts` instead.
    """

    old: Side
    new: Side
    gpus: tuple[Gpu, Gpu]
    usage: Usage | None
    settings: Sequence[SettingChange]
    findings: Sequence[FindingChange]
    memory: Sequence[Figure]
    speed: Sequence[Figure]
    speed_remarks: Sequence[str]
    fusions: Sequence[FusionChange]
    parts: Sequence[PartPair]
    difference: Difference | None
    notes: Sequence[str]

    @property
    def figures(self) -> dict[str, Figure]:
        return {figure.name: figure for figure in (*self.memory, *self.speed)}

    @property
    def is_timed(self) -> bool:
        """Whether both sides take the workload."""
        return TTFT in self.figures and self.figures[TTFT].change is not None

    @property
    def same(self) -> bool:
        """A release is no difference by itself, but what it changes is.

        Within one release, figures that alone differ are two front ends' estimates of one network.
        """
        is_upgrade = self.old.release != self.new.release
        return not (
            self.settings
            or any(change.kind in ("came", "went") for change in self.findings)
            or (is_upgrade and any(figure.differs for figure in self.figures.values()))
            or self.fusions
            or self.parts
            or (self.difference and self.difference.changes)
            or bool(self.old.networks) != bool(self.new.networks)
        )


def compare_deployments(old: Side, new: Side, usage: Usage | None = None, shapes: bool = False) -> Comparison:
    """With `shapes`, the networks' shape arithmetic is compared too."""
    if usage:
        old, new = old.under(usage), new.under(usage)
    gpus = old.gpu or new.gpu or _USUAL_GPU, new.gpu or old.gpu or _USUAL_GPU
    speed, remarks = speed_figures(old, new, gpus, usage) if usage else ([], [])
    notes = list(_not_compared(old, new))
    settings = setting_changes(old, new)
    if settings and not usage:
        notes.append("Speed is not compared. Add --input_len, --output_len and --concurrency.")
    fusions, parts, difference = None, [], None
    if old.networks and new.networks:
        if (fusions := fusion_changes(old, new)) is None:
            notes.append(
                "Fusions are not compared: only a recording of your TensorRT-LLM (--trtllm_source) shows them."
            )
        if old.request.backend == new.request.backend:
            difference = compare_ranks(old, new, shapes)
        else:
            parts = pair_parts(old, new)
            if speed:
                remarks.append("The gap in speed between the two back ends was never held against measurements.")
    return Comparison(
        old=old,
        new=new,
        gpus=gpus,
        usage=usage,
        settings=settings,
        findings=finding_changes(old, new),
        memory=memory_figures(old, new, gpus),
        speed=speed,
        speed_remarks=remarks,
        fusions=fusions or [],
        parts=parts,
        difference=difference,
        notes=notes,
    )


def _not_compared(old: Side, new: Side) -> Iterator[str]:
    for letter, side in (("A", old), ("B", new)):
        if not side.networks:
            yield f"{letter} has no network, so its memory, speed, fusions and layers are not compared."
        elif side.deployment is None:
            yield f"{letter} records no settings, so settings, findings and the KV cache are not compared."
        elif len(side.stages) < side.deployment.parallelism.pp_size:
            yield f"{letter} lacks some pipeline stages, so its figures are those of the ranks at hand."
        if uncounted := dict.fromkeys(name for rank in side.verdict.memory for name in rank.uncounted):
            yield f"{letter}'s figures do not count {both(uncounted)}."
