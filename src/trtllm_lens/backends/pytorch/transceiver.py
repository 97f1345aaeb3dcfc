"""The transceiver, which moves a request's KV cache from a prefill worker to a decode worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.results import CachePool

BACKEND = "cache_transceiver_config.backend"
RUNTIME = "cache_transceiver_config.transceiver_runtime"
BUFFER = "cache_transceiver_config.max_tokens_in_buffer"

_DEFAULT_BUFFER_BYTES = 512 << 20  # common/envUtils.cpp
_BUFFERS = 2  # One sends, and one receives.


class Transceiver(Struct, frozen=True):
    """`backend` is empty where there is none. `runtime` is CPP, PYTHON, or AUTO where the release chooses by model."""

    backend: str
    runtime: str
    buffer_tokens: int | None

    @classmethod
    def read(cls, stated: Mapping[str, Any]) -> Transceiver:
        backend, runtime, tokens = (lookup(stated, key) for key in (BACKEND, RUNTIME, BUFFER))
        return cls(str(backend or "").upper(), str(runtime or "CPP").upper(), tokens if type(tokens) is int else None)

    @property
    def library(self) -> str:
        """DEFAULT means NIXL, unless a variable of the worker's environment says otherwise."""
        return "NIXL" if self.backend == "DEFAULT" else self.backend

    @property
    def may_be_compiled(self) -> bool:
        return bool(self.backend) and self.runtime != "PYTHON"

    def buffer_bytes(self, pools: Sequence[CachePool], tokens_per_block: int) -> int:
        """As `preAllocBufferSize` in cacheTransBuffer.cpp. The Python transceiver has no such buffers."""
        if not self.may_be_compiled:
            return 0
        if (tokens := self.buffer_tokens) is None:
            return _BUFFERS * _DEFAULT_BUFFER_BYTES
        return _BUFFERS * sum((min(x.window or tokens, tokens) + tokens_per_block) * x.bytes_per_token for x in pools)

    def __str__(self) -> str:
        return f"{self.library}, in Python" if self.runtime == "PYTHON" else self.library or "no transceiver"
