"""Building each distinct network once, and judging and timing it on every GPU and for every number of users."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from trtllm_lens.analysis.timing.serving import estimate_serving
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.analysis.verdict import Policy, conclude
from trtllm_lens.api.planning.question import Question
from trtllm_lens.api.planning.results import Candidate, Dropped, Plan
from trtllm_lens.api.run import Job, run
from trtllm_lens.backends.base import Request
from trtllm_lens.backends.choice import choose_backend
from trtllm_lens.backends.tensorrt.config.conversion import NO_QUANTIZATION
from trtllm_lens.builder.workers import failure_findings
from trtllm_lens.errors import BuildError, InputError, LensError, Unsupported
from trtllm_lens.results import Review, Verdict
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.parallelism import Parallelism, layouts
from trtllm_lens.spec.quantization import FP8, NVFP4

_MOST_CANDIDATES = 400
_MOST_PLANS = 5000
_TP_SIZES = (1, 2, 4, 8)
_MORE_NODES = (2, 4)
_USUAL_TOKENS = 8192


@dataclass(frozen=True)
class _Stages:
    """The little that is kept of a network: its first rank in each pipeline stage."""

    request: Request
    command: str
    reviews: list[Review]
    timers: list[StepTimer]

    @property
    def quant_algo(self) -> str | None:
        return self.reviews[0].deployment.quantization.algo or None


class PlanSearch:
    """After `run`, `title` and `frontend` are those of the first network, and `notes` what was said of any."""

    def __init__(self, question: Question, source: Any, flags: Mapping[str, Any], policy: Policy) -> None:
        """`flags` are the user's other flags, which hold for every deployment."""
        if flags.get("max_seq_len", question.length) < question.length:
            raise InputError(f"--max_seq_len is under the {question.length:,} tokens of a request. Raise or remove it.")
        self.question, self.source, self.flags = question, source, flags
        self.policy, self.backend = replace(policy, builds_trials=False), choose_backend(source, flags)
        self.plans: list[Plan] = []
        self.dropped: list[Dropped] = []
        self.notes: dict[str, None] = {}
        self.title = self.frontend = ""
        self._built: dict[tuple[Any, ...], _Stages | LensError] = {}
        # The first request shows what the user has set, and its front end serves all.
        algo = {"quant_algo": next(filter(None, question.quant_algos), None)}
        self._first: Request = self.backend.planned(source, {**algo, **flags}, Parallelism(), question.gpus[0])[0]
        asked = self.backend.requested(self._first)
        self._given = asked.given if asked else frozenset()
        self._has_experts = bool(asked and asked.model.experts)
        if not self._has_experts and set(question.ep_sizes) - {1}:
            raise InputError("--ep_size shares out experts, and this model has none. Remove it.")

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        question = self.question
        pairs = [(algo, gpu) for algo in question.quant_algos for gpu in question.gpus]
        tried = [(layout, *pair) for pair in pairs for layout in self._layouts(across_nodes=False)]
        if not tried:
            raise InputError("No --ep_size divides a --tp_size. Each expert share takes whole ranks of one stage.")
        if len(tried) > _MOST_CANDIDATES or len(tried) * len(question.concurrencies) > _MOST_PLANS:
            size = f"{len(tried):,} deployments and {len(tried) * len(question.concurrencies):,} plans"
            raise InputError(
                f"The search has {size}, and the limits are {_MOST_CANDIDATES} and {_MOST_PLANS:,}. "
                "Shorten a list, or name --tp_size and --ep_size."
            )
        left = {pair: len(tried) // len(pairs) for pair in pairs}
        too_small = set()
        for done, (layout, algo, gpu) in enumerate(tried, 1):  # The list may grow.
            outcomes = list(self._outcomes(layout, algo, gpu))
            self.plans += [entry for entry in outcomes if isinstance(entry, Plan)]
            self.dropped += [entry for entry in outcomes if isinstance(entry, Dropped)]
            if isinstance(outcomes[0], Plan):
                left[algo, gpu] = -1
            elif outcomes[0].code in ("does-not-fit", "kv-cache-short"):
                too_small.add((algo, gpu))
            left[algo, gpu] -= 1
            if left[algo, gpu] == 0 and (algo, gpu) in too_small:
                tried += [(larger, algo, gpu) for larger in self._layouts(across_nodes=True)]
            if progress:
                progress(done, len(tried))
        refusals = [error for error in self._built.values() if isinstance(error, Unsupported)]
        if len(refusals) == len(self._built):
            raise refusals[0]

    def _layouts(self, across_nodes: bool) -> Iterator[Parallelism]:
        """Those within a node, or `across_nodes` the larger ones that are tried where none of those serves."""
        question = self.question
        tp_sizes, pp_sizes = question.tp_sizes or _TP_SIZES, question.pp_sizes or (1,)
        if across_nodes:
            if question.tp_sizes or question.pp_sizes:
                return
            tp_sizes, pp_sizes = _TP_SIZES[-1:], _MORE_NODES
        tries_attention_dp = self.backend.has_attention_dp and "enable_attention_dp" not in self._given
        found = layouts(sorted({tp * pp for tp in tp_sizes for pp in pp_sizes}), max(tp_sizes), self._has_experts)
        for layout in sorted(found, key=lambda layout: (layout.pp_size, layout.tp_size, layout.moe_ep_size)):
            is_asked = not question.ep_sizes or (layout.moe_ep_size or 1) in question.ep_sizes
            if layout.tp_size in tp_sizes and layout.pp_size in pp_sizes and is_asked:
                yield layout
                if tries_attention_dp and layout.moe_ep_size == layout.tp_size > 1 and not question.ep_sizes:
                    yield replace(layout, enable_attention_dp=True)

    def _batch(self, layout: Parallelism) -> int:
        """The most requests of one rank."""
        return int(self.flags.get("max_batch_size") or -(-max(self.question.concurrencies) // layout.batches))

    def _request(self, layout: Parallelism, algo: str | None, gpu: Gpu) -> tuple[Request, str]:
        """The limits that the search sets stand under the flags that the user gave."""
        batch = self._batch(layout)
        # ModelOpt gives its FP8 and NVFP4 checkpoints an FP8 cache, unless it is told otherwise.
        has_fp8_cache = algo in (FP8, NVFP4) and "kv_cache_config.dtype" not in self._given
        chosen = {
            "max_batch_size": batch,
            "max_seq_len": self.question.length,
            "max_num_tokens": max(_USUAL_TOKENS, self.question.input_len + batch),  # A whole prompt beside the others.
            "quant_algo": algo,
            "kv_cache_quant_algo": FP8 if has_fp8_cache else None,
        }
        request, command = self.backend.planned(self.source, chosen | dict(self.flags), layout, gpu)
        return dataclasses.replace(request, frontend=self._first.frontend), command

    def _outcomes(self, layout: Parallelism, algo: str | None, gpu: Gpu) -> Iterator[Plan | Dropped]:
        key = layout, algo, gpu.sm if self.backend.follows_gpu else None
        if key not in self._built:
            try:
                self._built[key] = self._build(layout, algo, gpu)
            except (BuildError, Unsupported) as error:
                self._built[key] = error
        stages = self._built[key]
        used = stages.quant_algo if isinstance(stages, _Stages) else None if algo == NO_QUANTIZATION else algo
        fields = dataclasses.asdict(Candidate.of(gpu, layout, used))
        if isinstance(stages, LensError):
            reason = failure_findings(stages)[0].message if isinstance(stages, BuildError) else str(stages)
            yield Dropped(**fields, code=stages.code, reason=reason)
            return
        verdict = conclude(stages.reviews, (), replace(self.policy, gpu=gpu), stages.request)
        self._check_length(stages.reviews[0].deployment, verdict)
        # Room for no sequence at all is only a warning to `check`, since the server would shorten its limit.
        room = self._room(verdict, layout)
        if faults := verdict.errors or [
            x for x in verdict.findings if not room and x.code in ("does-not-fit", "kv-cache-short")
        ]:
            yield Dropped(**fields, code=faults[0].code, reason=faults[0].message)
        elif not room:
            yield Dropped(**fields, code="does-not-fit", reason=f"{gpu.name} has no room for one sequence.")
        else:
            for users in self.question.concurrencies:
                yield self._plan(fields, stages, gpu, users, room)

    def _build(self, layout: Parallelism, algo: str | None, gpu: Gpu) -> _Stages:
        request, command = self._request(layout, algo, gpu)
        job = Job(request, self.policy, by_stage=True, visit=lambda network, _: StepTimer(network), raises=True)
        result = run(lambda: job)
        for report in result.ranks:
            self._note(report.notes)
        reviews = [report.review for report in result.ranks]
        model = reviews[0].deployment.model
        self.title = self.title or f"{model.architecture}, {model.blocks} blocks"
        self.frontend = self.frontend or result.source
        return _Stages(request, command, reviews, [report.visited for report in result.ranks])

    def _note(self, notes: Sequence[Note]) -> None:
        """Of the settings that the user gave, and of the model. The search answers for its own."""
        self.notes |= dict.fromkeys(
            note.message
            for note in notes
            if note.setting == "frontend" or (note.is_warning and note.setting in (*self.flags, "model_config"))
        )

    def _check_length(self, deployment: Deployment, verdict: Verdict) -> None:
        """One back end lowers a max_seq_len that is over the model's, and the other only warns of it."""
        length, longest = self.question.length, deployment.limits.max_seq_len
        too_long = [finding.message for finding in verdict.findings if finding.code == "sequence-too-long"]
        if longest < length or (too_long and "max_seq_len" not in self.flags):
            limit = f"The model takes at most {longest:,}." if longest < length else too_long[0]
            raise InputError(f"--input_len and --output_len come to {length:,} tokens. {limit} Lower them.")

    def _room(self, verdict: Verdict, layout: Parallelism) -> int:
        """How many users fit at once."""
        fit, batches = verdict.fit, layout.batches
        if fit is None or not fit.fits:
            return 0
        batch = self._batch(layout)
        # A recurrent state is reserved for the batch, so the memory that is left does not show room for more.
        is_capped = "max_batch_size" in self.flags or any(rank.state_bytes for rank in verdict.memory)
        if fit.sequences is None:
            return batch * batches
        return (min(fit.sequences, batch) if is_capped else fit.sequences) * batches

    def _plan(self, fields: dict[str, Any], stages: _Stages, gpu: Gpu, users: int, room: int) -> Plan:
        question, gpus = self.question, fields["tp_size"] * fields["pp_size"]
        time = estimate_serving(stages.timers, gpu, question.input_len, question.output_len, users, fit=room)
        price = question.prices.get(gpu.name)
        return Plan(
            **fields,
            concurrency=users,
            max_concurrency=room,
            ttft_ms=round(time.ttft_ms, 2),
            tpot_ms=round(time.tpot_ms, 3),
            tokens_per_second_per_user=round(1000 / time.tpot_ms, 2),
            tokens_per_second_per_gpu=round(time.tokens_per_second / gpus, 2),
            bound=time.bound,
            dollars_per_million_tokens=price and round(price * gpus / 3600 / time.tokens_per_second * 1e6, 4),
            meets_limits=excess(time.ttft_ms, time.tpot_ms, question) <= 1,
            command=stages.command,
            untimed=time.untimed,
        )


def excess(ttft_ms: float, tpot_ms: float, question: Question) -> float:
    """The larger of the two times, each as a multiple of its limit."""
    return max(ttft_ms / (question.ttft_ms or math.inf), tpot_ms / (question.tpot_ms or math.inf))


def ranked(plans: Sequence[Plan], question: Question) -> tuple[Plan, ...]:
    """Within the limits, those that hold all their users, by cost or else by throughput. Then the nearest misses."""
    by_cost = all(plan.dollars_per_million_tokens is not None for plan in plans)

    def key(plan: Plan) -> tuple[float, ...]:
        missed_by = 0 if plan.meets_limits else excess(plan.ttft_ms, plan.tpot_ms, question)
        worth = (plan.dollars_per_million_tokens or 0) if by_cost else -plan.tokens_per_second_per_gpu
        return missed_by, plan.max_concurrency < plan.concurrency, worth

    return tuple(sorted(plans, key=key))
