"""A verdict for the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.printable import counted, format_bytes, printable
from trtllm_lens.render.check_report import tally
from trtllm_lens.results import ENCODERS, STANDING_CAVEATS, Finding, Memory, Verdict
from trtllm_lens.terminal import TextStyle, number_ranges, paint, table

_STYLES: dict[str, TextStyle] = {"error": "red", "warning": "yellow", "note": "cyan"}


def print_sections(sections: Iterable[Sequence[str]], stream: TextIO | None = None) -> None:
    if text := "\n\n".join("\n".join(lines) for lines in sections if lines):
        print(text, file=stream)


def verdict_sections(verdict: Verdict, verbose: bool, with_traffic: bool = False) -> list[list[str]]:
    return [
        [*_memory_table(verdict.memory), *fit_lines(verdict)] if verdict.memory else [],
        _traffic_table(verdict.memory) if with_traffic else [],
        remark_lines(verdict.findings, verdict.not_checked, verbose),
    ]


def remark_lines(findings: Sequence[Finding], not_checked: Sequence[str], verbose: bool) -> list[str]:
    """Without `verbose`, one line stands for the routine notes and the standing caveats."""
    shown = [finding for finding in findings if verbose or not finding.is_routine]
    caveats = [text for text in not_checked if verbose or text not in STANDING_CAVEATS]
    lines = finding_lines(shown, sys.stdout) + [f"{paint('not checked:', 'dim')} {printable(x)}" for x in caveats]
    if folded := len(findings) - len(shown) + len(not_checked) - len(caveats):
        lines.append(paint(f"--verbose shows {counted(folded, 'more note')}, on defaults and standing caveats.", "dim"))
    return lines


def finding_lines(findings: Iterable[Finding], stream: TextIO) -> list[str]:
    lines = []
    for finding in findings:
        label = paint(f"{finding.severity}:", _STYLES[finding.severity], stream)
        code = paint(f"[{printable(finding.code)}]", "dim", stream)
        first, *more = f"{finding.module}: {finding.message}".removeprefix(": ").split("\n")
        # The fix of a remark on a flag goes without saying.
        fix = [f"fix: {finding.fix}"] if finding.fix and not finding.code.startswith(("flag-no", "flag-over")) else []
        lines += [f"{label} {printable(first)} {code}", *(f"  {printable(line)}" for line in more + fix)]
    return lines


def closing_line(verdict: Verdict) -> str:
    return paint(tally(verdict), "red" if verdict.errors else "green")


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, indent=2))


def _memory_table(ranks: Sequence[Memory]) -> list[str]:
    """Ranks with the same figures share a row."""
    alike: dict[tuple[str, ...], list[int]] = {}
    has_state = any(rank.state_bytes for rank in ranks)
    has_encoders = any(part.name == ENCODERS for rank in ranks for part in rank.buffers)
    for rank in ranks:
        row = (
            format_bytes(rank.weights_bytes),
            *[format_bytes(sum(part.bytes for part in rank.buffers if part.name == ENCODERS))] * has_encoders,
            "not checked" if rank.kv_bytes_per_token is None else f"{rank.kv_bytes_per_token:,} B",
            f"~{format_bytes(rank.activation_bytes)}",
            format_bytes(rank.logits_bytes),
            format_bytes(sum(part.bytes for part in rank.buffers if part.name != ENCODERS)),
            *[format_bytes(rank.state_bytes)] * has_state,
        )
        alike.setdefault(row, []).append(rank.rank)
    header = ["rank", "weights", *[ENCODERS] * has_encoders, "KV a token", "activations (estimate)", "logits"]
    header += ["run-time buffers", *["recurrent state"] * has_state]
    return table(header, [(number_ranges(numbers), *row) for row, numbers in alike.items()], numeric=header[1:])


def _traffic_table(ranks: Sequence[Memory]) -> list[str]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for rank in ranks:
        for entry in rank.collectives:
            figures = (str(entry.count), str(len(entry.group)), f"{entry.bytes_per_token:,} B")
            alike.setdefault((entry.collective, entry.module, *figures), []).append(rank.rank)
    header = ("rank", "collective", "module", "calls", "ranks", "input a token, each call")
    rows = [(number_ranges(set(numbers)), *row) for row, numbers in alike.items()]
    return table(header, rows, numeric=header[3:]) if rows else []
