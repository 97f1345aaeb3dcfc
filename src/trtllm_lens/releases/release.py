"""All that is known about one release of TensorRT-LLM. docs/contributing.md says how to add one."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.releases.allocations import Allocations
from trtllm_lens.releases.history import LIFETIMES
from trtllm_lens.releases.kernels import KernelSupport
from trtllm_lens.releases.traits import FIRST_TRAITS, LAST_TRAITS, NetworkTraits
from trtllm_lens.releases.version import Version

_NAMES = {"0.17.0.dev": "0.17.0.dev", "0.17.0": "0.17.0", "1.3.0.dev": "1.3.0rc"}


class ConverterGap(Enum):
    """What a converter cannot write."""

    TENSOR = auto()
    PIPELINE = auto()
    KV_COPIES = auto()  # A copy of a KV head for each rank that shares it, where there are several heads.


class Release(Struct, frozen=True, kw_only=True):
    """The data holds from the version `since` up to the next record's. `version` is the one that was asked about.

    An enum is a tuple of its members' names, each at the index that is its value.
    """

    since: str
    version: str
    tensorrt: str  # The TensorRT that it was made for.

    # What the embedded front end draws for it.
    has_last_network: bool  # The network of this back end's last state, and not that of the first snapshot.
    held_as: str | None  # The version of it whose own source that network agrees with. None for a release between.

    # How far trtllm-lens follows it.
    is_tested: bool  # Its source was run.
    has_known_kernels: bool  # The checks' kernel limits hold for it.
    has_known_converters: bool  # Its converters write the config that ours do.
    unruled_plugins: tuple[str, ...]  # The starts of the names of plugins whose outputs no shape rule follows.

    # What a model's config may hold.
    families: Mapping[str, str]  # Its architectures that trtllm-lens has a model for, each with that model's family.
    quant_algos: tuple[str, ...]
    unquantized_algos: tuple[str, ...]  # Those of them that it takes, and then builds an unquantized network for.
    kv_cache_quant_algos: tuple[str, ...]
    position_embedding_types: tuple[str, ...]
    rotary_scaling_types: tuple[str, ...]
    dynamic_rope_needs_alpha: bool  # Its tables for `dynamic` scaling fail without one.
    converter_reads: tuple[str, ...]  # What its converters read of a Hugging Face model, and the first snapshot's not.
    has_moe_object: bool  # Experts are described in a `moe` object, and not in flat `moe_*` fields.
    converter_gaps: Mapping[str, tuple[ConverterGap, ...]]  # By family.

    # What its build does.
    plugin_defaults: Mapping[str, Any]  # The defaults of the plugin settings that differ between releases.
    reduce_fusion_architectures: tuple[str, ...]
    reduce_fusion_needs_one_stage: bool
    settles_context_fmha: bool  # It turns paged and FP8 context FMHA off where they cannot work, and does not fail.
    has_streaming_llm: bool
    file_sets_plugins: bool  # The plugin settings of a `--build_config` file count. Otherwise the flags replace them.
    drops_leftover_blocks: bool  # Blocks that do not divide among the pipeline stages are in none of them.
    ignored_flags: Mapping[str, str]  # Flags that its command takes and drops, each with what to do instead.

    # Its plugins, kernels and run time.
    all_reduce_strategies: tuple[str, ...]
    all_reduce_fusions: tuple[str, ...]
    kernels: KernelSupport
    allocations: Allocations

    def changed(self, since: str, **differences: Any) -> Release:
        """The record of another release, by what differs from this one."""
        return replace(self, since=since, version=since, **differences)

    @property
    def number(self) -> Version:
        """Its place among the releases. One whose version cannot be read takes that of its data."""
        try:
            return Version.parse(self.version)
        except ValueError:
            return Version.parse(self.since)

    @property
    def series(self) -> str:
        """Such as "0.17"."""
        return f"{self.number.major}.{self.number.minor}"

    @property
    def name(self) -> str:
        """What `--release` calls its record: "1.2", but "0.17.0.dev" and "0.17.0", and "1.3.0rc"."""
        return _NAMES.get(self.since, self.series)

    @property
    def title(self) -> str:
        """Such as "TensorRT-LLM 0.17", for messages about what the whole series does. `str` gives the exact version."""
        return f"TensorRT-LLM {self.series}"

    @property
    def traits(self) -> NetworkTraits:
        """Those of the network that is drawn for it."""
        return LAST_TRAITS if self.has_last_network else FIRST_TRAITS

    def has_setting(self, name: str) -> bool:
        """Whether it has a flag or a build setting that some release has."""
        if (life := LIFETIMES.get(name)) is None:
            return True
        return (life.came is None or self._is_from(life.came)) and not (life.went and self._is_from(life.went))

    def _is_from(self, name: str) -> bool:
        return self.number >= Version.parse(name if name in _NAMES else f"{name}.0.dev")

    def has_rule_for(self, plugin: str, fields: Mapping[str, Any]) -> bool:
        """False where this release's plugin gives other outputs than the shape rule of that name does."""
        if plugin == "AllReduce":  # The fusions that came later quantize, and add outputs.
            return bool(fields.get("fusion_op", 0) < len(self.all_reduce_fusions))
        return not plugin.startswith(self.unruled_plugins)

    def __str__(self) -> str:
        return f"TensorRT-LLM {self.version}"

    def __repr__(self) -> str:
        return f"<{self}>"

    def __hash__(self) -> int:
        return hash(self.version)

    def __deepcopy__(self, memo: object) -> Release:
        return self
