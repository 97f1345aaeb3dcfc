"""A model to build: a config, and the family that gives it meaning."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar, TypeVar

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.adapters import JOINED_TARGETS, LLAMA_TARGETS, read_adapters
from trtllm_lens.backends.tensorrt.embedded.decoder import CausalLM, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Net
from trtllm_lens.backends.tensorrt.embedded.inputs import RankInputs
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import (
    Feature,
    refuse_unsupported,
    reject_features,
    reject_unbuildable,
)
from trtllm_lens.backends.tensorrt.embedded.module import Context
from trtllm_lens.backends.tensorrt.embedded.places import Places
from trtllm_lens.files import StrPath
from trtllm_lens.trt.definition import Definition

_Model = TypeVar("_Model", bound="PretrainedModel")


class PretrainedModel:
    """One rank of a model. It holds no weights and no layers, so it costs nothing and serves any number of builds."""

    transformer_class: ClassVar[type[Transformer]]
    architectures: ClassVar[tuple[str, ...]]
    lacks: ClassVar[tuple[Feature, ...]] = ()

    def __init__(self, config: PretrainedConfig) -> None:
        self.config = config

    @classmethod
    def from_config(cls: type[_Model], config: PretrainedConfig) -> _Model:
        return cls(config)

    @classmethod
    def from_checkpoint(
        cls: type[_Model], ckpt_dir: StrPath, rank: int | None = None, config: PretrainedConfig | None = None
    ) -> _Model:
        """Reads only the checkpoint's `config.json`, unless `config` stands in for it."""
        config = config or PretrainedConfig.from_checkpoint(ckpt_dir)
        return cls(config if rank is None else config.for_rank(rank))

    @property
    def hf_lora_targets(self) -> Mapping[str, str]:
        """The LoRA target that each module of the Hugging Face model stands for."""
        return LLAMA_TARGETS | (JOINED_TARGETS if self.config.release.traits.adapts_gate_and_up_as_one else {})

    def lacking(self) -> tuple[Feature, ...]:
        """What the family `lacks` in the config's release."""
        return self.lacks

    def pitfalls(self) -> Iterator[str]:
        """Where the release builds this config without a word, and the engine is not the model."""
        release = self.config.release
        is_yarn = Positions("", scaling=self.config.rotary_scaling).scaling_type == "yarn"
        if is_yarn and not release.traits.scales_tables_for_yarn:
            yield f"{release.title} makes unscaled RoPE tables for YaRN. A later --release scales them."

    def flag_pitfalls(self, build_config: BuildConfig) -> Mapping[str, str]:
        """The same for a resolved build's settings, by the setting's name."""
        return {}

    def lora_targets(self, build_config: BuildConfig) -> list[str]:
        """The modules that take adapters: those that the build names, or else those that its --lora_dir adapts."""
        return list(read_adapters(build_config, self.hf_lora_targets).targets)

    def module_tree(self, build_config: BuildConfig) -> CausalLM:
        """The rank's modules and parameters under a resolved build config. Needs no TensorRT."""
        refuse_unsupported(self.config, build_config)
        reject_unbuildable(self.config, build_config)
        reject_features(self.config, build_config, self.lacking())
        context = Context(self.config, build_config, read_adapters(build_config, self.hf_lora_targets))
        return CausalLM(context, type(self).__name__, self.transformer_class)

    def checkpoint_tensors(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each tensor that TensorRT-LLM's loader asks of this rank's checkpoint file."""
        context = self.module_tree(BuildConfig(use_fused_mlp=False)).context
        return {path: (weight.dtype, weight.shape) for path, weight in context.parameters.items() if weight.stored}


def define(model: PretrainedModel, build_config: BuildConfig, places: Places | None = None) -> Definition:
    """The finalized network of the model's rank. `build_config` has been through `config.resolve`.

    A caller that wants to know where the rank's place went gives its own `places`.
    """
    root = model.module_tree(build_config)
    context = root.context
    config = model.config
    source = f"trtllm-lens embedded front end, following {config.release}"
    places = places or Places(config.mapping)
    definition = Definition(config.architecture, source, places.mapping.rank, config.mapping.world_size)
    table = definition.side_table
    table.frontend, table.release = "embedded", config.release.version
    table.modules.update({path: module.kind for path, module in context.modules.items()})
    context.net = Net(definition, build_config.plugin_config, config.release, places)
    for entry in RankInputs(config, build_config, context.adapters.targets):
        context.net.add_input(*entry)
    if build_config.plugin_config.manage_weights:
        for module in context.modules.values():
            module.manage_weights()
    root()
    context.close()
    return definition
