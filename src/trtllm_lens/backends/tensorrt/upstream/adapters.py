"""Adapters to TensorRT-LLM's Python API, whose form changes. They look at what is there, not at a version."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import InputError
from trtllm_lens.headless.patches import Patches
from trtllm_lens.releases import Release, untested
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.plain import plain_data

# The settings that steer a run, and the methods of Network that draw it: DOT up to 0.13, then ONNX.
STEERING = ("dry_run", "visualize_network")
OWN_EXPORTS = ("to_dot", "to_onnx")
# The last releases keep this plugin setting private, so their configs neither write it nor read it.
NO_GEMM_PLUGIN = "explicitly_disable_gemm_plugin"
# The function of `builder` that is given the settled build config. Every release from 0.10 on has it.
MODEL_OPTIMIZER = "optimize_model_with_config"

# Parts of tensorrt_llm that are compiled, or that run engines. A headless run replaces them, but for NEEDED_MODULES.
UNNEEDED_MODULES = frozenset(
    {"_torch", "bench", "bindings", "executor", "hlapi", "inputs", "llmapi", "profiler", "runtime", "serve", "tools"}
    | {"disaggregated_params", "sampling_params", "scaffolding", "_mnnvl_utils", "_tensorrt_engine", "visual_gen"}
)
NEEDED_MODULES = frozenset({"llmapi.kv_cache_type", "_torch.utils"})
# Packages that are slow to import, need a GPU or change their API, and that only convert weights or run engines.
UNNEEDED_PACKAGES = frozenset(
    {"accelerate", "chex", "cuda", "datasets", "diffusers", "flax", "h5py", "jax", "modelopt", "mpi4py", "nvtx"}
    | {"onnx", "onnx_graphsurgeon", "pandas", "polygraphy", "pulp", "pynvml", "sentencepiece", "transformers"}
    | {"triton", "triton_kernels", "xgrammar", "zmq"}
)

# Compiled operators that fill a weight in place while a model is prepared, such as T5's table of relative positions.
WEIGHT_OPERATORS = ("relative_attention_bias",)

# Parts of the warnings that nearly every build logs, and that say nothing about it.
ROUTINE_WARNINGS = (
    "Overriding paged_state",
    "Implicitly setting",
    "opt_num_tokens is not set",
    "fMHA are both enabled",
    "Parameter dtype is None",
    "--gather_generation_logits is deprecated",
    "must be used together with the fp8 quantization workflow",
)

_LATER_EXPERT_FIELDS = {
    "shared_expert_intermediate_size": 0,
    "sparse_mixer_epsilon": 0.01,
    "device_limited_n_group": 0,
    "device_limited_topk_group": 0,
    "device_limited_routed_scaling_factor": 1.0,
}


def release_notes(release: Release) -> list[Note]:
    return [Note("frontend", "caution", message) for message in untested(release)]


def converted_for(release: Release, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Fields that trtllm-lens wrote, as this release can read them."""
    if release.has_known_converters:
        return dict(fields)
    if (fields.get("moe") or {}).get("num_experts") and not release.has_moe_object:
        raise InputError(f"{release} describes experts in another way. Pass a config that its own converter wrote.")
    mapping = fields["mapping"]
    implied = {"moe_ep_size": 1, "moe_tp_size": mapping["tp_size"]} if mapping.get("moe_ep_size") == 1 else {}
    # It refuses a field of these groups that it lacks, even at the default.
    defaults = {
        "mapping": {"cp_size": 1, "gpus_per_node": 8, **implied},
        "quantization": QuantConfig().to_dict(),
        "moe": _LATER_EXPERT_FIELDS,
    }
    pruned = {
        group: {name: value for name, value in fields[group].items() if usual.get(name, ...) != value}
        for group, usual in defaults.items()
        if fields.get(group)
    }
    return {**fields, **pruned}


def named_arguments(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call of the release's `parallel_build`, by parameter name, with its `**kwargs` under "kwargs"."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def model_config_of(call: Mapping[str, Any], config_class: Any) -> Any:
    """The model's config in such a call. Up to 0.11 it took a path, and read the file itself."""
    source = call["model_config"] if "model_config" in call else next(iter(call.values()))
    return config_class.from_json_file(source) if isinstance(source, str) else source


def takes_model_config(parallel_build: Callable[..., Any]) -> bool:
    """Whether it starts `(model_config, ckpt_dir, ...)`, and not with one path."""
    return "ckpt_dir" in inspect.signature(parallel_build).parameters


def forget_earlier_builds(patches: Patches) -> None:
    """Some outputs are numbered on from one build to the next, and the all-reduce keeps its last strategy.

    A rank's network must not depend on what was built before it.
    """
    if functional := sys.modules.get("tensorrt_llm.functional"):
        patches.replace(functional, "allreduce_ub_counter", 0, optional=True)
        for default in getattr(getattr(functional, "allreduce", None), "__defaults__", None) or ():
            if hasattr(default, "strategy"):
                patches.replace(default, "strategy", default.strategy)  # So that it is put back after this build.
        if hasattr(functional, "gemm_allreduce"):
            patches.replace(functional.gemm_allreduce, "layer_idx", 0, optional=True)


def without_own_export(build_config: Any) -> Any:
    """A copy that does not draw. The field is a switch at first, and in 1.x a folder or None."""
    config = copy.deepcopy(build_config)
    if wanted := getattr(config, "visualize_network", None):
        config.visualize_network = False if wanted is True else None
    return config


def make_build_config(config_class: Any, settings: Mapping[str, Any]) -> Any:
    """The release's own `BuildConfig`. The last releases make it a pydantic model."""
    readable, cache_is_open = readable_settings(settings)
    config = config_class.from_dict(readable) if hasattr(config_class, "from_dict") else config_class(**readable)
    if cache_is_open:
        config.kv_cache_type = None
    plugins = settings.get("plugin_config") or {}
    if plugins.get(NO_GEMM_PLUGIN) and hasattr(config.plugin_config, f"_{NO_GEMM_PLUGIN}"):
        setattr(config.plugin_config, f"_{NO_GEMM_PLUGIN}", True)
    if settings.get("use_fused_mlp") is False and not hasattr(config, "use_fused_mlp"):
        config.plugin_config.use_fused_mlp = False  # It stands only among the plugin settings by now.
    return config


def settings_of(build_config: Any) -> dict[str, Any]:
    """The release's `BuildConfig` as plain data, from which `make_build_config` gives it back."""
    settings = {name: value for name, value in plain_data(build_config).items() if name not in STEERING}
    if getattr(getattr(build_config, "plugin_config", None), f"_{NO_GEMM_PLUGIN}", False):
        settings["plugin_config"][NO_GEMM_PLUGIN] = True
    if isinstance(cache := settings.get("kv_cache_type"), str):
        settings["kv_cache_type"] = cache.upper()  # The last releases write it in lower case, and read both.
    return settings


def readable_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The settings as a release can read them, and whether `kv_cache_type` must be set back to None afterwards.

    `to_dict` writes a null for a cache type that is left to the build, and `from_dict` fails on it.
    """
    readable = {name: value for name, value in settings.items() if name not in STEERING}
    cache_is_open = readable.get("kv_cache_type", "") is None
    return ({**readable, "kv_cache_type": "PAGED"} if cache_is_open else readable), cache_is_open
