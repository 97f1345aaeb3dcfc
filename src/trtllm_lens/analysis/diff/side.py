"""One of the two deployments that a diff compares, as its run left it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trtllm_lens.analysis.load import under_load
from trtllm_lens.backends.base import Request
from trtllm_lens.graph.network import Network
from trtllm_lens.results import Finding, Verdict
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage


@dataclass(frozen=True)
class Side:
    """`label` names the side for people. `networks` are by rank, and there are none where the build fails.

    `deployment` is None where nothing records the settings, as in an ONNX file. `notes` are the remarks on how the
    command line was written, which a stored run does not keep.
    """

    label: str
    request: Request
    release: str
    deployment: Deployment | None
    verdict: Verdict
    networks: Mapping[int, Network]
    notes: tuple[Note, ...] = ()
    is_one_file: bool = False

    @property
    def first(self) -> Network:
        return next(iter(self.networks.values()))

    @property
    def gpu(self) -> Gpu | None:
        return self.deployment.gpu if self.deployment else None

    @property
    def findings(self) -> list[Finding]:
        """Those about the deployment itself."""
        remarks = {note.message for note in self.notes}
        return [finding for finding in self.verdict.findings if finding.message not in remarks]

    def under(self, usage: Usage) -> Side:
        """The side with the findings that `check` gives for this workload."""
        if not (self.networks and self.deployment):
            return self
        findings = tuple(under_load(self.verdict.findings, self.deployment, self.verdict.memory, usage))
        return dataclasses.replace(self, verdict=replace(self.verdict, findings=findings))

    @property
    def stages(self) -> list[Network]:
        """The first network of each pipeline stage that is at hand."""
        size = self.deployment.parallelism.stage_size if self.deployment else self.first.world_size
        by_stage: dict[int, Network] = {}
        for rank, network in self.networks.items():
            by_stage.setdefault(rank // size, network)
        return list(by_stage.values())
