"""The header of a safetensors file on the hub, read by range requests."""

from __future__ import annotations

import urllib.request
from urllib.parse import urlsplit

from trtllm_lens.tensor_headers import Header, header_of

_FIRST_BYTES = 1 << 16  # Most headers of small models, and so most often one request.
_SECONDS = 30


def read_hub_header(repository: str, revision: str, name: str) -> Header:
    """Raises OSError where the hub does not give it, and InputError where it is damaged."""
    import huggingface_hub
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    url = huggingface_hub.hf_hub_url(repository, name, revision=revision)
    try:
        found = huggingface_hub.get_hf_file_metadata(url, timeout=_SECONDS)
        is_on_hub = urlsplit(found.location)[:2] == urlsplit(url)[:2]  # The token is for the hub alone.
        file = _RemoteFile(found.location, build_hf_headers() if is_on_hub else {})
        return header_of(file.read, found.size or 0, f"{repository}/{name}")
    except (OSError, ValueError):
        raise
    except Exception as error:  # The hub's HTTP library, and so the class of a failure, differs between releases.
        raise OSError(str(error)) from error


class _RemoteFile:
    """Every request asks from the start, so a server that ignores ranges serves too: the rest is never read."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url, self._headers = url, headers
        self._data, self._position = b"", 0

    def read(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > len(self._data):
            wanted = max(self._position, _FIRST_BYTES)
            request = urllib.request.Request(self._url, headers={"Range": f"bytes=0-{wanted - 1}"})
            for name, value in self._headers.items():
                request.add_unredirected_header(name, value)
            with urllib.request.urlopen(request, timeout=_SECONDS) as response:
                self._data = response.read(wanted)
            if len(self._data) < self._position:
                raise OSError("the connection ended inside the header")
        return self._data[start : self._position]
