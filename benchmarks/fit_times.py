"""Fit the time estimate's constants to measured runs, and print its error. docs/time.md has the results.

The targets: the median error of time per output token is under 12%, and under 20% for each model, GPU and algorithm
with 20 rows or more. Both errors are below aiconfigurator's.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from trtllm_lens.analysis.fit import measure_fit
from trtllm_lens.analysis.timing import calibration
from trtllm_lens.analysis.timing.calibration import Accuracy, Calibration, Constants
from trtllm_lens.analysis.timing.serving import estimate_serving
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.engine_layers.review import review
from trtllm_lens.results import Review
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.gpus import GPUS, find_gpu

_WEIGHTS = np.array([0.25, 1])  # Of the first token and of the later ones. The first token's time is the noisier.
_USUAL_ERROR = 0.08  # A larger one counts less than its square, since some runs have faults of their own.
_PULL = 0.5  # Of each constant towards its default, against errors that are summed over about 500 rows.
_ROUNDS = 6


@dataclass(frozen=True)
class Run:
    model: str
    gpu: str
    quant_algo: str
    timer: StepTimer
    load: tuple[int, int, int]
    fit: int | None
    measured: tuple[float, float]

    @property
    def group(self) -> str:
        return f"{self.model.partition('--')[2]} | {self.gpu} | {self.quant_algo or 'its own'}"

    def estimate(self, constants: Constants) -> tuple[float, float]:
        time = estimate_serving([self.timer], GPUS[self.gpu], *self.load, fit=self.fit, constants=constants)
        return time.ttft_ms, time.tpot_ms


@cache
def deploy(model: Path, gpu: str, quant_algo: str, tp_size: int, ep_size: int) -> tuple[StepTimer, Review]:
    """As `plan` builds it: from the model's definition, and with an FP8 cache where an algorithm is asked for."""
    flags = {"frontend": "transformers", "tp_size": tp_size, "max_batch_size": 256}
    flags |= {"ep_size": ep_size} if "experts" in (model / "config.json").read_text() else {}
    flags |= {"quant_algo": quant_algo, "kv_cache_quant_algo": "FP8"} if quant_algo else {}
    request = serve_request(model, flags, find_gpu(gpu))
    network = next(iter(request.prepare().build([0]))).network
    return StepTimer(network), review(network)


def read_runs(folder: Path) -> list[Run]:
    runs = []
    for row in csv.DictReader((folder / "timings.csv").read_text().splitlines()):
        names = row["model"], row["gpu"], row["quant_algo"]
        timer, reviewed = deploy(folder / "models" / names[0], *names[1:], int(row["tp_size"]), int(row["ep_size"]))
        load = int(row["input_len"]), int(row["output_len"]), int(row["concurrency"])
        deployment = reviewed.deployment.changed(Change(max_seq_len=load[0] + load[1]))
        fit = measure_fit([reviewed.memory], deployment, GPUS[row["gpu"]]).sequences
        runs.append(Run(*names, timer, load, fit or None, (float(row["ttft_ms"]), float(row["tpot_ms"]))))
    return runs


def ratios(runs: Sequence[Run], constants: Constants) -> np.ndarray:
    """Each run's estimates over its measured times."""
    return np.array([run.estimate(constants) for run in runs]) / np.array([run.measured for run in runs])


def fit(runs: Sequence[Run], start: Constants) -> Constants:
    """Damped Gauss-Newton on the logarithms. Each model counts by the root of its number of rows."""
    defaults, point = np.log(msgspec.structs.astuple(Constants())), np.log(msgspec.structs.astuple(start))
    models = [run.model for run in runs]
    shares = np.array([math.sqrt(len(runs) / len(set(models)) / models.count(model)) for model in models])

    def errors(point: np.ndarray) -> np.ndarray:
        return np.log(ratios(runs, Constants(*np.exp(point).tolist()))).ravel()

    for _ in range(_ROUNDS):
        error, steps = errors(point), np.eye(len(point))
        slopes = np.array([(errors(point + 0.02 * step) - error) / 0.02 for step in steps])
        weights = np.outer(shares, _WEIGHTS).ravel() / np.hypot(1, error / _USUAL_ERROR)
        curvature = slopes * weights @ slopes.T + 2 * _PULL**2 * steps
        point -= np.linalg.solve(curvature, slopes @ (weights * error) + _PULL**2 * (point - defaults))
    return Constants(*(float(f"{value:.3g}") for value in np.exp(point)))


def median_errors(found: np.ndarray) -> tuple[float, float]:
    ttft, tpot = np.median(abs(found - 1), axis=0).tolist()
    return ttft, tpot


def print_table(runs: Sequence[Run], fitted: np.ndarray, left_out: np.ndarray) -> None:
    print("| Model | GPU | Algorithm | Rows | Per token | Left out | First token | Left out |\n" + "|---" * 8 + "|")
    groups = np.array([run.group for run in runs])
    for name, rows in [*((name, groups == name) for name in sorted(set(groups))), ("All | |", groups == groups)]:
        (ttft, tpot), (ttft_out, tpot_out) = median_errors(fitted[rows]), median_errors(left_out[rows])
        print(f"| {name} | {rows.sum()} | {tpot:.1%} | {tpot_out:.1%} | {ttft:.0%} | {ttft_out:.0%} |")


def print_comparison(runs: Sequence[Run], left_out: np.ndarray, path: Path) -> None:
    asked = json.loads(path.read_text())
    theirs = {int(row): (times["ttft_ms"], times["tpot_ms"]) for row, times in asked.items() if times}
    print(f"\naiconfigurator answered {len(theirs)} of {len(asked)} rows. On those:")
    measured = np.array([runs[row].measured for row in theirs])
    for name, found in (("aiconfigurator", np.array([*theirs.values()]) / measured), ("ours", left_out[[*theirs]])):
        print("{:<16}{:6.1%} to the first token,{:6.1%} per token".format(name, *median_errors(found)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds timings.csv and models/.")
    parser.add_argument("--aiconfigurator", type=Path, help="The output of aiconfigurator_times.py.")
    parser.add_argument("--write", action="store_true", help="Store the constants and their error in the package.")
    args = parser.parse_args()

    runs = read_runs(args.folder)
    constants = fit(runs, Constants())
    left_out = np.empty((len(runs), 2))
    for model in sorted({run.model for run in runs}):
        own, others = [run for run in runs if run.model == model], [run for run in runs if run.model != model]
        left_out[[run.model == model for run in runs]] = ratios(own, fit(others, Constants()))
    print(constants)
    print_table(runs, ratios(runs, constants), left_out)
    if args.aiconfigurator:
        print_comparison(runs, left_out, args.aiconfigurator)
    if args.write:
        ttft, tpot = median_errors(left_out)
        accuracy = Accuracy(round(tpot, 3), round(ttft, 3), len(runs), tuple(sorted({run.gpu for run in runs})))
        text = msgspec.json.format(msgspec.json.encode(Calibration(constants, accuracy)))
        Path(calibration.__file__).with_name(calibration.FILE).write_bytes(text + b"\n")


if __name__ == "__main__":
    main()
