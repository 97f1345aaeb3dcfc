"""Whether a deployment will fail, and whether it will fit: a check, and the dry run of a `trtllm-serve` line."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.opening import is_saved
from trtllm_lens.api.options import flags_for_saved, read_policy, read_workers, take_workload
from trtllm_lens.api.pairs import is_pair, run_pair
from trtllm_lens.api.run import Job, Progress, run
from trtllm_lens.backends.choice import read_request, read_serve_request
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.builder.saved import saved_networks
from trtllm_lens.builder.world import current_world
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.render.picture import draw
from trtllm_lens.results import GIVEN_FLAGS
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.terminal import number_ranges


def check(
    source: Any = None,
    *,
    gpu: str | None = None,
    strict: bool = False,
    ignore: str | Iterable[str] | None = None,
    workers: int | None = 1,
    progress: Progress | None = None,
    **flags: Any,
) -> CheckResult:
    """What `trtllm-lens check` says. A build that would fail is a result with errors; only bad input raises.

    `source` is a model, as `parallel_build` takes it, or saved networks: a folder, a file, or a list of those.
    `flags` are the command's, such as `tp_size=4` or `reduce_fusion=True`, or the keywords of TensorRT-LLM's
    `LLM(...)`. `workers=None` is as many as pay, up to one a core.
    With `input_len`, `output_len` and `concurrency` among them, the result has `times`.
    With `prefill_config` and `decode_config`, it is a `PairResult`.
    `progress` is called with the number of ranks that are done, and of all.
    """
    source = flags.pop("model", None) if source is None else source
    sources = list(source) if isinstance(source, list | tuple) else [] if source is None else [source]
    policy = read_policy(gpu, strict, ignore, take_workload(flags, gpu))
    if is_pair(flags) and len(sources) <= 1 and not any(map(is_saved, sources)):
        return run_pair(next(iter(sources), None), flags, policy, read_workers(workers), progress)
    if len(sources) > 1 or any(map(is_saved, sources)):
        return _check_saved(sources, policy, flags)
    if not sources and flags.get("checkpoint_dir") is None and flags.get("model_config") is None:
        raise InputError(
            "Nothing is given to check. Name a dry run's folder, or add --checkpoint_dir or --model_config."
        )
    model, count = next(iter(sources), None), read_workers(workers)
    result = run(lambda: Job(read_request(model, flags, policy.gpu), policy, count), progress, current_world())
    return dataclasses.replace(result, draw=functools.partial(_built_picture, model, flags, policy.gpu))


def dry_serve(
    model: Any,
    output_dir: StrPath,
    *,
    gpu: str | None = None,
    strict: bool = False,
    ignore: str | Iterable[str] | None = None,
    detail: str = "overview",
    focus: str | None = None,
    workers: int | None = 1,
    progress: Progress | None = None,
    verbose: bool = False,
    **flags: Any,
) -> CheckResult:
    """What `trtllm-lens trtllm-serve` does: check the deployment, and write each rank's network and pictures.

    `flags` are those of `trtllm-serve`, such as `tp_size=8`. `config` is a YAML file, or its content as a dict.
    """
    policy, count = read_policy(gpu, strict, ignore, take_workload(flags, gpu)), read_workers(workers)
    pictures = Pictures(Path(output_dir), detail, focus)
    if is_pair(flags):
        return run_pair(model, flags, policy, count, progress, pictures, verbose)

    def make_job() -> Job:
        request = read_serve_request(model, flags, policy.gpu, verbose)
        return Job(request, policy, count, output_dir=pictures.folder, pictures=pictures)

    return run(make_job, progress, current_world())


def _check_saved(paths: Sequence[StrPath], policy: Policy, flags: Mapping[str, Any]) -> CheckResult:
    given = flags_for_saved(flags, ("model_config", "build_config", KV_FRACTION), paths[0])
    networks = saved_networks(paths, given.get("model_config"), given.get("build_config"))
    job = Job.on_saved(
        networks, given, policy=policy, not_checked=(GIVEN_FLAGS,), visit=lambda network, _: network.name
    )
    result = run(lambda: job)
    first, ranks = result.ranks[0], number_ranges([rank.rank for rank in result.ranks])
    title = f"{first.visited}, rank {ranks} of {first.review.world_size}"
    return dataclasses.replace(result, title=title, draw=functools.partial(_saved_picture, paths))


def _built_picture(model: Any, flags: Mapping[str, Any], gpu: Gpu | None) -> str:
    """A check keeps no network, so the rank is built again for a picture."""
    return draw(next(read_request(model, flags, gpu).prepare().build([0])).network).svg


def _saved_picture(paths: Sequence[StrPath]) -> str:
    return draw(next(iter(saved_networks(paths, None, None))).network).svg
