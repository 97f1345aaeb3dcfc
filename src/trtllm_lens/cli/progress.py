"""A check or a dry run as the terminal sees it: progress over the ranks, then the result."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from trtllm_lens.api.run import Progress
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.builder.world import current_world
from trtllm_lens.cli.summary import print_result
from trtllm_lens.errors import LensError
from trtllm_lens.spec.notes import is_brief
from trtllm_lens.terminal import is_terminal

_LOG_INTERVAL_SECONDS = 5


def reported(
    run: Callable[[Progress], CheckResult],
    as_json: bool,
    log_level: str = "info",
    is_check: bool = True,
    as_markdown: bool = False,
) -> int:
    """The exit status of the run. Under MPI only the first process speaks."""
    started, speaks = time.perf_counter(), current_world().is_first
    try:
        with RankProgress(is_brief(log_level) or not speaks) as progress:
            result = run(progress.update)
    except LensError as error:
        if speaks:
            raise
        return error.exit_status
    if speaks and as_markdown:
        print(result.to_markdown(), end="")
    elif speaks:
        print_result(result, as_json, log_level, None if is_check else time.perf_counter() - started)
    return 0 if result.ok else 1


class RankProgress:
    """On stderr: one live line in a terminal, and in a log a plain one now and then, up to the last."""

    def __init__(self, quiet: bool, done: str = "Built {} of {} ranks") -> None:
        self._done = done
        self._quiet = quiet
        self._live = not quiet and is_terminal(sys.stderr)
        self._last_logged = time.monotonic()
        self._has_logged = False

    def __enter__(self) -> RankProgress:
        self._show("Building networks")
        return self

    def __exit__(self, *_: object) -> None:
        self._show("")

    def update(self, done: int, total: int) -> None:
        line = self._done.format(done, total)
        if self._live:
            self._show(line)
        elif not self._quiet and (self._has_logged if done == total else self._is_due()):
            self._last_logged, self._has_logged = time.monotonic(), True
            print(line, file=sys.stderr, flush=True)

    def _is_due(self) -> bool:
        return time.monotonic() - self._last_logged >= _LOG_INTERVAL_SECONDS

    def _show(self, line: str) -> None:
        if self._live:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
