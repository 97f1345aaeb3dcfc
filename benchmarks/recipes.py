"""Check each published deployment in ../shared/recipes.json at its release, on its GPU, and as a pair if it is one.

Each ran on GPUs, so an error or a model that does not fit is a fault of ours. Name models or numbers to check fewer.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from measure import ROOT

import trtllm_lens
from trtllm_lens.printable import format_bytes

SHARED = ROOT.parent / "shared"


def recipes(wanted: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, recipe in enumerate(json.loads((SHARED / "recipes.json").read_text())):
        if not wanted or any(word == str(number) if word.isdigit() else word in recipe["model"] for word in wanted):
            yield number, recipe


def check_recipe(recipe: Mapping[str, Any]) -> tuple[bool, list[str], str]:
    """Whether it passes and fits, the codes of its warnings, and what there is to say."""
    flags: dict[str, Any] = {"gpu": recipe["gpu"], "release": recipe["release"]}
    for role, worker in recipe["workers"].items():
        options = {"gpus_per_node": recipe["gpus_per_node"], **worker["options"]}
        is_alone = role == "aggregated"
        flags |= {"config": options} if is_alone else {f"{role}_config": options, f"{role}_count": worker["count"]}
    try:
        result = trtllm_lens.check(SHARED / "models" / recipe["model"], **flags)
    except trtllm_lens.LensError as error:
        return False, [], f"refused: {error}"
    warnings = sorted({finding.code for finding in result.findings if finding.severity == "warning"})
    if not result.ok or (fit := result.fit) is None:
        return False, warnings, " ".join(f"[{error.code}] {error.message}" for error in result.verdict.errors)
    memory = f"{format_bytes(fit.needed_bytes)} of {format_bytes(fit.gpu.memory_bytes)}"
    return fit.fits, warnings, "; ".join([memory, *warnings, *fit.uncounted])


def main() -> None:
    outcomes = []
    for number, recipe in recipes(sys.argv[1:]):
        started = time.perf_counter()
        passes, warnings, remark = check_recipe(recipe)
        outcomes.append((passes, passes and not warnings))
        name = f"{number:2} {recipe['model'].partition('--')[2]}"
        print(f"{'ok  ' if passes else 'FAIL'} {name:<36}{time.perf_counter() - started:5.1f} s  {remark}", flush=True)
    passed, strictly = map(sum, zip(*outcomes, strict=True))
    print(f"{passed} of {len(outcomes)} deployments pass and fit, and {strictly} do so with --strict.")
    sys.exit(0 if passed == len(outcomes) else 1)


if __name__ == "__main__":
    main()
