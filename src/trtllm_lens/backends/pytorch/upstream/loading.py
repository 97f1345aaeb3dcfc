"""TensorRT-LLM's own reading of a checkpoint: of its quantization config, and of tensors that have no data."""

from __future__ import annotations

import copy
import os
import traceback
import types
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch

from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams
from trtllm_lens.dtypes import DTYPES
from trtllm_lens.errors import BuildError, Unsupported
from trtllm_lens.headless.patches import Patches
from trtllm_lens.tensor_headers import StoredTensor

# What PyTorch says of tensors whose sizes do not agree.
_SHAPE_WORDS = ("size of tensor", "sizes of tensors", "size of the tensor", "broadcast", "is invalid for input of size")


class _Loaded(BaseException):
    """Ends the start-up once the weights are in."""


def read_quantization(seams: Seams, args: Any, folder: str) -> None:
    """The LLM API reads the config before any rank starts, and refuses formats that a rank would take unquantized."""
    if not seams.has("._update_from_hf_quant_config"):
        return
    kind, method = seams.place("._update_from_hf_quant_config")
    loader = kind.__new__(kind)
    vars(loader).update(llm_args=copy.deepcopy(args), _model_dir=folder)
    getattr(loader, method)()


def load_tensors(seams: Seams, args: Any, tensors: Mapping[str, StoredTensor], start: Callable[[], object]) -> None:
    """`start` starts a rank. Raises BuildError where its loader stops, and Unsupported where it cannot be followed."""
    held = {
        name: torch.empty(shape, dtype=getattr(torch, DTYPES[dtype].array), device="meta")
        for name, (dtype, shape) in tensors.items()
    }

    def load(original: Any, *arguments: Any, **options: Any) -> None:
        try:
            original(*arguments, **options)
        except Exception as error:
            raise _explained(error) from error
        raise _Loaded

    args.load_format = type(args.load_format)["AUTO"]
    # Its threads would not be inside the headless device's modes.
    with Patches() as patches, mock.patch.dict(os.environ, TRT_LLM_DISABLE_LOAD_WEIGHTS_IN_PARALLEL="True"):
        patches.replace(seams["HfWeightLoader"], "load_weights", lambda *arguments, **options: held)
        patches.wrap(*seams.place("._call_load_weights"), load)
        try:
            start()
        except _Loaded:
            return
    raise Unsupported("Its start-up ends without loading the weights.")


def _explained(error: Exception) -> BuildError | Unsupported:
    """A tensor that is absent or of the wrong size is the loader's verdict. It may also want values, which none has."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    text = " ".join(str(error).split())[:200].rstrip(".")
    what = f"{type(error).__name__}: {text}" if text else type(error).__name__
    place = next((f" at {name}" for name in map(_module_name, reversed(frames)) if name), "")
    if isinstance(error, KeyError | AssertionError) or any(words in text.lower() for words in _SHAPE_WORDS):
        return BuildError(f"Its loader stops{place}, in {frames[-1].f_code.co_name}, with {what}.")
    return Unsupported(f"it fails{place} with {what}")


def _module_name(frame: types.FrameType) -> str:
    """Each model's loader walks its modules as `name` and `module`."""
    name, module = frame.f_locals.get("name"), frame.f_locals.get("module")
    return name if isinstance(name, str) and isinstance(module, torch.nn.Module) else ""
