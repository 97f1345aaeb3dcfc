"""A `trtllm-build` deployment as the rules read it. Its configs come as plain JSON from any front end or saved file."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.conversion import requantized
from trtllm_lens.backends.tensorrt.config.effects import flat_settings
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.releases import release_of
from trtllm_lens.releases.release import Release
from trtllm_lens.spec.deployment import KV_FRACTION, CacheSettings, Change, Deployment, Limits, Stepping
from trtllm_lens.spec.model import ModelSpec
from trtllm_lens.spec.parallelism import Parallelism
from trtllm_lens.spec.quantization import Quantization, StoredQuantization
from trtllm_lens.spec.validation import MAX_LAYERS, read_struct

_Size = Annotated[int, Meta(ge=0, le=2**62 - 1)]
_LORA_SHARE = 0.02  # Of the free memory, for the cache of adapters (peftCacheManagerConfig.h).
# The settings that are chosen when the checkpoint is converted. All others are the build's.
CONVERSION_SETTINGS = ("tp_size", "pp_size", "moe_ep_size", "dtype", "quant_algo", "group_size")


class RopeScaling(Struct, frozen=True):
    type: str = ""
    rope_type: str = ""
    factor: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1


class Checkpoint(Struct, frozen=True):
    """What the rules read of a converted checkpoint's config besides the `ModelSpec`. A size that it lacks is 0."""

    architecture: str
    dtype: str
    num_hidden_layers: Annotated[int, Meta(ge=0, le=MAX_LAYERS)] = 0
    intermediate_size: _Size = 0
    moe_intermediate_size: _Size = 0
    rotary_embedding_dim: _Size = 0
    max_position_embeddings: _Size = 0
    position_embedding_type: str = ""
    qwen_type: str = ""
    attn_logit_softcapping: float = 0
    use_parallel_embedding: bool = False
    embedding_sharding_dim: int = 0
    disable_weight_only_quant_plugin: bool = False
    rotary_scaling: RopeScaling = RopeScaling()
    mapping: Parallelism = Parallelism()
    quantization: StoredQuantization = StoredQuantization()


class Flags(Limits, frozen=True):
    """The build's settings by their bare names. A limit left open is 0, and a plugin that is off is empty."""

    max_input_len: _Size = 0
    max_seq_len: _Size = 0
    max_batch_size: _Size = 0
    max_beam_width: _Size = 1
    max_num_tokens: _Size = 0
    max_draft_len: _Size = 0
    tokens_per_block: _Size = 64
    kv_cache_type: str = ""
    gemm_plugin: str = ""
    gemm_swiglu_plugin: str = ""
    gpt_attention_plugin: str = ""
    lora_plugin: str = ""
    gemm_allreduce_plugin: str = ""
    paged_kv_cache: bool = True
    context_fmha: bool = True
    use_paged_context_fmha: bool = False
    use_fp8_context_fmha: bool = False
    remove_input_padding: bool = True
    streamingllm: bool = False
    strongly_typed: bool = True
    weight_streaming: bool = False
    gather_context_logits: bool = False
    gather_generation_logits: bool = False
    user_buffer: bool = False
    manage_weights: bool = False
    speculative_decoding_mode: int | str = 1

    @property
    def is_paged(self) -> bool:
        return self.kv_cache_type.upper() == "PAGED" if self.kv_cache_type else self.paged_kv_cache


@dataclass(frozen=True, kw_only=True)
class Build(Deployment):
    """`flags` is None where only the model's config is known. `change` is all that differs from what was asked for."""

    backend = "tensorrt"

    release: Release
    checkpoint: Checkpoint
    flags: Flags | None
    build_config: Mapping[str, Any] | None
    change: Change = field(default_factory=Change)

    @classmethod
    def read(cls, model_config: Mapping[str, Any], build_config: Mapping[str, Any] | None, release: Release) -> Build:
        """Raises InputError where a field is not of the form that TensorRT-LLM writes."""
        flags = read_struct(flat_settings(build_config), Flags, "build_config") if build_config else None
        checkpoint = read_struct(model_config, Checkpoint, "model_config") if model_config else Checkpoint("", "")
        cache = CacheSettings()
        if flags:
            usable, block = 1 - _LORA_SHARE if flags.lora_plugin else 1, flags.tokens_per_block if flags.is_paged else 1
            cache = CacheSettings(usable=usable, tokens_per_block=block)
        return cls(
            model=replace(ModelSpec.read(model_config), architecture=checkpoint.architecture),
            quantization=Quantization.of_checkpoint(checkpoint.quantization),
            parallelism=checkpoint.mapping,
            limits=flags or Limits(),
            cache=cache,
            model_config=model_config,
            given=_limits_that_were_set(flags, checkpoint),
            release=release,
            checkpoint=checkpoint,
            flags=flags,
            build_config=build_config,
        )

    @classmethod
    def of(cls, network: Network) -> Build:
        release, unread = release_of(network.release), "the network carries no model_config"
        if network.model_config:
            try:
                return cls.read(network.model_config, network.build_config, release)
            except InputError as error:
                unread = f"the network's configuration cannot be read ({error})"
        return dataclasses.replace(cls.read({}, None, release), unread=unread)

    @property
    def stepping(self) -> Stepping:
        return Stepping(chunks_prompts=bool(self.flags and self.flags.use_paged_context_fmha))

    def is_recorded_by(self, network: Network) -> bool:
        """Whether it was read from the very configs that the network holds."""
        is_same = self.model_config is network.model_config and self.build_config is network.build_config
        return is_same and self.release == release_of(network.release)

    @property
    def family(self) -> str | None:
        """The embedded model's family, where the layers are known to follow from the config's sizes."""
        return self.release.families.get(self.model.architecture)

    def fills_stages(self, stages: int) -> bool:
        """Whether so many pipeline stages would each hold a block, and hold them all."""
        blocks = self.model.blocks
        return blocks % stages == 0 or (blocks > stages and not self.release.drops_leftover_blocks)

    def changed(self, change: Change) -> Build:
        settings = {name: value for name, value in change.items() if name not in (*CONVERSION_SETTINGS, KV_FRACTION)}
        build = self._with_configs(self._converted(change), self.build_config and self._with_settings(settings))
        cache = replace(build.cache, fraction=change.get(KV_FRACTION, self.cache.fraction))
        return dataclasses.replace(build, cache=cache, given=self.given.union(change), change=self.change.then(change))

    def shortened(self, blocks_in_stage: int) -> Build | None:
        """Stages that are not even stay whole, since they may be the fault."""
        stages = self.parallelism.pp_size
        if self.model.blocks <= blocks_in_stage * stages or self.model.blocks % stages:
            return None
        return self._with_configs(
            {**self.model_config, "num_hidden_layers": blocks_in_stage * stages}, self.build_config
        )

    def _with_configs(self, model_config: Mapping[str, Any], build_config: Mapping[str, Any] | None) -> Build:
        build = Build.read(model_config, build_config, self.release)
        return dataclasses.replace(build, gpu=self.gpu, unread=self.unread, change=self.change)

    def _converted(self, change: Change) -> dict[str, Any]:
        config = dict(self.model_config)
        if "dtype" in change:
            config["dtype"] = change["dtype"]
        if change.keys() & {"quant_algo", "group_size"}:
            stored = config.get("quantization") or {}
            known = {name: stored[name] for name in QuantConfig.__dataclass_fields__ if name in stored}
            new = requantized(QuantConfig(**known), change).to_dict()
            config["quantization"] = {name: new.get(name, stored.get(name)) for name in stored or new}
        if change.keys() & {"tp_size", "pp_size", "moe_ep_size"}:
            old = self.parallelism
            tp_size, pp_size = change.get("tp_size", old.tp_size), change.get("pp_size", old.pp_size)
            ep_size = change.get("moe_ep_size", math.gcd(old.expert_split[1], tp_size))
            sizes = {"tp_size": tp_size, "pp_size": pp_size, "cp_size": old.cp_size, "gpus_per_node": old.gpus_per_node}
            experts = {"moe_tp_size": tp_size // ep_size, "moe_ep_size": ep_size}
            config["mapping"] = {"world_size": tp_size * pp_size * old.cp_size, **sizes, **experts}
        return config

    def _with_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        config = dict(self.build_config or {})
        plugins = dict(config["plugin_config"]) if isinstance(config.get("plugin_config"), dict) else {}
        for name, value in settings.items():
            if name in plugins or name not in config:  # use_fused_mlp stands in both places.
                plugins[name] = value
            if name in config:
                config[name] = value
        if "kv_cache_type" in settings:  # The build derives it again.
            plugins["paged_kv_cache"] = None
        return config | {"plugin_config": plugins}


def _limits_that_were_set(flags: Flags | None, checkpoint: Checkpoint) -> frozenset[str]:
    """A network does not record what the user chose. A limit was set if it is not the one that a build would choose."""
    names = []
    if flags and flags.max_batch_size != BuildConfig().max_batch_size:
        names.append("max_batch_size")
    if flags and flags.max_seq_len < checkpoint.max_position_embeddings:
        names.append("max_seq_len")
    return frozenset(names)
