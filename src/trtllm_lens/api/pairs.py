"""A disaggregated deployment: each worker goes through the one `run` in its role, and then the transfer is judged."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trtllm_lens import outputs
from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.run import Job, Progress, run
from trtllm_lens.backends.choice import read_serve_request
from trtllm_lens.backends.pytorch.line import WrittenOptions
from trtllm_lens.backends.pytorch.pair import check_pair, in_role, measure_link
from trtllm_lens.backends.pytorch.pair_file import ROUTER_FLAGS, Count, WorkerEntry, read_pair_file
from trtllm_lens.backends.pytorch.request import ServeRequest
from trtllm_lens.builder.pair_results import PairResult
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.printable import both
from trtllm_lens.render.check_report import tally
from trtllm_lens.render.html import report_page, sections_html
from trtllm_lens.render.pair import Pair, Side, pair_svg, workers_html
from trtllm_lens.results import SEVERITIES, STANDING_CAVEATS, Finding, Review, Verdict
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import convert

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.pairs import PairTime
    from trtllm_lens.analysis.timing.usage import Usage

ROLES = ("prefill", "decode")
PAIR_FLAGS = ("config_file", *(f"{role}_{what}" for role in ROLES for what in ("config", "count")))


@dataclass(frozen=True)
class _Worker:
    role: str
    count: int
    request: ServeRequest


def is_pair(flags: Mapping[str, Any]) -> bool:
    return any(flags.get(name) is not None for name in PAIR_FLAGS)


def run_pair(
    model: Any,
    flags: Mapping[str, Any],
    policy: Policy,
    processes: int | None,
    progress: Progress | None,
    pictures: Pictures | None = None,
    verbose: bool = False,
) -> PairResult:
    """Each worker's files go into a folder of its role's name, inside that of the `pictures`."""
    workers, notes = _read_workers(model, flags, policy, verbose)
    results = [_run_worker(worker, policy, processes, progress, pictures) for worker in workers]
    stages = [[rank.visited for rank in result.ranks if rank.visited] for result in results]
    prefill, decode = (worker.request.deployment for worker in workers)
    own = policy.applied([*check_pair(prefill, decode, stages[0], stages[1]), *map(Finding.of, notes)])
    sides = [Side(x.role, x.count, x.request.deployment, y.verdict) for x, y in zip(workers, results, strict=True)]
    verdict = _together(sides, own)
    is_linked = not any(error.code == "cache-transfer" for error in verdict.errors)
    time = _time(sides, stages, policy.usage) if policy.usage and all(stages) and is_linked else None
    if time:
        verdict = replace(verdict, not_checked=(*verdict.not_checked, *_time_caveats(time)))
    pair = Pair(sides, measure_link(prefill, decode, stages[0], stages[1]), is_linked, time)
    counts = " and ".join(f"{side.count} {side.role}" for side in sides)
    title = f"{prefill.model.architecture}: {counts} workers on {sum(side.gpus for side in sides)} GPUs"
    result = PairResult(
        verdict,
        title=title,
        source=results[0].source or results[1].source,
        backend=results[0].backend,
        release=results[0].release,
        draw=functools.partial(pair_svg, title, pair),
        prefill=results[0],
        decode=results[1],
        pair=pair,
    )
    return dataclasses.replace(result, files=_write(result, pictures.folder)) if pictures else result


def _read_workers(
    model: Any, flags: Mapping[str, Any], policy: Policy, verbose: bool
) -> tuple[list[_Worker], list[Note]]:
    flags = {name: value for name, value in flags.items() if value is not None}
    shared = {name: value for name, value in flags.items() if name not in (*PAIR_FLAGS, *ROUTER_FLAGS)}
    if shared.keys() & {"config", "extra_llm_api_options"}:
        raise InputError("--config is one server's file. Give each worker its own: --prefill_config, --decode_config.")
    entries, notes = read_pair_file(flags["config_file"]) if "config_file" in flags else ({}, [])
    if idle := [f"--{name}" for name in ROUTER_FLAGS if name in flags]:
        notes.append(Note(idle[0], "harmless", f"No router is started, so nothing reads {both(idle)}."))
    workers = []
    for role in ROLES:
        entry, config = entries.get(role), flags.get(f"{role}_config")
        count = convert(flags.get(f"{role}_count", entry.count if entry else 1), Count, name=f"--{role}_count")
        if entry and entry.options and config is not None:
            message = f"--{role}_config takes the place of the worker's options in {entry.origin}."
            notes.append(Note(f"{role}_config", "derived", message))
        source = _model_of(role, model, entry, shared)
        options = _options_of(role, entry) if config is None else config
        request = read_serve_request(source, {**shared, "config": options}, policy.gpu, verbose)
        workers.append(_Worker(role, count, in_role(request, role)))
    return workers, notes


def _model_of(role: str, model: Any, entry: WorkerEntry | None, flags: Mapping[str, Any]) -> Any:
    if source := model or (entry and entry.model):
        return source
    if entry and not flags.keys() & {"model_config", "checkpoint_dir"}:
        raise InputError(f"{entry.origin} names no model. Set `model` there, or name the {role} worker's on the line.")
    return None


def _options_of(role: str, entry: WorkerEntry | None) -> WrittenOptions:
    if entry and entry.options:
        return WrittenOptions(entry.options, entry.origin)
    problem = f"{entry.origin} holds no options of the worker" if entry else f"The pair has no {role} worker"
    raise InputError(f"{problem}. Add --{role}_config FILE, with the YAML file that it is started with.")


def _run_worker(
    worker: _Worker, policy: Policy, processes: int | None, progress: Progress | None, pictures: Pictures | None
) -> CheckResult:
    if usage := policy.usage:
        output_len = 1 if worker.role == "prefill" else usage.output_len
        share = replace(usage, concurrency=math.ceil(usage.concurrency / worker.count), output_len=output_len)
        policy = replace(policy, usage=share)
    own = pictures and replace(pictures, folder=pictures.folder / worker.role)
    folder = own.folder if own else None
    job = Job(worker.request, policy, processes, visit=_first_of_stage, output_dir=folder, pictures=own)
    return dataclasses.replace(run(lambda: job, progress), serving=None)  # Only the pair serves a request.


def _first_of_stage(network: Network, review: Review) -> Network | None:
    return None if network.rank % review.deployment.parallelism.stage_size else network


def _together(sides: Sequence[Side], own: Sequence[Finding]) -> Verdict:
    """What holds for one worker alone names it. The fit is that of the fuller one."""
    findings = [*own, *_named_findings(sides)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    verdicts = [side.verdict for side in sides]
    not_checked = dict.fromkeys(
        text if text in STANDING_CAVEATS or all(text in x.not_checked for x in verdicts) else f"{side.role}: {text}"
        for side in sides
        for text in side.verdict.not_checked
    )
    fits = [verdict.fit for verdict in verdicts if verdict.fit]
    return Verdict(
        findings=tuple(findings),
        not_checked=tuple(not_checked),
        fit=max(fits, key=lambda fit: fit.needed_bytes) if len(fits) == len(sides) else None,
        least_sm=max(verdict.least_sm for verdict in verdicts),
        serving_gpus=tuple(name for name in verdicts[0].serving_gpus if name in verdicts[1].serving_gpus),
    )


def _named_findings(sides: Sequence[Side]) -> Iterator[Finding]:
    said = [{(finding.message, finding.fix) for finding in side.verdict.findings} for side in sides]
    for side in sides:
        for finding in side.verdict.findings:
            if (finding.message, finding.fix) not in said[0] & said[1]:
                yield replace(finding, message=f"On the {side.role} worker: {finding.message}")
            elif side is sides[0]:
                yield finding


def _time(sides: Sequence[Side], stages: Sequence[Sequence[Network]], usage: Usage) -> PairTime:
    from trtllm_lens.analysis.timing.pairs import Workers, estimate_pair

    prefill, decode = (
        Workers.of(own.server(networks), side.count, side.verdict.memory, usage.input_len)
        for side, networks, own in zip(sides, stages, (replace(usage, output_len=1), usage), strict=True)
    )
    return estimate_pair(prefill, decode, usage.input_len, usage.output_len, usage.concurrency, usage.acceptance_length)


def _time_caveats(time: PairTime) -> Iterator[str]:
    from trtllm_lens.analysis.timing.pairs import PAIR_CAVEAT

    yield f"The error of the times. {PAIR_CAVEAT}"
    if time.untimed:
        yield f"The time of {', '.join(time.untimed)}, so the times are too low."


def _write(result: PairResult, folder: Path) -> tuple[Path, ...]:
    svg, pages, pictures = pair_svg(result.title, result.pair), {}, {}
    for role, worker in zip(ROLES, (result.prefill, result.decode), strict=True):
        if worker.files:
            pages[role] = f"{role}/{next(path.name for path in worker.files if path.suffix == '.html')}"
            pictures[role] = next(path for path in worker.files if path.suffix == ".svg").read_text("utf-8")
    page = report_page(tally(result.verdict), [svg, *sections_html(result.sections()), workers_html(pages, pictures)])
    with outputs.drafting(folder, is_owner=True):
        own = [outputs.write_own(folder, *file, as_draft=True) for file in (("pair.svg", svg), ("index.html", page))]
        outputs.begin_replacing([folder], own)
        outputs.publish(own)
        outputs.end_replacing([folder])
    return (*own, *result.prefill.files, *result.decode.files)
