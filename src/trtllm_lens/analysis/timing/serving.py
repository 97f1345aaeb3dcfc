"""Time to first token and time per output token under in-flight batching, for users who each wait for their answer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.fit import measure_fit
from trtllm_lens.analysis.timing.calibration import Constants, calibration
from trtllm_lens.analysis.timing.steps import BOUNDS, Bound, StepTime, StepTimer
from trtllm_lens.errors import InputError
from trtllm_lens.ops.cost import Workload
from trtllm_lens.ops.cost_kernels import SPARSE_ATTENTION
from trtllm_lens.printable import both, counted
from trtllm_lens.results import Memory
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.gpus import Gpu

_ACCEPTED = 0.7  # The assumed chance that a draft token is accepted, once those before it are.
_FEWEST_USERS, _MOST_USERS, _LONGEST = 4, 256, 8192  # Of the runs in which requests were timed.


class ServingTime(Struct, frozen=True):
    """`running` users are served at once, and the others queue. `tokens_per_second` counts all users' output.

    `context` is a step that reads prompts while the others generate, and `generation` one that reads none.
    `request_ms` is a whole request, with its wait, and `front_end_ms` the part of `ttft_ms` that is outside the steps.
    `notes` say where the load is not run as it was asked for.
    """

    ttft_ms: float
    front_end_ms: float
    tpot_ms: float
    bound: Bound
    tokens_per_second: float
    running: int
    context: StepTime
    generation: StepTime
    untimed: tuple[str, ...]
    request_ms: float
    unmeasured: tuple[str, ...]
    notes: tuple[str, ...]


def users_in_cache(memory: Sequence[Memory], deployment: Deployment, gpu: Gpu, length: int) -> int | None:
    """The requests of `length` tokens that the ranks' KV caches hold at once. None where no cache sets a limit."""
    shortened = dataclasses.replace(deployment, limits=replace(deployment.limits, max_seq_len=length))
    fit = measure_fit(memory, shortened, gpu)
    if not fit.fits:
        return 0
    return None if fit.sequences is None else fit.sequences * deployment.parallelism.batches


class Server:
    """A deployment on one kind of GPU. `stages` has a rank of each pipeline stage, and `fit` is as `users_in_cache`."""

    def __init__(
        self, stages: Sequence[StepTimer], gpu: Gpu, fit: int | None = None, constants: Constants | None = None
    ) -> None:
        self.stages, self.gpu, self.fit = stages, gpu, fit
        self.constants = constants or calibration().constants
        self.layout, self.limits, self.stepping = stages[0].layout, stages[0].limits, stages[0].stepping

    @property
    def capacity(self) -> float:
        """The most users at once. A deployment that has no room for one is timed as if its cache were no limit."""
        return min(self._batch_capacity, self.fit or math.inf)

    @property
    def _batch_capacity(self) -> float:
        """A pipeline has a batch in each stage, and attention DP one on each rank."""
        per_step = self.stepping.largest_batch(self.limits.max_num_tokens, self.limits.max_draft_len)
        batch = min(self.limits.max_batch_size or math.inf, per_step or math.inf)
        return batch * len(self.stages) * self.layout.batches

    def running(self, users: int) -> int:
        return int(max(min(users, self.capacity), 1))

    def batch(self, running: int) -> int:
        """The requests in a step of one rank."""
        return math.ceil(running / min(len(self.stages), running) / self.layout.batches)

    def tokens_per_step(self, batch: int, acceptance_length: float | None) -> float:
        """The tokens that a request gains in a generation step of this batch."""
        most = self.limits.max_draft_len
        drafts = self.stepping.drafted(batch, most)
        if acceptance_length is None or not most:
            return round(sum(_ACCEPTED**count for count in range(drafts + 1)), 2)
        if acceptance_length > most + 1:
            raise InputError(
                f"--acceptance_length is {acceptance_length:g}, and a step with {counted(most, 'draft token')} "
                f"gives at most {most + 1} tokens. Lower it."
            )
        return min(acceptance_length, drafts + 1)

    def generating(self, batch: int, length: int) -> Workload:
        return Workload(
            generating=batch, cached=length, drafts=self.stepping.verified(batch, self.limits.max_draft_len)
        )

    def chunk(self, input_len: int, beside: int = 0) -> tuple[Workload, int]:
        """The middle one of the steps that read a prompt beside so many other tokens, and their number."""
        most = self.limits.max_num_tokens
        steps = math.ceil(input_len / max(most - beside, most / 4)) if 0 < most < input_len else 1
        size = math.ceil(input_len / steps)
        return Workload(prompts=1, input_len=size, read=(input_len - size) // 2), steps

    def step(self, workload: Workload, batches: int = 1) -> StepTime:
        """A batch's way through a pipeline, whose slowest stage must also serve the other batches."""
        steps = [stage.step(self.gpu, workload, self.constants) for stage in self.stages]
        if len(steps) == 1:
            return steps[0]
        total = sum(step.ms for step in steps)
        stretch = max(batches * max(step.ms for step in steps) / total, 1)
        parts = {bound: stretch * sum(step.parts[bound] for step in steps) for bound in BOUNDS}
        return StepTime(
            ms=stretch * total,
            bound=max(parts, key=parts.__getitem__),
            parts=parts,
            overhead_ms=sum(step.overhead_ms for step in steps),
            flops=sum(step.flops for step in steps),
            memory_bytes=sum(step.memory_bytes for step in steps),
            wire_bytes=sum(step.wire_bytes for step in steps),
            untimed=tuple(dict.fromkeys(name for step in steps for name in step.untimed)),
            host_ms=sum(step.host_ms for step in steps),
            unmeasured=tuple(dict.fromkeys(name for step in steps for name in step.unmeasured)),
        )

    def notes(self, input_len: int, users: int, acceptance_length: float | None = None) -> tuple[str, ...]:
        """Where the load is not run as it was asked for, and what is assumed of it."""
        notes, running, most = [], self.running(users), self.limits.max_num_tokens
        if self.fit == 0:
            notes.append(
                f"The KV cache on {self.gpu.name} has no room for one such request, and is timed as if it had."
            )
        if running < users:
            limit = "batch" if running == self._batch_capacity else "KV cache"
            notes.append(f"The {limit} holds {running:,} of the {users:,} users. Those are timed, and the others wait.")
        if 0 < most < input_len:
            needs = "" if self.stepping.chunks_prompts else ", which takes chunked prefill"
            notes.append(f"A prompt is over the {most:,} tokens of max_num_tokens, and is timed in chunks{needs}.")
        batch = self.batch(running)
        if self.stepping.graph_batches and not self.stepping.graph_for(batch):
            notes.append(
                f"No CUDA graph holds a batch of {batch:,}, so the host launches each kernel. "
                f"In cuda_graph_config, set enable_padding: true and max_batch_size: {batch} or more."
            )
        return *notes, *self.assumptions(acceptance_length, batch)

    def assumptions(self, acceptance_length: float | None, batch: int = 1) -> list[str]:
        """What is assumed of a batch's drafts, and what is left out under any load."""
        notes, accepted, most = [], self.tokens_per_step(batch, acceptance_length), self.limits.max_draft_len
        if drafts := self.stepping.drafted(batch, most):
            source = "" if acceptance_length else " That is assumed: give your own with --acceptance_length."
            notes.append(f"A step with {counted(drafts, 'draft token')} gives each user {accepted:g} tokens.{source}")
        elif acceptance_length and not most:
            notes.append("--acceptance_length has no effect without speculative decoding.")
        if cuts := [f"{cap or 'none'} from a batch of {x:,}" for x, cap in self.stepping.draft_caps if cap < most]:
            notes.append(f"speculative_config cuts the draft tokens to {both(cuts)}.")
        if left_out := self.stages[-1].left_out:
            notes.append(f"The times leave out {'; '.join(left_out)}.")
        return notes

    def unmeasured(self, input_len: int, output_len: int, users: int) -> list[str]:
        """How this load differs from all those under which a request's times were measured."""
        families = {family for stage in self.stages for family in stage.families}
        differences = {
            "TensorRT engines": self.stepping.graph_batches is None,
            "requests to recurrent models": "prompt recurrence" in families,
            "requests under sparse attention": f"prompt {SPARSE_ATTENTION}" in families,
            f"fewer than {_FEWEST_USERS} users": users < _FEWEST_USERS,
            f"more than {_MOST_USERS} users": users > _MOST_USERS,
            f"lengths over {_LONGEST:,} tokens": max(input_len, output_len) > _LONGEST,
            "requests under attention DP": self.layout.enable_attention_dp,
            "pipelines": len(self.stages) > 1,
            "speculation": self.generating(self.batch(self.running(users)), input_len).drafts > 0,
        }
        return [words for words, holds in differences.items() if holds]

    def serve(self, input_len: int, output_len: int, users: int, acceptance_length: float | None = None) -> ServingTime:
        constants, running = self.constants, self.running(users)
        batches, batch = min(len(self.stages), running), self.batch(running)
        steps = max(output_len / self.tokens_per_step(batch, acceptance_length), 1)  # Of one request.
        others = self.generating(batch, input_len + output_len // 2)
        prompt, chunks = self.chunk(input_len, others.tokens)

        def reading_step(prompts: int) -> StepTime:
            mixed = replace(others, prompts=prompts, input_len=prompt.input_len, read=prompt.read)
            return self.step(replace(mixed, generating=batch - prompts), batches)

        # Users who were served together come back together, so prompts arrive in waves, as far as a step has room.
        room = (self.limits.max_num_tokens - others.tokens) // input_len if self.limits.max_num_tokens else batch
        wave = batch**constants.wave_growth / constants.waves
        together = max(min(max(wave, batch / steps), room, batch), 1)
        generation, context = self.step(others, batches), reading_step(int(together))
        reading = context.ms + (reading_step(min(int(together) + 1, batch)).ms - context.ms) * (together % 1)
        readings = chunks * batch / together
        quiet = max(steps + chunks - 1 - readings, 0)  # The steps that read no prompt.
        service = readings * reading + quiet * generation.ms

        first = min(max(constants.steps_to_first_token, 1) + chunks - 1, readings) * reading
        later = min(service - first, (steps - 1) * reading)  # More prompts than steps keep the next ones waiting.
        tpot = max(later / max(output_len - 1, 1), generation.ms * steps / output_len)
        burst = constants.burst_share * (readings - chunks) * reading
        answer, front_end = tpot * (output_len - 1), constants.front_end_ms(running)
        # A request takes its own way through the server, or else its user's turn in the batch, if that is longer.
        request = max(front_end + burst + first + answer, users / running * max(service, first + answer))
        shares = {bound: readings * context.parts[bound] + quiet * generation.parts[bound] for bound in BOUNDS}
        unmeasured = (*context.unmeasured, *generation.unmeasured, *self.unmeasured(input_len, output_len, users))
        return ServingTime(
            ttft_ms=request - answer,
            front_end_ms=front_end,
            tpot_ms=tpot,
            bound=max(shares, key=shares.__getitem__),
            tokens_per_second=1e3 * users * output_len / request,
            running=running,
            context=context,
            generation=generation,
            untimed=tuple(dict.fromkeys((*context.untimed, *generation.untimed))),
            request_ms=request,
            unmeasured=tuple(dict.fromkeys(unmeasured)),
            notes=self.notes(input_len, users, acceptance_length),
        )
