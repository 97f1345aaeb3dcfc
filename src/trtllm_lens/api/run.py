"""The one run behind every question: each rank is built or read, checked and drawn, and then all are judged."""

from __future__ import annotations

import contextlib
import functools
import itertools
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens import outputs
from trtllm_lens.analysis.trials import fusion_gains
from trtllm_lens.analysis.verdict import DEFAULT_POLICY, Policy, conclude, conclude_unbuilt
from trtllm_lens.backends.base import Built, Prepared, Request
from trtllm_lens.backends.choice import backend_of, request_behind
from trtllm_lens.builder.rank import Pictures, RankReport, finish_rank, write_config
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.builder.workers import Outcome, failure_findings, raise_failures, run_ranks, usable_cores
from trtllm_lens.builder.world import ALONE, World
from trtllm_lens.collector import rare_collection
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.files import make_folder
from trtllm_lens.graph.network import Network
from trtllm_lens.render.page.document import write_page
from trtllm_lens.results import Finding, Review, ShardCheck, Verdict
from trtllm_lens.rtx_compile.target import Target
from trtllm_lens.spec.notes import Note
from trtllm_lens.terminal import number_ranges

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import RequestTimes

Progress = Callable[[int, int], None]

_DERIVED_RANKS_A_WORKER = 64  # Together they take about as long as one rank that is built whole.


class Job(Struct, frozen=True):
    """What to run, and where to write it: with no `output_dir` and no `pictures`, nothing is written.

    The ranks are those `at_hand`, such as saved ones. Otherwise the request's are built: all, or `rank` alone, or
    `by_stage` the first of each pipeline stage. `workers` of None is the usual number. `visit` is called where each
    network is, and its result is kept in the rank's report. `notes` and `not_checked` are about this run itself.
    A request that cannot be built is a result that says why, unless the job `raises`.
    """

    request: Request
    policy: Policy = DEFAULT_POLICY
    workers: int | None = 1
    at_hand: Iterable[Built] | None = None
    rank: int | None = None
    by_stage: bool = False
    visit: Callable[[Network, Review], Any] | None = None
    output_dir: Path | None = None
    pictures: Pictures | None = None
    kernels: Target | None = None
    notes: tuple[Note, ...] = ()
    not_checked: tuple[str, ...] = ()
    raises: bool = False

    @classmethod
    def on_saved(cls, networks: Iterable[Built], flags: Mapping[str, Any], **options: Any) -> Job:
        """The job for networks that exist already. Fixes are tried on the front end that built the first."""
        remaining = iter(networks)
        first = next(remaining)
        return cls(request_behind(first.network, flags), at_hand=itertools.chain([first], remaining), **options)

    @property
    def folders(self) -> list[Path]:
        """Those that hold this run and no other, each once. Without an `output_dir`, pictures are only added."""
        named = [folder for folder in (self.pictures and self.pictures.folder, self.output_dir) if folder]
        if not self.output_dir:
            return []
        return named[:1] if len({folder.resolve() for folder in named}) == 1 else named


def run(make_job: Callable[[], Job], progress: Progress | None = None, world: World = ALONE) -> CheckResult:
    """Under MPI every process of the `world` calls this, and all of them return or raise alike."""
    job = world.together(make_job)
    try:
        with rare_collection():
            return _run(job, world, progress)
    except (BuildError, Unsupported) as error:
        if job.raises:
            raise
        return world.first(functools.partial(_unbuilt, job, error))


def _unbuilt(job: Job, error: BuildError | Unsupported) -> CheckResult:
    request = job.request
    if isinstance(error, BuildError):
        verdict = conclude_unbuilt(failure_findings(error), request, job.policy)
    else:  # What cannot be drawn may still be known not to work.
        verdict = conclude_unbuilt((), request, job.policy)
        if not verdict.errors or job.at_hand:
            raise error
        undrawn = Finding("output", "warning", "", f"Nothing is drawn. {error}")
        verdict = replace(verdict, findings=(*verdict.findings, undrawn))
    return CheckResult(verdict, backend=request.backend, release=request.frontend.version)


def _run(job: Job, world: World, progress: Progress | None) -> CheckResult:
    prepared = None if job.at_hand else world.together(job.request.prepare)
    shards = world.first(prepared.check_checkpoint) if prepared else ShardCheck()
    with contextlib.ExitStack() as stack:
        world.first(lambda: _open_folders(job, stack, is_owner=True))
        world.together(lambda: None if world.is_first else _open_folders(job, stack, is_owner=False))
        shares = world.gather(lambda: _share(job, prepared, world, shards.problems, progress))
        outcomes = sorted((outcome for share in shares for outcome in share), key=lambda outcome: outcome.rank)
        ranks = tuple(outcome.result for outcome in outcomes if outcome.result)
        own = [path for outcome in shares[world.index] if outcome.result for path in outcome.result.files]
        drafts = own if job.output_dir else []
        if job.raises and len(outcomes) == 1:
            outcomes[0].unwrapped()  # Its own error, which needs no rank's number.
        try:
            raise_failures(outcomes)
        except BuildError:
            # The ranks that were built may show why the others were not, but they replace no whole run.
            if not world.first(lambda: any(map(outputs.last_run, job.folders))):
                world.together(lambda: outputs.publish(drafts))
            raise
        verdict, shared = world.first(lambda: _conclude(job, ranks, shards))
        files = (*(path for rank in ranks for path in rank.files), *shared)
        with _uninterrupted():
            world.first(lambda: outputs.begin_replacing(job.folders, set(files)))
            world.together(lambda: outputs.publish([*drafts, *shared] if world.is_first else drafts))
            world.first(lambda: outputs.end_replacing(job.folders))
    return CheckResult(
        verdict,
        title=_title(ranks[0]),
        source=ranks[0].source,
        files=files,
        ranks=ranks,
        shards_checked=shards.checked,
        backend=job.request.backend,
        release=ranks[0].engine_config["version"] or ("" if job.at_hand else job.request.frontend.version),
        times=tuple(step for rank in ranks for step in rank.times),
        serving=_serving(job, ranks, verdict),
    )


def _serving(job: Job, ranks: Sequence[RankReport], verdict: Verdict) -> RequestTimes | None:
    """A deployment that would not start serves no request."""
    timers = [rank.timer for rank in ranks if rank.timer]
    if job.policy.usage is None or not timers or verdict.errors:
        return None
    return job.policy.usage.requests(timers, verdict.memory, job.request.resolve(ranks[0].review.deployment))


def _title(rank: RankReport) -> str:
    deployment = rank.review.deployment
    model, parallelism = deployment.model, deployment.parallelism
    facts = [model.architecture, f"{model.blocks} blocks", model.dtype, deployment.quantization.algo]
    return ", ".join([*filter(None, facts), f"TP {parallelism.tp_size} × PP {parallelism.pp_size}"])


def _open_folders(job: Job, stack: contextlib.ExitStack, is_owner: bool) -> None:
    if job.output_dir:
        outputs.place_for(job.output_dir, "config.json")  # Before the work, which may be long.
    elif job.pictures:
        make_folder(job.pictures.folder)
    for folder in job.folders:
        stack.enter_context(outputs.drafting(folder, is_owner))


def _share(
    job: Job, prepared: Prepared | None, world: World, known: Sequence[Finding], progress: Progress | None
) -> list[Outcome[RankReport]]:
    """The ranks that this process answers for."""
    if prepared is None:
        at_hand = enumerate(job.at_hand or ())
        return [Outcome(built.network.rank, _finish(job, known, built, place == 0)) for place, built in at_hand]
    ranks = _ranks(job, prepared)[world.index :: world.size]  # TensorRT-LLM deals them out in the same way.
    outcomes, workers = [], job.workers or _usual_workers(job.request, prepared, world)
    has_spare_core = job.workers is None and workers == 1 and world.size == 1 and usable_cores() > 1
    for outcome in run_ranks(functools.partial(_build, job, prepared, known, has_spare_core), ranks, workers):
        outcomes.append(outcome)
        if progress:
            progress(len(outcomes), len(ranks))
    return outcomes


def _ranks(job: Job, prepared: Prepared) -> Sequence[int]:
    if job.rank is None:
        return range(0, prepared.world_size, prepared.world_size // prepared.stages if job.by_stage else 1)
    if not 0 <= job.rank < prepared.world_size:
        raise InputError(f"--rank is {job.rank}. Use a rank from 0 to {prepared.world_size - 1}.")
    return [job.rank]


def _usual_workers(request: Request, prepared: Prepared, world: World) -> int:
    """Up to one for each core. Each worker starts a front end of its own, so a slow one gets only one."""
    if world.size > 1 or not backend_of(request).is_quick:
        return 1
    return min(usable_cores(), prepared.distinct_ranks + prepared.world_size // _DERIVED_RANKS_A_WORKER)


def _build(
    job: Job, prepared: Prepared, known: Sequence[Finding], has_spare_core: bool, ranks: Sequence[int]
) -> Iterator[RankReport]:
    return (_finish(job, known, built, has_spare_core=has_spare_core) for built in prepared.build(ranks))


def _finish(
    job: Job, known: Sequence[Finding], built: Built, is_first: bool = False, has_spare_core: bool = False
) -> RankReport:
    if job.request.kv_fraction != built.network.kv_fraction:
        built = replace(built, network=replace(built.network, kv_fraction=job.request.kv_fraction))
    network, trials = built.network, None
    pictures = job.pictures and replace(job.pictures, as_drafts=bool(job.output_dir))
    if pictures and job.output_dir and network.rank == 0:
        trials = fusion_gains(job.request, network, job.policy.usage)  # A flag is the whole build's, so is tried once.
        pictures = replace(pictures, has_spare_core=has_spare_core)  # Its network is held until the page is written.
    report = finish_rank(built, pictures, job.policy, job.kernels, known, trials, is_first)
    review = replace(report.review, not_checked=(*report.review.not_checked, *job.not_checked))
    return replace(report, review=review, visited=job.visit(network, review) if job.visit else None)


def _conclude(job: Job, ranks: tuple[RankReport, ...], shards: ShardCheck) -> tuple[Verdict, tuple[Path, ...]]:
    """The verdict, and the files that the ranks share."""
    shared, page_folder = [], job.output_dir and job.pictures and job.pictures.folder
    if job.output_dir:
        shared.append(write_config(ranks[0].engine_config, ranks[0].source, job.folders[-1], as_draft=True))
    if page_folder:
        shared.append(outputs.place_for(page_folder, "index.html"))
    files = [*(path for rank in ranks for path in rank.files), *shared]
    notes = [*job.notes, *_focus_notes(ranks), *_folder_notes(job, files), *(x for rank in ranks for x in rank.notes)]
    policy = job.policy
    if shards.checked:  # The checkpoint is there, whatever wrote it.
        policy = replace(policy, ignore=policy.ignore | {"converter-lacks"})
    more = [*shards.problems, *map(Finding.of, dict.fromkeys(notes))]
    verdict = conclude([rank.review for rank in ranks], more, policy, job.request)
    verdict = replace(verdict, not_checked=(*verdict.not_checked, *shards.not_checked))
    if page_folder:
        parts = [rank.page_part for rank in ranks if rank.page_part]
        findings = [finding for finding in verdict.findings if finding.code != "output"]  # Of this run, not the build.
        write_page(page_folder, parts, replace(verdict, findings=tuple(findings)), as_draft=True)
    return verdict, tuple(shared)


def keep_network(network: Network, review: Review) -> Network:
    """The `visit` of a job that needs the networks themselves."""
    return network


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and a plain kill wait for the moment that this takes."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _focus_notes(ranks: Sequence[RankReport]) -> list[Note]:
    missed = {rank.rank: rank.missed_focus for rank in ranks if rank.missed_focus}
    if len(missed) == len(ranks):
        raise missed[ranks[0].rank]
    message = f"The module in --focus is in another pipeline stage, so rank {number_ranges(missed)} is drawn whole."
    return [Note("focus", "no-effect", message)] if missed else []


def _folder_notes(job: Job, files: Sequence[Path]) -> Iterator[Note]:
    for path in files:
        if path.name.startswith(outputs.SPARE_PREFIX):
            kept = path.with_name(path.name.removeprefix(outputs.SPARE_PREFIX))
            yield Note("output_dir", "caution", f"{kept} was not written by a dry run and is kept. See {path}.")
    for folder in job.folders:
        if gone := sorted(set(outputs.last_run(folder)) - set(files)):
            others = f" and {len(gone) - 1} more" if len(gone) > 1 else ""
            message = f"{folder} holds one run, so the earlier one's {gone[0].name}{others} went with the rest of it."
            yield Note("output_dir", "derived", message)
