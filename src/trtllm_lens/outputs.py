"""A folder that holds one run. Our files replace only our own, and a run replaces the last whole or not at all.

A run writes drafts into a hidden folder, and moves them into place at its end. While it moves them a marker stands in
the folder, so that a reader never takes the files of two runs for one.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, exclusive, make_folder, read_json_object, write_file

SPARE_PREFIX = "dry_run_"
CONFIG_MARK = "trtllm_lens"

_DRAFTS = ".trtllm-lens-drafts"
_MARKER = ".trtllm-lens-replacing"
_OF_A_RUN = re.compile(rf"({SPARE_PREFIX})?(rank\d+(\.generation)?\.(svg|dot|json)|pair\.svg|index\.html|config\.json)")
# How each kind of file that we write begins.
_BEGINNINGS = {
    ".json": rb'\{"format":"trtllm-lens-network"',
    ".svg": rb'<svg xmlns="http://www.w3.org/2000/svg" width="\d+" height="\d+" [^>]* xml:space="preserve">\n<title>',
    ".dot": rb'digraph network \{\n  graph \[label=<<TABLE BORDER="0"',
    ".html": rb'(?s:.*)<meta name="generator" content="trtllm-lens',
}
_HEAD_BYTES = 1024


def is_ours(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        if path.name.endswith("config.json"):
            return CONFIG_MARK in read_json_object(path)
        with open(path, "rb") as file:
            return bool(re.match(_BEGINNINGS[path.suffix], file.read(_HEAD_BYTES)))
    except (OSError, InputError):
        return False


def place_for(folder: Path, name: str) -> Path:
    """Where our file of this name may go: under a spare name, where the folder has one of someone else's."""
    for path in (folder / name, folder / f"{SPARE_PREFIX}{name}"):
        if not os.path.lexists(path) or is_ours(path):
            return path
    raise InputError(
        f"{folder} holds {name} and {SPARE_PREFIX}{name} from another program. Move one or use another folder."
    )


def write_own(folder: Path, name: str, content: bytes | str, as_draft: bool = False) -> Path:
    """Returns the file's place. A draft gets there with `publish`."""
    path = place_for(folder, name)
    write_file(folder / _DRAFTS / path.name if as_draft else path, content, named=f"to the folder {folder}")
    return path


@contextlib.contextmanager
def drafting(folder: Path, is_owner: bool) -> Iterator[None]:
    """Of the processes that share a run, one owns the folder: it keeps other runs out, and clears the drafts."""
    if os.path.islink(folder / _DRAFTS):
        raise InputError(f"{folder / _DRAFTS} is a link, and a run keeps its drafts under that name. Remove the link.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_unwinding_when_killed())
        if is_owner:
            stack.enter_context(exclusive(make_folder(folder)))
            shutil.rmtree(folder / _DRAFTS, ignore_errors=True)  # Of a run that was killed.
            stack.callback(shutil.rmtree, folder / _DRAFTS, ignore_errors=True)
        else:  # On another machine it may have a folder of its own.
            stack.callback(_remove_if_empty, folder / _DRAFTS)
        make_folder(folder / _DRAFTS)
        yield


@contextlib.contextmanager
def _unwinding_when_killed() -> Iterator[None]:
    """By default SIGTERM ends Python with no clean-up. A handler of the program's own is left alone."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_killed = False

    def unwind(*_: object) -> None:
        nonlocal is_killed
        is_killed = True
        sys.exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if is_killed:  # A compiled module that is being imported turns the first exit into an ImportError.
            unwind()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def last_run(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _OF_A_RUN.fullmatch(path.name) and is_ours(path))


def begin_replacing(folders: Collection[Path], new: Collection[Path]) -> None:
    """Remove the last run's files that the new ones do not replace."""
    for folder in folders:
        write_file(folder / _MARKER, "", named=f"to the folder {folder}")
        for path in set(last_run(folder)).difference(new):
            with _changing(path):
                path.unlink()


def publish(files: Collection[Path]) -> None:
    for path in files:
        with _changing(path):
            os.replace(path.parent / _DRAFTS / path.name, path)


def end_replacing(folders: Collection[Path]) -> None:
    for folder in folders:
        (folder / _MARKER).unlink(missing_ok=True)


def require_one_run(folder: StrPath) -> None:
    if os.path.lexists(Path(folder, _MARKER)):
        raise InputError(
            f"{folder} holds parts of two runs: the last was stopped while it replaced the one before. Run it again."
        )


@contextlib.contextmanager
def _changing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot replace {path}: {error.strerror}. Fix that and run again.") from None
