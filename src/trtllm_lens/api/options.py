"""The arguments that several questions share, checked. Messages name them as flags, which is what they mirror."""

from __future__ import annotations

import difflib
import importlib.util
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from trtllm_lens.analysis.codes import known_codes
from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.backends.lines import FRONTEND_FLAGS
from trtllm_lens.errors import InputError
from trtllm_lens.rtx_compile.target import DEFAULT_SECONDS, DEFAULT_SM, SM_TARGETS, Target, nearest_sm
from trtllm_lens.spec.gpus import find_gpu

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage

_LONGEST_SECONDS = 86_400
# These say whose code tries the fixes of saved networks.
_FOR_TRIALS = ("backend", "model_cls_file", "model_cls_name", *FRONTEND_FLAGS)


def take_workload(flags: dict[str, Any], gpu: str | None) -> Usage | None:
    """Takes the workload out of `flags`. The time model is loaded only where they give one."""
    given = {name: flags.pop(name, None) for name in ("input_len", "output_len", "concurrency")}
    acceptance_length = flags.pop("acceptance_length", None)
    if acceptance_length is None and all(value is None for value in given.values()):
        return None
    from trtllm_lens.analysis.timing.usage import read_usage

    return read_usage(given, gpu, acceptance_length)


def workload_alone(flags: dict[str, Any], gpu: str | None) -> Usage | None:
    """For a question that has no other use for a GPU."""
    if (usage := take_workload(flags, gpu)) is None and gpu is not None:
        raise InputError("--gpu applies to a workload. Add --input_len, --output_len and --concurrency, or remove it.")
    return usage


def read_policy(
    gpu: str | None, strict: bool, ignore: str | Iterable[str] | None, usage: Usage | None = None
) -> Policy:
    words = [ignore] if isinstance(ignore, str) else ignore or ()
    ignored = [code.strip().lower().replace("_", "-") for word in words for code in str(word).split(",")]
    for code in ignored:
        if code not in known_codes():
            close = difflib.get_close_matches(code, known_codes(), n=1)
            fix = f"Did you mean {close[0]}?" if close else "Use the code that a finding shows in brackets."
            raise InputError(f"--ignore {code[:60]} is not the code of a finding. {fix}")
    return Policy(None if gpu is None else find_gpu(str(gpu)), bool(strict), frozenset(ignored), usage=usage)


def read_workers(workers: int | None) -> int | None:
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise InputError(f"--workers is {workers!r}. Use 1 or more.")
    return workers


def kernel_target(kernels: bool, sm: int | None, seconds: float | None, gpu: str | None = None) -> Target | None:
    """What `--kernels`, `--kernels_sm`, `--kernels_timeout` and `--gpu` ask to compile for, if anything."""
    if not kernels:
        for name, value in (("kernels_sm", sm), ("kernels_timeout", seconds)):
            if value is not None:
                raise InputError(f"--{name} applies to --kernels. Add --kernels, or remove it.")
        return None
    if sm not in (None, *SM_TARGETS):
        raise InputError(f"--kernels_sm is {sm!r}. Use one of: {', '.join(map(str, SM_TARGETS))}.")
    gpu_sm = None if gpu is None else find_gpu(str(gpu)).sm
    seconds = DEFAULT_SECONDS if seconds is None else seconds
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise InputError(f"--kernels_timeout is {seconds:g}. Use more than 0 and at most {_LONGEST_SECONDS} seconds.")
    if importlib.util.find_spec("tensorrt_rtx") is None:
        raise InputError(
            "--kernels needs TensorRT-RTX, which exists for Linux and Windows. Run `pip install tensorrt-rtx`."
        )
    sm = sm or (nearest_sm(gpu_sm) if gpu_sm else DEFAULT_SM)
    return Target(sm, seconds, None if gpu_sm in SM_TARGETS else gpu_sm)


def flags_for_saved(flags: Mapping[str, Any], allowed: Iterable[str], path: Any) -> dict[str, Any]:
    """The given flags, none of which may ask for another network than the saved one."""
    given = {name: value for name, value in flags.items() if value is not None}
    if others := [name for name in given if name not in (*allowed, *_FOR_TRIALS)]:
        raise InputError(f"--{others[0]} cannot change the saved networks in {path}. Give flags or a path, not both.")
    return given
