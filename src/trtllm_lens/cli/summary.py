"""What a check or a dry run prints when it ends."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtllm_lens.builder.pair_results import PairResult
from trtllm_lens.builder.rank import RankReport
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.cli.verdict import (
    closing_line,
    finding_lines,
    print_json,
    print_sections,
    remark_lines,
    verdict_sections,
)
from trtllm_lens.graph.numbered import unnumbered
from trtllm_lens.outputs import SPARE_PREFIX
from trtllm_lens.printable import format_count, printable, time_text
from trtllm_lens.render.check_report import origin_line
from trtllm_lens.render.pair import pair_sections
from trtllm_lens.render.sections import terminal_lines
from trtllm_lens.spec.notes import Note, is_brief, is_verbose
from trtllm_lens.terminal import number_ranges, paint, table

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import RequestTimes, StepShares

_MOST_OPERATORS = 3
_TIME_ROWS = 8


def print_result(result: CheckResult, as_json: bool, log_level: str, seconds: float | None) -> None:
    """A dry run comes with its `seconds`. A check is told in more detail."""
    verdict, verbose = result.verdict, is_verbose(log_level)
    warnings = [f"warning: {text}" for text in dict.fromkeys(text for rank in result.ranks for text in rank.warnings)]
    if as_json:
        print_json(result.to_dict())
        print_sections([warnings], sys.stderr)
    elif is_brief(log_level) and result.title:
        lines = finding_lines(verdict.shown_at(log_level), sys.stderr) + (warnings if log_level == "warning" else [])
        print_sections([lines], sys.stderr)
    elif isinstance(result, PairResult):
        sections = [*map(terminal_lines, pair_sections(result.pair))]
        remarks = remark_lines(verdict.findings, verdict.not_checked, verbose)
        print_sections([_heading(result), *sections, remarks, [*_pair_files(result), closing_line(verdict)]])
    elif seconds is None:
        sections = [
            *time_sections(result.times, result.serving),
            *verdict_sections(verdict, verbose, with_traffic=True),
        ]
        print_sections([_heading(result), *sections, [closing_line(verdict)]])
    elif not result.ranks:
        print_sections([finding_lines(verdict.shown_at("warning"), sys.stderr) + _heading(result)], sys.stderr)
    else:
        fused = list(dict.fromkeys(printable(line) for rank in result.ranks for line in rank.fusion_lines))
        closing = [*_files(result), f"{closing_line(verdict)} Dry run done in {seconds:.1f} s, with no engine built."]
        sections = [_rank_table(result.ranks), fused, *time_sections(result.times, result.serving)]
        print_sections([_heading(result), *sections, *verdict_sections(verdict, verbose), closing])


def note_lines(notes: Iterable[Note], log_level: str) -> list[str]:
    return [
        f"{paint('warning:', 'yellow') if note.is_warning else paint('note:', 'cyan')} {printable(note.message)}"
        for note in notes
        if note.shown_at(log_level)
    ]


def _heading(result: CheckResult) -> list[str]:
    lines = [paint(printable(result.title), "bold")] if result.title else []
    lines.append(origin_line(result.backend, result.release, result.source))
    if result.shards_checked:
        lines.append(f"Checkpoint: the headers of {result.shards_checked} of its shards were held against the model")
    return lines


def _rank_table(ranks: Sequence[RankReport]) -> list[str]:
    """Ranks with the same figures share a row."""
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for rank in ranks:
        totals = rank.totals
        figures = (f"{totals.layers:,}", format_count(totals.parameters))
        alike[(*figures, _counts(totals.plugins), _counts(totals.collectives))].append(rank.rank)
    is_recorded = any("." in name for rank in ranks for name in rank.totals.plugins)
    header = ("rank", "layers", "parameters", "operators" if is_recorded else "plugins", "collectives")
    rows = [(number_ranges(numbers), *row) for row, numbers in alike.items()]
    return table(header, rows, numeric=header[1:3])


def _counts(counts: Mapping[str, int]) -> str:
    """PyTorch's operators are many, and go without their name space."""
    parts = [f"{count} {name.rpartition('.')[2]}" for name, count in counts.items()]
    if len(parts) > _MOST_OPERATORS and any("." in name for name in counts):
        parts[_MOST_OPERATORS - 1 :] = [f"{len(parts) - _MOST_OPERATORS + 1} more kinds"]
    return ", ".join(parts) or "none"


def _files(result: CheckResult) -> Iterator[str]:
    kinds: dict[str, list[Path]] = {}
    for path in result.files:
        kinds.setdefault(unnumbered(path.name.removeprefix(SPARE_PREFIX)), []).append(path)
    for first, *others in kinds.values():
        yield printable(f"Wrote {first}" + (f" to {others[-1].name}" if others else ""))


def _pair_files(result: PairResult) -> Iterator[str]:
    workers = [*result.prefill.files, *result.decode.files]
    yield from (printable(f"Wrote {path}") for path in result.files if path not in workers)
    yield from (printable(f"Wrote each rank in {folder}") for folder in dict.fromkeys(x.parent for x in workers))


def time_sections(steps: Sequence[StepShares], serving: RequestTimes | None) -> list[list[str]]:
    """A table of the costliest modules for each step, a request's times, then how far to trust them."""
    sections = []
    for step in steps:
        rows = [(time_text(x.ms), f"{x.share:.1%}", x.bound, x.module) for x in step.modules[:_TIME_ROWS]]
        if rest := step.modules[_TIME_ROWS:]:
            ms = sum(entry.ms for entry in rest)
            rows.append((time_text(ms), f"{ms / step.ms:.1%}", "", f"{len(rest)} more"))
        title = f"{step.title} on {step.gpu}, rank {step.rank}: about {time_text(step.ms)}."
        sections.append([title, *table(("~time", "share", "bound by", "module"), rows, ("~time", "share"))])
    cautions = dict.fromkeys(step.caveat for step in steps)
    if serving:
        sections.append([str(serving)])
        cautions[serving.caveat] = None
    return [*sections, [f"{paint('note:', 'cyan')} {printable(text)}" for text in cautions]]
