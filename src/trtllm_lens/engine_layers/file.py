"""The JSON of the engine inspector and of `trtexec --exportLayerInfo`, in its TensorRT 8 to 10 forms."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtllm_lens.dtypes import TYPE_IDS, UNKNOWN, by_word
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, parse_json, read_bytes
from trtllm_lens.graph.file import MAX_FILE_BYTES
from trtllm_lens.graph.network import DYNAMIC, Tensor
from trtllm_lens.graph.validate import MAX_DIMENSIONS
from trtllm_lens.printable import printable

WRITE_LAYERS = "Write it with trtexec --exportLayerInfo=FILE, or from the engine inspector in its JSON format."

# An engine has a set of layers for each optimization profile. All but the first carry a suffix.
_PROFILE = re.compile(r" ?\[profile +([0-9]{1,4})\]")
_RAW_NAN = re.compile(rb'(?<=" : )-?nan(\(ind\))?(?=[ ,])')
_TYPE_WORD = re.compile(r"[a-z][a-z0-9]*")
_DTYPES = by_word(*TYPE_IDS)
_READ_APART = frozenset({"Name", "LayerType", "Inputs", "Outputs", "Constants", "Metadata"})


@dataclass(frozen=True)
class EngineLayer:
    """A layer that the engine runs. At names-only verbosity all but `name` and `profile` is empty."""

    name: str
    profile: int = 0
    type: str = ""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    constants: tuple[Tensor, ...] = ()
    metadata: str = ""
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class BuiltEngine:
    """The layers in the order that they run, and the names of the engine's inputs and outputs."""

    path: Path
    layers: tuple[EngineLayer, ...]
    bindings: frozenset[str] = frozenset()

    @property
    def is_detailed(self) -> bool:
        """Whether the file says how the layers are joined."""
        return any(layer.inputs or layer.outputs for layer in self.layers)

    @property
    def profiles(self) -> list[int]:
        """The optimization profiles that have layers."""
        return sorted({layer.profile for layer in self.layers})


def read_document(path: StrPath) -> Any:
    """A file's JSON, forgiving what TensorRT's own tools write that JSON does not allow."""
    data = read_bytes(path, MAX_FILE_BYTES)
    if data.startswith((b"ftrt", b"ptrt")):
        raise InputError(
            f"{path} is a serialized engine, which only a GPU can open. Name its layer file. {WRITE_LAYERS}"
        )
    document = _unquoted(parse_json(_RAW_NAN.sub(b"null", data), path, strict=False))
    if isinstance(document, list):
        document = [_unquoted(record) for record in document]
    elif isinstance(document, dict) and isinstance(document.get("Layers"), list):
        document["Layers"] = [_unquoted(record) for record in document["Layers"]]
    if b"\\" in data:  # JSON can spell half of a surrogate pair, which no file of ours could then hold.
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return document


def _unquoted(value: Any) -> Any:
    """The inspector returns JSON as text, and `json.dump` of that is a quoted string. A layer's name may start with a
    brace too, but is no JSON.
    """
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def engine_of(document: Any, path: StrPath) -> BuiltEngine:
    """The engine that a layer file's JSON describes."""
    records = document.get("Layers") if isinstance(document, dict) else document
    if not isinstance(records, list) or not records:
        raise InputError(f'{path} is not an engine\'s layer file: it lists no "Layers". {WRITE_LAYERS}')
    layers: list[EngineLayer] = []
    for position, record in enumerate(records):
        try:
            layers.append(_layer(record, layers[-1].profile if layers else 0))
        except ValueError as error:
            raise InputError(f"{path}: layer {position} {printable(str(error))}. {WRITE_LAYERS}") from None
    listed = (document.get("Bindings") or document.get("I/O Tensors")) if isinstance(document, dict) else None
    names = (
        [item.get("Name") if isinstance(item, dict) else item for item in listed] if isinstance(listed, list) else []
    )
    return BuiltEngine(
        Path(path), tuple(layers), frozenset(without_profile(name) for name in names if isinstance(name, str))
    )


def without_profile(name: str) -> str:
    """A layer's or a tensor's name as the first optimization profile has it."""
    return _PROFILE.sub("", name)


def profile_of(name: str) -> int | None:
    """The optimization profile that a name says it belongs to."""
    return int(match[1]) if (match := _PROFILE.search(name)) else None


def dtype_of(description: object) -> str:
    """Our name for the type in `Half`, or in `Channel major FP16 format where channel % 8 == 0`."""
    words = _TYPE_WORD.findall(str(description).lower())
    return next((_DTYPES[word] for word in words if word in _DTYPES), UNKNOWN)


def _layer(record: object, profile: int) -> EngineLayer:
    """`profile` is that of the layer before: the profiles follow one another, and generated kernels have no suffix."""
    fields = {"Name": record} if isinstance(record, str) else record
    if not isinstance(fields, dict) or not isinstance(fields.get("Name"), str):
        raise ValueError('is neither a name nor an object with a "Name"')
    inputs, outputs, constants = (_tensors(fields, key) for key in ("Inputs", "Outputs", "Constants"))
    named = (profile_of(name) for name in (fields["Name"], *(tensor.name for tensor in inputs + outputs)))
    return EngineLayer(
        name=fields["Name"],
        profile=next((number for number in named if number is not None), profile),
        type=str(fields.get("LayerType") or ""),
        inputs=inputs,
        outputs=outputs,
        constants=constants,
        metadata=str(fields.get("Metadata") or ""),
        settings={key: value for key, value in fields.items() if key not in _READ_APART},
    )


def _tensors(fields: dict[str, Any], key: str) -> tuple[Tensor, ...]:
    records = fields.get(key) or []
    if not isinstance(records, list) or not all(
        isinstance(r, dict) and isinstance(r.get("Name"), str) for r in records
    ):
        raise ValueError(f'has "{key}" that are not a list of objects, each with a "Name"')
    tensors = []
    for record in records:
        sizes = record.get("Dimensions", [])
        is_list = isinstance(sizes, list) and len(sizes) <= MAX_DIMENSIONS
        if not is_list or not all(type(size) is int and size < 2**63 for size in sizes):
            raise ValueError(f'has a tensor, {record["Name"]}, whose "Dimensions" are not a list of whole numbers')
        dtype = dtype_of(record.get("Datatype") or record.get("Format/Datatype"))
        tensors.append(Tensor(record["Name"], dtype, tuple(max(size, DYNAMIC) for size in sizes)))
    return tuple(tensors)
