"""The dry run of a `trtllm-bench` line: that of the server which it starts, under its dataset's workload."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from trtllm_lens.analysis.timing.speeds import has_speed
from trtllm_lens.analysis.timing.usage import Usage, read_acceptance_length
from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.run import Job, Progress, run
from trtllm_lens.backends.base import Request
from trtllm_lens.backends.choice import backend_of, read_serve_request
from trtllm_lens.backends.pytorch.bench.line import BenchLine
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.errors import BuildError, Unsupported
from trtllm_lens.printable import both
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.notes import Note


def dry_bench(
    line: BenchLine,
    flags: Mapping[str, Any],
    policy: Policy,
    pictures: Pictures,
    acceptance_length: float | None,
    progress: Progress | None,
) -> CheckResult:
    """`flags` are those of our own that choose the release and the front end."""
    flags = {**flags, **line.serve_flags}
    untuned = read_serve_request(line.model, flags, policy.gpu)
    tuned = _tuned_limits(line, untuned)
    graphs = line.graph_keywords(tuned.get("max_batch_size", _deployment_of(untuned).limits.max_batch_size))
    request = read_serve_request(line.model, flags | tuned | graphs, policy.gpu)
    deployment = _deployment_of(request)
    notes = list(line.notes(deployment))
    if tuned:
        chosen = both([f"{name} {size}" for name, size in tuned.items()])
        notes.append(Note(next(iter(tuned)), "derived", f"trtllm-bench would choose about {chosen} for this workload."))
    is_served = line.input_len and line.output_len and line.input_len + line.output_len <= deployment.limits.max_seq_len
    if is_served and deployment.gpu and has_speed(deployment.gpu):
        sizes = line.input_len, line.output_len, line.concurrency(deployment)
        usage = Usage(*sizes, policy.gpu, read_acceptance_length(acceptance_length), line.longest_prompt)
        policy = replace(policy, usage=usage)
    if 0 < line.longest_prompt <= deployment.limits.max_num_tokens:  # No longer prompt is ever sent.
        policy = replace(policy, ignore=policy.ignore | {"prompt-limit"})
    if "max_batch_size" in tuned:  # It is meant to be a little more than the cache holds.
        policy = replace(policy, ignore=policy.ignore | {"batch-exceeds-cache"})
    request = dataclasses.replace(request, notes=(*request.notes, *notes))
    job = Job(request, policy, output_dir=pictures.folder, pictures=pictures, not_checked=tuple(line.not_checked))
    return run(lambda: job, progress)


def _tuned_limits(line: BenchLine, request: Request) -> dict[str, int]:
    """Upstream guesses the weights and the cache from the config. Here the first rank's network gives them."""
    deployment = _deployment_of(request)
    if not (line.open_limits and line.input_len and line.output_len and deployment.gpu):
        return {}
    try:
        [memory] = run(lambda: Job(request, Policy(builds_trials=False), rank=0, raises=True)).memory
    except (BuildError, Unsupported):  # The run itself says why.
        return {}
    room = max(deployment.gpu.memory_bytes - memory.weights_bytes, 0) * deployment.cache.fraction
    cached = (memory.kv_bytes_per_token or 0) * (line.input_len + line.output_len)
    return line.tuned_limits(deployment, room / max(cached + memory.state_bytes / deployment.limits.max_batch_size, 1))


def _deployment_of(request: Request) -> Deployment:
    deployment: Deployment | None = backend_of(request).requested(request)
    if deployment is None:
        raise Unsupported("trtllm-bench has a dry run only on the PyTorch back end. Remove backend from the YAML file.")
    return deployment
