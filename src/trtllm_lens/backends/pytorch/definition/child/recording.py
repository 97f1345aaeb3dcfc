"""The child's side: it answers each config with the model's definition."""

from __future__ import annotations

import gc
import importlib
import os
import traceback
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.child.kernels import KernelStandIns, is_experts
from trtllm_lens.backends.pytorch.definition.child.loading import (
    LIBRARY,
    define,
    parallel_plan,
    read_config,
    stored_names,
)
from trtllm_lens.backends.pytorch.definition.child.steps import BoundedDevice, record_step
from trtllm_lens.backends.pytorch.definition.definition import DefinitionFacts
from trtllm_lens.backends.pytorch.definition.raising import raised
from trtllm_lens.backends.pytorch.definition.versions import NEWEST, is_older_than
from trtllm_lens.errors import LensError, Unsupported
from trtllm_lens.headless.process import Answer, cap_memory, serve
from trtllm_lens.headless.recording.gpu_calls import GpuCalls
from trtllm_lens.headless.recording.meta_device import RecordedModel
from trtllm_lens.headless.recording.tape import dtype_name


class _DefinitionServer:
    def __init__(self) -> None:
        self._device = BoundedDevice()
        self._kernels = KernelStandIns(self._device)
        self._origin = ""

    def record(self, question: Any) -> Answer:
        fields, self._origin, shortcut = question
        self._device.stack = None
        config = read_config(fields, self._origin)
        model = define(config, self._origin)
        self._kernels.serve(model)
        with self._device, GpuCalls(self._device):
            recorded = RecordedModel(self._device, model)
            network = record_step(self._device, recorded, shortcut)
        return Answer(
            network=replace(raised(network), build_config=msgspec.to_builtins(_facts(model, config, recorded)))
        )

    def explain(self, error: BaseException) -> LensError:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if f"{os.sep}models{os.sep}" in x.filename]
        place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        what = f"run {self._device.running or 'the model'}" if self._device.stack else "define the model"
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".")
        advice = "" if is_older_than(NEWEST) else " Check the config's sizes."
        return Unsupported(f"{self._origin}: {LIBRARY} cannot {what}{place}: {reason}.{advice}")


def _facts(model: Any, config: Any, recorded: RecordedModel) -> DefinitionFacts:
    paths = {id(module): path for path, module in recorded.modules.items()}
    linear = (torch.nn.Linear, importlib.import_module("transformers.pytorch_utils").Conv1D)
    matrices = [path for path, module in recorded.modules.items() if isinstance(module, linear) or is_experts(module)]
    text = config.get_text_config(decoder=True)
    others = [name for name in config.sub_configs if getattr(config, name, None) not in (None, text)]
    return DefinitionFacts(
        library=LIBRARY,
        dtype=dtype_name(model.get_input_embeddings().weight.dtype),
        embedding=paths[id(model.get_input_embeddings())],
        head=paths.get(id(model.get_output_embeddings()), ""),
        matrices=tuple(matrices),
        stored_names=stored_names(model, matrices),
        plan=parallel_plan(model),
        left_out=tuple(name.removesuffix("_config") for name in others) if text is not config else (),
        encoder_bytes=0 if model.config is text else _encoder_bytes(model),
    )


def _encoder_bytes(model: Any) -> int:
    """All the weights of a multimodal model but those of its decoder and its head."""
    text_parts = filter(None, (model.get_decoder(), model.get_output_embeddings()))
    of_text = {id(weight) for part in text_parts for weight in part.parameters()}
    return sum(weight.nbytes for weight in model.parameters() if id(weight) not in of_text)


def main() -> None:
    server = _DefinitionServer()
    gc.freeze()
    cap_memory()
    serve(server.record, server.explain)
