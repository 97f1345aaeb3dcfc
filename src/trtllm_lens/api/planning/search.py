"""The layouts that a plan tries, their times for every number of users, and their order."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from trtllm_lens.analysis.timing.pairs import PairTime, Workers, estimate_pair
from trtllm_lens.analysis.timing.serving import ServingTime
from trtllm_lens.api.planning.deploying import SHORTAGES, Deployed, Deployer
from trtllm_lens.api.planning.question import Question
from trtllm_lens.api.planning.results import Dropped, Pairing, Plan
from trtllm_lens.errors import InputError
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.parallelism import Parallelism, layouts

_MOST_CANDIDATES = 400
_MOST_PLANS = 5000
_TP_SIZES = (1, 2, 4, 8)
_MORE_NODES = (2, 4)
_DECODE_COUNTS = (1, 2, 3, 4, 6, 8)
_MOST_PREFILL_WORKERS = 16


class PlanSearch:
    """After `run`, `option_files` has the text of each YAML file that a plan's line names, by its path."""

    def __init__(self, deployer: Deployer) -> None:
        self.deployer, self.question = deployer, deployer.question
        self.plans: list[Plan] = []
        self.dropped: list[Dropped] = []
        self.option_files: dict[str, str] = {}
        self.notes: dict[str, None] = {}
        self.unmeasured: dict[str, None] = {}
        self._tp_sizes = self._sizes("tp_size", "tp_size", self.question.tp_sizes)
        self._pp_sizes = self._sizes("pp_size", "pp_size", self.question.pp_sizes)
        self._ep_sizes = self._sizes("ep_size", "moe_ep_size", self.question.ep_sizes)
        if not deployer.has_experts and set(self.question.ep_sizes) - {1}:
            raise InputError("--ep_size shares out experts, and this model has none. Remove it.")
        if self.question.disaggregated and not deployer.backend.has_pairs:
            raise InputError(f"--disaggregated is not planned for the {deployer.backend.title} back end. Remove it.")

    def _sizes(self, flag: str, setting: str, listed: tuple[int, ...]) -> tuple[int, ...]:
        """The size that the user's file sets, or else those of the flag."""
        if (fixed := self.deployer.fixed.get(setting)) is None:
            return listed
        if listed not in ((), (fixed,)):
            sizes = ",".join(map(str, listed))
            raise InputError(f"--{flag} is {sizes}, and the YAML file sets that size to {fixed}. Remove one of them.")
        return (fixed,)

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        question, in_a_node = self.question, list(self._layouts(across_nodes=False))
        if not in_a_node:
            raise InputError("No --ep_size divides a --tp_size. Each expert share takes whole ranks of one stage.")
        setups = [(algo, gpu) for algo in question.quant_algos for gpu in question.gpus]
        total, done = len(setups) * len(in_a_node), 0
        if total > _MOST_CANDIDATES or total * len(question.concurrencies) > _MOST_PLANS:
            raise InputError(
                f"The search has {total:,} deployments and {total * len(question.concurrencies):,} plans, and the "
                f"limits are {_MOST_CANDIDATES} and {_MOST_PLANS:,}. Shorten a list, or name --tp_size and --ep_size."
            )
        for algo, gpu in setups:
            tried, outcomes = list(in_a_node), list[Deployed | Dropped]()
            while len(outcomes) < len(tried):
                outcomes.append(self.deployer.deploy(tried[len(outcomes)], algo, gpu))
                if len(outcomes) == len(in_a_node) and _is_too_small(outcomes):
                    tried += self._layouts(across_nodes=True)
                    total += len(tried) - len(in_a_node)
                done += 1
                if progress:
                    progress(done, total)
            self.dropped += [outcome for outcome in outcomes if isinstance(outcome, Dropped)]
            serving = {x: outcome for x, outcome in zip(tried, outcomes, strict=True) if isinstance(outcome, Deployed)}
            self.plans += [self._single(each, users) for each in serving.values() for users in question.concurrencies]
            if question.disaggregated:
                self.plans += self._pairs(serving, algo, gpu)
        if refusal := self.deployer.refusal:
            raise refusal

    def _layouts(self, across_nodes: bool) -> Iterator[Parallelism]:
        """Those within a node, or `across_nodes` the larger ones that are tried where none of those serves."""
        fixed, has_experts = self.deployer.fixed, self.deployer.has_experts
        tp_sizes, pp_sizes = self._tp_sizes or _TP_SIZES, self._pp_sizes or (1,)
        if across_nodes:
            if self.question.tp_sizes or self._pp_sizes:
                return
            tp_sizes, pp_sizes = tp_sizes[-1:], _MORE_NODES
        found = layouts(sorted({tp * pp for tp in tp_sizes for pp in pp_sizes}), max(tp_sizes), has_experts)
        for layout in sorted(found, key=lambda layout: (layout.pp_size, layout.tp_size, layout.moe_ep_size)):
            split, shared_out = layout.expert_split
            if layout.tp_size not in tp_sizes or layout.pp_size not in pp_sizes:
                continue
            if has_experts and (
                shared_out not in (self._ep_sizes or [shared_out]) or split != fixed.get("moe_tp_size", split)
            ):
                continue
            yield replace(layout, enable_attention_dp=bool(fixed.get("enable_attention_dp")))
            is_open = self.deployer.backend.has_attention_dp and "enable_attention_dp" not in fixed
            if is_open and layout.moe_ep_size == layout.tp_size > 1 and not self.question.ep_sizes:
                yield replace(layout, enable_attention_dp=True)

    def _single(self, deployed: Deployed, users: int) -> Plan:
        question = self.question
        time = deployed.server.serve(question.input_len, question.output_len, users, question.acceptance_length)
        self.notes |= dict.fromkeys(deployed.server.assumptions(question.acceptance_length))
        return self._plan(deployed, users, time, deployed.candidate.layout.world_size, deployed.room)

    def _pairs(self, layouts: Iterable[Parallelism], algo: str | None, gpu: Gpu) -> Iterator[Plan]:
        """For each layout of the decode workers, the best layout of the prefill workers and the best counts."""
        workers: dict[str, list[Deployed]] = {"prefill": [], "decode": []}
        for layout in layouts:
            for role, found in workers.items():
                if isinstance(outcome := self.deployer.deploy(layout, algo, gpu, role), Deployed):
                    found.append(outcome)
        for decode in workers["decode"]:
            partners = [prefill for prefill in workers["prefill"] if self.deployer.can_pair(prefill, decode)]
            for users in self.question.concurrencies:
                plans = [plan for prefill in partners for plan in self._counted(prefill, decode, users)]
                yield from ranked(plans, self.question)[:1]

    def _counted(self, prefill: Deployed, decode: Deployed, users: int) -> Iterator[Plan]:
        """For each number of decode workers, with just too few prefill workers to keep up, and with just enough."""
        question = self.question
        load = question.input_len, question.output_len, users, question.acceptance_length
        for count in (count for count in _DECODE_COUNTS if count <= users):
            readers = Workers.of(prefill.server, 1, prefill.memory, question.input_len)
            writers = Workers.of(decode.server, count, decode.memory, question.input_len)
            needed = min(
                count * estimate_pair(readers, writers, *load).prefill_per_decode, _MOST_PREFILL_WORKERS, users
            )
            for readers_count in sorted({max(math.floor(needed), 1), math.ceil(needed)}):
                readers = replace(readers, count=readers_count)
                time = estimate_pair(readers, writers, *load)
                pairing = Pairing(
                    prefill=prefill.candidate,
                    prefill_workers=readers_count,
                    decode_workers=count,
                    prefill_per_decode=round(time.prefill_per_decode, 3),
                    transfer_ms=round(time.transfer_ms, 2),
                    prefill_command=prefill.line.command,
                    prefill_options_file=self._options_file(prefill),
                )
                yield self._plan(decode, users, time, readers.gpus + writers.gpus, count * decode.room, pairing)

    def _plan(
        self,
        deployed: Deployed,
        users: int,
        time: ServingTime | PairTime,
        gpus: int,
        room: int,
        pair: Pairing | None = None,
    ) -> Plan:
        price = self.question.prices.get(deployed.candidate.gpu)
        self.unmeasured |= dict.fromkeys(time.unmeasured)
        return Plan(
            **dataclasses.asdict(deployed.candidate),
            gpus=gpus,
            concurrency=users,
            max_concurrency=room,
            ttft_ms=round(time.ttft_ms, 2),
            tpot_ms=round(time.tpot_ms, 3),
            tokens_per_second_per_user=round(1000 / time.tpot_ms, 2),
            tokens_per_second_per_gpu=round(time.tokens_per_second / gpus, 2),
            bound=time.bound,
            dollars_per_million_tokens=price and round(price * gpus / 3600 / time.tokens_per_second * 1e6, 4),
            meets_limits=excess(time.ttft_ms, time.tpot_ms, self.question) <= 1,
            command=deployed.line.command,
            options=deployed.line.options,
            options_file=self._options_file(deployed),
            untimed=time.untimed,
            warnings=deployed.warnings,
            pair=pair,
        )

    def _options_file(self, deployed: Deployed) -> str | None:
        if file := deployed.line.options_file:
            self.option_files[file] = deployed.line.options_text
        return file


def _is_too_small(outcomes: Sequence[Deployed | Dropped]) -> bool:
    codes = [outcome.code for outcome in outcomes if isinstance(outcome, Dropped)]
    return len(codes) == len(outcomes) and any(code in SHORTAGES for code in codes)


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
