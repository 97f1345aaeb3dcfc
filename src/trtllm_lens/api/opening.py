"""Opening whatever holds a network: a saved one, an ONNX model, or a built engine's layers and times."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, Literal

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, read_json_object
from trtllm_lens.graph.folder import is_rank_file

if TYPE_CHECKING:
    from trtllm_lens.drawing import Graph
    from trtllm_lens.engine_layers.review import EngineReview
    from trtllm_lens.graph.network import Network

_HEAD_BYTES = 4096
_PROTOBUF_START = b"\x08"  # A model's first field, ir_version.


def load(path: StrPath, detail: str = "overview", focus: str | None = None) -> Graph:
    """The graph of a saved `rank{N}.json` or `.json.gz`, an ONNX model, or a built engine's layer file."""
    from trtllm_lens.drawing import Graph

    return Graph(open_file(path).network, detail, focus)


def open_file(path: StrPath, engine_layers: StrPath | None = None, profile: StrPath | None = None) -> EngineReview:
    """The network in any such file, with what an engine's layers and times add to it."""
    from trtllm_lens.engine_layers.review import EngineReview

    if _kind_of(path) != "engine":
        network = read_any(path)
        return engine_report(network, engine_layers, profile) or EngineReview(network)
    if engine_layers is not None:
        raise InputError(f"{path} is an engine's layer file already. Drop --engine_layers, or name a network.")
    return _engine(path, profile, None)


def read_any(path: StrPath) -> Network:
    """A saved network or an ONNX model. Only a model made of ONNX's own operators needs TensorRT."""
    kind = _kind_of(path)
    if kind == "engine":
        raise InputError(
            f"{path} is not a network file. Name a rank{{N}}.json from --visualize-network. "
            "A built engine's layer file is for `trtllm-lens view FILE` or `trtllm-lens fusions --engine_layers FILE`."
        )
    if kind == "onnx":
        from trtllm_lens.onnx_models import read_onnx

        return read_onnx(os.fspath(path))

    from trtllm_lens.graph.file import read_network

    return read_network(path)


def engine_report(network: Network | None, layers: StrPath | None, profile: StrPath | None) -> EngineReview | None:
    """What an engine's layer file and profile say of the network, or with none, of the engine alone."""
    path = profile if layers is None else layers
    return None if path is None else _engine(path, profile, network)


def _engine(path: StrPath, profile: StrPath | None, network: Network | None) -> EngineReview:
    from trtllm_lens.engine_layers.file import read_document
    from trtllm_lens.engine_layers.review import read_engine, review

    return review(*read_engine(read_document(path), path, profile), network)


def is_saved(source: Any) -> bool:
    """Whether it names networks that exist already, and not a model to build."""
    if not isinstance(source, str | os.PathLike):
        return False
    if is_rank_file(source) or not os.path.exists(source):
        return is_rank_file(source)
    try:
        if os.path.isdir(source):
            names = os.listdir(source)
            # A dry run's folder has a config too, but its settings would be lost if it were taken for a model.
            return any(map(is_rank_file, names)) or "trtllm_lens" in read_json_object(f"{source}/config.json")
        if not os.path.isfile(source) or _kind_of(source) != "network":  # A pipe can be read only once.
            return True
        return bool({"format", "layers"} & read_json_object(source).keys())
    except (InputError, OSError):  # Whoever reads it next says what is wrong.
        return not os.path.isdir(source) or not any(name.endswith(".json") for name in _listed(source))


def _listed(folder: StrPath) -> list[str]:
    return next(os.walk(folder), ("", [], []))[2]


def _kind_of(path: StrPath) -> Literal["network", "onnx", "engine"]:
    """By the first bytes. A file that cannot be read, or read twice, is left to the reader of saved networks."""
    try:
        if not os.path.isfile(path):
            return "network"
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return "network"
    if head.startswith(_PROTOBUF_START) or os.fspath(path).lower().endswith(".onnx"):
        return "onnx"
    text = head.decode(json.detect_encoding(head), errors="ignore").lstrip()
    is_engine = text.startswith(("[", '"', "ftrt", "ptrt")) or any(key in text for key in ('"Layers"', '"Bindings"'))
    return "engine" if is_engine and '"format"' not in text else "network"
