"""What a check or a dry run returns. A result's `to_dict()` is what its command prints with `--json`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from trtllm_lens.analysis.breakdown import Branch
from trtllm_lens.builder.rank import RankReport
from trtllm_lens.render.check_report import check_sections, origin_line, tally
from trtllm_lens.render.markdown import to_markdown
from trtllm_lens.render.notebook import notebook_html
from trtllm_lens.render.sections import Line, Section
from trtllm_lens.results import Finding, Fit, Memory, Verdict

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import RequestTimes, StepShares

_ESTIMATES = ["activation_bytes"]
_IN_PARTS = ("scratch", "buffers", "logits_settings", "pools")
_UNLISTED = ("layers", "changes", "is_routine")


def document(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields as a JSON reader would return them, after the format's name and version."""
    data: dict[str, Any] = json.loads(json.dumps({"format": f"trtllm-lens-{name}", "version": 1, **fields}))
    return data


@dataclass(frozen=True, repr=False)
class CheckResult:
    """Whether a build will fail, and whether it will fit. `files` are those that a dry run wrote.

    `title` names the model and `source` its front end. Both are empty where no network could be built.
    """

    verdict: Verdict
    title: str = ""
    source: str = ""
    files: tuple[Path, ...] = ()
    ranks: tuple[RankReport, ...] = ()
    shards_checked: int = 0
    backend: str = ""
    release: str = ""  # It is empty for a saved network that does not name one.
    times: tuple[StepShares, ...] = ()  # Of each pipeline stage, where a workload was given.
    serving: RequestTimes | None = None  # Of the whole deployment, where it also has no error.
    draw: Callable[[], str] | None = field(default=None, compare=False)  # The first rank's SVG, where none was written.

    @property
    def ok(self) -> bool:
        """Whether there is no error, which is when the command exits with 0."""
        return not self.verdict.errors

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The gravest come first."""
        return self.verdict.findings

    @property
    def memory(self) -> tuple[Memory, ...]:
        """An entry for each rank."""
        return self.verdict.memory

    @property
    def fit(self) -> Fit | None:
        """How the fullest rank sits in the GPU, where one was named."""
        return self.verdict.fit

    @property
    def not_checked(self) -> tuple[str, ...]:
        return self.verdict.not_checked

    def to_markdown(self) -> str:
        """The verdict as a comment for a pull request."""
        return to_markdown(tally(self.verdict), self.sections())

    def _repr_html_(self) -> str:
        written = next((path for path in self.files if path.suffix == ".svg" and path.is_file()), None)
        svg = written.read_text("utf-8") if written else self.draw() if self.draw and self.ranks else ""
        return notebook_html(tally(self.verdict), self.sections(), svg)

    def __repr__(self) -> str:
        return f"<CheckResult{f' of {self.title}' if self.title else ''}: {tally(self.verdict)}>"

    def sections(self) -> list[Section]:
        """The report, for Markdown and HTML."""
        heading = filter(None, [self.title, origin_line(self.backend, self.release, self.source)])
        return [Section("", lines=[*map(Line, heading)]), *self._body()]

    def _body(self) -> list[Section]:
        return check_sections(self.verdict, self.times, self.serving)

    def to_dict(self) -> dict[str, Any]:
        findings = [msgspec.to_builtins(finding) for finding in self.findings]
        fields = {
            "backend": self.backend,
            "release": self.release or None,
            "findings": [{name: value for name, value in found.items() if name not in _UNLISTED} for found in findings],
            "memory": [_memory_data(rank) for rank in self.memory],
            "weights": _weights_data(self.ranks),
            "gpu": _fit_data(self.fit) if self.fit else None,
            "least_sm": self.verdict.least_sm,
            "serving_gpus": self.verdict.serving_gpus,
            "not_checked": self.not_checked,
        }
        timed = {"times": _times_data(self.ranks), "serving": msgspec.to_builtins(self.serving)} if self.times else {}
        return document("check", fields | timed)


def _weights_data(ranks: Sequence[RankReport]) -> list[dict[str, Any]]:
    """Ranks with the same weights share an entry."""
    alike: dict[Branch, list[int]] = {}
    for rank in ranks:
        alike.setdefault(rank.weight_tree, []).append(rank.rank)
    return [{"ranks": numbers, "tree": tree.as_data("bytes")} for tree, numbers in alike.items()]


def _times_data(ranks: Sequence[RankReport]) -> list[dict[str, Any]]:
    steps = (pair for rank in ranks for pair in zip(rank.times, rank.time_trees, strict=True))
    return [{**msgspec.to_builtins(step), "tree": tree.as_data("ms")} for step, tree in steps]


def _memory_data(memory: Memory) -> dict[str, Any]:
    figures = {name: value for name, value in msgspec.to_builtins(memory).items() if name not in _IN_PARTS}
    return {**figures, "parts": msgspec.to_builtins(memory.parts), "estimates": _ESTIMATES}


def _fit_data(fit: Fit) -> dict[str, Any]:
    return {
        **msgspec.to_builtins(fit.gpu),
        "fits": fit.fits,
        "needed_bytes": fit.needed_bytes,
        "kv_tokens_left": fit.kv_tokens_left,
        "sequences": fit.sequences,
        "sequence_length": fit.sequence_length,
        "uncounted": fit.uncounted,
        "smallest": dict(zip(("tp_size", "pp_size"), fit.smallest, strict=True)) if fit.smallest else None,
    }
