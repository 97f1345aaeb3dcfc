"""The build's settings, under TensorRT-LLM's names and with the default release's defaults."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig, SettingGroup, choice
from trtllm_lens.files import StrPath, read_json_object
from trtllm_lens.releases import DEFAULT_RELEASE, Release
from trtllm_lens.spec.validation import Count, Size

NO_SPECULATION = 1
SPECULATIVE_MODES = {
    "draft_tokens_external": 2,
    "medusa": 4,
    "lookahead_decoding": 8,
    "explicit_draft_tokens": 16,
    "eagle": 32,
}
LORA_MODULES = (
    *(f"{kind}_{part}" for kind in ("attn", "cross_attn") for part in ("qkv", "q", "k", "v", "dense")),
    *(f"{kind}_{part}" for kind in ("mlp", "moe") for part in ("h_to_4h", "4h_to_h", "gate", "router")),
    "mlp_gate_up",
)


@dataclass(slots=True)
class LoraConfig(SettingGroup):
    """Which modules take LoRA adapters, and how large those may be."""

    lora_dir: list[str] = field(default_factory=list)
    lora_ckpt_source: str = choice("hf", "hf", "nemo")
    max_lora_rank: Count = 64
    lora_target_modules: list[str] = field(default_factory=list)
    trtllm_modules_to_hf_modules: dict[str, str] = field(default_factory=dict)
    max_loras: Count | None = None
    max_cpu_loras: Count | None = None
    swap_gate_up_proj_lora_b_weight: bool = True


@dataclass(slots=True)
class AutoParallelConfig(SettingGroup):
    """The settings of TensorRT-LLM's sharding planner, which runs where `world_size` is above 1."""

    world_size: Count = 1
    gpus_per_node: Count = 8
    cluster_key: str | None = None
    cluster_info: dict[str, Any] | None = None
    sharding_cost_model: str = "alpha_beta"
    comm_cost_model: str = "alpha_beta"
    enable_pipeline_parallelism: bool = False
    enable_shard_unbalanced_shape: bool = False
    enable_shard_dynamic_shape: bool = False
    enable_reduce_scatter: bool = True
    builder_flags: int | None = None
    debug_mode: bool = False
    infer_shape: bool = True
    validation_mode: bool = False
    same_buffer_io: dict[str, str] = field(default_factory=dict)
    same_spec_io: dict[str, str] = field(default_factory=dict)
    sharded_io_allowlist: list[str] = field(default_factory=list)
    fill_weights: bool = False
    parallel_config_cache: str | None = None
    profile_cache: str | None = None
    dump_path: str | None = None
    debug_outputs: list[str] | str = field(default_factory=list)


@dataclass(slots=True)
class BuildConfig(SettingGroup):
    """How to build. `visualize_network` is True for the default folder, or the folder to draw into."""

    max_input_len: Count = 1024
    max_seq_len: Count | None = None
    opt_batch_size: Count = 8
    max_batch_size: Count = 2048
    max_beam_width: Count = 1
    max_num_tokens: Count | None = 8192
    opt_num_tokens: Count | None = None
    max_prompt_embedding_table_size: Size = 0
    kv_cache_type: str | None = choice(None, "PAGED", "CONTINUOUS", "DISABLED", None)
    gather_context_logits: bool = False
    gather_generation_logits: bool = False
    strongly_typed: bool = True
    force_num_profiles: Count | None = None
    profiling_verbosity: str = choice("layer_names_only", "layer_names_only", "detailed", "none")
    enable_debug_output: bool = False
    max_draft_len: Size = 0
    speculative_decoding_mode: int = choice(NO_SPECULATION, NO_SPECULATION, *SPECULATIVE_MODES.values())
    use_refit: bool = False
    input_timing_cache: str | None = None
    output_timing_cache: str | None = "model.cache"
    lora_config: LoraConfig = field(default_factory=LoraConfig)
    auto_parallel_config: AutoParallelConfig = field(default_factory=AutoParallelConfig)
    weight_sparsity: bool = False
    weight_streaming: bool = False
    plugin_config: PluginConfig = field(default_factory=PluginConfig)
    use_strip_plan: bool = False
    max_encoder_input_len: Count = 1024
    use_fused_mlp: bool = True
    dry_run: bool = False
    visualize_network: bool | str = False
    monitor_memory: bool = False
    use_mrope: bool = False

    @classmethod
    def from_dict(cls, config: Mapping[str, Any], plugin_config: PluginConfig | None = None) -> BuildConfig:
        """Fields left out keep their defaults. The dict's plugin settings go on top of `plugin_config`."""
        return cls._read(config, plugin_config, "")

    @classmethod
    def from_json_file(cls, config_file: StrPath, plugin_config: PluginConfig | None = None) -> BuildConfig:
        """Reads a build config, or the one inside an engine's `config.json`."""
        return cls._read(read_build_config(config_file), plugin_config, f"{config_file}: ")

    @classmethod
    def _read(cls, config: Mapping[str, Any], plugin_config: PluginConfig | None, prefix: str) -> BuildConfig:
        build_config = cls(plugin_config=copy.deepcopy(plugin_config) or PluginConfig())
        build_config.update_from_dict(config, prefix=prefix)
        return build_config

    def _converted(self, name: str, value: Any, prefix: str) -> Any:
        if name == "visualize_network" and value is None:  # Later releases take a folder, and write null for none.
            return False
        return SettingGroup._converted(self, name, value, prefix)

    def to_dict(self) -> dict[str, Any]:
        values = SettingGroup.to_dict(self)
        if isinstance(self.visualize_network, os.PathLike):
            values["visualize_network"] = os.fspath(self.visualize_network)
        return values

    def all_settings(self) -> dict[str, Any]:
        """The settings of every release, without those that only steer this run."""
        return {name: value for name, value in self.to_dict().items() if name not in ("dry_run", "visualize_network")}

    def engine_settings(self, release: Release = DEFAULT_RELEASE) -> dict[str, Any]:
        """The settings that describe an engine of this release."""
        return _known_to(release, self.all_settings())


def _known_to(release: Release, values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _known_to(release, value) if isinstance(value, dict) else value
        for name, value in values.items()
        if release.has_setting(name)
    }


def read_build_config(path: StrPath) -> dict[str, Any]:
    """The settings in a build config file or an engine's `config.json`, not yet checked."""
    data = read_json_object(path)
    inner = data.get("build_config")
    return inner if isinstance(inner, dict) else data
