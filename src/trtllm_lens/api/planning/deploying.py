"""One deployment of a plan: choosing its limits, building the line that would start it, and judging that."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from trtllm_lens.analysis.fit import scaled_memory
from trtllm_lens.analysis.timing.serving import Server, users_in_cache
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.analysis.verdict import Policy, conclude
from trtllm_lens.api.planning.question import Question
from trtllm_lens.api.planning.results import Candidate, Dropped
from trtllm_lens.api.run import Job, run
from trtllm_lens.backends.base import Choice, Planned
from trtllm_lens.backends.choice import choose_backend
from trtllm_lens.backends.tensorrt.config.conversion import NO_QUANTIZATION
from trtllm_lens.builder.workers import failure_findings
from trtllm_lens.errors import BuildError, InputError, LensError, Unsupported
from trtllm_lens.results import Finding, Memory, Review, Verdict
from trtllm_lens.spec.deployment import Change, Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.parallelism import Parallelism

SHORTAGES = ("does-not-fit", "kv-cache-short")
_USUAL_TOKENS = 8192


@dataclass(frozen=True)
class Deployed:
    """A deployment that passes its check. Its memory holds `room` users at once."""

    candidate: Candidate
    line: Planned
    server: Server
    memory: Sequence[Memory]
    room: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Stages:
    """The little that is kept of a network: its first rank in each pipeline stage."""

    line: Planned
    prompt_len: int
    reviews: list[Review]
    timers: list[StepTimer]
    unloadable: list[Finding]  # Why the checkpoint does not load, or may not.

    @property
    def deployment(self) -> Deployment:
        return self.reviews[0].deployment


class Deployer:
    """It builds each distinct network once. `fixed` are the settings that the user's flags and files have chosen.

    `title` and `frontend` are those of the first network, and `notes` what was said of any.
    """

    def __init__(self, question: Question, source: Any, flags: Mapping[str, Any], policy: Policy) -> None:
        self.question, self.source, self.flags = question, source, flags
        self.policy, self.backend = replace(policy, builds_trials=False), choose_backend(source, flags)
        self.notes: dict[str, None] = {}
        self.title = self.frontend = ""
        self._built: dict[tuple[Any, ...], _Stages | LensError] = {}
        gpu, algo = question.gpus[0], next(filter(None, question.quant_algos), None)
        self.fixed = self.backend.fixed_settings(source, flags, gpu)
        if (longest := self.fixed.get("max_seq_len", math.inf)) < question.length:
            raise InputError(
                f"max_seq_len is {longest:,}, under the {question.length:,} tokens of a request. Raise or remove it."
            )
        # The first request tells the model's sizes, and its front end serves all.
        self._drafts = 0
        self._first = self.backend.planned(source, flags, self._choice(Parallelism(), algo, "", 1), gpu).request
        asked = self.backend.requested(self._first)
        self.has_experts = bool(asked and asked.model.experts)
        self._drafts = asked.limits.max_draft_len if asked else 0

    @property
    def refusal(self) -> Unsupported | None:
        """Why nothing could be built here, if that is so."""
        refusals = [error for error in self._built.values() if isinstance(error, Unsupported)]
        return refusals[0] if refusals and len(refusals) == len(self._built) else None

    def deploy(self, layout: Parallelism, algo: str | None, gpu: Gpu, role: str = "") -> Deployed | Dropped:
        """The batch holds all the users, unless the user has set it or the memory holds fewer."""
        question = self.question
        wanted = math.ceil(max(question.concurrencies) / layout.batches / layout.pp_size)
        if role == "prefill":
            wanted = min(wanted, math.ceil(_USUAL_TOKENS / question.input_len) + 1)
        batch = self.fixed.get("max_batch_size", wanted)
        while True:
            stages = self._stages(self._choice(layout, algo, role, batch), gpu)
            if isinstance(stages, LensError):
                reason = failure_findings(stages)[0].message if isinstance(stages, BuildError) else str(stages)
                candidate = Candidate.of(gpu, layout, None if algo == NO_QUANTIZATION else algo)
                return Dropped(**dataclasses.asdict(candidate), code=stages.code, reason=reason)
            verdict = conclude(stages.reviews, (), replace(self.policy, gpu=gpu), stages.line.request)
            self._check_length(stages.deployment, verdict)
            deployment = stages.line.request.resolve(stages.deployment)
            held = users_in_cache(verdict.memory, deployment, gpu, question.length)
            if "max_batch_size" in self.fixed or batch == (smaller := self._batch_held(batch, deployment, verdict)):
                return self._judged(
                    stages, verdict, gpu, held, is_capped=batch < wanted or "max_batch_size" in self.fixed
                )
            batch = smaller

    def can_pair(self, prefill: Deployed, decode: Deployed) -> bool:
        workers = (self.backend.requested(worker.line.request) for worker in (prefill, decode))
        return not any(found.severity == "error" for found in self.policy.applied(self.backend.check_pair(*workers)))

    def _batch_held(self, batch: int, deployment: Deployment, verdict: Verdict) -> int:
        """The largest batch, up to this one, whose requests the memory should hold."""
        assert verdict.fit is not None
        has_state = any(rank.state_bytes for rank in verdict.memory)
        for size in (batch >> halvings for halvings in range(batch.bit_length() if has_state else 1)):
            limits = replace(deployment.limits, max_batch_size=size)
            memory = scaled_memory(verdict.memory, deployment, dataclasses.replace(deployment, limits=limits))
            held = users_in_cache(memory, deployment, verdict.fit.gpu, self.question.length)
            if held is None or (held := held // deployment.parallelism.batches) >= size:
                return size
            if held and not has_state:  # A recurrent state is reserved for the batch, so a smaller one frees memory.
                return held
        return batch

    def _judged(
        self, stages: _Stages, verdict: Verdict, gpu: Gpu, held: int | None, is_capped: bool
    ) -> Deployed | Dropped:
        deployment, server = stages.deployment, Server(stages.timers, gpu, held)
        candidate = Candidate.of(gpu, deployment.parallelism, deployment.quantization.algo or None)
        # Room for no sequence at all is no error to `check`, since the server would shorten its limit.
        shortages = [x for x in verdict.findings if held == 0 and x.code in SHORTAGES]
        faults = stages.unloadable or verdict.errors or shortages
        tokens = deployment.limits.max_num_tokens
        if faults:
            code, reason = faults[0].code, faults[0].message
        elif held == 0:
            code, reason = "does-not-fit", f"{gpu.name} has no room for one sequence."
        elif 0 < tokens < stages.prompt_len and not deployment.stepping.chunks_prompts:
            code, reason = "prompt-limit", f"With no chunked prefill, max_num_tokens {tokens} refuses every prompt."
        else:
            is_capped = is_capped or held is None or any(rank.state_bytes for rank in verdict.memory)
            room = int(server.capacity if is_capped else held or 0)
            warnings = tuple(f"{x.message} [{x.code}]" for x in verdict.findings if x.severity == "warning")
            return Deployed(candidate, stages.line, server, verdict.memory, room, warnings)
        return Dropped(**dataclasses.asdict(candidate), code=code, reason=reason)

    def _choice(self, layout: Parallelism, algo: str | None, role: str, batch: int) -> Choice:
        """A step has room for a whole prompt beside a full batch. A decode worker's needs no room for prompts."""
        question, per_request = self.question, (self.flags.get("max_beam_width") or 1) * (1 + self._drafts)
        if tokens := self.fixed.get("max_num_tokens"):
            batch = min(batch, max(tokens // per_request, 1))
        prompt_len = 0 if role == "decode" else question.input_len
        tokens = max(_USUAL_TOKENS, batch * per_request + prompt_len)
        limits = Change(max_batch_size=batch, max_seq_len=question.length, max_num_tokens=tokens)
        return Choice(layout, limits, algo, role, prompt_len, question.options_dir)

    def _stages(self, choice: Choice, gpu: Gpu) -> _Stages | LensError:
        key = choice, (gpu.sm, gpu.nvlink_domain) if self.backend.follows_gpu else None
        if key not in self._built:
            try:
                self._built[key] = self._build(choice, gpu)
            except (BuildError, Unsupported) as error:
                self._built[key] = error
        return self._built[key]

    def _build(self, choice: Choice, gpu: Gpu) -> _Stages:
        line = self.backend.planned(self.source, self.flags, choice, gpu)
        line = line._replace(request=dataclasses.replace(line.request, frontend=self._first.frontend))
        job = Job(line.request, self.policy, by_stage=True, visit=lambda network, _: StepTimer(network), raises=True)
        result = run(lambda: job)
        for report in result.ranks:
            self._note(report.notes)
        reviews = [report.review for report in result.ranks]
        model = reviews[0].deployment.model
        self.title = self.title or f"{model.architecture}, {model.blocks} blocks"
        self.frontend = self.frontend or result.source
        unloadable = [found for found in result.verdict.findings if _keeps_from_loading(found)]
        return _Stages(line, choice.prompt_len, reviews, [report.visited for report in result.ranks], unloadable)

    def _note(self, notes: Sequence[Note]) -> None:
        """Of the settings that the user gave, and of the model. The search answers for its own."""
        given = {"model_config", *(name for name, value in self.flags.items() if value is not None)}
        self.notes |= dict.fromkeys(
            note.message
            for note in notes
            if note.setting == "frontend" or (note.is_warning and note.setting.partition(".")[0] in given)
        )

    def _check_length(self, deployment: Deployment, verdict: Verdict) -> None:
        """One back end lowers a max_seq_len that is over the model's, and the other only warns of it."""
        length, longest = self.question.length, deployment.limits.max_seq_len
        too_long = [finding.message for finding in verdict.findings if finding.code == "sequence-too-long"]
        if longest < length or (too_long and "max_seq_len" not in self.fixed):
            limit = f"The model takes at most {longest:,}." if longest < length else too_long[0]
            raise InputError(f"--input_len and --output_len come to {length:,} tokens. {limit} Lower them.")


def _keeps_from_loading(finding: Finding) -> bool:
    """A format that earlier releases refused is not recommended either, where this one is not known to take it."""
    is_of_loading = finding.code.startswith("checkpoint-") or finding.code == "upstream-refuses"
    return is_of_loading and (finding.severity == "error" or finding.code == "checkpoint-format")
