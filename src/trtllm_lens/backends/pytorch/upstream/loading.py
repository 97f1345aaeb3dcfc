"""TensorRT-LLM's own reading of a checkpoint: of its quantization config, and of tensors that have no data."""

from __future__ import annotations

import copy
import inspect
import itertools
import os
import traceback
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams
from trtllm_lens.dtypes import DTYPES
from trtllm_lens.errors import BuildError, Unsupported
from trtllm_lens.headless.imports import PACKAGE
from trtllm_lens.headless.patches import Patches
from trtllm_lens.spec.module_patterns import plain_name
from trtllm_lens.spec.quantization import FUSED_MODULES
from trtllm_lens.tensor_headers import StoredTensor

# What PyTorch says of tensors whose sizes do not agree.
_SHAPE_WORDS = ("size of tensor", "sizes of tensors", "size of the tensor", "broadcast", "is invalid for input of size")
_READS = ("item", "__bool__", "__float__")
_COMPARES = ("equal", "allclose")
_MOST_LISTED = 8


class _Loaded(BaseException):
    """Ends the start-up once the weights are in."""


class _AssumedScales(TorchFunctionMode):
    """A loader reads scales as numbers, and asserts that some are equal. Here each is 1, and they are.

    `askers` are the calls that were told so, whose own assertions may fail for that reason. An integer could be a size
    or an index, so none is made up.
    """

    def __init__(self) -> None:
        super().__init__()
        self.askers: set[types.FrameType] = set()

    def __torch_function__(self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.tensor and args and isinstance(args[0], list):
            args = ([self._answer(1.0) if _is_scale(value) else value for value in args[0]], *args[1:])
        try:
            return function(*args, **(kwargs or {}))
        except Unsupported:
            name = getattr(function, "__name__", "")
            if name in _COMPARES or (name in _READS and args[0].dtype == torch.bool):
                return self._answer(True)
            if name in _READS and _is_scale(args[0]):
                return self._answer(True if name == "__bool__" else 1.0)
            raise

    def _answer(self, value: float) -> float:
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        self.askers.update(itertools.islice(filter(_is_of_the_loader, frames), 1))
        return value


def _is_scale(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta and value.is_floating_point()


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
        scales = _AssumedScales()
        try:
            with scales:
                original(*arguments, **options)
        except Exception as error:
            raise _explained(error, tensors, scales.askers) from error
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


def _explained(
    error: Exception, tensors: Mapping[str, StoredTensor], askers: Collection[types.FrameType]
) -> BuildError | Unsupported:
    """A tensor that is absent or of the wrong size is the loader's verdict. It may also want values, which none has."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    text = " ".join(str(error).split())[:200].rstrip(".")
    what = f"{type(error).__name__}: {text}" if text else type(error).__name__
    module = next(filter(None, map(_module_name, reversed(frames))), "")
    place, last = f" at {module}" if module else "", next(filter(_is_of_the_loader, reversed(frames)), frames[-1])
    is_refusal = isinstance(error, KeyError | AssertionError) and frames[-1] not in askers
    if not (is_refusal or any(words in text.lower() for words in _SHAPE_WORDS)):
        return Unsupported(f"it fails{place} with {what}")
    problem = f"Its loader stops{place}, in {last.f_code.co_name}, with {what}."
    fix = "Use the config.json that was saved with these weights, or export them again with transformers or ModelOpt."
    return BuildError(f"{problem} {_stored_for(module, tensors)}" if module else problem, fix)


def _stored_for(module: str, tensors: Mapping[str, StoredTensor]) -> str:
    """What the checkpoint has for a module, or for those that are fused into it."""
    parent, _, leaf = module.removesuffix(".backend").rpartition(".")
    parts = [f"{parent}.{part}".lstrip(".") for part in (*FUSED_MODULES.get(leaf, ()), leaf)]
    starts = tuple(plain_name(f"{part}.") for part in parts)
    names = sorted(name for name in tensors if plain_name(name).startswith(starts))
    if not names:
        return f"The checkpoint has no tensor under {parts[0]}."
    listed = ", ".join(f"{name[:160].removeprefix(f'{parent}.')} ({tensors[name]})" for name in names[:_MOST_LISTED])
    return f"For that, the checkpoint has {listed}{' and more' if names[_MOST_LISTED:] else ''}."


def _is_of_the_loader(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == PACKAGE


def _module_name(frame: types.FrameType) -> str:
    """Each model's loader walks its modules as `name` and `module`."""
    name, module = frame.f_locals.get("name"), frame.f_locals.get("module")
    return name if isinstance(name, str) and isinstance(module, torch.nn.Module) else ""
