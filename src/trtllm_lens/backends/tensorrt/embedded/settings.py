"""The model and the build settings that a request comes to, as one release's command would read them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.checkpoint.source import Source, read_source
from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.conversion import read_options
from trtllm_lens.backends.tensorrt.config.effects import GROUPS, flat_settings
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.backends.tensorrt.request import (
    BuildRequest,
    as_settings,
    chosen_settings,
    reject_conflicts,
    unknown_flag,
)
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.releases import Release, require
from trtllm_lens.releases.history import removal_notice
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.plain import is_upstream_object, plain_data


def read_model_source(request: BuildRequest, release: Release) -> Source:
    """The model's config, with the flags that change it applied."""
    source = request.source
    if is_upstream_object(source):
        source = plain_data(getattr(source, "config", source))
    return read_source(source, read_options(request.flags, request.prefix, release), request.flags, release)


def read_settings(request: BuildRequest, model: PretrainedConfig) -> tuple[BuildConfig, frozenset[str], list[Note]]:
    """The settings, the names of those that the user chose, and what there is to say of them."""
    flagged, release = as_settings(request.flags), model.release
    notes: list[Note] = []
    config, given = _from_flags(flagged), frozenset(flagged)
    disables_gemm = flagged.get("gemm_plugin") == "disable"
    if request.settings is not None:
        settings = _without_unread_plugins(request, flagged, model, notes)
        config = _over_flags(settings, request.settings_file, flagged, notes)
        if request.settings_file is None:
            disables_gemm = (settings.get("plugin_config") or {}).get("gemm_plugin") == "disable"
    config.plugin_config.take_defaults(release)
    chosen = chosen_settings(config.all_settings(), release)
    if request.settings is not None:
        given = frozenset(chosen)
    _require_of_release(request, config, [*flagged, *chosen], release)
    if disables_gemm and release.has_setting("explicitly_disable_gemm_plugin"):
        config.plugin_config.explicitly_disable_gemm_plugin = True
    if request.settings_file is None:
        reject_conflicts(config.to_dict())
    for name, advice in release.ignored_flags.items():
        if flagged.get(name) == "disable":
            message = (
                f"{name} disable is drawn as asked, but {release.title}'s own command ignores it and fuses. "
                f"To build this network there, {advice}."
            )
            notes.append(Note(name, "caution", message))
    return config, given, notes


def _require_of_release(request: BuildRequest, config: BuildConfig, names: list[str], release: Release) -> None:
    """A release's command refuses a flag that it lacks, and passes over a file's setting that it lacks."""
    values = [f"gemm_plugin {config.plugin_config.gemm_plugin}"]
    values += [f"lora_target_modules {module}" for module in config.lora_config.lora_target_modules]
    for name in (*names, *values):
        is_flag = request.settings_file is None or name.split()[0] in request.flags
        prefix = request.prefix if is_flag else f"{request.settings_file}: "
        require(release, prefix + name, functools.partial(Release.has_setting, name=name))
    for name in request.flags:
        if not release.has_setting(name):
            raise InputError(f"{removal_notice(name, request.prefix)} To keep it, name an earlier --release.")


def _without_unread_plugins(
    request: BuildRequest, flagged: Mapping[str, Any], model: PretrainedConfig, notes: list[Note]
) -> dict[str, Any]:
    """The last releases replace the plugin settings of a `--build_config` file by those of the command line."""
    settings, file = dict(request.settings or {}), request.settings_file
    if model.release.file_sets_plugins or file is None or request.is_trial:
        return settings
    stripped = settings | {"plugin_config": {}, "use_fused_mlp": True}
    stated, used = (_settled_plugins(model, _over_flags(each, file, flagged, [])) for each in (settings, stripped))
    if lost := [name for name in used if stated[name] != used[name]]:
        message = (
            f"{file}: {model.release.title}'s command takes plugin settings from its flags alone, and would drop "
            f"{', '.join(lost)}. They are not drawn. Pass them as flags."
        )
        notes.append(Note("build_config", "caution", message))
    return stripped


def _settled_plugins(model: PretrainedConfig, config: BuildConfig) -> dict[str, Any]:
    """An engine's config holds much that the build would settle in the same way again."""
    config.plugin_config.take_defaults(model.release)
    with contextlib.suppress(BuildError):
        config = resolve(model, config).build_config
    return config.plugin_config.to_dict()


def _from_flags(flagged: Mapping[str, Any]) -> BuildConfig:
    config = BuildConfig()
    known = flat_settings(config.all_settings())
    if unknown := sorted(flagged.keys() - known):
        raise unknown_flag(unknown[0], known)
    config.auto_parallel_config.same_buffer_io = {r"past_key_value_(\d+)": r"present_key_value_\1"}
    config.auto_parallel_config.sharded_io_allowlist = [r"past_key_value_\d+", r"present_key_value_\d*"]
    if forced := os.environ.get("BUILDER_FORCE_NUM_PROFILES"):
        config.update_from_dict({"force_num_profiles": forced}, prefix="BUILDER_FORCE_NUM_PROFILES: ")
    for group in (config, *(getattr(config, name) for name in GROUPS)):
        own = {name: value for name, value in flagged.items() if name in group.__dataclass_fields__}
        group.update_from_dict(own, prefix="--")
    return config


def _over_flags(
    settings: Mapping[str, Any], file: str | None, flagged: Mapping[str, Any], notes: list[Note]
) -> BuildConfig:
    """As in TensorRT-LLM, a build config replaces the flags, but for LoRA's and plugin flags that it leaves open."""
    by_flags = _from_flags(flagged)
    asked = flat_settings(by_flags.to_dict())
    config = BuildConfig(plugin_config=by_flags.plugin_config)
    config.update_from_dict(settings, prefix=f"{file}: " if file else "")
    lora = {name: value for name, value in flagged.items() if name in config.lora_config.__dataclass_fields__}
    config.lora_config.update_from_dict(lora)
    config.use_strip_plan |= by_flags.use_strip_plan
    config.use_fused_mlp &= config.plugin_config.use_fused_mlp
    used = flat_settings(config.to_dict())
    for name in flagged:
        if asked[name] != used[name]:
            message = f"{name} is {used[name]}, not {asked[name]}: --build_config {file} replaces that flag."
            notes.append(Note(name, "overridden", message))
    return config
