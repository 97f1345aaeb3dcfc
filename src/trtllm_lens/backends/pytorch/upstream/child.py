"""The process in which TensorRT-LLM's PyTorch back end runs."""

from __future__ import annotations

import functools
import gc
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from trtllm_lens.backends.pytorch.tiny_llama import TINY_LLAMA
from trtllm_lens.backends.pytorch.upstream.custom_modules import import_custom_modules
from trtllm_lens.backends.pytorch.upstream.failures import explain_failure, load_failure
from trtllm_lens.backends.pytorch.upstream.frontend import RecordingOrder
from trtllm_lens.backends.pytorch.upstream.headless import Headless
from trtllm_lens.backends.pytorch.upstream.ranks import RankRecorder
from trtllm_lens.errors import BuildError, InputError, LensError, Unsupported
from trtllm_lens.headless.installation import Installation
from trtllm_lens.headless.process import Answer, cap_memory, serve
from trtllm_lens.releases import release_of
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.hub import CONFIG


def main(root: str, version: str, gpu: str, variables: str, custom_modules: str) -> None:
    """The GPU and the environment are the process's own, as the release reads them while it is imported."""
    os.environ.update(json.loads(variables))
    installation = Installation(Path(root), release_of(version), True)
    server = _OrderServer(installation, msgspec.json.decode(gpu, type=Gpu), json.loads(custom_modules))
    cap_memory()
    serve(server.record, server.explain)


class _OrderServer:
    def __init__(self, installation: Installation, gpu: Gpu, custom_modules: list[str]) -> None:
        self._installation, self._gpu, self._custom_modules = installation, gpu, custom_modules
        self._headless: Headless | LensError | None = None
        self._recorder: RankRecorder | None = None

    def record(self, question: Any) -> Answer:
        order, rank = msgspec.convert(question, tuple[RecordingOrder, int])
        self._headless = self._headless or self._load()
        if isinstance(self._headless, LensError):
            raise self._headless
        if order.tensors:
            RankRecorder(self._headless, self._installation, order).load(rank)
            return Answer()
        if self._recorder is None or self._recorder.order != order:
            self._recorder = RankRecorder(self._headless, self._installation, order)
        built = self._recorder.record(rank)
        return Answer(built.notes, built.network)

    def explain(self, error: BaseException) -> LensError:
        """An assertion is the release's verdict only if a sound model gets through. Else a stand-in has caused it."""
        reason = self._reason(error)
        if isinstance(reason, BuildError) and self._control_failure:
            return Unsupported(f"Not even a tiny Llama can be recorded. {self._control_failure}")
        return reason

    def _reason(self, error: BaseException) -> LensError:
        running = self._headless.device.running if isinstance(self._headless, Headless) else ""
        return explain_failure(error, self._installation, running)

    @functools.cached_property
    def _control_failure(self) -> LensError | None:
        assert isinstance(self._headless, Headless)
        order = RecordingOrder({CONFIG: TINY_LLAMA}, "A tiny Llama", {}, "The defaults", trial=True)
        try:
            RankRecorder(self._headless, self._installation, order).record(0)
        except Exception as error:
            return self._reason(error)
        return None

    def _load(self) -> Headless | LensError:
        """An import that has failed cannot be tried again."""
        try:
            headless = Headless(self._installation.root, self._gpu)
        except Exception as error:
            return Unsupported(f"{load_failure(error, self._installation, 'It')} So it has not validated the options.")
        finally:
            gc.freeze()
        try:
            import_custom_modules(() if headless.failure else self._custom_modules)
        except InputError as error:
            return error
        return headless
