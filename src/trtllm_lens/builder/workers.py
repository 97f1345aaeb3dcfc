"""Ranks shared among worker processes. A rank that fails is named, and a failure of ours ends the run."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

from trtllm_lens.errors import BuildError, InputError, InternalError, LensError, death_text
from trtllm_lens.files import NO_ROOM
from trtllm_lens.forking import can_fork
from trtllm_lens.graph.modules import any_block
from trtllm_lens.results import Finding
from trtllm_lens.terminal import number_ranges

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
Work = Callable[[Sequence[int]], Iterator[Result]]


class Outcome(Struct, Generic[Result], frozen=True):
    """How one rank ended: with a result, or with an error."""

    rank: int
    result: Result | None = None
    error: LensError | None = None

    def unwrapped(self) -> Result:
        if self.error:
            raise self.error
        assert self.result is not None
        return self.result


def usable_cores() -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return min(cores, -(-quota // period))


def run_ranks(work: Work[Result], ranks: Sequence[int], workers: int) -> Iterator[Outcome[Result]]:
    """An outcome for every rank, as each ends. `work` yields a result for each of the ranks that it is given."""
    workers = min(workers, len(ranks))
    if workers <= 1:
        return _until_internal_error(_attempt(work, ranks))
    # Neighbours are in the same pipeline stage, so a worker lays their picture out once.
    shares = [ranks[len(ranks) * i // workers : len(ranks) * (i + 1) // workers] for i in range(workers)]
    return _until_internal_error(_in_processes(work, shares))


def _until_internal_error(outcomes: Generator[Outcome[Result], None, None]) -> Iterator[Outcome[Result]]:
    with contextlib.closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome.error, InternalError):
                raise InternalError(f"rank {outcome.rank}: {outcome.error}")
            yield outcome


def _attempt(work: Work[Result], ranks: Sequence[int]) -> Generator[Outcome[Result], None, None]:
    left = list(ranks)
    while left:
        try:
            for result in work(tuple(left)):
                yield Outcome(left.pop(0), result)
            if left:
                raise InternalError("The front end stopped without a network.")
        except LensError as error:
            if not left:
                raise
            yield Outcome(left.pop(0), error=error)
        except Exception as error:
            if left and isinstance(error, OSError) and error.errno in NO_ROOM:  # Graphviz writes a temporary file.
                problem = f"Cannot write a temporary file: {error.strerror}. Free some space, or set TMPDIR."
                yield Outcome(left.pop(0), error=InputError(problem))
                continue
            if not left or os.environ.get("TRTLLM_LENS_TRACEBACK"):
                raise
            fix = "Set TRTLLM_LENS_TRACEBACK=1 to see where, and please report it."
            yield Outcome(left.pop(0), error=InternalError(f"Unexpected {type(error).__name__}: {error}. {fix}"))


def _serve(work: Work[Result], ranks: Sequence[int], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and then ends its workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwinding removes a half-written draft.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()
    for outcome in _attempt(work, ranks):
        pipe.send(outcome)


def _end_with_parent() -> None:
    """A parent that is killed cannot end its workers, and nobody would read what they send."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _in_processes(work: Work[Result], shares: Sequence[Sequence[int]]) -> Generator[Outcome[Result], None, None]:
    import multiprocessing
    from multiprocessing.connection import wait

    context = multiprocessing.get_context("fork") if can_fork() else multiprocessing.get_context("spawn")
    running = {}
    retried: set[int] = set()

    def start(share: Sequence[int]) -> None:
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(work, share, writer), daemon=True)
        process.start()
        writer.close()  # With the worker's the only open end, its death reads as the end of the pipe.
        running[reader] = (process, list(share))

    try:
        for share in shares:
            start(share)
        while running:
            ready = wait(list(running))
            for reader in [reader for reader in running if reader in ready]:
                process, left = running[reader]
                try:
                    outcome = reader.recv()
                except (EOFError, OSError):
                    process.join()
                    reader.close()
                    del running[reader]
                    if left and left[0] in retried:
                        yield Outcome(left[0], error=InternalError(death_text("Its worker process", process.exitcode)))
                    elif left:
                        retried.add(left[0])
                        start(left)
                else:
                    left.pop(0)
                    yield outcome
    finally:
        for process, _ in running.values():
            process.terminate()
            process.join()


class RanksFailed(BuildError):
    """`findings` has one entry for each way in which ranks failed."""

    findings: tuple[Finding, ...] = ()


def raise_failures(outcomes: Sequence[Outcome[Any]]) -> None:
    """The error names the ranks that failed. Those that failed alike share a line."""
    errors: dict[str, LensError] = {}
    ranks: dict[str, list[int]] = {}
    for outcome in outcomes:
        if outcome.error:
            errors.setdefault(str(outcome.error), outcome.error)
            ranks.setdefault(str(outcome.error), []).append(outcome.rank)
    if not errors:
        return
    named = {
        text: f"{'rank' if len(failed) == 1 else 'ranks'} {number_ranges(failed)}: " for text, failed in ranks.items()
    }
    lines = "\n".join(prefix + text for text, prefix in named.items())
    all_alike = [len(failed) for failed in ranks.values()] == [len(outcomes)]
    worst = max(errors.values(), key=lambda error: error.exit_status)
    if not isinstance(worst, BuildError):
        raise worst if all_alike else InputError(lines)
    failure = RanksFailed(lines, code=worst.code, module=worst.module)
    failure.findings = tuple(
        _finding(error, "" if all_alike else named[text], ranks[text])
        for text, error in errors.items()
        if isinstance(error, BuildError)
    )
    raise failure


def failure_findings(error: BuildError) -> tuple[Finding, ...]:
    return error.findings if isinstance(error, RanksFailed) else (_finding(error, "", ()),)


def _finding(error: BuildError, prefix: str, ranks: Sequence[int]) -> Finding:
    return Finding(error.code, "error", any_block(error.module), prefix + error.problem, error.fix, ranks=tuple(ranks))
