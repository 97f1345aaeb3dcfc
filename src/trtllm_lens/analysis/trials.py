"""Building a changed deployment on the front end that built the network, to see what the change would bring."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trtllm_lens.analysis.fusions.report import Trial
from trtllm_lens.analysis.fusions.survey import Fusion, survey
from trtllm_lens.analysis.review import review
from trtllm_lens.backends.base import Prepared, Request
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.errors import BuildError, InputError, LensError
from trtllm_lens.graph.network import Network
from trtllm_lens.results import Review
from trtllm_lens.spec.deployment import Deployment

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage

_BLOCKS_FOR_A_FIX = 2
_BLOCKS_FOR_A_FUSION = 4


def trial_reviews(request: Request, deployment: Deployment, whole: bool) -> list[Review] | None:
    """The reviews of a deployment's first and last rank, or None where they cannot be built here."""

    def reviews(deployment: Deployment) -> list[Review]:
        prepared = _prepared(request, deployment)
        ranks = [0, prepared.world_size - 1] if prepared.stages > 1 else [0]
        return [review(built.network) for built in prepared.build(ranks)]

    if not whole and (short := deployment.shortened(_BLOCKS_FOR_A_FIX)):
        with suppress(LensError):  # Not every model survives being cut.
            return reviews(short)
    try:
        return reviews(deployment)
    except InputError:  # The front end is missing, or lacks the model or a flag.
        return None


def try_fusion(request: Request, network: Network, fusion: Fusion, usage: Usage | None = None) -> Trial:
    """Whether the fusion's change brings it about, with no new error. With a workload, what it gains."""
    deployment = backend_of(network).deployment_of(network)
    if deployment.unread or not network.build_config:
        return Trial("unverified", "the file holds no model_config and build_config to build from.")
    changed, known_errors = deployment.changed(fusion.change), dict(_errors(network))
    short = changed.shortened(_BLOCKS_FOR_A_FUSION)
    trial = _attempt(request, short, fusion, known_errors) if short else None
    if trial is None or trial.outcome != "verified":
        trial = _attempt(request, changed, fusion, known_errors)
    if usage is None or trial.outcome != "verified":
        return trial
    before = network
    if conversion := fusion.spelling.conversion:  # What another checkpoint would bring is not the fusion's doing.
        before = _network(request, deployment.changed(conversion), 0)
    return replace(trial, gain=usage.change(before, _network(request, changed, before.rank)))


def fusion_gains(request: Request, network: Network, usage: Usage | None) -> dict[str, Trial]:
    """With a workload, the trial of each fusion that a change would bring about, by its name."""
    fusions = survey(network) if usage else ()
    return {fusion.name: try_fusion(request, network, fusion, usage) for fusion in fusions if fusion.change}


def _prepared(request: Request, deployment: Deployment) -> Prepared:
    trial: Request = backend_of(request).trial(request, deployment)
    return trial.prepare()


def _network(request: Request, deployment: Deployment, rank: int) -> Network:
    prepared = _prepared(request, deployment)
    return next(prepared.build([min(rank, prepared.world_size - 1)])).network


def _attempt(request: Request, deployment: Deployment, fusion: Fusion, known_errors: Collection[str]) -> Trial:
    try:
        network = _network(request, deployment, 0)
    except (BuildError, InputError) as error:
        # An InputError is what this front end cannot do, which says nothing of TensorRT-LLM.
        return Trial("failed" if isinstance(error, BuildError) else "unverified", str(error).removeprefix("config: "))
    result = next(entry for entry in survey(network) if entry.name == fusion.name)
    if not result.count or (fusion.count and result.missed >= fusion.missed > 0):
        return Trial("failed", f"it builds, but {result.reason}.")
    new_errors = [message for code, message in _errors(network) if code not in known_errors]
    return Trial("failed", new_errors[0]) if new_errors else Trial("verified")


def _errors(network: Network) -> Iterator[tuple[str, str]]:
    """The code and the message of what would stop the engine build."""
    return ((finding.code, finding.message) for finding in review(network).findings if finding.severity == "error")
