"""The two sides of a diff. Each is a stored run, or a model with flags, and goes through the one `run`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.opening import is_saved, read_any
from trtllm_lens.api.options import flags_for_saved
from trtllm_lens.api.run import Job, keep_network, run
from trtllm_lens.backends.base import Built
from trtllm_lens.backends.choice import backend_of, read_request
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.errors import InputError
from trtllm_lens.files import read_json_object
from trtllm_lens.graph.folder import read_networks
from trtllm_lens.outputs import CONFIG_MARK
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.hub import CONFIG


def run_side(source: Any, flags: Mapping[str, Any], policy: Policy, label: str, usual_gpu: Gpu | None = None) -> Side:
    """`flags` are a model's. Of those, a stored run takes only the share of the KV cache.

    A model is recorded for the `usual_gpu` where the policy names none.
    """
    if not is_saved(source):
        of_engine = engines_settings(source)
        if of_engine and CONFIG_MARK in read_json_object(of_engine["build_config"]):
            raise InputError(f"{source} is a dry run's config, and not its networks. Name its folder.")
        flags = {**of_engine, **flags}
        return _ran(Job(read_request(source, flags, policy.gpu or usual_gpu), policy, visit=keep_network), label)
    is_folder = os.path.isdir(source)
    networks = read_networks(source) if is_folder else [read_any(source)]
    given = flags_for_saved(flags, (KV_FRACTION,), source)
    side = _ran(Job.on_saved(map(Built, networks), given, policy=policy, visit=keep_network), label)
    return dataclasses.replace(side, is_one_file=not is_folder)


def side_of(job: Job, result: CheckResult, label: str) -> Side:
    """The job's `visit` has kept the networks."""
    request, backend = job.request, backend_of(job.request)
    deployment = request.resolve(result.ranks[0].review.deployment) if result.ranks else backend.requested(request)
    if deployment and job.policy.gpu:
        deployment = deployment.on(job.policy.gpu)
    return Side(
        label=label,
        request=request,
        release=result.release,
        deployment=deployment if deployment and backend.settings(deployment) else None,
        verdict=result.verdict,
        networks={report.rank: report.visited for report in result.ranks},
        notes=tuple(dict.fromkeys([*request.notes, *(note for report in result.ranks for note in report.notes)])),
    )


def on_the_same_ranks(old: Side, new: Side, policies: Sequence[Policy]) -> tuple[Side, Side]:
    """A file is held against the same rank of the other side, and a baseline may keep only some ranks."""
    if not (old.networks and new.networks) or (old.is_one_file and new.is_one_file):
        return old, new
    if new.is_one_file:
        return _narrowed(old, new, policies[0]), new
    is_a_sample = old.networks.keys() < new.networks.keys() and old.first.world_size == new.first.world_size
    return old, _narrowed(new, old, policies[1]) if old.is_one_file or is_a_sample else new


def engines_settings(source: Any) -> dict[str, str]:
    """A built engine's config.json holds its build's settings beside its model. This is the flag that reads them."""
    if not isinstance(source, str | os.PathLike):
        return {}
    file = os.path.join(source, CONFIG) if os.path.isdir(source) else os.fspath(source)
    return {"build_config": file} if os.path.isfile(file) and "build_config" in read_json_object(file) else {}


def _narrowed(side: Side, other: Side, policy: Policy) -> Side:
    """The side judged again on the other's ranks alone, since its findings and figures depend on which there are."""
    if lacking := other.networks.keys() - side.networks.keys():
        raise InputError(f"{side.label} holds no rank{min(lacking)}.json to compare with. Name a file in it.")
    kept = [Built(side.networks[rank], side.notes) for rank in other.networks]
    return _ran(Job(side.request, policy, at_hand=kept, visit=keep_network), side.label)


def _ran(job: Job, label: str) -> Side:
    return side_of(job, run(lambda: job), label)
