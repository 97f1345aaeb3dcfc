"""What a step and a request cost beyond their kernels, and the errors of the estimates.

benchmarks/fit_times.py writes both to calibration.json.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct

from trtllm_lens.spec.gpus import Gpu

_FRONT_END_GROWTH = 0.25  # It is not fitted: that made the errors worse for a model that was left out.


class Constants(Struct, frozen=True, forbid_unknown_fields=True):
    """None belongs to a model or a GPU. The defaults are where a fit starts, and what it is pulled towards."""

    # Microseconds on the GPU, for sampling and the gaps around the model's kernels.
    step_us: float = 200
    request_us: float = 3  # For each request in a step.
    # Microseconds on the host.
    host_call_us: float = 50  # For each call of a step that no CUDA graph holds.
    host_step_us: float = 1000
    host_request_us: float = 10
    # How the load arrives. A step reads the prompts of `users ** wave_growth / waves` users together.
    waves: float = 1.5
    wave_growth: float = 0.5
    steps_to_first_token: float = 2
    burst_share: float = 0.05  # Of the time to read all other prompts, the part that a request waits for.
    arrival_ms: float = 20  # A lone request's time in the server's front end: HTTP, tokenizing and the way back.

    def front_end_ms(self, users: int) -> float:
        """What the steps leave of the time to the first token. It grows with the users, who share the front end."""
        return float(self.arrival_ms * users**_FRONT_END_GROWTH)


class Error(Struct, frozen=True):
    """The median relative error over so many measured `rows`."""

    median: float
    rows: int
    gpus: tuple[str, ...]


class Accuracy(Struct, frozen=True):
    layer: Error
    generation_step: Error
    tpot: Error
    ttft: Error


class Calibration(Struct, frozen=True):
    constants: Constants
    accuracy: Accuracy


FILE = "calibration.json"


@cache
def calibration() -> Calibration:
    return msgspec.json.decode(files(__package__).joinpath(FILE).read_bytes(), type=Calibration)


def accuracy() -> Accuracy:
    return calibration().accuracy


def layer_caveat(gpu: Gpu, untimed: Sequence[str] = (), unmeasured: Sequence[str] = ()) -> str:
    """What must be said with the times of layers and of their step."""
    layer, step = accuracy().layer, accuracy().generation_step
    text = (
        f"Times are estimates. The median error is {layer.median:.0%} for a layer, against {layer.rows} measured "
        f"kernels of the PyTorch back end, and {step.median:.0%} for a generation step, against {step.rows} runs."
    )
    if gpu.name not in layer.gpus:
        text += f" None of those was on {gpu.name}, whose times follow from its published speeds."
    return text + _gaps(untimed, unmeasured)


def caveat(gpus: Gpu | Sequence[Gpu], untimed: Sequence[str] = (), unmeasured: Sequence[str] = ()) -> str:
    """What must be said with the times of requests."""
    tpot, ttft = accuracy().tpot, accuracy().ttft
    text = (
        f"A request's times are estimates. Against {tpot.rows} measured runs of the PyTorch back end, the median "
        f"error is {tpot.median:.0%} for time per output token and {ttft.median:.0%} for time to first token."
    )
    if others := [gpu.name for gpu in ([gpus] if isinstance(gpus, Gpu) else gpus) if gpu.name not in tpot.gpus]:
        text += f" Those ran on {', '.join(tpot.gpus)}, so the error on {', '.join(others)} is not known."
    return text + _gaps(untimed, unmeasured)


def _gaps(untimed: Sequence[str], unmeasured: Sequence[str]) -> str:
    text = ""
    if unmeasured:
        text += f" The error is not known for what was never measured: {', '.join(unmeasured)}."
    if untimed:
        text += f" The times leave out operators whose cost is not known: {', '.join(untimed)}."
    return text
