"""Wall time, CPU time and peak memory of a whole command, as a user would start it. It needs Linux."""

from __future__ import annotations

import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LLAMA_70B = ROOT / "examples" / "llama2-70b-tp8" / "config.json"

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    """`cpu_seconds` are those of the whole process tree, and `megabytes` the peak of its largest process."""

    seconds: float
    megabytes: float
    cpu_seconds: float


def lens(*words: object) -> list[str]:
    """A `trtllm-lens` command line, which runs the package that `PYTHONPATH` names, or else the installed one."""
    return [sys.executable, "-m", "trtllm_lens", *map(str, words)]


def dry_run(config: Path, *flags: object) -> list[str]:
    return lens("build", "--model_config", config, "--gemm_plugin", "auto", "--dry-run", "--visualize-network", *flags)


def measure(words: Sequence[str | Path], runs: int = 5) -> Cost:
    """The median time, and the peak of the largest process. Each run starts in an empty folder."""
    return typical([once(words) for _ in range(runs)])


def typical(costs: Sequence[Cost]) -> Cost:
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        max(cost.megabytes for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
    )


def report(name: str, cost: Cost, remark: str = "") -> None:
    print(
        f"{name:<52}{cost.seconds:7.2f} s{cost.cpu_seconds:7.2f} s of CPU{cost.megabytes:7.0f} MB  {remark}".rstrip(),
        flush=True,
    )


def once(words: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Cost:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # A worker's child outlives it, and would not be counted.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, usages = time.perf_counter() - started, [usage]
        with contextlib.suppress(ChildProcessError):
            while True:
                usages.append(os.wait4(-process.pid, 0)[2])
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, words))} exited with {process.returncode}:\n{log.read().decode()}")
    peak = max(usage.ru_maxrss for usage in usages) * 1024 / 1e6
    return Cost(seconds, peak, sum(usage.ru_utime + usage.ru_stime for usage in usages))
