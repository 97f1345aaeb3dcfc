"""Telling what kind of trace a path holds, and reading our own kind."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

import msgspec

from trtllm_lens.debug import manifest
from trtllm_lens.debug.reading.named import SUFFIXES, read_named
from trtllm_lens.debug.reading.numbered import is_numbered, read_numbered
from trtllm_lens.debug.reading.runtime_dumps import find_dumps, read_dumps
from trtllm_lens.debug.reading.stores import Stored
from trtllm_lens.debug.reading.trace import RankTrace, Trace, Visit
from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.files import StrPath, parse_json, read_bytes

_MAX_MANIFEST_BYTES = 1 << 30
_RANK = re.compile(r"rank[_-]?(\d+)")
_KINDS = "Name a folder that `trace` or debug_mode wrote, TensorRT-LLM's dumps, or a .npz or .safetensors file."


def read_trace(source: StrPath) -> Trace:
    """The trace's table of contents. No values are kept."""
    path = Path(source)
    if path.is_dir():
        runs = _read_folder(path)
    elif not path.exists():
        raise NotFound(f"{path}: no such file or folder. {_KINDS}")
    elif path.suffix.lower() == ".jsonl":
        runs = {0: _read_manifest(path)}
    elif path.suffix.lower() in SUFFIXES:
        runs = {0: read_named([path])}
    elif path.suffix == ".npy":
        runs = read_dumps([path])
    else:
        raise InputError(f"{path} is not a trace. {_KINDS}")
    trace = Trace(path, runs)
    if all(0 in tensor.shape for visit in trace.visits() for tensor in visit.tensors):
        raise InputError(
            f"{path} holds no tensors with values. Check that the model ran, and that the filter chose some module."
        )
    return trace


def _read_folder(folder: Path) -> dict[int, RankTrace]:
    entries = _listing(folder)
    ranks = {int(match[1]): path for path in entries if (match := _RANK.fullmatch(path.name)) and path.is_dir()}
    runs: dict[int, RankTrace] = {}
    world_size = None
    for rank, path in sorted(ranks.items()):
        if world_size is None or rank < world_size:  # Higher ones are left from an earlier, larger run.
            runs[rank] = _read_rank(path)
            world_size = world_size or runs[rank].world_size
    if runs:
        return runs
    if not any(path.suffix.lower() in (*SUFFIXES, ".jsonl") for path in entries) and (dumps := [*find_dumps(folder)]):
        return read_dumps(dumps)
    files: dict[int, list[Path]] = {}
    for path in entries:
        if path.suffix.lower() in SUFFIXES and (match := _RANK.search(path.name)):
            files.setdefault(int(match[1]), []).append(path)
    return {rank: read_named(paths) for rank, paths in sorted(files.items())} or {0: _read_rank(folder)}


def _read_rank(folder: Path) -> RankTrace:
    entries = _listing(folder)
    if folder / manifest.FILE_NAME in entries:
        return _read_manifest(folder / manifest.FILE_NAME)
    if dumps := [path for path in entries if is_numbered(path)]:
        return read_numbered(dumps)
    if folder / "config.json" in entries:
        raise InputError(f"{folder} is a model, not a trace. Run `trtllm-lens trace` on it first, or add --isolate.")
    if files := [path for path in entries if path.suffix.lower() in SUFFIXES]:
        return read_named(files)
    raise InputError(f"{folder} holds no trace. {_KINDS}")


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}. Check its permissions.") from None


def _read_manifest(path: Path) -> RankTrace:
    first, *lines = read_bytes(path, _MAX_MANIFEST_BYTES).strip().splitlines() or [b""]
    run = RankTrace(complete=False, world_size=_header(first, path).world_size)
    for number, line in enumerate(lines, 2):
        try:
            fields = msgspec.json.decode(line.strip() or b"{}", type=dict)
            if fields.get("event") in ("step", "module", "end"):  # Later releases may add others.
                _add(run, msgspec.convert(fields, manifest.Event), path)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cut_short = number == len(lines) + 1 and not isinstance(error, msgspec.ValidationError)
            if not cut_short:
                raise InputError(f"{path}, line {number} is damaged: {error}. Record the trace again.") from None
    return run


def _header(line: bytes, path: Path) -> manifest.ManifestHeader:
    fields = parse_json(line, path)
    if not isinstance(fields, dict) or fields.get("format") != manifest.FORMAT:
        raise InputError(
            f"{path} is not a trace's manifest: its first line lacks the format {manifest.FORMAT}. {_KINDS}"
        )
    if fields.get("version") != manifest.VERSION:
        raise InputError(
            f"{path} has version {fields.get('version')!r}, and this release reads version {manifest.VERSION}. "
            "Upgrade trtllm-lens."
        )
    try:
        return msgspec.convert(fields, manifest.ManifestHeader)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}, line 1 is damaged: {error}. Record the trace again.") from None


def _add(run: RankTrace, event: manifest.Event, path: Path) -> None:
    if isinstance(event, manifest.End):
        run.complete = event.complete
    elif isinstance(event, manifest.ManifestStep):
        if any(len({len(row) for row in grid}) > 1 for grid in (event.tokens, event.mask) if grid):
            raise msgspec.ValidationError("the rows of `tokens` or `mask` differ in length")
        run.steps[event.step] = event
    else:
        tensors = [Stored(t.name, t.dtype, tuple(t.shape), _beside(path, t.file)) for t in event.tensors]
        run.visits.append(
            Visit(event.step, event.side, event.module, tensors, event.type, event.caller, event.numbered)
        )


def _beside(manifest_path: Path, name: str | None) -> Path | None:
    if name is None:
        return None
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\\" in name or ":" in name:
        raise InputError(f"{manifest_path} names the file {name}, which is outside the trace. Record the trace again.")
    return manifest_path.parent / relative
