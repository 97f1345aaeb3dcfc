"""The process in which TensorRT-LLM runs, so that the user's own interpreter is never patched."""

from __future__ import annotations

import functools
import gc
import importlib
from pathlib import Path
from typing import Any

import msgspec

from trtllm_lens.backends.tensorrt.upstream.command import Command
from trtllm_lens.backends.tensorrt.upstream.failures import explain
from trtllm_lens.backends.tensorrt.upstream.protocol import CANNOT_IMPORT, ChildRequest, Conversion, RankOrder, Reply
from trtllm_lens.backends.tensorrt.upstream.quantization import algorithms
from trtllm_lens.backends.tensorrt.upstream.recorder import Recorder
from trtllm_lens.errors import BuildError, InputError, LensError
from trtllm_lens.headless.installation import Installation
from trtllm_lens.headless.patches import Patches
from trtllm_lens.headless.process import Answer, serve
from trtllm_lens.releases import release_of
from trtllm_lens.spec.plain import plain_data
from trtllm_lens.trt.runtime import logger, module_of


def main(root: str, version: str, mode: str) -> None:
    """Answer the parent until it closes the pipe."""
    server = _BuildServer(Installation(Path(root), release_of(version), mode == "headless"))
    serve(server.answer, server.explain)


class _BuildServer:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._origin = ""
        self._request: ChildRequest | None = None
        self._recorder: Recorder | None = None
        self._warnings: list[str] = []
        self._unusable: LensError | None = None

    def answer(self, question: Any) -> Answer:
        order = msgspec.convert(question, RankOrder | Conversion)
        self._recorder, self._origin = None, (order if isinstance(order, Conversion) else order.request).origin
        module = self._module
        if isinstance(order, Conversion):
            from trtllm_lens.backends.tensorrt.upstream.headless.converter import convert

            return Answer(convert(order, self._installation.release))
        if order.request != self._request:
            self._take(module, order.request)
        return self._build(order.rank, order.request.tied)

    def explain(self, error: BaseException) -> LensError:
        recorder = self._recorder
        if recorder is None or recorder.trt_network is None:
            return explain(error, self._installation, self._origin)
        reasons = logger(module_of(recorder.trt_network)).take_errors()
        return explain(error, self._installation, self._origin, recorder.module, reasons[0] if reasons else "")

    @functools.cached_property
    def _module(self) -> Any:
        if self._unusable:  # An import that has failed cannot be tried again.
            raise self._unusable
        try:
            module = _import(self._installation)
        except LensError as error:
            self._unusable = error
            raise
        gc.freeze()
        from trtllm_lens.backends.tensorrt.upstream.weightless import go_weightless

        for_good = Patches()
        go_weightless(for_good)
        for_good.wrap(type(importlib.import_module("tensorrt_llm.logger").logger), "warning", self._warn)
        return module

    def _warn(self, original: Any, owner: Any, *parts: Any) -> None:
        self._warnings.append(" ".join(map(str, parts)))
        original(owner, *parts)

    def _take(self, module: Any, request: ChildRequest) -> None:
        self._request, self._warnings = None, []
        if self._installation.headless:
            from trtllm_lens.backends.tensorrt.upstream import headless

            headless.choose_gpu(algorithms(request.model, request.quant_config))
        self._command = Command(module, request, self._installation.release)
        self._request, self._first_warnings = request, tuple(self._warnings)

    def _build(self, rank: int, tied: bool) -> Answer:
        self._warnings = list(self._first_warnings)
        model, build_config = self._command.model(rank)
        asked = plain_data(build_config)
        if self._installation.headless:
            _fit_for_headless(build_config)
        self._recorder = recorder = Recorder(model, self._installation, tied)
        network = recorder.dry_run(build_config)
        self._recorder = None
        return Answer(Reply(asked, tuple(dict.fromkeys(self._warnings)), recorder.kept_untied), network)


def _import(installation: Installation) -> Any:
    try:
        if installation.headless:
            from trtllm_lens.backends.tensorrt.upstream import headless

            return headless.load(installation.root, installation.release)
        module = importlib.import_module("tensorrt_llm.commands.build")
        importlib.import_module("tensorrt_llm.builder").Builder()  # It fails where there is no GPU.
        return module
    except LensError:
        raise
    except Exception as error:
        problem = str(explain(error, installation)).removeprefix(f"{installation.release} fails").lstrip(": ")
        if not installation.headless:
            raise BuildError(problem, code=CANNOT_IMPORT) from error
        raise InputError(
            f"{installation.release} in {installation.root} does not load headless: {problem}\n"
            "Check that this copy is whole, or run where it loads with a GPU. "
            "Without --trtllm_source, --frontend embedded needs neither."
        ) from error


def _fit_for_headless(build_config: Any) -> None:
    if getattr(getattr(build_config, "auto_parallel_config", None), "enabled", False):
        raise InputError(
            "--auto_parallel measures the GPU, so it does not run headless. Set tp_size and pp_size in the config."
        )
    build_config.strongly_typed = True  # TensorRT-RTX has no other kind of network.
