"""A rule's findings, set against the releases: which are in doubt, and from which release an error is gone."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import ServeRelease, later_releases, perhaps
from trtllm_lens.results import Finding
from trtllm_lens.spec.deployment import Change

Rule = Callable[[Serving], Iterable[Finding]]


def sure_errors(rule: Rule, deployment: Serving) -> list[Finding]:
    """The errors that stand whichever way the doubts about the release fall."""
    errors, other = _errors(rule, deployment, deployment.release), perhaps(deployment.release)
    if errors and other != deployment.release:
        return [error for error in errors if _is_among(error, _errors(rule, deployment, other))]
    return errors


def dated(rule: Rule, deployment: Serving) -> Iterator[Finding]:
    """An error that a later release clears says so, and has that release among its changes."""
    release, findings = deployment.release, list(rule(deployment))
    possible = _errors(rule, deployment, perhaps(release))
    doubt = f"Whether that holds for {release.version} is not known"
    for finding in findings:
        if finding.severity != "error":
            yield finding
            continue
        clearing = (x for x in later_releases(release) if not _is_among(finding, _errors(rule, deployment, x)))
        later = next(clearing, None)
        if not _is_among(finding, possible):
            message = f"{finding.message} {doubt}{f': it changed by {later.version}' if later else ''}."
            yield replace(finding, severity="warning", message=message)
        elif later:
            message = f"{finding.message} That changed between {release.version} and {later.version}."
            yield replace(finding, message=message, changes=(*finding.changes, Change(release=later.version)))
        else:
            yield finding
    for error in possible:
        if not _is_among(error, findings):
            yield replace(error, severity="warning", message=f"{error.message} {doubt}.")


def _errors(rule: Rule, deployment: Serving, release: ServeRelease) -> list[Finding]:
    return [found for found in rule(dataclasses.replace(deployment, release=release)) if found.severity == "error"]


def _is_among(finding: Finding, others: Iterable[Finding]) -> bool:
    return any((other.code, other.module) == (finding.code, finding.module) for other in others)
