"""One of the two deployments that a diff compares, as its run left it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from trtllm_lens.backends.base import Request
from trtllm_lens.graph.network import Network
from trtllm_lens.results import Finding, Verdict
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.notes import Note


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
    def findings(self) -> list[Finding]:
        """Those about the deployment itself."""
        remarks = {note.message for note in self.notes}
        return [finding for finding in self.verdict.findings if finding.message not in remarks]

    @property
    def stages(self) -> list[Network]:
        """The first network of each pipeline stage that is at hand."""
        size = self.deployment.parallelism.stage_size if self.deployment else self.first.world_size
        by_stage: dict[int, Network] = {}
        for rank, network in self.networks.items():
            by_stage.setdefault(rank // size, network)
        return list(by_stage.values())
