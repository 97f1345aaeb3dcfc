"""Time to first token and time per output token under in-flight batching, for users who each wait for their answer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct

from trtllm_lens.analysis.timing.calibration import Constants, calibration
from trtllm_lens.analysis.timing.steps import BOUNDS, Bound, StepTime, StepTimer
from trtllm_lens.ops.cost import Workload
from trtllm_lens.spec.gpus import Gpu


class ServingTime(Struct, frozen=True):
    """`running` users are served at once, and the others queue. `tokens_per_second` counts all users' output.

    `context` is a step that reads prompts while the others generate, and `generation` one that reads none.
    """

    ttft_ms: float
    tpot_ms: float
    bound: Bound
    tokens_per_second: float
    running: int
    context: StepTime
    generation: StepTime
    untimed: tuple[str, ...]


def estimate_serving(
    stages: Sequence[StepTimer],
    gpu: Gpu,
    input_len: int,
    output_len: int,
    concurrency: int,
    *,
    fit: int | None = None,
    max_num_tokens: int | None = None,
    constants: Constants | None = None,
) -> ServingTime:
    """`stages` has a rank of each pipeline stage. `fit` is the most users that the deployment holds at once."""
    constants = constants or calibration().constants
    running = max(min(concurrency, concurrency if fit is None else fit), 1)
    # The users are dealt to as many batches as a pipeline has in flight, and to the ranks of attention DP.
    batches = min(len(stages), running)
    batch = math.ceil(running / batches / stages[0].layout.batches)
    length = input_len + output_len // 2

    def step(prompts: int) -> StepTime:
        workload = Workload(prompts, input_len if prompts else 0, batch - prompts, length)
        return _through([stage.step(gpu, workload, constants) for stage in stages], batches)

    # Users who were served together come back together, so prompts arrive in waves, as far as a step has room.
    room = min(max_num_tokens or stages[0].max_num_tokens or math.inf, constants.wave_tokens) / input_len
    together = max(min(batch / constants.waves, room, batch), batch / output_len, 1)
    generation, context, fuller = step(0), step(int(together)), step(min(int(together) + 1, batch))
    reading = context.ms + (fuller.ms - context.ms) * (together % 1)
    readings = batch / together
    service = readings * reading + (output_len - readings) * generation.ms

    first = min(max(constants.steps_to_first_token, 1), readings) * reading
    tpot = max((service - first) / max(output_len - 1, 1), generation.ms)
    burst = constants.burst_share * (readings - 1) * reading
    queue = (concurrency / running - 1) * service
    shares = {
        bound: readings * context.parts[bound] + (output_len - readings) * generation.parts[bound] for bound in BOUNDS
    }
    return ServingTime(
        ttft_ms=constants.arrival_ms + first + burst + queue,
        tpot_ms=tpot,
        bound=max(shares, key=shares.__getitem__),
        tokens_per_second=1e3 * running * output_len / (first + tpot * (output_len - 1)),
        running=running,
        context=context,
        generation=generation,
        untimed=tuple(dict.fromkeys((*context.untimed, *generation.untimed))),
    )


def _through(steps: list[StepTime], batches: int) -> StepTime:
    """A batch's way through a pipeline. It passes every stage, and the slowest must also serve the other batches."""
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
    )
