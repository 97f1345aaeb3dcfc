"""The header of a safetensors file: eight bytes of length, then JSON that places each tensor in the rest."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct

from trtllm_lens.dtypes import BY_SAFETENSORS, byte_size
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath

MAX_HEADER_BYTES = 100_000_000  # The safetensors library's own limit.

_LENGTH_BYTES = 8

_Extent = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class StoredTensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Header(Struct, frozen=True):
    """`starts` has each tensor's place in the file, and `missing_bytes` how much of their data the file lacks."""

    tensors: dict[str, StoredTensor]
    starts: dict[str, int]
    file_bytes: int
    missing_bytes: int


class _Entry(msgspec.Struct):
    dtype: Annotated[str, msgspec.Meta(max_length=16)]
    shape: Annotated[tuple[_Extent, ...], msgspec.Meta(max_length=16)]
    data_offsets: tuple[_Extent, _Extent]


def read_header(path: StrPath) -> Header:
    """Reads nothing beyond the header, and no header whose stated length the file cannot hold."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise _damaged(path, "it is not a regular file")
        with open(path, "rb") as file:
            return header_of(file.read, os.fstat(file.fileno()).st_size, path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def header_of(read: Callable[[int], bytes], file_bytes: int, path: StrPath) -> Header:
    """`read` gives the file's next bytes, from its start. `path` names the file in errors."""
    start = read(_LENGTH_BYTES)
    if len(start) < _LENGTH_BYTES:
        return Header({}, {}, file_bytes, _LENGTH_BYTES - file_bytes)
    length = _header_length(path, start, file_bytes)
    if not length or (text := read(1)) != b"{":
        raise _damaged(path, "its header is not a JSON object")
    text += read(length - 1)
    entries = _entries(path, text)
    data_start = _LENGTH_BYTES + len(text)
    spare_bytes = file_bytes - data_start - _data_length(path, entries)
    if spare_bytes > 0:
        raise _damaged(path, f"it has {spare_bytes:,} more bytes than its header accounts for")
    tensors = {
        name: StoredTensor(BY_SAFETENSORS.get(entry.dtype) or entry.dtype.lower(), entry.shape)
        for name, entry in entries.items()
    }
    starts = {name: data_start + entry.data_offsets[0] for name, entry in entries.items()}
    return Header(tensors, starts, file_bytes, -spare_bytes)


def _damaged(path: StrPath, reason: str) -> InputError:
    return InputError(f"{path} is not a valid safetensors file: {reason}. Copy or convert it again.")


def _header_length(path: StrPath, start: bytes, file_bytes: int) -> int:
    if start == b"version ":
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run git lfs pull.")
    length = int.from_bytes(start, "little")
    if length > file_bytes - _LENGTH_BYTES:
        raise _damaged(path, f"its header claims {length:,} bytes, and the whole file has {file_bytes:,}")
    if length > MAX_HEADER_BYTES:
        raise _damaged(path, f"its header claims {length:,} bytes, and the format allows {MAX_HEADER_BYTES:,}")
    return length


def _entries(path: StrPath, text: bytes) -> dict[str, _Entry]:
    try:
        raw = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise _damaged(path, f"the {len(text):,} bytes that its header claims are not a JSON object") from None
    raw.pop("__metadata__", None)
    decode = msgspec.json.Decoder(_Entry).decode
    entries = {}
    for name, entry in raw.items():
        try:
            entries[name] = decode(entry)
        except (msgspec.DecodeError, ValueError) as error:
            raise _damaged(path, f"its header's entry for {name[:120]} is malformed ({error})") from None
    return entries


def _data_length(path: StrPath, entries: dict[str, _Entry]) -> int:
    """The tensors lie end to end, and each takes the room that its type and shape need."""
    position = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, end = entry.data_offsets
        if start != position or end < start:
            raise _damaged(path, f"its header puts {name[:120]} at bytes {start:,} to {end:,}, not from {position:,}")
        if (dtype := BY_SAFETENSORS.get(entry.dtype)) and end - start != (size := byte_size(dtype, entry.shape)):
            raise _damaged(path, f"its header gives {name[:120]} {end - start:,} bytes, and its shape needs {size:,}")
        position = end
    return position
