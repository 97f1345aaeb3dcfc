"""The safetensors files of a model's folder or hub repository, and the tensors that they hold."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtllm_lens.errors import InputError
from trtllm_lens.files import read_json_object
from trtllm_lens.results import Finding
from trtllm_lens.spec.hub import CONFIG
from trtllm_lens.tensor_headers import Header, StoredTensor, read_header

_INDEX = "model.safetensors.index.json"
_SINGLE = "model.safetensors"
_NUMBERED = re.compile(r"(.+-)(\d{5})-of-(0\d{4})\.safetensors")
_MAX_INDEX_BYTES = 128 << 20
_CONNECTIONS = 16
_MISSING_SHARD = "checkpoint-missing-shard"
_AGAIN = "Download it again, and check that the disk has room."


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`problems` are of its files. Where no header was read, `unread` says why."""

    name: str = ""
    tensors: Mapping[str, StoredTensor] = field(default_factory=dict)
    shards: int = 0
    problems: tuple[Finding, ...] = ()
    unread: str = "no safetensors files are given"


NO_CHECKPOINT = Checkpoint()


def read_checkpoint(source: Any) -> Checkpoint:
    """`source` names a model whose config has been read."""
    if not isinstance(source, str | os.PathLike):
        return NO_CHECKPOINT
    if os.path.isdir(source):
        # Mistral's repositories hold the weights a second time, which the loader passes over (weight_loader.py).
        paths = [path for path in Path(source).glob("*.safetensors") if not path.name.startswith(".")]
        paths = [path for path in paths if "consolidated" not in path.name] or paths
        if broken := sorted(path.name for path in paths if not path.exists()):
            message = f"In {source}, {some(broken)} is a link to a file that is not there."
            fix = "Download it again. To copy a model out of the hub's cache, follow its links, as cp -rL does."
            return Checkpoint(str(source), problems=(Finding(_MISSING_SHARD, "error", "", message, fix),), unread="")
        stamps = frozenset((path.name, path.stat().st_mtime_ns, path.stat().st_size) for path in paths)
        return _of_folder(Path(source), stamps) if paths else _without_shards(Path(source))
    config = _cached_config(source) if isinstance(source, str) and not os.path.lexists(source) else Path(source)
    if config and config.parent.parent.name == "snapshots" and config.parents[2].name.startswith("models--"):
        return _of_hub(config.parents[2].name.removeprefix("models--").replace("--", "/", 1), config.parent)
    return NO_CHECKPOINT


def _cached_config(repository: str) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(repository, CONFIG)
    return Path(found) if isinstance(found, str) else None


def _without_shards(folder: Path) -> Checkpoint:
    """A dry run needs only the JSON files, so this is no fault."""
    if not (folder / _INDEX).exists():
        return NO_CHECKPOINT
    return Checkpoint(unread=f"{folder} has {_INDEX} and none of its shards, which the server will need")


@functools.lru_cache(maxsize=2)  # A plan asks for each of its layouts.
def _of_folder(folder: Path, stamps: frozenset[tuple[str, int, int]]) -> Checkpoint:
    present = {name for name, *_ in stamps}
    listed = _listed(folder / _INDEX) if (folder / _INDEX).exists() else set()
    if listed.isdisjoint(present):  # The loader reads no index, and one may be left from another export.
        listed = set(_siblings(present))
    problems = []
    if missing := sorted(name for name in listed if not (folder / name).exists()):
        message = f"{folder} lacks {some(missing)} of its {len(listed)} shards."
        problems.append(Finding(_MISSING_SHARD, "error", "", message, "Download what is missing."))
    return _read(str(folder), present, lambda name: read_header(folder / name), problems)


@functools.lru_cache(maxsize=2)
def _of_hub(repository: str, snapshot: Path) -> Checkpoint:
    """A shard that is in the cache is read there."""
    import huggingface_hub

    from trtllm_lens.backends.pytorch.checkpoint.hub_files import read_hub_header

    def read(name: str) -> Header:
        if (snapshot / name).exists():
            return read_header(snapshot / name)
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            raise OSError("offline mode is on")
        return read_hub_header(repository, snapshot.name, name)

    try:
        names = _listed(Path(huggingface_hub.hf_hub_download(repository, _INDEX, revision=snapshot.name)))
    except Exception:  # Some mirrors refuse a file that they lack, each HTTP library with an error of its own.
        names = {_SINGLE}
    try:
        return _read(repository, names, read, [])
    except OSError as error:
        cause = str(error).strip().partition("\n")[0][:120]
        return Checkpoint(unread=f"the hub did not give the safetensors headers of {repository} ({cause})")


def _listed(index: Path) -> set[str]:
    places = read_json_object(index, _MAX_INDEX_BYTES).get("weight_map")
    if not (isinstance(places, dict) and all(isinstance(name, str) for name in places.values())):
        raise InputError(f"{index}: weight_map must give each tensor's file. Download the file again.")
    return {name for name in set(places.values()) if not os.path.isabs(name) and ".." not in Path(name).parts}


def _siblings(names: Collection[str]) -> Iterator[str]:
    """All the shards that names such as `model-00002-of-00004.safetensors` speak of."""
    for stem, count in {(match[1], match[3]) for name in names if (match := _NUMBERED.fullmatch(name))}:
        first = 0 if f"{stem}00000-of-{count}.safetensors" in names else 1
        yield from (f"{stem}{number:05}-of-{count}.safetensors" for number in range(first, first + int(count)))


def _read(name: str, shards: Collection[str], read: Callable[[str], Header], problems: list[Finding]) -> Checkpoint:
    def attempt(shard: str) -> Header | InputError:
        try:
            return read(shard)
        except InputError as error:
            return error

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        results = dict(zip(sorted(shards), pool.map(attempt, sorted(shards)), strict=True))
    headers = {shard: result for shard, result in results.items() if isinstance(result, Header)}
    if damaged := [str(result) for result in results.values() if isinstance(result, InputError)]:
        others = f" {len(damaged) - 1} more shards cannot be read either." if damaged[1:] else ""
        problems.append(Finding("checkpoint-truncated-shard", "error", "", damaged[0] + others))
    if short := [shard for shard, header in headers.items() if header.missing_bytes]:
        size, lacking = headers[short[0]].file_bytes, headers[short[0]].missing_bytes
        message = f"In {name}, {some(short)} was cut short: it has {size:,} bytes of {size + lacking:,}."
        problems.append(Finding("checkpoint-truncated-shard", "error", "", message, _AGAIN))
    tensors = {tensor: stored for header in headers.values() for tensor, stored in header.tensors.items()}
    return Checkpoint(name, tensors, len(headers), tuple(problems), "" if tensors else f"{name} has no sound header")


def some(names: list[str]) -> str:
    """The first, and how many more there are."""
    return f"{names[0][:160]} (and {len(names) - 1} more)" if names[1:] else names[0][:160]
