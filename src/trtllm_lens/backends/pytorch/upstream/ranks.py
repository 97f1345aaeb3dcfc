"""The networks of one deployment's ranks. Each pipeline stage is recorded whole only once."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.base import Built
from trtllm_lens.backends.pytorch.upstream import description
from trtllm_lens.backends.pytorch.upstream.failures import explain_failure, load_failure
from trtllm_lens.backends.pytorch.upstream.frontend import ModelFiles, RecordingOrder
from trtllm_lens.backends.pytorch.upstream.headless import Headless
from trtllm_lens.backends.pytorch.upstream.headless.bindings import ATTENTION
from trtllm_lens.backends.pytorch.upstream.loading import load_tensors, read_quantization
from trtllm_lens.backends.pytorch.upstream.options import option_notes, read_options, refuse_what_is_not_drawn
from trtllm_lens.backends.pytorch.upstream.started_rank import StartedRank
from trtllm_lens.backends.pytorch.upstream.steps import CONTEXT, GENERATION, RankSteps
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Cache, Network, Threshold
from trtllm_lens.headless.installation import Installation
from trtllm_lens.headless.recording.dynamic_sizes import computation
from trtllm_lens.headless.shortcut import blocks_to_keep, carried_over, shortened, stands_for
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.spec.notes import Note

_CONFIG = "config.json"
_ENCODERS = ("vision_config", "audio_config")
_DRAFT_KEYS = ("speculative_model", "speculative_model_dir")


@dataclass
class _RecordedStage:
    """The first rank that was recorded of it, and that rank's steps in a model of `blocks` blocks, if those serve."""

    built: Built
    blocks: int | None = None
    samples: tuple[Network, ...] = ()


class RankRecorder:
    def __init__(self, headless: Headless, installation: Installation, order: RecordingOrder) -> None:
        self.order = order
        self._headless, self._installation = headless, installation
        self._stages: dict[int, _RecordedStage] = {}
        self._ranks_in_a_stage = 1

    def record(self, rank: int) -> Built:
        with self._headless.device, self._headless.calls:
            stage = self._stages.get(rank // self._ranks_in_a_stage)
            if stage and (twin := self._like(stage, rank)):
                return twin
            stage = self._whole(rank)
        self._stages[rank // self._ranks_in_a_stage] = stage
        return stage.built

    def load(self, rank: int) -> None:
        """Run the release's loader on the order's tensors."""
        with self._headless.device, self._headless.calls, self._options() as (args, folder):
            start = functools.partial(StartedRank, self._headless, args, folder, rank)
            load_tensors(self._headless.seams, args, self.order.tensors, start)

    def _whole(self, rank: int) -> _RecordedStage:
        deployment = self._deploy(rank)
        self._ranks_in_a_stage = deployment.mapping.world_size // deployment.mapping.pp_size
        steps = RankSteps(deployment)
        context, generation = steps.usual(CONTEXT), steps.usual(GENERATION)
        wholes = [context] if computation(context) == computation(generation) else [context, generation]
        shared = {
            "name": self.order.files[_CONFIG]["architectures"][0],
            "source": f"upstream: {self._installation.release}, its PyTorch back end on the meta device",
            "frontend": "pytorch",
            "release": self._installation.release.version,
            "rank": rank,
            "world_size": deployment.mapping.world_size,
            "model_config": description.model_config(deployment, self.order),
            "build_config": description.build_config(deployment, self.order, self._headless.gpu)
            | {"release": self._installation.release.version},
            "caches": _caches(deployment, context),
        }
        network, *others = (replace(steps.dynamic(whole), **shared) for whole in wholes)
        network = replace(network, generation=others[0] if others else None)
        notes = [*option_notes(self.order.options), *_limit_notes(deployment, self.order.files[_CONFIG])]
        if self.order.trial:
            return _RecordedStage(Built(network, tuple(notes)))

        blocks: int | None = blocks_to_keep(context) * deployment.mapping.pp_size
        short_steps, samples = self._samples(rank, blocks, len(wholes))
        if not (short_steps and all(map(stands_for, samples, wholes))):
            short_steps, blocks = steps, None
        assert network.step
        step = replace(network.step, thresholds=self._thresholds(short_steps, notes))
        return _RecordedStage(Built(replace(network, step=step), tuple(notes)), blocks, samples)

    def _like(self, stage: _RecordedStage, rank: int) -> Built | None:
        if stage.blocks is None:
            return None
        first = stage.built.network
        _, samples = self._samples(rank, stage.blocks, len(stage.samples))
        wholes = [first, first.generation][: len(samples)]
        found = [whole and carried_over(whole, *pair) for whole, *pair in zip(wholes, stage.samples, samples)]  # noqa: B905
        if not found or not all(found):
            return None
        network, *others = (replace(step, rank=rank) for step in found if step)
        return Built(replace(network, generation=others[0] if others else None), stage.built.notes)

    def _samples(self, rank: int, blocks: int | None, count: int) -> tuple[RankSteps | None, tuple[Network, ...]]:
        """The first `count` steps of the model cut to these blocks. Not every model survives being cut."""
        if not self.order.shortcuts:
            return None, ()
        try:
            steps = RankSteps(self._deploy(rank, blocks))
            return steps, tuple(steps.usual(name) for name in (CONTEXT, GENERATION)[:count])
        except Exception:
            return None, ()

    def _thresholds(self, steps: RankSteps, notes: list[Note]) -> tuple[Threshold, ...]:
        found = []
        for name in (CONTEXT, GENERATION):
            try:
                found += steps.thresholds(name)
            except Exception as error:
                reason = explain_failure(error, self._installation, self._headless.device.running)
                message = f"The {name} step could not be recorded at every token count, so its thresholds are unknown."
                notes.append(Note("max_num_tokens", "caution", f"{message} {reason}"))
        return tuple(found)

    def _deploy(self, rank: int, blocks: int | None = None) -> StartedRank:
        with self._options(blocks) as (args, folder):
            return StartedRank(self._headless, args, folder, rank)

    @contextlib.contextmanager
    def _options(self, blocks: int | None = None) -> Iterator[tuple[Any, str]]:
        """The options as the release has read them, and the folder of the model's configs."""
        order, options = self.order, copy.deepcopy(self.order.options)
        files = order.files | {_CONFIG: shortened(order.files[_CONFIG], blocks)} if blocks else order.files
        with tempfile.TemporaryDirectory() as temporary:
            folder = _written(files, Path(temporary, "model"))
            if order.draft:
                draft = _written(order.draft, Path(temporary, "draft"))
                options["speculative_config"] |= {
                    key: draft for key in _DRAFT_KEYS if key in options["speculative_config"]
                }
            self._headless.world.rank, self._headless.device.stack = 0, None
            args = read_options(self._headless.seams, options, order.options_origin, folder)
            if failure := self._headless.failure:
                raise load_failure(failure, self._installation, "Its back end")
            refuse_what_is_not_drawn(args)
            read_quantization(self._headless.seams, args, folder)
            yield args, folder


def _limit_notes(deployment: StartedRank, config: dict[str, Any]) -> Iterator[Note]:
    mapping = deployment.mapping
    if any(config.get(name) for name in _ENCODERS):
        message = "The steps are drawn for text. What encodes and places images or sound does not run in them."
        yield Note("model", "derived", message)
    if mapping.enable_attention_dp and mapping.moe_ep_size > 1 and mapping.moe_tp_size == 1 and deployment.has_experts:
        message = (
            "Tokens are drawn reaching their experts by all-gather and reduce-scatter. "
            "Where every NVLink is up, TensorRT-LLM may use an all-to-all in their place."
        )
        yield Note("enable_attention_dp", "derived", message)


def _written(files: ModelFiles, folder: Path) -> str:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_text(json.dumps(data))
    return str(folder)


def _caches(deployment: StartedRank, context: Network) -> tuple[Cache, ...]:
    """They are read from the release's cache manager, and held against the calls that use them."""
    kinds = [operator_of(layer).kind for layer in context.layers]
    attentions: list[dict[str, Any]] = [layer.attrs for layer in context.layers if layer.type == ATTENTION]
    if any(not attrs.keys() >= {"layer_idx", "attention_window_size"} for attrs in attentions):
        raise Unsupported("Its attention takes no layer_idx and attention_window_size, which tell a block's cache.")
    windows = {x["layer_idx"]: x["attention_window_size"] for x in attentions}
    longest = deployment.engine.max_seq_len
    caches = tuple(deployment.caches({block: window for block, window in windows.items() if window < longest}))
    if OpKind.RECURRENCE in kinds and not any(cache.per == "request" for cache in caches):
        raise Unsupported("Its cache manager has no mamba_layer_offsets, which tell the recurrent state.")
    return caches
