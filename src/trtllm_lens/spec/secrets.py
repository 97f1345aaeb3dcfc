"""A server's options may hold a token or a key. Network files get committed, and reviews posted, so those lose it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile(r"token$|secret|passw|credential|(api|access|auth|private|license)_?key", re.IGNORECASE)
_CREDENTIALS_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_CONCEALED = re.compile(r"\(hidden:[0-9a-f]{4}\)")


def concealed(value: Any, name: str = "") -> Any:
    """Plain data with each secret replaced by four digits of its hash, which show a change and cannot be undone."""
    if isinstance(value, Mapping):
        return {key: concealed(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        return [concealed(entry, name) for entry in value]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name):
        return _mark(value)
    return _CREDENTIALS_IN_URL.sub(lambda found: _mark(found[0]), value)


def _mark(secret: str) -> str:
    if _CONCEALED.fullmatch(secret):
        return secret
    return f"(hidden:{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:4]})"
