"""Tensors in safetensors, `.npz`, `.npy` and `.pt` files: listed without their values, and read one at a time."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trtllm_lens.debug.extra import require
from trtllm_lens.dtypes import BY_ARRAY, DTYPES, byte_size
from trtllm_lens.errors import InputError, LensError
from trtllm_lens.tensor_headers import Header, read_header

Array = NDArray[Any]

# The floats of up to 8 bits: their fraction's bits, their exponent's bias, and the codes that are not finite.
_SMALL_FLOATS: dict[str, tuple[int, int, dict[int, float]]] = {
    "fp8": (3, 7, dict.fromkeys((0x7F, 0xFF), np.nan)),
    "fp8_e5m2": (2, 15, {code: np.nan for code in range(256) if code & 0x7F > 0x7C} | {0x7C: np.inf, 0xFC: -np.inf}),
    "fp8_e4m3fnuz": (3, 8, {0x80: np.nan}),
    "fp8_e5m2fnuz": (2, 16, {0x80: np.nan}),
    "fp4": (1, 1, {}),
}
_NOT_IN_NUMPY = {"bfloat16", "e8m0", *_SMALL_FLOATS}


@dataclass(frozen=True)
class Stored:
    """A tensor of a trace. `file` is None where its values were not kept; `key` is its name in that file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path | None = None
    key: str = "tensor"
    header: Header | None = field(default=None, compare=False, repr=False)  # Of a safetensors file, once read.

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def load(self) -> Array:
        """The values. Types that NumPy lacks come as float32, exactly."""
        assert self.file is not None
        suffix = self.file.suffix.lower()
        with _reading(self.file):
            if suffix == ".npz":
                with zipfile.ZipFile(self.file) as archive, archive.open(self.key) as stream:
                    values = _npy_values(stream)
            elif suffix == ".npy":
                with open(self.file, "rb") as file:
                    values = _npy_values(file)
            elif suffix == ".pt":
                tensor = _pt_tensor(self.file).detach()
                values = (tensor.float() if BY_ARRAY.get(self.dtype) in _NOT_IN_NUMPY else tensor).numpy()
            else:
                values = _safetensors_values(self.file, self.header or _whole_header(self.file), self.key)
            if values.shape != self.shape:
                raise ValueError(f"its shape is {list(values.shape)}, and the trace lists {list(self.shape)}")
        return values


def list_tensors(file: Path) -> list[Stored]:
    """What a safetensors or `.npz` file holds, in its order, or the one tensor of a `.npy` or `.pt` file."""
    suffix = file.suffix.lower()
    with _reading(file):
        if suffix == ".npz":
            return _npz_listing(file)
        if suffix == ".npy":
            with open(file, "rb") as stream:
                return [_npy_tensor(stream, file, file.name)]
        if suffix == ".pt":
            tensor = _pt_tensor(file)
            return [Stored("0", str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), file)]
        return _safetensors_listing(file)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except LensError:
        raise
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}. Check the file.") from None
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        kind = file.suffix.lower().lstrip(".")
        raise InputError(f"{file} is not a whole {kind} file of tensors: {error}. Write it again.") from None


def _whole_header(file: Path) -> Header:
    header = read_header(file)
    if header.missing_bytes and not header.tensors:
        raise ValueError("it has no header")
    return header


def _safetensors_listing(file: Path) -> list[Stored]:
    header = _whole_header(file)
    return [
        Stored(
            key,
            DTYPES[dtype].array if dtype in DTYPES else dtype,
            shape,
            file if _is_read(dtype) else None,
            key,
            header,
        )
        for key, (dtype, shape) in header.tensors.items()
    ]


def _is_read(dtype: str) -> bool:
    """Complex and 6-bit tensors are listed without their values."""
    return dtype in _NOT_IN_NUMPY or (dtype in DTYPES and dtype.startswith(("float", "int", "uint", "bool")))


def _safetensors_values(file: Path, header: Header, key: str) -> Array:
    dtype, shape = header.tensors[key]
    if not _is_read(dtype):
        raise ValueError(f"the type {dtype} is not supported")
    size = byte_size(dtype, shape)
    if header.starts[key] + size > header.file_bytes:
        raise ValueError(f"the data of {key} is cut short")
    return _decoded(np.fromfile(file, np.uint8, size, offset=header.starts[key]), dtype).reshape(shape)


def _decoded(data: Array, dtype: str) -> Array:
    """The values that these bytes hold."""
    if dtype == "bfloat16":
        wide = data.view("<u2").astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    if dtype not in _NOT_IN_NUMPY:
        return data.view(np.dtype(dtype).newbyteorder("<"))
    codes = np.stack([data & 15, data >> 4], axis=-1).ravel() if dtype == "fp4" else data
    values: Array = _value_of_each_code(dtype).astype(np.float32)[codes]
    return values


def _value_of_each_code(dtype: str) -> Array:
    if dtype == "e8m0":  # An exponent alone, with no sign and no zero.
        return np.append(2.0 ** np.arange(-127, 128), np.nan)
    fraction_bits, bias, not_finite = _SMALL_FLOATS[dtype]
    exponent, fraction = np.divmod(np.arange(2 ** (DTYPES[dtype].bits - 1)), 2**fraction_bits)
    sizes = (fraction / 2**fraction_bits + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    values: Array = np.concatenate([sizes, -sizes])
    values[list(not_finite)] = list(not_finite.values())
    return values


def _npz_listing(file: Path) -> list[Stored]:
    found = []
    with zipfile.ZipFile(file) as archive:
        for key in archive.namelist():
            with archive.open(key) as stream:
                found.append(_npy_tensor(stream, file, key))
    return found


def _npy_tensor(stream: IO[bytes], file: Path, key: str) -> Stored:
    name, old = key.removesuffix(".npy"), np.lib.format.read_magic(stream) == (1, 0)
    try:
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    except ValueError as error:
        if "descr" not in str(error):
            raise
        return Stored(name, "unknown", ())  # TensorRT-LLM's C++ writes the type "x" for those that NumPy lacks.
    if dtype.hasobject:
        raise InputError(f"{file}: {name} holds pickled objects, which are never loaded. Save plain arrays.")
    if _is_bfloat16(dtype) or dtype.kind in "fiub":
        return Stored(name, "bfloat16" if _is_bfloat16(dtype) else dtype.name, shape, file, key)
    return Stored(name, dtype.name, shape)


def _npy_values(stream: IO[bytes]) -> Array:
    values: Array = np.lib.format.read_array(stream, allow_pickle=False)
    if _is_bfloat16(values.dtype):
        return _decoded(values.reshape(-1), "bfloat16").reshape(values.shape)
    return values


def _is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """TensorRT-LLM and ml_dtypes both save it as two raw bytes."""
    return dtype.kind == "V" and dtype.itemsize == 2


def _pt_tensor(file: Path) -> Any:
    torch = require("torch", f"Reading {file}")
    try:
        tensor = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except FileNotFoundError:
        raise
    except Exception:  # Its own message advises turning the protection off.
        raise ValueError("it is damaged, or holds pickled objects, which are never loaded") from None
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"it holds a {type(tensor).__name__}, not one tensor")
    return tensor
