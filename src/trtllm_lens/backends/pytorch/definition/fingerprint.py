"""All that a recording depends on besides its config, read from files and with no import of PyTorch."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[3]
_IMPORT = re.compile(r"^ *(?:import (trtllm_lens[\w.]*)|from (trtllm_lens[\w.]*) import (\([^)]*|.*))", re.MULTILINE)
# transformers and PyTorch choose between implementations by variables that begin so.
_SWITCHES = ("TRANSFORMERS_", "USE_", "TORCH", "PYTORCH_")
_OWN = "TORCHINDUCTOR_CACHE_DIR"  # PyTorch sets this one itself, as it is imported.


def fingerprint(module: str) -> str:
    """A digest of our code that `module` runs, and of the Python, the libraries and the switches that it runs with."""
    facts = (
        [hashlib.sha256(source.encode()).hexdigest() for _, source in sorted(sources_behind(module).items())],
        sys.version,
        sorted(set(_distributions())),
        sorted(_file_states("transformers")),
        sorted((name, value) for name, value in os.environ.items() if name.startswith(_SWITCHES) and name != _OWN),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def sources_behind(module: str) -> dict[str, str]:
    """The source of one of our modules and of all of ours that it imports, by their names.

    The top package is left out: it only names the public interface, which it imports on first use.
    """
    sources: dict[str, str] = {}
    seen, waiting = {"trtllm_lens"}, [module]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        stem = _PACKAGE.joinpath(*name.split(".")[1:])
        if path := next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None):
            sources[name] = path.read_text("utf-8")
            for plain, package, members in _IMPORT.findall(sources[name]):
                waiting += [plain] if plain else [f"{package}.{member}" for member in re.findall(r"\w+", members)]
    return sources


def _distributions() -> Iterator[str]:
    """Every installed one with its version, since transformers takes other paths where a kernel library is there."""
    for folder in filter(None, sys.path):
        with contextlib.suppress(OSError):
            yield from (name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))


def _file_states(package: str) -> Iterator[tuple[str, int, int]]:
    """Each source file's size and time. Whoever works on a model's definition edits it under one version number."""
    spec = importlib.util.find_spec(package)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as found:
            for entry in found:
                if entry.name.endswith(".py"):
                    status = entry.stat()
                    yield entry.path, status.st_size, status.st_mtime_ns
                elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
