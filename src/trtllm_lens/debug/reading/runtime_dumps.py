"""The `.npy` files that TensorRT-LLM's two run times write for an engine built with `--enable_debug_output`.

The Python one writes `tllm_debug/PP_0/TP_0/CP_0/NAME-stepN.npy`, where the numbers are the rank's place
(runtime/generation.py). The C++ one writes `tllm_debug/PP_1/TP_2/iteration_N/NAME.npy`, where they are the sizes
(batch_manager/utils/debugUtils.cpp): all its ranks write the same files, and each file is that of the last to write.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trtllm_lens.debug.reading.named import Steps, trace_of
from trtllm_lens.debug.reading.stores import Stored, list_tensors
from trtllm_lens.debug.reading.trace import RankTrace
from trtllm_lens.errors import InputError
from trtllm_lens.graph.modules import block_number, with_block

_LEVEL = re.compile(r"(PP|TP|CP|iteration)_(\d{1,9})")
_FILE = re.compile(r"(?P<name>.+?)(?:-step(?P<step>\d{1,9}))?\.npy", re.DOTALL)
# The engine's other inputs and outputs, which no other implementation has.
_BOOKKEEPING = re.compile(
    r"host_(?!context_lengths).*|(cross_)?(past|present)_key_value_\d+|(cross_)?kv_cache_block_\w+|cache_indirection"
    r"|position_ids|last_token_ids|sequence_length|request_ids|all_reduce_workspace|hidden_states_(in|out)put"
)
_ONE_FOR_EACH_BLOCK = ("host_max_attention_window_sizes", "host_kv_cache_pool_mapping")


@dataclass(frozen=True, order=True)
class _Place:
    """The numbers in a folder's path."""

    stage: int
    context: int
    shard: int


def find_dumps(path: Path) -> Iterator[Path]:
    """The files at any level of such a tree, or in a folder that holds one."""
    if not path.is_dir():
        yield from [path] * (path.suffix == ".npy")
        return
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.endswith(".npy") and not entry.name.startswith("."):
            yield Path(entry)
        elif entry.name == "tllm_debug" or _LEVEL.fullmatch(entry.name):
            yield from find_dumps(Path(entry))


def read_dumps(files: list[Path]) -> dict[int, RankTrace]:
    places: dict[_Place, Steps] = {}
    kinds = set()
    for file in files:
        levels = {match[1]: int(match[2]) for part in file.absolute().parts[-4:] if (match := _LEVEL.fullmatch(part))}
        named = _FILE.fullmatch(file.name)
        assert named
        kinds.add("iteration" in levels)
        place = _Place(*(levels.get(level, int("iteration" in levels)) for level in ("PP", "CP", "TP")))
        step = levels.get("iteration", int(named["step"] or 0))
        places.setdefault(place, {}).setdefault(step, {})[named["name"]] = list_tensors(file)[0]
    folder = os.path.commonpath(files)
    if kinds == {False}:
        return _of_python(places, files[0])
    if len(kinds) > 1 or len(places) > 1:
        raise InputError(f"{folder} holds the dumps of several runs. Name the PP_N/TP_N folder of one.")
    [(sizes, steps)] = places.items()
    return {0: _of_cpp(sizes, steps, folder)}


def _of_python(places: dict[_Place, Steps], file: Path) -> dict[int, RankTrace]:
    stage_folder = next((parent for parent in file.absolute().parents if parent.name.startswith("PP_")), None)
    shards = max(len(list(stage_folder.glob("TP_*"))) if stage_folder else 1, *(place.shard + 1 for place in places))
    stages, contexts = (sorted({getattr(place, part) for place in places}) for part in ("stage", "context"))
    runs, blocks_before = {}, 0
    for stage in stages:
        own = {place: steps for place, steps in sorted(places.items()) if place.stage == stage}
        numbers = [number for steps in own.values() for number in _blocks(steps)]
        if numbers and stage != stages.index(stage):
            raise InputError(
                f"{stage_folder and stage_folder.parent} is given without the stages before PP_{stage}, and each "
                "stage numbers its blocks from 0. Name the folder that holds every PP_N."
            )
        # A model's code may have named its outputs by the block's number in the whole model.
        first = blocks_before if min(numbers, default=0) < blocks_before else 0
        in_stage = _blocks_in_stage(next(iter(own.values())))
        blocks_before = max(blocks_before + in_stage, first + max(numbers, default=-1) + 1)
        for place, steps in own.items():
            rank = (stages.index(stage) * len(contexts) + contexts.index(place.context)) * shards + place.shard
            runs[rank] = _run(steps, first)
            runs[rank].world_size = len(stages) * len(contexts) * shards
            _offer_fed_tokens(runs[rank], steps)
    return runs


def _of_cpp(sizes: _Place, steps: Steps, folder: str) -> RankTrace:
    if sizes.stage > 1 and any(True for _ in _blocks(steps)):
        raise InputError(
            f"{folder} is of {sizes.stage} pipeline stages. The C++ run time writes them all to the same files, and "
            "each numbers its blocks from 0. Dump with the Python run time (--use_py_session --debug_mode)."
        )
    # It counts iterations from its start, and not from the request's.
    prompts = [number for number, named in steps.items() if _is_prompt(named.get("host_request_types"))]
    start = min(prompts, default=0)
    end = min((number for number in prompts if number > start), default=math.inf)
    run = _run({number - start: named for number, named in steps.items() if start <= number < end}, 0)
    run.world_size = max(sizes.shard, 1)
    if len(prompts) > 1:
        run.notes.append(f"{folder} holds {len(prompts)} batches of prompts. Only the first is compared.")
    return run


def _is_prompt(request_types: Stored | None) -> bool:
    return request_types is not None and request_types.file is not None and not request_types.load().any()


def _blocks(steps: Steps) -> Iterator[int]:
    return (number for named in steps.values() for name in named if (number := block_number(name)) is not None)


def _blocks_in_stage(steps: Steps) -> int:
    """As the run time's own inputs show it, also where only some blocks' outputs were saved."""
    sized = (named[name].shape for named in steps.values() for name in _ONE_FOR_EACH_BLOCK if name in named)
    return next((shape[0] for shape in sized if shape), 0)


def _run(steps: Steps, first_block: int) -> RankTrace:
    def renumbered(name: str) -> str:
        number = block_number(name)
        return name if number is None else with_block(name, str(first_block + number))

    return trace_of(
        {
            step: {renumbered(name): tensor for name, tensor in named.items() if not _BOOKKEEPING.fullmatch(name)}
            for step, named in steps.items()
        }
    )


def _offer_fed_tokens(run: RankTrace, steps: Steps) -> None:
    """The Python run time dumps after it has chosen the next token, into the buffer that was this step's input."""
    for number, step in run.steps.items():
        before, logits = run.steps.get(number - 1), steps.get(number - 1, {}).get("logits")
        if number > 1 and before and before.tokens:
            run.other_tokens[number] = before.tokens
        elif number == 1 and step.tokens:
            sequences = sum(map(len, step.tokens))
            if logits and logits.file and logits.shape and 0 not in logits.shape:
                run.other_tokens[number] = [logits.load().argmax(-1).ravel()[-sequences:].tolist()]
            else:
                run.other_tokens[number] = None
