"""The review of a change: what differs between two deployments, and whether that keeps to the user's limits."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from trtllm_lens.analysis.diff.deployments import Comparison, compare_deployments
from trtllm_lens.analysis.diff.figures import Figure
from trtllm_lens.analysis.diff.findings import FindingChange
from trtllm_lens.analysis.diff.fusions import FusionChange
from trtllm_lens.analysis.diff.gate import FIGURE_LIMITS, Outcome, read_gate
from trtllm_lens.analysis.diff.report import change_lines, comparison_data
from trtllm_lens.analysis.diff.settings import SettingChange
from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.api.opening import is_saved
from trtllm_lens.api.options import read_policy, take_workload
from trtllm_lens.api.sides import on_the_same_ranks, run_side
from trtllm_lens.backends.choice import shared_backend
from trtllm_lens.backends.lines import MODEL_NAMES
from trtllm_lens.builder.results import document
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, make_folder, write_file
from trtllm_lens.render.markdown import to_markdown
from trtllm_lens.render.notebook import notebook_html
from trtllm_lens.render.review import gate_section, headline, review_sections
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.secrets import concealed

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import TimeChange

TO = "to_"  # Before a flag's name, it makes the flag the second side's.


@dataclass(frozen=True)
class DiffResult:
    """`limits` has an outcome for each limit that was given. `shapes` says whether shape arithmetic was compared."""

    comparison: Comparison
    limits: tuple[Outcome, ...] = ()
    shapes: bool = False

    @property
    def same(self) -> bool:
        return self.comparison.same

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0: every limit holds, or with no limit, nothing differs."""
        return all(outcome.passed for outcome in self.limits) if self.limits else self.same

    @property
    def settings(self) -> Sequence[SettingChange]:
        return self.comparison.settings

    @property
    def findings(self) -> Sequence[FindingChange]:
        return self.comparison.findings

    @property
    def figures(self) -> Mapping[str, Figure]:
        """The memory and the capacity by name, and with a workload the speed."""
        return self.comparison.figures

    @property
    def fusions(self) -> Sequence[FusionChange]:
        return self.comparison.fusions

    @property
    def changes(self) -> list[str]:
        """A line for each change to the networks, as the command prints them."""
        difference = self.comparison.difference
        return [text for _, text in change_lines(difference)] if difference else []

    @property
    def time(self) -> TimeChange | None:
        """The time of the first differing rank's two steps, whatever the batch and the cache would admit."""
        usage, difference = self.comparison.usage, self.comparison.difference
        if not (usage and difference and self.comparison.is_timed):
            return None
        return usage.change(difference.shown.old, difference.shown.new)

    def to_dict(self) -> dict[str, Any]:
        fields = {"ok": self.ok, **comparison_data(self.comparison), "limits": self.limits}
        if time := self.time:
            fields["time"] = time
        # A value that JSON cannot spell, such as a mask's infinity, becomes null.
        return document("diff", msgspec.json.decode(msgspec.json.encode(fields)))

    def to_markdown(self) -> str:
        """The review as a comment for a pull request."""
        sides, *sections = review_sections(self.comparison)
        return to_markdown(headline(self.comparison, self.limits), [sides, gate_section(self.limits), *sections])

    def save(self, path: StrPath, detail: str | None = None, focus: str | None = None) -> Path:
        """Draw both networks side by side as .svg, or as .html under the whole review."""
        from trtllm_lens.render.html import report_page, sections_html
        from trtllm_lens.render.side_by_side import to_svg

        target, comparison = Path(path), self.comparison
        is_page = picture_suffix(target) == ".html"
        content = to_svg(comparison, detail or ("full" if self.shapes else "overview"), focus)
        if is_page:
            sections = [*review_sections(comparison), gate_section(self.limits)]
            content = report_page(headline(comparison, self.limits), [*sections_html(sections), content])
        make_folder(target.parent)
        write_file(target, content)
        return target

    def _repr_html_(self) -> str:
        from trtllm_lens.render.side_by_side import to_svg

        comparison = self.comparison
        svg = to_svg(comparison, "overview", None) if comparison.old.networks and comparison.new.networks else ""
        sections = [*review_sections(comparison), gate_section(self.limits)]
        return notebook_html(headline(comparison, self.limits), sections, svg)

    def __repr__(self) -> str:
        return f"<DiffResult: {len(self.settings)} settings and {len(self.changes)} changes to the networks>"


def picture_suffix(path: Path) -> str:
    if path.suffix.lower() not in (".svg", ".html"):
        raise InputError(f"--output {path}: the suffix does not name a format. Use .svg or .html.")
    return path.suffix.lower()


def diff(
    a: Any = None,
    b: Any = None,
    *,
    gpu: str | None = None,
    to_gpu: str | None = None,
    ignore: str | Iterable[str] | None = None,
    fail_on: str | Iterable[str] | None = None,
    shapes: bool = False,
    **flags: Any,
) -> DiffResult:
    """What `trtllm-lens diff` says. Each of `a` and `b` is a model or a stored run. With no `b`, both sides are `a`.

    `flags` are those of `check`, and hold for both sides. One that starts with `to_` holds for the second alone, such
    as `to_config="new.yaml"` or `to_release="1.3"`. The limits are among them, in percent: `max_kv_cache_drop=10`.
    """
    if to_gpu is not None and gpu is None:
        raise InputError("--to_gpu names the second side's GPU. Name the first side's too, with --gpu.")
    usage = take_workload(flags, gpu)
    gate = read_gate(fail_on, {name: flags.pop(name, None) for name in FIGURE_LIMITS}, has_workload=bool(usage))
    policies = [replace(read_policy(name, False, ignore), builds_trials=False) for name in (gpu, to_gpu or gpu)]
    given = {name: value for name, value in flags.items() if value is not None}
    of_both = {name: value for name, value in given.items() if not name.startswith(TO)}
    of_second = {name.removeprefix(TO): value for name, value in given.items() if name.startswith(TO)}
    if a is None and not of_both.keys() & set(MODEL_NAMES):
        raise InputError("Nothing is given to compare. Name two stored runs, or a model with --to_config FILE.")
    if b is None and not of_second and to_gpu is None:
        raise InputError("Only one side is given. Name a second, or add --to_config FILE, --to_release X or the like.")
    if "set" in of_both and "set" in of_second:  # Each --set adds to those before it.
        of_second["set"] = [*_listed(of_both["set"]), *_listed(of_second["set"])]
    sources = a, a if b is None else b
    are_saved = [is_saved(source) for source in sources]
    own_flags = _flags_of_each(sources, are_saved, of_both, of_second)
    sides: dict[int, Side] = {}
    stored_gpu = None
    for place in sorted((0, 1), key=lambda place: not are_saved[place]):  # A stored run may name the GPU.
        source, own = sources[place], own_flags[place]
        sides[place] = run_side(source, own, policies[place], _label(source, own, of_second), stored_gpu)
        stored_gpu = sides[place].gpu if are_saved[place] else None
    comparison = compare_deployments(*on_the_same_ranks(sides[0], sides[1], policies), usage, shapes)
    return DiffResult(comparison, tuple(gate.judge(comparison)), shapes)


def _flags_of_each(
    sources: tuple[Any, Any], are_saved: Sequence[bool], of_both: dict[str, Any], of_second: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Beside a model, a stored run passes over the flags that are not its own."""
    old_is_saved, new_is_saved = are_saved
    of_any_run = {name: value for name, value in of_both.items() if name == KV_FRACTION}
    if old_is_saved and not new_is_saved:
        return of_any_run, of_both | of_second
    if new_is_saved and not old_is_saved:
        return of_both, of_any_run | of_second
    if not old_is_saved and sources[0] is sources[1]:
        of_both = of_both | shared_backend(sources[0], of_both, of_second)
    return of_both, of_both | of_second


def _label(source: Any, flags: Mapping[str, Any], differing: Iterable[str]) -> str:
    """The side's model or path, and its own values of the flags that tell the sides apart."""
    if source is None:
        source = flags.get("checkpoint_dir") or flags.get("model_config")
    words = [os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"]
    for name in dict.fromkeys(["config", *differing]):
        for value in _listed(flags.get(name)):
            if name not in MODEL_NAMES and isinstance(value, str | os.PathLike | int | float):
                words.append(f"--{name}" if value is True else f"--{name} {concealed(str(value), name)}")
    return " ".join(words)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
