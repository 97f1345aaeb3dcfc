"""ONNX files as networks."""

from __future__ import annotations

from pathlib import Path

from trtllm_lens.files import StrPath
from trtllm_lens.graph.network import Network
from trtllm_lens.onnx_models.file import read_model
from trtllm_lens.onnx_models.trtllm_export import is_trtllm_export, trtllm_network


def read_onnx(path: StrPath) -> Network:
    """The network that TensorRT makes of an ONNX model, or the one that TensorRT-LLM wrote down as ONNX."""
    model = read_model(path)
    if is_trtllm_export(model):
        return trtllm_network(model, Path(path))

    from trtllm_lens.onnx_models.parsing import parse  # Only this kind needs TensorRT.

    return parse(model, Path(path))
