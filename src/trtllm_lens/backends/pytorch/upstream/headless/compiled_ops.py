"""Define the operators of TensorRT-LLM's compiled library, from its source or from the library's own strings."""

from __future__ import annotations

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from trtllm_lens.errors import Unsupported

_SOURCES = "cpp/tensorrt_llm/thop"
_LIBRARY = "tensorrt_llm/libs/libth_common.so"
_NAMESPACES = ("trtllm", "tensorrt_llm")

_BLOCK = re.compile(r"TORCH_LIBRARY(?:_FRAGMENT)?\((\w+),")
_DEFINITION = re.compile(r'\.def\(\s*((?:"[^"]*"\s*(?://[^\n]*\s*)*)+)\)')
_SCHEMA = re.compile(rb"[A-Za-z_]\w*\([ -~]*\) *-> *[ -~]+")
_LONGEST_SCHEMA = 4096
# These are declared by a C++ function's type, with no string.
_UNSPELLED = (
    "attention_supports_nvfp4_output(int num_heads, int num_kv_heads, int head_size, int? tokens_per_block, "
    "int mask_type, int quant_mode, bool use_paged_context_fmha, bool is_mla_enable) -> bool",
    "create_userbuffers_tensor(int[] shape, ScalarType dtype) -> Tensor",
)


def define_operators(root: Path) -> list[torch.library.Library]:
    """They stay defined while the libraries are kept."""
    libraries = {name: torch.library.Library(name, "FRAGMENT") for name in _NAMESPACES}  # type: ignore[no-untyped-call]
    for namespace, schema in (*read_schemas(root), *((_NAMESPACES[0], schema) for schema in _UNSPELLED)):
        # One that takes a class of the library, or only looks like a schema, is refused if it is ever called.
        with contextlib.suppress(RuntimeError, KeyError):
            libraries[namespace].define(schema)  # type: ignore[no-untyped-call]
    return list(libraries.values())


def read_schemas(root: Path) -> list[tuple[str, str]]:
    """Each operator's namespace and schema."""
    found = [entry for path in sorted((root / _SOURCES).glob("**/*.c[pu]*")) for entry in _in_source(path)]
    if not found and (root / _LIBRARY).is_file() and (root / _LIBRARY).stat().st_size:
        found = [(namespace, schema) for schema in _in_library(root / _LIBRARY) for namespace in _NAMESPACES]
    if not found:
        raise Unsupported(
            f"{root} has neither {_SOURCES} nor {_LIBRARY}, which declare the operators "
            "in a whole checkout or an unpacked wheel."
        )
    return found


def _in_source(path: Path) -> Iterator[tuple[str, str]]:
    _, *parts = _BLOCK.split(path.read_text(errors="replace"))
    for namespace, body in zip(parts[::2], parts[1::2], strict=True):
        for literals in _DEFINITION.findall(body):
            yield namespace, "".join(re.findall(r'"([^"]*)"', literals))


def _in_library(path: Path) -> Iterator[str]:
    """A library does not say which namespace a schema is in."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for arrow in [match.start() for match in re.finditer(rb"\) {0,2}->", data)]:
            start = data.rfind(b"\0", max(0, arrow - _LONGEST_SCHEMA), arrow) + 1
            end = data.find(b"\0", arrow, arrow + _LONGEST_SCHEMA)
            if 0 < start < end and _SCHEMA.fullmatch(text := data[start:end]):
                yield text.decode()
