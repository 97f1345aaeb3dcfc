"""The process in which TensorRT-LLM's PyTorch back end runs."""

from __future__ import annotations

import gc
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from trtllm_lens.backends.pytorch.upstream.failures import explain_failure
from trtllm_lens.backends.pytorch.upstream.frontend import RecordingOrder
from trtllm_lens.backends.pytorch.upstream.headless import Headless
from trtllm_lens.backends.pytorch.upstream.ranks import RankRecorder
from trtllm_lens.errors import InputError, LensError
from trtllm_lens.headless.installation import Installation
from trtllm_lens.headless.process import Answer, cap_memory, serve
from trtllm_lens.releases import release_of
from trtllm_lens.spec.gpus import Gpu


def main(root: str, version: str, gpu: str, variables: str) -> None:
    """The GPU and the environment are the process's own, as the release reads them while it is imported."""
    os.environ.update(json.loads(variables))
    server = _OrderServer(Installation(Path(root), release_of(version), True), msgspec.json.decode(gpu, type=Gpu))
    cap_memory()
    serve(server.record, server.explain)


class _OrderServer:
    def __init__(self, installation: Installation, gpu: Gpu) -> None:
        self._installation, self._gpu = installation, gpu
        self._headless: Headless | LensError | None = None
        self._recorder: RankRecorder | None = None

    def record(self, question: Any) -> Answer:
        order, rank = msgspec.convert(question, tuple[RecordingOrder, int])
        self._headless = self._headless or self._load()
        if isinstance(self._headless, LensError):
            raise self._headless
        if self._recorder is None or self._recorder.order != order:
            self._recorder = RankRecorder(self._headless, self._installation, order)
        built = self._recorder.record(rank)
        return Answer(built.notes, built.network)

    def explain(self, error: BaseException) -> LensError:
        assert isinstance(self._headless, Headless) and self._recorder
        return explain_failure(error, self._installation, self._headless.device.running, self._recorder.order.origin)

    def _load(self) -> Headless | LensError:
        """An import that has failed cannot be tried again."""
        installation = self._installation
        try:
            return Headless(installation.root, self._gpu)
        except LensError as error:
            return error
        except Exception as error:
            reason = explain_failure(error, installation, "", "Its PyTorch back end")
            return InputError(f"{installation.release} in {installation.root} does not load without a GPU. {reason}")
        finally:
            gc.freeze()
