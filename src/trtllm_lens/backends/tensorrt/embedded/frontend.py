"""The embedded models as a front end: settle the settings, then define and walk the first rank of each stage."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from trtllm_lens.backends.base import Built
from trtllm_lens.backends.tensorrt.checkpoint.source import Source
from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.backends.tensorrt.embedded import PretrainedModel, define, model_class
from trtllm_lens.backends.tensorrt.embedded.places import Places, StageNetwork, WatchedMapping
from trtllm_lens.backends.tensorrt.embedded.settings import read_model_source, read_settings
from trtllm_lens.backends.tensorrt.prepared import PreparedBuild, with_setting_notes
from trtllm_lens.backends.tensorrt.request import BuildRequest
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.graph.network import Network
from trtllm_lens.releases import FIRST_RELEASE, Release, drawn_as
from trtllm_lens.spec.notes import Note
from trtllm_lens.trt.walk import walk

_MULTIPLIERS = ("embedding_multiplier", "attention_multiplier", "residual_multiplier", "output_multiplier_scale")


class EmbeddedFrontend:
    def __init__(self, release: Release) -> None:
        self.release = release
        self.version = release.version

    def prepare(self, request: BuildRequest) -> EmbeddedBuild:
        for name in ("model_cls_file", "model_cls_name"):
            if name in request.flags:
                raise Unsupported(
                    f"--{name} names a TensorRT-LLM model class, which the embedded front end cannot run. "
                    "Add --trtllm_source DIR, or run where TensorRT-LLM is installed."
                )
        model = read_model_source(request, self.release)
        if not self.release.has_last_network and _needs_last_network(model.config):
            model = read_model_source(request, replace(self.release, has_last_network=True))
        return EmbeddedBuild(request, model)


class EmbeddedBuild(PreparedBuild):
    """Everything that can be refused without TensorRT is refused here, before any worker starts."""

    model_config: PretrainedConfig

    def __init__(self, request: BuildRequest, model: Source) -> None:
        settings, self.given, remarks = read_settings(request, model.config)
        self.checkpoint, self._shortcuts, self._line_notes = request.checkpoint, request.shortcuts, request.notes
        self.world_size, self.stages = model.config.mapping.world_size, model.config.mapping.pp_size
        own_class = type(request.source) if isinstance(request.source, PretrainedModel) else None
        self.model_cls = request.model_cls or own_class or model_class(model.config.architecture)
        if not (isinstance(self.model_cls, type) and issubclass(self.model_cls, PretrainedModel)):
            raise InputError(f"model_cls {self.model_cls!r} is not a model class. Pass one of trtllm_lens's, or None.")
        resolved = resolve(model.config, settings)
        self.build_config = resolved.build_config
        if self.build_config.auto_parallel_config.world_size > 1:
            raise Unsupported(
                "--auto_parallel needs TensorRT-LLM's own planner. Set tp_size and pp_size in the model's config."
            )
        if self.build_config.plugin_config.lora_plugin:
            targets = self.model_cls(model.config).lora_targets(self.build_config)
            self.build_config.lora_config.lora_target_modules = targets
        self.model_config = copy.deepcopy(model.config)
        node_size = self.build_config.auto_parallel_config.gpus_per_node
        self.model_config.mapping = dataclasses.replace(model.config.mapping, gpus_per_node=node_size)
        pitfalls = [f"{model.config.origin}: {text}" for text in self.model_cls(model.config).pitfalls()]
        cautions = [Note("model_config", "caution", text) for text in (*model.config.warnings, *pitfalls)]
        by_flag = self.model_cls(model.config).flag_pitfalls(self.build_config)
        cautions += [Note(name, "caution", text) for name, text in by_flag.items()]
        self.notes = (
            *model.notes,
            *_release_notes(model.config.release),
            *remarks,
            *cautions,
            *resolved.notes,
        )
        if self.build_config.enable_debug_output:
            message = "enable_debug_output has no effect on the network: this model registers no tensors for it."
            self.notes += (Note("enable_debug_output", "no-effect", message),)

    def build(self, ranks: Sequence[int]) -> Iterator[Built]:
        stage = None
        for rank in ranks:
            mapping = dataclasses.replace(self.model_config.mapping, rank=rank)
            if stage is None or stage.stage != mapping.pp_rank:
                network, stage = self._whole(mapping)
                built = with_setting_notes(network, self._line_notes, self.notes, self.given)
                yield built
            else:
                yield Built(stage.at(mapping), built.notes)

    def _whole(self, mapping: Mapping) -> tuple[Network, StageNetwork | None]:
        """The rank's network, and its stage's where the other ranks follow from it."""
        config, places = self.model_config.for_rank(mapping.rank), Places(mapping)
        config.mapping = watched = WatchedMapping.of(mapping)
        try:
            definition = define(self.model_cls(config), self.build_config, places)
        except BuildError as error:
            problem = f"{error.problem.removesuffix('.')} ({config.origin})."
            raise BuildError(problem, error.fix, error.code, error.module) from None
        stands_for_stage = self._shortcuts and not watched.has_told_rank
        network = msgspec.structs.replace(
            walk(definition.network, definition.side_table),
            model_config=config.to_dict(),
            build_config=self.build_config.engine_settings(config.release),
        )
        return network, StageNetwork(network, places) if stands_for_stage else None


def _needs_last_network(model: PretrainedConfig) -> bool:
    """Whether the model has something that the first snapshot, whose network is otherwise the nearer, lacks."""
    first, quantization = FIRST_RELEASE, model.quantization
    multipliers = [value for name, value in model.extras.items() if name in _MULTIPLIERS]
    return (
        (model.architecture in model.release.families and model.architecture not in first.families)
        or quantization.quant_algo not in (None, *first.quant_algos)
        or quantization.kv_cache_quant_algo not in (None, *first.kv_cache_quant_algos)
        or (model.release.held_as is None and any(value != 1 for value in multipliers))
    )


def _release_notes(release: Release) -> Iterator[Note]:
    if (drawn := drawn_as(release)) is not None:
        message = (
            f"{release} is drawn with its own flags and defaults, on the network of {drawn}: "
            "the nearest that has what is asked for and was held against real source."
        )
        yield Note("release", "routine", message)
