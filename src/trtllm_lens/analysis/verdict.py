"""The ranks' reviews as one answer."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.fit import TrialBuild, check_fit, measure_fit, no_trial, smallest_parallelism
from trtllm_lens.analysis.fixes import with_fixes
from trtllm_lens.analysis.load import under_load
from trtllm_lens.analysis.ranks import check_ranks
from trtllm_lens.analysis.trials import trial_reviews
from trtllm_lens.backends.base import Request
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.results import SEVERITIES, SYMPTOM_CODES, Finding, Review, Verdict
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import GPUS, USUAL_GPUS, Gpu
from trtllm_lens.terminal import number_ranges

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage


class Policy(Struct, frozen=True):
    """The GPU to hold the build against, whether warnings are errors, and the codes to drop.

    `usage` is the workload to time. Without `builds_trials`, a fix goes only through the rules.
    """

    gpu: Gpu | None = None
    strict: bool = False
    ignore: frozenset[str] = frozenset()
    usage: Usage | None = None
    builds_trials: bool = True

    def applied(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """The findings that count, gravest first."""
        kept = [finding for finding in findings if finding.code not in self.ignore]
        kept.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        return tuple(
            replace(finding, severity="error") if self.strict and finding.severity == "warning" else finding
            for finding in kept
        )


DEFAULT_POLICY = Policy()


def conclude(
    reviews: Sequence[Review],
    more: Iterable[Finding] = (),
    policy: Policy = DEFAULT_POLICY,
    request: Request | None = None,
) -> Verdict:
    """`reviews` are in rank order, and `more` are findings from outside the networks. Fixes are tried on `request`."""
    recorded, gpu, trial = reviews[0].deployment, policy.gpu, _trial(request, policy)
    backend, deployment = backend_of(recorded), _resolved(recorded, request, policy)
    memory, fit = [review.memory_on(gpu) for review in reviews], None
    findings = [*_across(reviews), *check_ranks(reviews), *backend.check_together(reviews)]
    not_checked = [*dict.fromkeys(text for review in reviews for text in review.not_checked), *_absent(reviews)]
    if gpu and recorded.gpu not in (None, gpu) and not recorded.unread:
        findings = _on_another_gpu(findings, backend.check(recorded), backend.check(deployment))
    if gpu and recorded.gpu and gpu.sm != recorded.gpu.sm:
        not_checked.append(f"What runs on SM {gpu.sm}: the networks were recorded for {recorded.gpu.name}.")
    if gpu:
        smallest = smallest_parallelism(memory, deployment, gpu, trial)
        fit = replace(measure_fit(memory, deployment, gpu), smallest=smallest)
        findings += [*backend.check_gpu(deployment, reviews, gpu), *check_fit(fit, memory, deployment)]
    if policy.usage:
        findings = list(under_load(findings, deployment, memory, policy.usage))
    if not deployment.unread:
        findings = with_fixes(findings, deployment, reviews, gpu, trial)
    return Verdict(
        findings=policy.applied([*findings, *more]),
        memory=tuple(memory),
        not_checked=tuple(not_checked),
        fit=fit,
        least_sm=backend.least_sm(deployment, reviews),
        serving_gpus=tuple(name for name in USUAL_GPUS if _would_serve(deployment, reviews, GPUS[name])),
    )


def conclude_unbuilt(failures: Sequence[Finding], request: Request, policy: Policy = DEFAULT_POLICY) -> Verdict:
    """For a request that has no network. What stopped the front end is an error, whatever the policy ignores."""
    backend, findings = backend_of(request), list(failures)
    if requested := backend.requested(request):
        deployment, gpu = _resolved(requested, request, policy), policy.gpu
        foreseen = backend.foresee(deployment)
        changes = {finding.code: finding.changes for finding in foreseen}
        if backend.rules_explain_refusals:
            failures = [failure for failure in failures if failure.code not in changes]
        met = {failure.code for failure in failures}
        findings = [replace(failure, changes=changes.get(failure.code, ())) for failure in failures]
        findings += [finding for finding in foreseen if finding.code not in met]
        findings += backend.check_gpu(deployment, (), gpu) if gpu else ()
        findings = with_fixes(findings, deployment, (), gpu, _trial(request, policy))
    findings += map(Finding.of, request.notes)
    kept = [*findings[: len(failures)], *policy.applied(findings[len(failures) :])]
    kept.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.code in SYMPTOM_CODES))
    reason = "Memory, tensor volumes and the agreement of the ranks: no network could be built."
    return Verdict(tuple(kept), not_checked=(reason,))


def _resolved(deployment: Deployment, request: Request | None, policy: Policy) -> Deployment:
    deployment = request.resolve(deployment) if request else deployment
    return deployment.on(policy.gpu) if policy.gpu else deployment


def _trial(request: Request | None, policy: Policy) -> TrialBuild:
    return functools.partial(trial_reviews, request) if request and policy.builds_trials else no_trial


def _on_another_gpu(findings: Sequence[Finding], then: Sequence[Finding], now: Sequence[Finding]) -> list[Finding]:
    """`then` is what the rules find on the GPU that the networks were recorded for, and `now` on the named one."""
    gone = {finding.message for finding in then if finding not in now}
    return [*(found for found in findings if found.message not in gone), *(found for found in now if found not in then)]


def _would_serve(deployment: Deployment, reviews: Sequence[Review], gpu: Gpu) -> bool:
    memory = [review.memory_on(gpu) for review in reviews]
    return measure_fit(memory, deployment, gpu).serves and backend_of(deployment).has_kernels(deployment, reviews, gpu)


def _across(reviews: Sequence[Review]) -> list[Finding]:
    """The same fault on several ranks is one finding."""
    merged: dict[tuple[str, str], Finding] = {}
    for review in reviews:
        for finding in review.findings:
            first = merged.setdefault((finding.code, finding.message), finding)
            if first is not finding:
                merged[finding.code, finding.message] = replace(first, ranks=first.ranks + finding.ranks)
    return list(merged.values())


def _absent(reviews: Sequence[Review]) -> list[str]:
    present, world_size = {review.memory.rank for review in reviews}, reviews[0].world_size
    if len(present) >= world_size:
        return []
    return [f"The agreement of all {world_size} ranks: only rank {number_ranges(present)} was given."]
