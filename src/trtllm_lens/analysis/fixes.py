"""Fixes that were tried: each candidate goes through all the rules, and is built where a front end can build it."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.fit import TrialBuild, check_fit, measure_fit, no_trial, scaled_memory, smallest_parallelism
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.printable import either
from trtllm_lens.results import PARALLELISM_CODES, STAGE_CODES, SYMPTOM_CODES, Finding, Review
from trtllm_lens.spec.deployment import Change, Deployment
from trtllm_lens.spec.gpus import Gpu

# Their own advice names no setting, so it stands where no change works.
_GPU_CODES = ("gpu-lacks-kernel", "fmha-fallback", "does-not-fit", "kv-cache-short", "batch-exceeds-cache")
_MOST_COMBINED = 12
_MOST_JOINT = 24
_MOST_SLOW_TRIALS = 4


class _Grade(IntEnum):
    """How well a change does, best first."""

    CLEAN = auto()
    WITH_NEW_WARNING = auto()
    OTHER_FAULTS_STAY = auto()
    FAILS = auto()


class _Outcome(Struct, frozen=True):
    """The errors and warnings that a change leaves. `reviews` is empty where it was not built."""

    findings: Sequence[Finding]
    reviews: Sequence[Review] = ()


def with_fixes(
    findings: Sequence[Finding], deployment: Deployment, reviews: Sequence[Review], gpu: Gpu | None, trial: TrialBuild
) -> list[Finding]:
    """The findings, each with the changes that clear it. With a `gpu`, a change has to run there, and to fit."""
    search = _Search(deployment, _Outcome(findings, reviews), gpu, trial)
    fixed = [replace(finding, fix=search.fix(finding), changes=()) for finding in findings]
    errors = [found for found in findings if found.severity == "error" and found.code not in SYMPTOM_CODES]
    advice = {mended.fix for found, mended in zip(findings, fixed, strict=True) if found in errors}
    if len(advice) > 1 and (joint := search.joint_fix(errors)):
        pairs = zip(findings, fixed, strict=True)
        fixed = [replace(mended, fix=joint) if found in errors else mended for found, mended in pairs]
    cause = search.likely_cause(fixed)
    return [replace(found, fix=found.fix or cause) if found.code in SYMPTOM_CODES else found for found in fixed]


def _kind(finding: Finding) -> str:
    """What stays the same in a fault when settings change. One code serves for all the kernels that a GPU lacks."""
    return finding.message if finding.code == "gpu-lacks-kernel" else finding.code


class _Search:
    def __init__(self, deployment: Deployment, present: _Outcome, gpu: Gpu | None, trial: TrialBuild) -> None:
        self.deployment, self.present, self.gpu, self.trial = deployment, present, gpu, trial
        self.backend = backend_of(deployment)
        self._known = {(_kind(finding), finding.severity) for finding in present.findings}
        self._foreseen: dict[Change, _Outcome] = {}
        self._tried: dict[Change, _Outcome] = {}
        self._cured: set[str] = set()
        # Where trials are slow, a change that brings a warning is good enough to end the search.
        self._enough = _Grade.CLEAN if self.backend.is_quick else _Grade.WITH_NEW_WARNING

    def fix(self, finding: Finding) -> str:
        options = self._candidates(finding, self.deployment, self.present)
        if not options:
            return finding.fix
        grades = self._grades(options, finding)
        if finding.severity != "error" and "--" in finding.fix and _Grade.FAILS not in grades.values():
            return finding.fix  # The rule's own words, which name these changes.
        best = min(grades.values())
        working = [change for change, grade in grades.items() if grade is best]
        further = self._further(finding, options)
        while best > self._enough and (change := next(further, None)):
            if (grade := self._grade(change, finding)) < best:
                best, working = grade, [change]
        if best is _Grade.FAILS:
            return finding.fix if finding.code in _GPU_CODES else self._dead_end(finding, options)
        offer = self.backend.offer(self.deployment, working)
        if best is _Grade.OTHER_FAULTS_STAY:
            return f"{offer} would clear this fault, though not the others."
        self._cured.add(finding.code)
        others = self._on_as_many(finding, working) + self._or_later(finding, working)
        return f"{offer} {self._promise(working, finding)}{others}"

    def _or_later(self, finding: Finding, working: Sequence[Change]) -> str:
        """A later release that passes the rules, where other settings are the first choice."""
        for change in finding.changes:
            if "release" in change and change not in working:
                with suppress(InputError):  # That release refuses one of the options.
                    if not any(found.is_fault for found in self.backend.foresee(self.deployment.changed(change))):
                        return f" {self.backend.offer(self.deployment, [change])} clears it too."
        return ""

    def joint_fix(self, errors: Sequence[Finding]) -> str:
        """One change that leaves no fault. Each step clears one more, and goes on from there."""
        first = errors[0]
        waiting, seen = deque(self._candidates(first, self.deployment, self.present)), set[Change]()
        while waiting and len(seen) < _MOST_JOINT:
            if (change := waiting.popleft()) in seen:
                continue
            seen.add(change)
            outcome = self._outcome(change, first)
            faults = [found for found in outcome.findings if found.is_fault]
            if not faults:
                self._cured.update(error.code for error in errors)
                offer = self.backend.offer(self.deployment, [change])
                them = "both" if len(errors) == 2 else f"all {len(errors)}"
                return f"For {them} errors together, {offer} {self._promise([change], first)}"
            if not self._stays(first, faults) and all(found.code != "model-config" for found in faults):
                changed = self.deployment.changed(change)
                steps = (self._candidates(fault, changed, outcome) for fault in faults)
                waiting.extendleft(change.then(step) for step in reversed(next(filter(None, steps), [])))
        return ""

    def _promise(self, working: Sequence[Change], finding: Finding) -> str:
        """Only a change that TensorRT-LLM's own code has built is said to work."""
        outcomes = [self._outcome(change, finding) for change in working]
        if all(outcome.reviews and outcome.reviews[0].ran_release_code for outcome in outcomes):
            return "would work."
        if self.gpu and not self.present.reviews and not all(outcome.reviews for outcome in outcomes):
            return "would pass these checks. Whether it fits was not tried."
        return "would pass these checks."

    def likely_cause(self, findings: Sequence[Finding]) -> str:
        """The fix of a symptom. What a GPU lacks cannot stop a front end whose networks do not depend on it."""
        unrelated = SYMPTOM_CODES if self.backend.follows_gpu else (*SYMPTOM_CODES, *_GPU_CODES)
        causes = [found for found in findings if found.severity == "error" and found.code not in unrelated]
        if cured := next((found for found in causes if found.code in self._cured), None):
            return f"It probably follows from {cured.code}. {cured.fix}"
        return f"It probably follows from {causes[0].code}." if causes else ""

    def _candidates(self, finding: Finding, deployment: Deployment, outcome: _Outcome) -> list[Change]:
        gpu, memory = self.gpu, [review.memory for review in outcome.reviews]

        def should_fit(changed: Deployment) -> bool:
            assert gpu
            fit = measure_fit(scaled_memory(memory, deployment, changed), changed, gpu)
            step = min(changed.limits.max_seq_len, changed.limits.max_num_tokens)
            return fit.fits and (fit.sequences is None or fit.longest_held >= step)

        faults = {found.code for found in outcome.findings if found.is_fault}
        return self.backend.candidates(deployment, finding, faults, should_fit if gpu and memory else None)

    def _grades(self, options: Sequence[Change], finding: Finding) -> dict[Change, _Grade]:
        grades = {}
        for change in options:
            grades[change] = self._grade(change, finding)
            if not self.backend.is_quick and grades[change] <= self._enough:
                break
        return grades

    def _dead_end(self, finding: Finding, options: Sequence[Change]) -> str:
        tried = either(dict.fromkeys(name for change in options for name in change))
        left = {change: self._outcome(change, finding).findings for change in options}
        faults = [
            (change, found)
            for change in options
            if not self._stays(finding, left[change])
            for found in left[change]
            if self._is_new_fault(found)
        ]
        if faults and all(found.code == "upstream-refuses" for _, found in faults):
            offer = self.backend.offer(self.deployment, [faults[0][0]])
            return f"{offer} would pass these checks, but TensorRT-LLM then stops: {faults[0][1].message}"
        if faults:
            codes = dict.fromkeys(found.code for _, found in faults)
            return f"No other {tried} clears it without a fault of another kind: {either(codes)}."
        return f"No other {tried} clears it. Change the model or its quantization."

    def _further(self, finding: Finding, options: Sequence[Change]) -> Iterator[Change]:
        """Changes of several settings, for where none of one is enough."""
        if finding.code in PARALLELISM_CODES | STAGE_CODES:
            yield from self.backend.other_layouts(self.deployment)
        yield from itertools.islice(self._combined(finding, options), _MOST_COMBINED)

    def _combined(self, finding: Finding, options: Sequence[Change]) -> Iterator[Change]:
        """A change that runs into another fault goes on with what may clear that one."""
        waiting, seen = deque(options), set(options)
        while waiting:
            outcome = self._outcome(begun := waiting.popleft(), finding)
            if any(found.message == finding.message for found in outcome.findings):
                continue
            obstacles = (found for found in outcome.findings if found.code == finding.code or self._is_new_fault(found))
            obstacle = next(obstacles, None)
            if obstacle is None or obstacle.code in PARALLELISM_CODES or obstacle.code == "model-config":
                continue
            for more in self._candidates(obstacle, self.deployment.changed(begun), outcome):
                undoes = any(name in begun and isinstance(value, bool) for name, value in more.items())
                if not undoes and (change := begun.then(more)) not in seen:
                    seen.add(change)
                    waiting.append(change)
                    yield change

    def _on_as_many(self, finding: Finding, working: Sequence[Change]) -> str:
        """Whoever asked for eight ranks may need the memory of eight GPUs."""
        present = self.deployment.parallelism
        offered = [change["tp_size"] for change in working if "tp_size" in change and "pp_size" not in change]
        for change in self.backend.other_layouts(self.deployment):
            is_fewer = 1 < change["tp_size"] < present.tp_size and change["tp_size"] in offered
            if is_fewer and self._grade(change, finding) is _Grade.CLEAN:
                offer = self.backend.offer(self.deployment, [change])
                return f" So would {offer}, on the same {present.tp_size * present.pp_size} GPUs."
        return ""

    def _grade(self, change: Change, finding: Finding) -> _Grade:
        left = self._outcome(change, finding).findings
        if self._stays(finding, left) or any(map(self._is_new_fault, left)):
            return _Grade.FAILS
        if any(found.is_fault for found in left):
            return _Grade.OTHER_FAULTS_STAY
        return _Grade.WITH_NEW_WARNING if any(map(self._is_new, left)) else _Grade.CLEAN

    @staticmethod
    def _stays(finding: Finding, left: Iterable[Finding]) -> bool:
        alike = PARALLELISM_CODES if finding.code in PARALLELISM_CODES else {_kind(finding)}
        return any(_kind(found) in alike for found in left)

    def _is_new(self, finding: Finding) -> bool:
        return self._known.isdisjoint({(_kind(finding), finding.severity), (_kind(finding), "error")})

    def _is_new_fault(self, finding: Finding) -> bool:
        return finding.is_fault and self._is_new(finding)

    def _outcome(self, change: Change, finding: Finding) -> _Outcome:
        """A change that the rules already rule out is not built."""
        try:
            changed = self.deployment.changed(change)
        except InputError as error:  # A size is out of range.
            return _Outcome([Finding("model-config", "error", "", str(error))])
        if change not in self._foreseen:
            self._foreseen[change] = _Outcome(_without_notes(self.backend.foresee(changed)))
        foreseen = self._foreseen[change]
        faults = [found for found in foreseen.findings if found.is_fault]
        if (
            self._stays(finding, faults)
            or any(map(self._is_new_fault, faults))
            or (faults and not self.backend.is_quick)
        ):
            return foreseen
        if change not in self._tried:
            self._tried[change] = self._try(changed, foreseen.findings)
        return self._tried[change]

    def _try(self, changed: Deployment, foreseen: Sequence[Finding]) -> _Outcome:
        findings: list[Finding] = []
        reviews: Sequence[Review] = ()
        try:
            if self.backend.is_quick or len(self._tried) < _MOST_SLOW_TRIALS:
                reviews = self.trial(changed, self.gpu is not None) or ()  # Only the whole model tells whether it fits.
        except BuildError as error:
            findings.append(Finding(error.code, "error", "", error.problem))
        findings += [found for review in reviews for found in review.findings] if reviews else foreseen
        if self.gpu:
            findings += self._on_gpu(changed, reviews, self.gpu)
        return _Outcome(_without_notes(findings), reviews)

    def _on_gpu(self, changed: Deployment, reviews: Sequence[Review], gpu: Gpu) -> Iterator[Finding]:
        """With no reviews, the present memory is scaled."""
        yield from self.backend.check_gpu(changed, reviews, gpu)
        memory = [review.memory_on(gpu) for review in reviews or self.present.reviews]
        if not memory:
            return
        if not reviews:
            memory = scaled_memory(memory, self.deployment, changed)
        fit = measure_fit(memory, changed, gpu)
        if reviews and not fit.serves:
            fit = replace(fit, smallest=smallest_parallelism(memory, changed, gpu, no_trial))
        yield from check_fit(fit, memory, changed)


def _without_notes(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "note"]
