"""`trtllm-lens doctor`: what is found on this machine, and what works with it."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import json
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtllm_lens import cache
from trtllm_lens.backends.pytorch.definition import versions
from trtllm_lens.backends.pytorch.frontends import what_is_missing
from trtllm_lens.backends.pytorch.tiny_llama import TINY_LLAMA
from trtllm_lens.backends.pytorch.upstream.architectures import registered_architectures
from trtllm_lens.backends.tensorrt.frontends import choose_installation
from trtllm_lens.errors import InputError, LensError
from trtllm_lens.graph.network import DEFINITION
from trtllm_lens.headless import installation
from trtllm_lens.printable import format_bytes
from trtllm_lens.releases import DEFAULT_RELEASE, untested
from trtllm_lens.terminal import table
from trtllm_lens.version import __version__

_PINNED = ("torch", "transformers", "pydantic", "numpy", "huggingface-hub")  # By TensorRT-LLM, or by its container.
_TIMEOUT_SECONDS = 20
_SCRIPT_BYTES = 1 << 20  # On Windows a script is an executable, with its Python at the end.


@dataclasses.dataclass(frozen=True)
class Probe:
    """`blocks` says that a dry run cannot be drawn until this is mended."""

    subject: str
    finding: str
    blocks: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trtllm_source", metavar="DIR", help="a TensorRT-LLM checkout or unpacked wheel to try")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    copy = installation.users_copy(args.trtllm_source)
    lines = [
        Probe("trtllm-lens", f"{__version__}, Python {platform.python_version()} ({sys.executable})"),
        Probe("system", platform.platform()),
        _packages(),
        _tensorrt(),
        _tensorrt_llm(copy),
        _headless(),
        _definitions(),
        _cache(),
        _graphviz(),
        _mpi(),
        _frontend(args.trtllm_source if copy and copy.has_build_command else None),
        _script(),
        *(_trials(copy, args.trtllm_source) if copy else ()),
    ]
    ready = not any(line.blocks for line in lines)
    if args.json:
        found = {line.subject: line.finding for line in lines}
        print(json.dumps({"format": "trtllm-lens-doctor", "version": 1, "ready": ready, "found": found}, indent=2))
    else:
        print("\n".join(table(("part", "found"), [(line.subject, line.finding) for line in lines])))
    return 0 if ready else 1


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _launcher_version(launcher: str) -> str:
    try:
        done = subprocess.run(
            [launcher, "--version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return "does not run"
    number = re.search(rb"\d+(\.\d+)+", done.stdout + done.stderr)
    return number[0].decode() if number else "version unknown"


def _tensorrt() -> Probe:
    from trtllm_lens.trt.runtime import tensorrt

    try:
        module = tensorrt()
    except InputError as error:
        return Probe("TensorRT", str(error), blocks=True)
    finding = f"{module.__name__} {module.__version__}"
    if module.__name__ != "tensorrt" and (unusable := _version("tensorrt")):
        finding += f" (tensorrt {unusable} is installed too, but finds no GPU)"
    return Probe("TensorRT", finding)


def _packages() -> Probe:
    return Probe("packages", ", ".join(f"{name} {_version(name) or 'absent'}" for name in _PINNED))


def _tensorrt_llm(found: installation.Installation | None) -> Probe:
    if found is None:
        return Probe("TensorRT-LLM", "not installed")
    remarks = untested(found.release) if found.has_build_command else ["It has no trtllm-build."]
    return Probe("TensorRT-LLM", ". ".join([f"{found.release.version} in {found.root}", *remarks]))


def _trials(copy: installation.Installation, source: str | None) -> Iterator[Probe]:
    """A tiny Llama through each back end of this TensorRT-LLM, and through the fallback where that is needed."""
    own = {"frontend": "upstream", "trtllm_source": source}
    if copy.has_build_command:
        yield _trial("trial of trtllm-build", backend="tensorrt", **own)
    if registered_architectures(copy.root) or not copy.has_build_command:
        recording = _trial("trial of trtllm-serve", **own)
        yield dataclasses.replace(recording, blocks=False)
        if recording.blocks:
            yield _trial("trial of the fallback", frontend=DEFINITION, trtllm_source=source)


def _trial(subject: str, **flags: Any) -> Probe:
    from trtllm_lens.api.checking import check

    try:
        result = check(TINY_LLAMA, gpu="H100", **flags)
    except LensError as error:
        problem = str(error)
    else:
        if result.ok:
            return Probe(subject, f"works ({result.source})")
        problem = result.verdict.errors[0].message
    return Probe(subject, f"fails: {' '.join(problem.split())}", blocks=True)


def _headless() -> Probe:
    if missing := installation.missing_packages("upstream"):
        return Probe("--trtllm_source", f"needs {' and '.join(missing)}: install the upstream extra")
    return Probe("--trtllm_source", f"ready, with torch {_version('torch')}")


def _definitions() -> Probe:
    if missing := what_is_missing():
        return Probe("trtllm-serve", f"needs {missing}: install the pytorch extra")
    finding = f"ready, with transformers {versions.installed_version()}"
    if versions.is_older_than(versions.NEWEST):
        finding += f". Some models' definitions need {versions.NEWEST}, and are refused by name"
    return Probe("trtllm-serve", finding)


def _cache() -> Probe:
    used = f"{format_bytes(sum(size for _, size in cache.entries()))} of at most {format_bytes(cache.MOST_BYTES)}"
    bypass = f" It is not used while {cache.BYPASS_VARIABLE} is set." if cache.is_bypassed() else ""
    return Probe("cache", f"{cache.cache_folder()}, {used}. It is safe to delete.{bypass}")


def _graphviz() -> Probe:
    from trtllm_lens.render.graphviz_call import run_dot

    try:
        comment = run_dot("digraph {}", "svg").decode().partition("Generated by graphviz version ")[2]
    except (LensError, ImportError) as error:
        return Probe("Graphviz", str(error), blocks=True)
    return Probe("Graphviz", f"{comment.partition(' ')[0]} in pygraphviz {_version('pygraphviz')}")


def _mpi() -> Probe:
    launcher = shutil.which("mpiexec") or shutil.which("mpirun")
    binding = _version("mpi4py")
    parts = [
        f"mpi4py {binding}" if binding else "no mpi4py",
        f"{launcher} ({_launcher_version(launcher)})" if launcher else "no mpiexec",
    ]
    return Probe("MPI", ", ".join(parts) + ("" if binding and launcher else ". --workers needs neither."))


def _frontend(source: str | None) -> Probe:
    try:
        chosen = choose_installation("auto", source)
    except InputError as error:
        return Probe("front end", str(error), blocks=True)
    if chosen is None:
        return Probe("front end", f"embedded, following {DEFAULT_RELEASE}")
    return Probe("front end", ". ".join([chosen.source, *untested(chosen.release)]))


def _script() -> Probe:
    """Both packages install a `trtllm-build`, and the later install replaces the other's."""
    path = shutil.which("trtllm-build")
    advice = "Use `trtllm-lens build`, which always works."
    if path is None:
        return Probe("trtllm-build", f"not on the PATH. {advice}")
    try:
        with Path(path).open("rb") as file:
            text = file.read(_SCRIPT_BYTES)
    except OSError:
        text = b""
    if b"trtllm_lens" in text:
        return Probe("trtllm-build", f"trtllm-lens's, at {path}")
    owner = "TensorRT-LLM's" if b"tensorrt_llm" in text else "of unknown origin"
    return Probe("trtllm-build", f"{owner}, at {path}. {advice}")
