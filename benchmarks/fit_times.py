"""Fit what the kernels leave over, the host and the gaps, to measured runs. Run fit_kernels.py first.

FOLDER is as for time_errors.py. It also prints the errors with each model, and each GPU, left out of the fit.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from time_errors import Run, Tables, decode_ratios, measure_accuracy, print_errors, served_ratios

from trtllm_lens.analysis.timing import calibration
from trtllm_lens.analysis.timing.calibration import Calibration, Constants

_WEIGHTS = np.array([0.25, 1])  # Of the first token and of the later ones. The first token's time is the noisier.
_USUAL_ERROR = 0.08  # A larger one counts less than its square, since some runs have faults of their own.
_PULL = 0.5  # Of each constant towards its default, against errors that are summed over about 600 rows.
_ROUNDS = 5


def fit(served: Sequence[Run], decoded: Sequence[Run]) -> Constants:
    """Damped Gauss-Newton on the logarithms. Each model counts by the root of its number of rows."""
    defaults = np.log(msgspec.structs.astuple(Constants()))
    models = [run.model for run in (*served, *decoded)]
    shares = np.array([math.sqrt(len(models) / len(set(models)) / models.count(model)) for model in models])
    shares = np.append(np.outer(shares[: len(served)], _WEIGHTS), shares[len(served) :])

    def errors(point: np.ndarray) -> np.ndarray:
        constants = Constants(*np.exp(point).tolist())
        return np.log(np.append(served_ratios(served, constants), decode_ratios(decoded, constants)))

    point = defaults.copy()
    for _ in range(_ROUNDS):
        error, steps = errors(point), np.eye(len(point))
        slopes = np.array([(errors(point + 0.02 * step) - error) / 0.02 for step in steps])
        weights = shares / np.hypot(1, error / _USUAL_ERROR)
        curvature = slopes * weights @ slopes.T + 2 * _PULL**2 * steps
        point -= np.linalg.solve(curvature, slopes @ (weights * error) + _PULL**2 * (point - defaults))
    return Constants(*(float(f"{value:.3g}") for value in np.exp(point)))


def print_without_each_model(served: Sequence[Run], decoded: Sequence[Run]) -> None:
    ratios = np.empty((len(served), 2))
    for model in {run.model for run in served}:
        constants = fit(*([run for run in runs if run.model != model] for runs in (served, decoded)))
        own = [run.model == model for run in served]
        ratios[own] = served_ratios([run for run in served if run.model == model], constants)
    for title, found in zip(("The first token", "Each later token"), ratios.T, strict=True):
        print_errors(f"{title}, with its model left out", found, [run.group for run in served])


def print_without_each_gpu(served: Sequence[Run], decoded: Sequence[Run], unseen: Sequence[Run]) -> None:
    """`unseen` are the `decoded` runs with the curves that were fitted without their GPU."""
    ratios = np.empty(len(unseen))
    for gpu in {run.gpu for run in unseen}:
        constants = fit(*([run for run in runs if run.gpu != gpu] for runs in (served, decoded)))
        ratios[[run.gpu == gpu for run in unseen]] = decode_ratios([x for x in unseen if x.gpu == gpu], constants)
    print_errors("A generation step, with its GPU left out", ratios, [run.gpu.name for run in unseen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--left_out", type=Path, metavar="DIR", help="The folder that fit_kernels.py wrote.")
    args = parser.parse_args()

    tables = Tables(args.folder)
    served, decoded = tables.served_runs(), tables.decode_runs()
    constants = fit(served, decoded)
    text = msgspec.json.format(msgspec.json.encode(Calibration(constants, measure_accuracy(tables, constants))))
    Path(calibration.__file__).with_name(calibration.FILE).write_bytes(text + b"\n")
    print(constants)
    print_without_each_model(served, decoded)
    if args.left_out:
        print_without_each_gpu(served, decoded, Tables(args.folder, args.left_out).decode_runs())


if __name__ == "__main__":
    main()
