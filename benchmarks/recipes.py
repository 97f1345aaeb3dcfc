"""Check every worker of the published deployments in ../shared/recipes.json, at its release and on its GPU.

Each ran on GPUs, so an error or a model that does not fit is a fault of ours. Name models or numbers to check fewer.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from measure import ROOT

import trtllm_lens
from trtllm_lens.printable import format_bytes

SHARED = ROOT.parent / "shared"


def recipes(wanted: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, recipe in enumerate(json.loads((SHARED / "recipes.json").read_text())):
        if not wanted or any(word == str(number) if word.isdigit() else word in recipe["model"] for word in wanted):
            yield number, recipe


def check_worker(model: Path, recipe: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[bool, str]:
    """Whether it passes and fits, and what there is to say."""
    config = {"gpus_per_node": recipe["gpus_per_node"], **options}
    try:
        result = trtllm_lens.check(model, gpu=recipe["gpu"], release=recipe["release"], config=config)
    except trtllm_lens.LensError as error:
        return False, f"refused: {error}"
    verdict, fit = result.verdict, result.verdict.fit
    if verdict.errors or fit is None:
        return False, " ".join(f"[{finding.code}] {finding.message}" for finding in verdict.errors)
    warnings = sorted({finding.code for finding in verdict.findings if finding.severity == "warning"})
    memory = f"{format_bytes(fit.needed_bytes)} of {format_bytes(fit.gpu.memory_bytes)}"
    return fit.fits, "; ".join([memory, f"{fit.sequences} sequences", *warnings, *fit.uncounted])


def main() -> None:
    outcomes: dict[str, bool] = {}
    for number, recipe in recipes(sys.argv[1:]):
        for role, worker in recipe["workers"].items():
            key = json.dumps([recipe["model"], recipe["gpu"], recipe["release"], worker["options"]], sort_keys=True)
            if key in outcomes:
                continue
            started = time.perf_counter()
            outcomes[key], remark = check_worker(SHARED / "models" / recipe["model"], recipe, worker["options"])
            name = f"{number:2} {recipe['model'].partition('--')[2]} {role}"
            seconds = time.perf_counter() - started
            print(f"{'ok  ' if outcomes[key] else 'FAIL'} {name:<42}{seconds:5.1f} s  {remark}", flush=True)
    print(f"{sum(outcomes.values())} of {len(outcomes)} different workers pass and fit.")
    sys.exit(0 if all(outcomes.values()) else 1)


if __name__ == "__main__":
    main()
