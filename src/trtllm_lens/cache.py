"""The user's cache folder: bytes by key. Whatever goes wrong with it costs only time."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import zlib
from pathlib import Path

from trtllm_lens.errors import InputError
from trtllm_lens.files import read_bytes, write_file

FOLDER_VARIABLE = "TRTLLM_LENS_CACHE"
BYPASS_VARIABLE = "TRTLLM_LENS_NO_CACHE"
MOST_BYTES = 256 << 20

_SUFFIX = ".lens.gz"


def cache_folder() -> Path:
    if named := os.environ.get(FOLDER_VARIABLE):
        return Path(os.path.expanduser(named))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trtllm-lens")


def is_bypassed() -> bool:
    return os.environ.get(BYPASS_VARIABLE, "") not in ("", "0")


def recall(key: bytes) -> bytes | None:
    """What was kept under this key. Its checksum tells a damaged entry, which counts as none."""
    path = _entry(key)
    try:
        content = gzip.decompress(read_bytes(path, MOST_BYTES))
    except (InputError, OSError, EOFError, zlib.error):
        return None
    with contextlib.suppress(OSError):  # A folder that is read-only still serves.
        os.utime(path)
    return content or None


def keep(key: bytes, content: bytes) -> None:
    """Write the entry in one step, and drop those that were used longest ago until the folder is within its limit."""
    with contextlib.suppress(InputError, OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(_entry(key), gzip.compress(content, compresslevel=1))
        total = 0
        for path, size in entries():
            total += size
            if total > MOST_BYTES:
                path.unlink(missing_ok=True)


def entries() -> list[tuple[Path, int]]:
    """Each entry with its size, the last used first. Other files in the folder are not ours."""
    found = []
    for path in cache_folder().glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # Another process may just have dropped it.
            status = path.stat()
            found.append((status.st_mtime_ns, path, status.st_size))
    return [(path, size) for _, path, size in sorted(found, reverse=True)]


def _entry(key: bytes) -> Path:
    return cache_folder() / (hashlib.sha256(key).hexdigest() + _SUFFIX)
