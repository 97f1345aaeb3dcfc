"""Reading users' files with limits and clear errors, and writing ours whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.printable import format_bytes

StrPath = str | os.PathLike[str]

MAX_CONFIG_BYTES = 16 << 20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_bytes(path: StrPath, limit: int) -> bytes:
    """The file's content. One that is larger than `limit` is refused before it is read."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else limit  # A pipe does not know its size.
            data = file.read(size + 1) if size <= limit else None
    except FileNotFoundError:
        raise NotFound(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if data is None or len(data) > limit:
        raise InputError(f"{path} is over the limit of {format_bytes(limit)}. Check that it is the right file.")
    return data


def parse_json(data: bytes, origin: StrPath, strict: bool = True) -> Any:
    """`origin` names the JSON in errors. Unless it is `strict`, a string may hold raw control characters."""
    if not data.strip():
        raise InputError(f"{origin} is empty. It should hold JSON.")
    try:
        return json.loads(data, strict=strict)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{origin} is not valid JSON: {error.msg} ({where}). Fix it or write it again.") from None
    except UnicodeDecodeError:
        raise InputError(f"{origin} is not UTF-8 or UTF-16 text. It should hold JSON, saved as UTF-8.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{origin} nests too deeply or holds too long a number. Check the file.") from None


def read_json_object(path: StrPath, limit: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    """The JSON object that a configuration file holds."""
    value = parse_json(read_bytes(path, limit), path)
    if not isinstance(value, dict):
        raise InputError(f"{path} holds a JSON {type(value).__name__}. It should hold one object, in braces.")
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise InputError(f"{path} holds {half}, half of a surrogate pair, which is not text. Remove it.") from None
    return value


def make_folder(path: StrPath) -> Path:
    """The folder, created if need be, and known to take new files."""
    folder = Path(path)
    probe = _draft_of(folder / "probe")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except FileExistsError:
        raise InputError(f"{folder} is a file. Name a folder to write to.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}. Choose another folder.") from None
    return folder


def write_file(path: StrPath, content: bytes | str, named: str = "") -> None:
    """Replace the file in one step: a reader sees the old content or the new, never a part.

    `named` stands for the file in an error.
    """
    target = Path(path)
    draft = _draft_of(target)
    try:
        with open(draft, "xb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        os.replace(draft, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {named or target}: {error.strerror}. Fix that or choose another place."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Refuse any other writer of the folder. The system lifts the lock when this process ends, however it ends."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
        except OSError:  # Some network file systems have no locks.
            pass
        yield
    finally:
        os.close(handle)


def _draft_of(target: Path) -> Path:
    return target.parent / f".trtllm-lens-{os.urandom(6).hex()}.part"
