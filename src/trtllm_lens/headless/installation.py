"""Find a TensorRT-LLM and its release, without importing it: that takes seconds, and may need a GPU."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from msgspec import Struct

from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.files import StrPath
from trtllm_lens.releases import Release, release_of

_PACKAGE = "tensorrt_llm"
# The packages that running other people's code needs: by the extra that brings them, and for a definition alone.
_EXTRAS = {
    "upstream": ("torch", "packaging"),
    "pytorch": ("torch", "transformers", "pydantic", "einops"),
    "definition": ("torch", "transformers"),
}


class Installation(Struct, frozen=True):
    """`root` is the folder that holds the `tensorrt_llm` package."""

    root: Path
    release: Release
    headless: bool

    @property
    def has_build_command(self) -> bool:
        return (self.root / _PACKAGE / "commands" / "build.py").is_file()

    @property
    def source(self) -> str:
        """How the outputs name this front end."""
        how = "headless on TensorRT-RTX" if self.headless else "as installed"
        return f"upstream: {self.release}, {how}"


def users_copy(source: StrPath | None) -> Installation | None:
    """The TensorRT-LLM that `--trtllm_source` names, or else the installed one, if there is one."""
    return installed() if source is None else from_source(source)


def installed() -> Installation | None:
    try:
        spec = importlib.util.find_spec(_PACKAGE)
    except (ImportError, ValueError):
        return None
    if spec is None or spec.origin is None:  # With no origin, it is only a folder of that name.
        return None
    return _in_folder(Path(spec.origin).parent.parent, headless=False)


def why_no_engine() -> str:
    """For a caller that has found no `trtllm-build` to hand over to."""
    if (found := installed()) and not found.has_build_command:
        return f"The installed {found.release} has no trtllm-build, so no engine can be built."
    return "TensorRT-LLM is not installed, so no engine can be built."


def from_source(source: StrPath) -> Installation:
    """`source` is a checkout, an unpacked wheel, or the `tensorrt_llm` folder of either."""
    folder = Path(source).expanduser()
    fix = "Name a TensorRT-LLM checkout or an unpacked wheel."
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise NotFound(f"--trtllm_source {source} {problem}. {fix}")
    folder = folder.resolve()
    for package in (folder / _PACKAGE, folder):
        if package.name == _PACKAGE and (package / "__init__.py").is_file():
            return _in_folder(package.parent, headless=True)
    raise InputError(f"--trtllm_source {source} has no {_PACKAGE}/__init__.py. {fix}")


def _in_folder(root: Path, headless: bool) -> Installation:
    try:
        text = (root / _PACKAGE / "version.py").read_text(errors="replace")
    except OSError:
        text = ""
    match = re.search(r"""^__version__\s*=\s*["']([\w.+-]+)["']""", text, re.MULTILINE)
    return Installation(root, release_of(match[1] if match else "(unknown release)"), headless)


def missing_packages(extra: str) -> list[str]:
    return [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]


def install_advice(extra: str) -> str:
    return f'Run pip install ".[{extra}]" in the checkout of trtllm-lens. PyTorch\'s CPU build is enough.'


def require_extra(extra: str, purpose: str) -> None:
    if missing := missing_packages(extra):
        raise InputError(f"{purpose} needs {' and '.join(missing)}. {install_advice(extra)}")
