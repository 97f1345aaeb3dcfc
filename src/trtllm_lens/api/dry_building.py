"""`trtllm-build --dry-run`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.options import read_workers
from trtllm_lens.api.run import Job, Progress, run
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.builder.world import current_world
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.headless.installation import why_no_engine
from trtllm_lens.rtx_compile.target import Target
from trtllm_lens.spec.notes import Note


def dry_build(
    flags: Mapping[str, Any],
    policy: Policy,
    output_dir: StrPath,
    *,
    is_dry: bool,
    visualize: bool | str | None,
    detail: str | None,
    focus: str | None,
    kernels: Target | None,
    workers: int | None,
    verbose: bool,
    progress: Progress,
) -> CheckResult:
    """What `trtllm-build --dry-run` does. `flags` are TensorRT-LLM's own."""

    def make_job() -> Job:
        request = build_request(None, flags, verbose=verbose)
        if not (is_dry or request.setting("dry_run")):
            raise InputError(f"{why_no_engine()} Add --dry-run to build only the network, or install tensorrt_llm 1.2.")
        count = read_workers(workers) or (1 if kernels else None)  # The ranks share one compile.
        job = Job(request, policy, count, output_dir=Path(output_dir), kernels=kernels)
        if wanted := visualize or request.setting("visualize_network"):
            pictures = Pictures(Path(output_dir if wanted is True else wanted), detail or "overview", focus)
            return replace(job, pictures=pictures)
        idle = [name for name, value in (("detail", detail), ("focus", focus)) if value]
        notes = [Note(name, "no-effect", f"{name} has no effect without --visualize-network.") for name in idle]
        return replace(job, notes=tuple(notes))

    return run(make_job, progress, current_world())
