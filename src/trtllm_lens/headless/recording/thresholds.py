"""The token counts at which a step runs other operators."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from trtllm_lens.graph.modules import any_block
from trtllm_lens.graph.network import Network, Threshold
from trtllm_lens.headless.recording.dynamic_sizes import computation

_MOST = 12


def find_thresholds(step: str, record: Callable[[int], Network], most: int, unit: int = 1) -> list[Threshold]:
    """`record` gives the step with a number of units, up to `most`, of `unit` tokens each.

    Powers of two are tried, and where two differ, the counts between them. A change that comes and goes again
    between two powers is missed.
    """

    @functools.cache
    def calls(count: int) -> Counter[tuple[str, str]]:
        return Counter(computation(record(count)))

    def between(low: int, high: int, guess: int) -> Iterator[Threshold]:
        if calls(low) == calls(high):
            return
        if high == low + 1:
            yield Threshold(step, low * unit, _listed(calls(high) - calls(low)), _listed(calls(low) - calls(high)))
            return
        # A limit in code is mostly a power of two, with "above" or "from" in front of it.
        middle = (low + 1, high - 1, (low + high) // 2)[min(guess, 2)]
        yield from between(low, middle, guess + 1)
        yield from between(middle, high, guess + 1)

    counts = [*(1 << power for power in range((most - 1).bit_length())), most]
    found = (threshold for low, high in itertools.pairwise(counts) for threshold in between(low, high, 0))
    return list(itertools.islice(found, _MOST))


def _listed(calls: Counter[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"{any_block(module)} {op}".strip() for module, op in calls))
