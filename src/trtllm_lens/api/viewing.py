"""Drawing saved networks again, as pictures, a tree or the offline page."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trtllm_lens.analysis.trials import fusion_gains
from trtllm_lens.analysis.verdict import DEFAULT_POLICY, Policy
from trtllm_lens.api.opening import open_file
from trtllm_lens.api.run import Job, run
from trtllm_lens.backends.base import Built
from trtllm_lens.backends.choice import request_behind
from trtllm_lens.builder.rank import timed
from trtllm_lens.errors import InputError
from trtllm_lens.files import make_folder, write_file
from trtllm_lens.graph.folder import read_networks
from trtllm_lens.graph.network import ENGINE, Network
from trtllm_lens.printable import printable
from trtllm_lens.render.faults import in_generation, with_faults
from trtllm_lens.render.formats import save, suffix_of
from trtllm_lens.render.overlay import NO_OVERLAY, Overlay
from trtllm_lens.render.page.document import NO_VERDICT, page, write_page
from trtllm_lens.render.page.parts import Known, PagePart, page_part
from trtllm_lens.render.picture import draw
from trtllm_lens.render.recording import generation_step
from trtllm_lens.results import Review, Verdict
from trtllm_lens.rtx_compile.target import Target

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage


@dataclass(frozen=True)
class Viewing:
    """The arguments of `trtllm-lens view`. `file` may be a folder of ranks."""

    file: str
    detail: str = "overview"
    focus: str | None = None
    step: str | None = None
    output: str | None = None
    tree: bool = False
    html: bool = False
    engine_layers: str | None = None
    profile: str | None = None
    kernels: Target | None = None
    usage: Usage | None = None

    @property
    def named_file(self) -> Path | None:
        """The file that `output` names, or None where it names a folder or is not given."""
        if not self.output or self.output.endswith(("/", os.sep)) or os.path.isdir(self.output):
            return None
        return Path(self.output) if Path(self.output).suffix else None

    @property
    def for_page(self) -> bool:
        return bool(self.html or (self.named_file and self.named_file.suffix.lower() == ".html"))


def view(asked: Viewing, tell: Callable[[str], None]) -> None:
    """Write the pictures or the page. `tell` gets the tree, and all else that there is to say, as it comes."""
    _check_flags(asked)
    if asked.usage and asked.profile:
        tell("The measured times of --profile are shown, and not estimates for the workload.\n")
        asked = dataclasses.replace(asked, usage=None)
    viewer = _Viewer(asked, tell)
    policy = Policy(asked.usage.gpu if asked.usage else None, builds_trials=False)
    result = run(lambda: Job.on_saved(map(Built, viewer.networks()), {}, policy=policy, visit=viewer.show, raises=True))
    if len(viewer.missed) == len(result.ranks):
        raise viewer.missed[0]
    if asked.for_page:
        tell(f"Wrote {printable(str(viewer.write_page(result.verdict)))}\n")


class _Viewer:
    """Takes the ranks one at a time, so that only one network is in memory."""

    def __init__(self, asked: Viewing, tell: Callable[[str], None]) -> None:
        self.asked, self.tell = asked, tell
        self.missed: list[InputError] = []  # Another pipeline stage may hold the module in focus.
        self._overlay: Overlay | None = None
        self._parts: list[PagePart] = []
        self._is_engine = False
        self._said: set[str] = set()

    def networks(self) -> Iterable[Network]:
        asked = self.asked
        if os.path.isdir(asked.file):
            return read_networks(asked.file)
        opened = open_file(asked.file, asked.engine_layers, asked.profile)
        self.tell("".join(f"{line}\n" for line in opened.report))
        self._overlay, self._is_engine = opened.overlay, opened.network.frontend == ENGINE
        return [opened.network]

    def show(self, network: Network, review: Review) -> None:
        asked, overlay = self.asked, self._with_kernels(network)
        if asked.usage and asked.usage.gpu:
            overlay = dataclasses.replace(overlay or NO_OVERLAY, gpu=asked.usage.gpu.name)
        if asked.step and not (network.step_name or asked.usage):
            raise InputError(
                f"--step is for networks of the PyTorch back end. {asked.file} serves both steps: remove it."
            )
        if asked.for_page and asked.step and not (network.step_name or asked.tree):
            raise InputError("--step does not apply to this page, which holds the times of both steps. Remove it.")
        # A recording stores no generation step where that runs the same operators, and its picture says so.
        drawn = (generation_step(network) if asked.step == "generation" else None) or network
        findings = [] if self._is_engine else list(DEFAULT_POLICY.applied(review.findings))
        findings = findings if drawn is network else in_generation(findings, network)
        if asked.for_page:
            trials = {} if self._parts else fusion_gains(request_behind(network, {}), network, asked.usage)
            self._parts.append(page_part(drawn, overlay, Known(findings, asked.usage, trials)))
        if asked.tree or not asked.for_page:  # A dry run's network is marked as the dry run marked it.
            self._draw(drawn, with_faults(findings, overlay) if network.model_config else overlay)

    def write_page(self, verdict: Verdict) -> Path:
        asked, verdict = self.asked, NO_VERDICT if self._is_engine else verdict
        if asked.named_file is None:
            folder = make_folder(asked.output or (asked.file if os.path.isdir(asked.file) else "."))
            return write_page(folder, self._parts, verdict)
        make_folder(asked.named_file.parent)
        write_file(asked.named_file, page(self._parts, verdict))
        return asked.named_file

    def _with_kernels(self, network: Network) -> Overlay | None:
        if self.asked.kernels is None:
            return self._overlay
        from trtllm_lens.rtx_compile.overlay import kernel_view, with_kernels

        kernels, lines = kernel_view(network, self.asked.kernels)
        self.tell("".join(f"{line}\n" for line in lines if line not in self._said))
        self._said.update(lines)
        return with_kernels(network, kernels, self._overlay)

    def _draw(self, network: Network, overlay: Overlay | None) -> None:
        asked = self.asked
        try:
            picture = draw(
                network, asked.detail, asked.focus, timed(network, asked.usage, asked.step or "context", overlay)
            )
        except InputError as error:
            self.missed.append(error)
            return
        if asked.tree:
            self.tell(picture.text)
        if not asked.for_page and (asked.output is not None or not asked.tree):
            target = asked.named_file or Path(asked.output or ".", _picture_name(asked, network.rank))
            save(network, picture, target)
            self.tell(f"Wrote {printable(str(target))}\n")


def _check_flags(asked: Viewing) -> None:
    named, for_page = asked.named_file, asked.for_page
    if for_page and not asked.tree and (asked.focus or asked.detail != "overview"):
        flag = "--focus" if asked.focus else "--detail"
        raise InputError(f"{flag} does not apply to the page, which holds every module at every detail. Remove it.")
    if asked.kernels and (asked.engine_layers or asked.profile):
        raise InputError("--kernels and an engine's files both group the layers. Give one or the other.")
    for flag, value in (("--engine_layers", asked.engine_layers), ("--profile", asked.profile)):
        if value is not None and os.path.isdir(asked.file):
            raise InputError(f"{flag} describes one rank's engine. Name that rank's rank{{N}}.json, not a folder.")
    if named is None:
        return
    if suffix_of(named) != ".html" and for_page:
        raise InputError(f"--output {named} is not an .html file. With --html, name one, or a folder.")
    if os.path.isdir(asked.file) and not for_page:
        raise InputError(f"{asked.file} holds a network for each rank. Give --output a folder, or name one file.")
    for read in (asked.file, asked.engine_layers, asked.profile):
        if read and os.path.exists(read) and os.path.exists(named) and named.samefile(read):
            raise InputError(f"--output {named} is a file that is being read. Name another.")


def _picture_name(asked: Viewing, rank: int) -> str:
    """The name says what is drawn, so that a closer look does not replace the overview."""
    focus = "".join(c if c.isalnum() or c in "._-" else "_" for c in asked.focus or "")[-80:]
    parts = [
        f"rank{rank}" if os.path.isdir(asked.file) else Path(Path(asked.file).name.removesuffix(".gz")).stem,
        asked.step == "generation" and asked.step,
        focus,
        asked.detail != "overview" and asked.detail,
        asked.kernels and "kernels",
        asked.usage and "time",
    ]
    return ".".join([*(str(part) for part in parts if part), "svg"])
