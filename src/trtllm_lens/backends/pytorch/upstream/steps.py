"""A rank's context and generation steps, with their dynamic sizes and their thresholds."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.upstream.started_rank import StartedRank
from trtllm_lens.graph.network import Network, RecordedStep, Threshold
from trtllm_lens.headless.recording.dynamic_sizes import computation, with_dynamic_sizes
from trtllm_lens.headless.recording.thresholds import find_thresholds

CONTEXT, GENERATION = "context", "generation"

# What is recorded, where the limits allow: the tokens of one prompt, and the requests that generate.
_USUAL = {CONTEXT: 1000, GENERATION: 12}


class RankSteps:
    """A step's size is a count of units: tokens in the context step, and requests in the generation step."""

    def __init__(self, deployment: StartedRank) -> None:
        self._deployment = deployment
        self._is_warm = False
        engine = deployment.engine
        self._limits = {"num_tokens": engine.max_num_tokens, "batch_size": engine.batch_size}
        self._unit = {CONTEXT: 1, GENERATION: 1 + deployment.draft_tokens}
        self._most = {
            CONTEXT: min(engine.max_num_tokens, engine.batch_size * deployment.longest_prompt),
            GENERATION: max(1, min(engine.batch_size, engine.max_num_tokens // self._unit[GENERATION])),
        }

    def usual(self, name: str) -> Network:
        """The step with static sizes, after a warm-up: some models make their buffers in the first step."""
        if not self._is_warm:
            self._record(name, min(_USUAL[name], self._most[name]))
            self._is_warm = True
        return self._record(name, min(_USUAL[name], self._most[name]))

    def dynamic(self, network: Network) -> Network:
        """A step that `usual` gave. It stays static if the limits leave no other size with the same calls."""
        assert network.step
        calls = computation(network)
        for count, requests in self._other_sizes(network.step):
            other = self._record(network.step.name, count, requests)
            if computation(other) == calls:
                return with_dynamic_sizes(network, other, self._limits)
        return network

    def thresholds(self, name: str) -> list[Threshold]:
        return find_thresholds(name, lambda count: self._record(name, count), self._most[name], self._unit[name])

    def _other_sizes(self, step: RecordedStep) -> Iterator[tuple[int, int]]:
        """First those far enough away that a size which is padded to 128 rows changes too."""
        count, requests = step.sizes["num_tokens"] // self._unit[step.name], step.sizes["batch_size"]
        more = min(requests + 2, self._limits["batch_size"])
        for distance, least_requests in ((-131, more), (-131, 1), (131, more), (1, more), (-1, more), (-1, 1)):
            if 1 < count + distance <= self._most[step.name] and abs(distance) < count:
                yield count + distance, min(least_requests, count + distance)

    def _record(self, name: str, count: int, least_requests: int = 1) -> Network:
        prompts = max(least_requests, -(-count // self._deployment.longest_prompt))
        sizes = {"num_tokens": count * self._unit[name], "batch_size": prompts if name == CONTEXT else count}
        return self._deployment.record(RecordedStep(name, sizes))
