"""The machine that TensorRT-LLM sees: GPUs of one kind, and an MPI world in which every rank has the same load."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from trtllm_lens.spec.gpus import Gpu

_GPUS_PER_NODE = 8
_MULTIPROCESSORS = 132  # It sizes only launch grids and schedules.


class Inert(contextlib.ContextDecorator):
    """A stream, an event or a profiler's range: it orders or marks work, and changes none of it."""

    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *details: Any) -> None:
        pass

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    record = wait = synchronize = wait_stream = wait_event = record_event = _nothing


@dataclass
class LoneCommunicator:
    """What MPI answers to one rank, where all the others would send what it sends."""

    rank: int = 0
    size: int = 1

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self.size

    def Split_type(self, **kind: Any) -> LoneCommunicator:
        return self

    def Barrier(self) -> None:
        pass


def pretend_gpu(gpu: Gpu) -> None:
    major, minor = divmod(gpu.sm, 10)
    properties = SimpleNamespace(
        name=gpu.name,
        major=major,
        minor=minor,
        total_memory=gpu.memory_bytes,
        multi_processor_count=_MULTIPROCESSORS,
        is_integrated=False,
    )
    answers = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_device_name": gpu.name,
        "device_count": _GPUS_PER_NODE,
        "current_device": 0,
        "current_stream": Inert(),
        "stream": Inert(),
        "mem_get_info": (gpu.memory_bytes, gpu.memory_bytes),
        "is_current_stream_capturing": False,
        "can_device_access_peer": True,
        "memory_stats": {},
    }
    for name in ("synchronize", "empty_cache", "set_device", "set_per_process_memory_fraction"):
        answers[name] = None
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, _answer=answer, **kwargs: _answer)
    for name in ("Stream", "Event", "device"):
        setattr(torch.cuda, name, Inert)
    torch.Tensor.record_stream = Inert._nothing  # type: ignore[assignment]
    for name in ("range", "range_push", "range_pop"):
        setattr(torch.cuda.nvtx, name, Inert)
