"""Every shard of a checkpoint folder, held against the model that its config describes."""

from __future__ import annotations

import copy
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtllm_lens.backends.tensorrt.checkpoint.diagnosis import Needs, diagnose
from trtllm_lens.backends.tensorrt.checkpoint.loader import Fault, faults
from trtllm_lens.backends.tensorrt.checkpoint.problems import shard_names, tensor_problems
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded import model_class
from trtllm_lens.errors import InputError, LensError
from trtllm_lens.files import read_json_object
from trtllm_lens.results import Finding, ShardCheck
from trtllm_lens.spec.hub import is_hugging_face
from trtllm_lens.tensor_headers import Header, StoredTensor, read_header

_SHARD = re.compile(r"rank(0|[1-9][0-9]{0,3})\.safetensors")


def check_checkpoint(folder: Path, config: PretrainedConfig, needs: Needs) -> ShardCheck:
    """`needs` gives the tensors of a config's rank, or raises. A header that is not valid raises InputError."""
    present = _shards_in(folder)
    if not present:
        return ShardCheck(not_checked=(f"The weights: {folder} has no rank0.safetensors or other shard.",))
    config = _without_context_parallelism(config)
    wanted = sorted(shard for shard in present if shard < config.mapping.world_size)
    headers = {shard: read_header(folder / f"rank{shard}.safetensors") for shard in wanted}
    problems = list(_file_problems(folder, config, present, headers))
    whole = {shard: header for shard, header in headers.items() if header.tensors or not header.missing_bytes}
    found: dict[int, list[Fault]] = {}
    try:
        # The ranks of a stage need the same tensors.
        for _, stage in itertools.groupby(whole, key=lambda shard: shard // config.mapping.tp_size):
            shards = list(stage)
            needed = needs(config.for_rank(shards[0]))
            found |= {shard: list(faults(whole[shard].tensors, needed, config)) for shard in shards}
    except LensError:
        reason = f"the embedded front end cannot list them for this {config.architecture[:80]} configuration"
        return ShardCheck(tuple(problems), (f"The names, shapes and types of the tensors in {folder}: {reason}.",))
    diagnosis = None
    if (first := next((shard for shard in found if found[shard]), None)) is not None:
        diagnosis = diagnose(headers[first].tensors, config.for_rank(first), needs, max(present) + 1)
    return ShardCheck((*tensor_problems(found, diagnosis), *problems), checked=len(found))


def _shards_in(folder: Path) -> set[int]:
    """A link whose target is gone is a missing shard."""
    try:
        matches = [_SHARD.fullmatch(name) for name in os.listdir(folder)]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    return {int(match[1]) for match in matches if match and os.path.exists(folder / match[0])}


def _without_context_parallelism(config: PretrainedConfig) -> PretrainedConfig:
    """Context-parallel ranks share their shards, so without them there is one shard for each rank."""
    mapping, sharded = config.mapping, copy.deepcopy(config)
    sharded.mapping = replace(mapping, rank=0, cp_size=1, world_size=mapping.tp_size * mapping.pp_size)
    return sharded


def _file_problems(
    folder: Path, config: PretrainedConfig, present: set[int], headers: Mapping[int, Header]
) -> Iterator[Finding]:
    wanted = set(range(config.mapping.world_size))
    layout = f"tp_size {config.mapping.tp_size} × pp_size {config.mapping.pp_size} needs {len(wanted)}"
    counts = f"It has {len(present)} {'shard' if len(present) == 1 else 'shards'}, and {layout}."
    if missing := sorted(wanted - present):
        message = f"{folder} is missing {shard_names(missing)}. {counts}"
        fix = "Copy what is missing, or convert the checkpoint again for these sizes."
        yield Finding("checkpoint-missing-shard", "error", "", message, fix, ranks=tuple(missing))
    if extra := sorted(present - wanted):
        message = f"No rank reads {shard_names(extra)} in {folder}. {counts}"
        fix = "Check tp_size and pp_size, or remove what an earlier conversion left."
        yield Finding("checkpoint-extra-shard", "warning", "", message, fix)
    if short := [shard for shard, header in headers.items() if header.missing_bytes]:
        first = headers[short[0]]
        needed = (
            f"of the {first.file_bytes + first.missing_bytes:,} in its header" if first.tensors else "and no header"
        )
        message = f"{folder / shard_names(short[:1])} is truncated: it has {first.file_bytes:,} bytes {needed}."
        if short[1:]:
            message += f" So {'is' if len(short) == 2 else 'are'} {shard_names(short[1:])}."
        fix = "Copy or convert the checkpoint again, and check that the disk has room."
        yield Finding("checkpoint-truncated-shard", "error", "", message, fix, ranks=tuple(short))


def check_shards(source: Any, config: PretrainedConfig) -> ShardCheck:
    """Check the checkpoint folder `source` against `config`. Anything but a folder has no shards to check."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        return ShardCheck()
    folder = Path(source)
    own_config = folder / "config.json"
    if os.path.exists(own_config) and is_hugging_face(read_json_object(own_config)):
        return ShardCheck(
            not_checked=(f"The weights: {folder} is a Hugging Face model, which is yet to be converted.",)
        )
    return check_checkpoint(folder, config, needed_tensors)


def needed_tensors(config: PretrainedConfig) -> dict[str, StoredTensor]:
    model = model_class(config.architecture)(config)
    return {name: StoredTensor(*tensor) for name, tensor in model.checkpoint_tensors().items()}
