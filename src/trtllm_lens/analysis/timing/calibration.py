"""The fitted constants and their measured error, which benchmarks/fit_times.py writes to calibration.json."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct

from trtllm_lens.spec.gpus import Gpu


class Constants(Struct, frozen=True, forbid_unknown_fields=True):
    """None belongs to a model or a GPU. The defaults are where a fit starts, and what it is pulled towards."""

    # The shares of the published speeds that kernels reach.
    gemm_compute: float = 0.7
    expert_compute: float = 0.4
    attention_compute: float = 0.45
    memory: float = 0.8
    packed_memory: float = 0.65  # With 4-bit weights, but for the experts' kernels of a GPU that has FP4.
    cache_memory: float = 0.8
    link: float = 0.65
    # Microseconds on the GPU.
    launch_us: float = 3
    experts_us: float = 15  # For each layer of experts, to sort tokens and sum results.
    expert_us: float = 0.3  # For each expert that is read.
    link_us: float = 3  # For each doubling of the ranks of a collective.
    second_shot_us: float = 4  # The same again, for an all-reduce that scatters and then gathers.
    step_us: float = 200
    request_us: float = 5  # For each request in a step, as for sampling.
    # Microseconds on the host, while the GPU works.
    host_call_us: float = 40  # For each kernel of a step that no CUDA graph holds.
    host_request_us: float = 60
    # How the load arrives.
    expert_skew: float = 0.5  # As `Workload.skew`.
    waves: float = 3  # The fewest steps in which all users' prompts are read.
    wave_tokens: float = 3000  # The most tokens of several prompts that one step gathers.
    steps_to_first_token: float = 2
    burst_share: float = 0.05  # Of the time to read all other prompts, the part that a request waits for.
    arrival_ms: float = 40  # For tokenizing, scheduling and the way back.


class Accuracy(Struct, frozen=True):
    """The median relative errors over so many measured `rows`, with each row's model left out of the fit."""

    tpot: float
    ttft: float
    rows: int
    gpus: tuple[str, ...]


class Calibration(Struct, frozen=True):
    constants: Constants
    accuracy: Accuracy


FILE = "calibration.json"


@cache
def calibration() -> Calibration:
    return msgspec.json.decode(files(__package__).joinpath(FILE).read_bytes(), type=Calibration)


def accuracy() -> Accuracy:
    return calibration().accuracy


def caveat(gpus: Gpu | Sequence[Gpu], untimed: Sequence[str] = ()) -> str:
    """What must be said with any time."""
    measured = accuracy()
    text = (
        f"Times are estimates. Against {measured.rows} measured runs of the PyTorch back end, the median error is "
        f"{measured.tpot:.0%} for time per output token and {measured.ttft:.0%} for time to first token."
    )
    if others := [gpu.name for gpu in ([gpus] if isinstance(gpus, Gpu) else gpus) if gpu.name not in measured.gpus]:
        text += f" Those ran on {', '.join(measured.gpus)}, so the error on {', '.join(others)} is not known."
    if untimed:
        text += f" The times leave out operators whose cost is not known: {', '.join(untimed)}."
    return text
