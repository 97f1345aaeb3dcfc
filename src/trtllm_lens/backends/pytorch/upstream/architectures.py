"""The models that a copy of TensorRT-LLM serves, read from its files."""

from __future__ import annotations

import functools
import re
from pathlib import Path

_REGISTRATION = re.compile(r"register_auto_model\(\s*[\"'](\w+)")


@functools.cache
def registered_architectures(root: Path) -> frozenset[str]:
    """Empty where the release registers its models in a way that is not known here."""
    files = (file for file in (root / "tensorrt_llm").rglob("modeling_*.py") if file.is_file())
    return frozenset(name for file in files for name in _REGISTRATION.findall(file.read_text("utf-8", "replace")))
