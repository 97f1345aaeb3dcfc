"""Reading an ONNX file without its weights: they are stepped over on disk, and never loaded."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.onnx_models.schema import EXTERNAL, MESSAGES, ModelProto, graphs_in

MAX_KEPT_BYTES = 16 << 10

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_DATA_FIELDS = frozenset({4, 5, 7, 9, 10, 11})  # A tensor's elements, in each of their encodings.
_MARK_EXTERNAL = bytes([MESSAGES["Tensor"]["data_location"][0] << 3 | _VARINT, EXTERNAL])
_PARTS = {
    message: {number: kind.removeprefix("*") for number, kind in fields.values() if kind.removeprefix("*") in MESSAGES}
    for message, fields in MESSAGES.items()
}


def read_model(path: StrPath) -> Any:
    """The model. Each large tensor has lost its data, and is marked as external with no location."""
    try:
        with open(path, "rb") as file:
            if file.read(24) == b"version https://git-lfs.":
                raise InputError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
            file.seek(0)
            model = ModelProto.FromString(_skim(file, os.fstat(file.fileno()).st_size, "Model"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    except (DecodeError, RecursionError, UnicodeError):
        raise InputError(f"{path} is not an ONNX model, or is cut short. Export or copy it again.") from None
    if not model.graph.node or not model.graph.output:
        raise InputError(f"{path} holds no ONNX graph with nodes and outputs. Export or copy it again.")
    if not all(map(_has_text_names, graphs_in(model.graph))):
        raise InputError(f"{path} is damaged: a name in it is not UTF-8 text. Export or copy it again.")
    return model


def _has_text_names(graph: Any) -> bool:
    """Protobuf hands over a string that it cannot decode as bytes."""
    names = [graph.name, *(item.name for item in (*graph.initializer, *graph.input, *graph.output))]
    for node in graph.node:
        names += (node.name, node.op_type, node.domain, *node.input, *node.output)
    return all(isinstance(name, str) for name in names)


def _skim(file: BinaryIO, end: int, message: str) -> bytes:
    """The encoded message that runs from here to `end`, less the data of its large tensors."""
    kept = bytearray()
    dropped = False
    while file.tell() < end:
        key = _read_varint(file)
        number, encoding = key >> 3, key & 7
        if number == 0 or encoding not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError
        if encoding == _VARINT:
            kept += _varint(key) + _varint(_read_varint(file))
            continue
        size = _FIXED_SIZES.get(encoding) or _read_varint(file)
        stop = file.tell() + size
        if stop > end:
            raise DecodeError
        if size > MAX_KEPT_BYTES and message == "Tensor" and number in _DATA_FIELDS:
            file.seek(stop)
            dropped = True
            continue
        part = _PARTS[message].get(number) if size > MAX_KEPT_BYTES else None
        content = _skim(file, stop, part) if part else file.read(size)
        kept += _varint(key) + (_varint(len(content)) if encoding == _DELIMITED else b"") + content
    return bytes(kept) + (_MARK_EXTERNAL if dropped else b"")


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
