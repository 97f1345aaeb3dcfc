"""The `config.json` of a TensorRT-LLM checkpoint."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtllm_lens.backends.tensorrt.config.families import family_fields
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, read_json_object
from trtllm_lens.releases import FOLLOWED, Release
from trtllm_lens.spec.validation import MAX_LAYERS

DTYPES = ("float16", "bfloat16", "float32")

# Converters write these, and they are either read where they matter or have no bearing on the network.
_KNOWN_KEYS = frozenset({"producer", "model_type", "decoder", "rotary_pct", "rotary_dim", "qwen_type", "seq_length"})
_KNOWN_KEYS |= {"moe_intermediate_size", "moe_shared_expert_intermediate_size", "original_max_position_embeddings"}
_KNOWN_KEYS |= {"longrope_scaling_short_factors", "longrope_scaling_long_factors", "rotary_embedding_percentage"}
_KNOWN_KEYS |= {"output_multiplier_scale", "mup_width_multiplier", "max_draft_len", "is_pruned"}
_NOT_FIELDS = ("origin", "release", "warnings", "extras", "_defaulted")
_LARGEST_FLOAT16 = 65504
_TYING_KEYS = ("tie_word_embeddings", "share_embedding_table")
_OLD_PARALLELISM_KEYS = ("world_size", "tp_size", "pp_size")


class PretrainedConfig:
    """A model's sizes, sharding and quantization, under TensorRT-LLM's names.

    Fields that only some families have are in `extras`, and can be read as attributes or with `get`.
    `origin` names the config in messages, and `release` is the TensorRT-LLM that it was read as.
    `warnings` lists what it holds that may not do what its author meant.
    """

    def __init__(self, **fields: Any) -> None:
        vars(self).update(vars(self.from_dict(fields)))

    @classmethod
    def from_dict(cls, data: dict[str, Any], origin: str = "config") -> PretrainedConfig:
        if not isinstance(data, dict):
            raise InputError(f"{origin} is a {type(data).__name__}. It should be an object of the model's fields.")
        return cls.from_fields(ConfigFields(data, origin))

    @classmethod
    def from_fields(cls, section: ConfigFields) -> PretrainedConfig:
        config = cls.__new__(cls)
        try:
            config._read(ConfigFields(copy.deepcopy(section.data), section.origin, release=section.release))
        except RecursionError:
            raise InputError(f"{section.origin} nests too deeply. Check that it is the right file.") from None
        return config

    @classmethod
    def from_json_file(cls, path: StrPath) -> PretrainedConfig:
        return cls.from_dict(read_json_object(path), str(path))

    @classmethod
    def from_checkpoint(cls, folder: StrPath) -> PretrainedConfig:
        if Path(folder).is_file():
            raise InputError(f"{folder} is a file. Name the checkpoint's folder, or pass it as --model_config.")
        return cls.from_json_file(Path(folder, "config.json"))

    def _read(self, section: ConfigFields) -> None:
        _refuse_other_configs(section)
        self.origin, self.release = section.origin, section.release
        self.architecture = _architecture(section)
        self.dtype = section.choice("dtype", DTYPES)
        self.logits_dtype = section.choice("logits_dtype", DTYPES, "float32")
        self._read_sizes(section)
        family = self.release.families.get(self.architecture)
        is_gemma = family in ("gemma", "gemma2", "gemma3")
        self.hidden_act = section.text("hidden_act", "gelu").lower()
        self.norm_epsilon = section.number("norm_epsilon", 1e-5, allow_zero=True)
        self.qk_layernorm = section.switch("qk_layernorm")
        self.position_embedding_type = section.choice(
            "position_embedding_type",
            self.release.position_embedding_types,
            "rope_gpt_neox" if is_gemma else "learned_absolute",
        )
        self.runtime_defaults = section.section("runtime_defaults").data if section.has("runtime_defaults") else None

        mapping, quantization = section.section("mapping"), section.section("quantization")
        self.mapping = Mapping.from_fields(mapping)
        self.quantization = QuantConfig.from_fields(quantization)
        self.embedding_sharding_dim = section.integer("embedding_sharding_dim", 0, least=0, most=1)
        self.use_parallel_embedding = section.switch("use_parallel_embedding")
        if is_gemma:  # Its config class overrides the field.
            self.use_parallel_embedding = self.mapping.tp_size > 1

        self.extras = family_fields(family, section) if family else {}
        self._defaulted = {name: copy.copy(value) for name, value in self.extras.items() if name not in section.data}
        for name in _TYING_KEYS:
            if section.has(name):
                self.extras[name] = section.switch(name)
        unread = {name: value for name, value in section.unread().items() if name not in self.extras}
        self.extras |= unread
        for name, factor in self.extras.items():
            is_factor = isinstance(factor, int | float) and name.endswith(("_scale", "_multiplier", "_softcapping"))
            if is_factor and self.dtype == "float16" and abs(factor) > _LARGEST_FLOAT16:
                raise section.error(name, f"a number that float16 can hold, up to {_LARGEST_FLOAT16}, or use bfloat16")
        unknown = [name for name, value in unread.items() if family and value and name not in _KNOWN_KEYS]
        unknown += [nested.prefix + name for nested in (mapping, quantization) for name in nested.unread()]
        self.warnings = list(self._warnings_about(unknown, section))
        if family in ("llama", "qwen", "phi3") and not section.has("hidden_act"):
            self.warnings.append(
                f"{self.origin}: hidden_act is not set, so it is TensorRT-LLM's default, gelu, "
                "which models of this family rarely use. Set it."
            )
        if "rotary_base" in section.data and family and not section.has("rotary_base"):
            self.warnings.append(f"{self.origin}: rotary_base is null, so it is taken as 10000. Set it.")

    def _read_sizes(self, section: ConfigFields) -> None:
        self.hidden_size = section.integer("hidden_size")
        self.num_hidden_layers = section.integer("num_hidden_layers", most=MAX_LAYERS)
        self.num_attention_heads = section.integer("num_attention_heads")
        self.num_key_value_heads = section.integer("num_key_value_heads", self.num_attention_heads)
        self.intermediate_size = section.integer("intermediate_size", 4 * self.hidden_size)
        self.head_size = section.integer("head_size", self.hidden_size // self.num_attention_heads)
        if self.head_size == 0:
            raise section.error("num_attention_heads", f"a divisor of hidden_size {self.hidden_size}")
        needs_vocabulary = self.architecture in self.release.families
        self.vocab_size = section.integer("vocab_size") if needs_vocabulary or section.has("vocab_size") else None
        positions = "max_position_embeddings"
        self.max_position_embeddings = section.integer(positions) if section.has(positions) else None

        # TensorRT-LLM keeps the older fields that this one is derived from, so they are read from a copy.
        older = ConfigFields(section.data, section.origin)
        share = (
            1.0
            if self.release.families.get(self.architecture) == "gpt"
            else older.number("rotary_pct", 1.0, allow_zero=True)
        )
        rotary_dim = older.integer("rotary_dim", int(self.head_size * share), least=0)
        if share > 1:
            raise older.error("rotary_pct", "the share of a head that is rotated, from 0 to 1")
        self.rotary_embedding_dim = section.integer("rotary_embedding_dim", rotary_dim, least=0)

    def _warnings_about(self, unknown: list[str], section: ConfigFields) -> Iterator[str]:
        """A field that later releases write is no misspelling, and at its neutral value it asks for nothing."""
        for name in unknown:
            group, _, inner = name.partition(".")
            value = section.data[name] if name in section.data else section.section(group).data[inner]
            neutral = _neutral_values(name, self.mapping)
            reader, default = _first_reader(self.architecture, name, section)
            if name in _OLD_PARALLELISM_KEYS:
                yield f"{self.origin}: {name} has no effect at the top level. Move it into the mapping object."
            elif neutral is not None:
                if value not in (None, *neutral):
                    yield (
                        f"{self.origin}: {name} is set, and the embedded network does not reflect it. "
                        "To see what a release makes of it, use --trtllm_source."
                    )
            elif reader is None:
                yield (
                    f"{self.origin}: {name} is not a field of {self.architecture} in {self.release.title}, so the "
                    "network does not reflect it. Check its spelling, or use --trtllm_source with the release that "
                    "reads it."
                )
            elif value != default:
                yield (
                    f"{self.origin}: {name} came after {self.release.name}, so the network does not reflect it. "
                    f"Use --release {reader.name} or a later one."
                )

    def get(self, name: str, default: Any = None) -> Any:
        """Any field, or `default` where the config lacks it or holds a null."""
        value = getattr(self, name, None)
        return default if value is None else value

    def __getattr__(self, name: str) -> Any:
        extras = self.__dict__.get("extras", {})
        if name in extras and not name.startswith("__"):
            return extras[name]
        raise AttributeError(f"The model config has no field {name}.")

    @property
    def rotary_scaling(self) -> dict[str, Any] | None:
        scaling = self.extras.get("rotary_scaling")
        return scaling if isinstance(scaling, dict) else None

    @rotary_scaling.setter
    def rotary_scaling(self, scaling: dict[str, Any] | None) -> None:
        self.extras["rotary_scaling"] = scaling

    @property
    def stage_blocks(self) -> range:
        """The decoder blocks of this rank's pipeline stage."""
        return self.mapping.pp_layers(self.num_hidden_layers, self.release)

    @property
    def kv_dtype(self) -> str:
        return (self.quantization.kv_cache_quant_algo or self.dtype).lower()

    def to_dict(self) -> dict[str, Any]:
        """The config as TensorRT-LLM writes it: every default filled in, and no rank."""
        fields = {name: value for name, value in vars(self).items() if name not in _NOT_FIELDS}
        fields["mapping"] = {name: size for name, size in self.mapping.to_dict().items() if name != "rank"}
        fields["quantization"] = self.quantization.to_dict()
        return copy.deepcopy(fields | {name: value for name, value in self.extras.items() if name not in fields})

    def read_as(self, release: Release) -> PretrainedConfig:
        """The same config as another release reads it. That release fills in its own defaults."""
        fields = self.to_dict()
        for name, default in self._defaulted.items():
            if fields.get(name) == default and name not in (
                "moe",
                "_sliding_window_pattern",
            ):  # These have other names.
                del fields[name]
        config = type(self).from_fields(ConfigFields(fields, self.origin, release=release))
        return config.for_rank(self.mapping.rank)

    def set_rank(self, rank: int) -> None:
        self.mapping = dataclasses.replace(self.mapping, rank=rank)

    def for_rank(self, rank: int) -> PretrainedConfig:
        config = copy.deepcopy(self)
        config.set_rank(rank)
        return config

    def __repr__(self) -> str:
        return f"PretrainedConfig({self.architecture!r}, {self.num_hidden_layers} blocks, {self.mapping})"


def asks_for_tying(config: Any) -> bool:
    """Whether a config itself ties `lm_head` to the embedding. It is ours, TensorRT-LLM's, or a dict of either."""
    return any(config.get(name) if isinstance(config, dict) else getattr(config, name, None) for name in _TYING_KEYS)


def _architecture(section: ConfigFields) -> str:
    given = section.text("architecture", wanted='the model\'s class, such as "LlamaForCausalLM"')
    return next((name for name in section.release.families if name.lower() == given.lower()), given)


def _refuse_other_configs(section: ConfigFields) -> None:
    if "architecture" in section.data:
        return
    if "pretrained_config" in section.data:
        raise InputError(
            f"{section.origin} is an engine's config, so it has no architecture field. "
            "Name the checkpoint's config.json, or save its pretrained_config object as a file."
        )
    if "architectures" in section.data or "model_type" in section.data:
        raise InputError(
            f"{section.origin} is a Hugging Face config, so it has no architecture field. "
            "Name the config.json of a converted TensorRT-LLM checkpoint."
        )


def _neutral_values(name: str, mapping: Mapping) -> tuple[Any, ...] | None:
    """For a field that the embedded models never read, the values that leave the network alone. None for others."""
    return {
        "mapping.attn_tp_size": (-1, mapping.tp_size * mapping.cp_size),
        "mapping.attn_cp_size": (-1, 1),
        "mapping.moe_cluster_size": (-1, 1),
        "mapping.cp_config": ({},),
        "mapping.pp_partition": (),
        "mapping.auto_parallel": (False,),
        "mapping.enable_attention_dp": (False,),
        "mapping.enable_lm_head_tp_in_adp": (False,),
        "quantization.mamba_ssm_cache_dtype": (),
    }.get(name)


def _first_reader(architecture: str, name: str, section: ConfigFields) -> tuple[Release | None, Any]:
    """The first release whose config class for this architecture has the field, and its default there."""
    others = {key: value for key, value in section.data.items() if key != name}
    for release in FOLLOWED:
        if family := release.families.get(architecture):
            try:
                fields = family_fields(family, ConfigFields(others, section.origin, release=release))
            except InputError:
                continue
            if name in fields:
                return release, fields[name]
    return None, None
