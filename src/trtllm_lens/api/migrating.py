"""The move from `trtllm-build`: the `trtllm-serve` line that takes its place, checked and compared with it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from trtllm_lens.analysis.diff.deployments import compare_deployments
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.analysis.verdict import Policy, conclude_unbuilt
from trtllm_lens.api.diffing import DiffResult
from trtllm_lens.api.options import read_policy, take_workload
from trtllm_lens.api.run import Job, keep_network, run
from trtllm_lens.api.sides import engines_settings, side_of
from trtllm_lens.backends.base import Request
from trtllm_lens.backends.migration.fates import FateKind
from trtllm_lens.backends.migration.translation import FlagFate, translate
from trtllm_lens.builder.results import CheckResult, document
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.files import StrPath, make_folder, write_file
from trtllm_lens.printable import counted
from trtllm_lens.render.notebook import notebook_html
from trtllm_lens.render.review import review_sections
from trtllm_lens.render.sections import Line, Section, finding_line

OPTIONS_FILE = "serve_options.yaml"


@dataclass(frozen=True)
class MigrateResult:
    """`command` is the new line, and `options` what its `options_file` holds, where it needs one.

    `steps` are what must be done before it runs. `check` and `diff` are None where the back end lacks the model.
    """

    command: str
    options: Mapping[str, Any]
    options_file: Path | None
    fates: tuple[FlagFate, ...]
    steps: tuple[str, ...]
    check: CheckResult | None
    diff: DiffResult | None

    @property
    def ok(self) -> bool:
        """Whether the new line passes its check, which is when the command exits with 0."""
        return self.check is not None and self.check.ok

    @property
    def headline(self) -> str:
        if self.check is None:
            return "The PyTorch back end has no counterpart of this model."
        if errors := self.check.verdict.errors:
            answer = f"The new line has {counted(len(errors), 'error')}."
        else:
            answer = (
                "The new line passes its check." if self.check.ranks else "The new line passes what could be checked."
            )
        lacking = sum(len(fate.flags) for fate in self.fates if fate.kind == "no counterpart")
        return f"{answer} There is no counterpart of {counted(lacking, 'setting')}." if lacking else answer

    def sections(self) -> list[Section]:
        """All but the command, which stands on a line of its own."""
        sections = [Section("Before it runs", lines=[*map(Line, self.steps)])]
        for kind in get_args(FateKind):
            lines = [Line(_fate_text(fate)) for fate in self.fates if fate.kind == kind]
            sections.append(Section(kind.capitalize(), lines=lines))
        if self.check and self.diff:
            lines = [finding_line(finding) for finding in self.check.findings]
            lines += [Line(f"not checked: {text}", "dim") for text in self.check.not_checked]
            sections.append(Section("The new line's check", lines=lines))
            sections += review_sections(self.diff.comparison, with_findings=False)
        return sections

    def _repr_html_(self) -> str:
        return notebook_html(
            self.headline, [Section("", lines=[Line(self.command)], is_listing=True), *self.sections()]
        )

    def __repr__(self) -> str:
        return f"<MigrateResult: {self.headline}>"

    def to_dict(self) -> dict[str, Any]:
        fields = {
            "ok": self.ok,
            "command": self.command,
            "options": self.options,
            "options_file": self.options_file and os.fspath(self.options_file),
            "flags": [asdict(fate) for fate in self.fates],
            "steps": self.steps,
            "check": self.check and self.check.to_dict(),
            "diff": self.diff and self.diff.to_dict(),
        }
        return document("migrate", fields)


def migrate(
    source: Any = None,
    *,
    hf_model: Any = None,
    options_file: StrPath = OPTIONS_FILE,
    to_release: str | None = None,
    gpu: str | None = None,
    ignore: str | Iterable[str] | None = None,
    **flags: Any,
) -> MigrateResult:
    """What `trtllm-lens migrate` says. `source` and `flags` are those of `trtllm-build`, or `source` is an engine.

    `hf_model` is the model that a checkpoint was converted from. Where the new line needs a YAML file, that is written
    as `options_file`, or under a numbered name if another file has that one.
    """
    usage = take_workload(flags, gpu)
    policy = read_policy(gpu, False, ignore, usage)
    typed = engines_settings(source) | {name: value for name, value in flags.items() if value is not None}
    moved = translate(source, typed, hf_model, to_release, policy.gpu)
    old = _judged(moved.old, replace(policy, builds_trials=False, usage=None), "trtllm-build")[0]
    check = diff = None
    if moved.new:
        new, check = _judged(moved.new, policy, "trtllm-serve")
        diff = DiffResult(compare_deployments(old, new, usage))
    file = _write_options(Path(options_file), moved.options) if moved.options else None
    return MigrateResult(moved.command(file), moved.options, file, moved.fates, moved.steps, check, diff)


def _judged(request: Request, policy: Policy, label: str) -> tuple[Side, CheckResult]:
    """A line that cannot be drawn here is still migrated, and goes through the rules that need no network."""
    job = Job(request, policy, visit=keep_network)
    try:
        result = run(lambda: job)
    except Unsupported as error:
        verdict = replace(conclude_unbuilt((), request, policy), not_checked=(f"The networks and the memory. {error}",))
        result = CheckResult(verdict, backend=request.backend, release=request.frontend.version)
    return side_of(job, result, label), result


def _fate_text(fate: FlagFate) -> str:
    becomes = f" → {fate.becomes}" if fate.becomes and (fate.becomes,) != fate.flags else ""
    return f"{', '.join(fate.flags)}{becomes}" + (f"  ({fate.advice})" if fate.advice else "")


def _write_options(wanted: Path, options: Mapping[str, Any]) -> Path:
    """No file is ever replaced. One that already says the same is used again."""
    import yaml

    if not wanted.name or wanted.is_dir():
        raise InputError(f"--options_file {wanted} is a folder. Name a file, such as {OPTIONS_FILE}.")
    text = yaml.safe_dump(dict(options), allow_unicode=True).encode()
    numbered = (wanted.with_stem(f"{wanted.stem}_{number}") for number in itertools.count(2))
    path = next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path) or _holds(path, text))
    if not os.path.lexists(path):
        make_folder(path.parent)
        write_file(path, text)
    return path


def _holds(path: Path, content: bytes) -> bool:
    is_alike = path.is_file() and os.access(path, os.R_OK) and path.stat().st_size == len(content)
    return is_alike and path.read_bytes() == content
