"""The user's own packages that `--custom_module_dirs` names. Only that flag, typed by the user, has them imported."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from trtllm_lens.errors import InputError


def import_custom_modules(folders: Iterable[str]) -> None:
    """Each folder is a package, which registers its models as it is imported (tools/importlib_utils.py)."""
    for folder in map(Path, folders):
        sys.path.insert(0, str(folder.parent))
        try:
            package = importlib.import_module(folder.name)
        except (Exception, SystemExit) as error:
            raise _failure(folder, error) from error
        if str(folder) not in getattr(package, "__path__", ()):
            raise InputError(
                f"--custom_module_dirs {folder}: another module is called {folder.name}. Rename the folder."
            )


def _failure(folder: Path, error: BaseException) -> InputError:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)
    ]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    reason = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".")
    return InputError(f"--custom_module_dirs {folder} fails to import{place}: {reason}. Mend that, or remove the flag.")
