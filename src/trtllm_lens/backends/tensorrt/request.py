"""A `trtllm-build` line, from the command or from Python alike.

Build settings travel one way: a file or an object becomes plain data here, and a front end reads only that.
"""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtllm_lens.backends.base import AnyDeployment, Request
from trtllm_lens.backends.lines import FRONTEND_FLAGS, MODEL_NAMES, name_model, read_kv_fraction
from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES, BuildConfig, read_build_config
from trtllm_lens.backends.tensorrt.config.conversion import OPTIONS
from trtllm_lens.backends.tensorrt.config.converter_flags import CONVERTER_FLAGS, as_options
from trtllm_lens.backends.tensorrt.config.effects import GROUPS, flat_settings
from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.files import StrPath
from trtllm_lens.releases import DEFAULT_RELEASE, Release
from trtllm_lens.releases.history import removal_notice
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.plain import is_upstream_object, plain_data
from trtllm_lens.spec.validation import convert

# Whose code defines the model.
CODE_FLAGS = (*FRONTEND_FLAGS, "model_cls_file", "model_cls_name")
# What changes the model's config.
MODEL_FLAGS = (*OPTIONS, "logits_dtype", "weight_only_precision")
# TensorRT-LLM's command reads these from flags alone, whatever the build config says.
LORA_FLAGS = ("lora_dir", "lora_ckpt_source", "lora_target_modules", "max_lora_rank")

_SETTING_OF_FLAG = {
    "strip_plan": "use_strip_plan",
    "refit": "use_refit",
    "fast_build": "manage_weights",
    "auto_parallel": "world_size",
}
_READ_APART = ("backend", KV_FRACTION, *MODEL_NAMES)
_BY_RELEASE = frozenset(DEFAULT_RELEASE.plugin_defaults)
_FLAG_OF_SETTING = {setting: flag for flag, setting in _SETTING_OF_FLAG.items()}


@dataclass(frozen=True, kw_only=True)
class BuildRequest(Request):
    """`flags` are those that were given, as `trtllm-build` names and spells them.

    `settings` is a whole build config, which takes the place of most flags, and `settings_file` where it was read.
    `checkpoint` is the folder of the weights, and `folder` the one that the model's config lies in.

    A trial's settings are those that a build has already settled. For saved networks, `source` is None.
    """

    backend = "tensorrt"

    source: Any
    flags: Mapping[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] | None = None
    settings_file: str | None = None
    checkpoint: StrPath | None = None
    folder: Path | None = None
    model_cls: type | None = None

    @property
    def prefix(self) -> str:
        """What a message puts before a flag's name. Beside a `BuildConfig` object, the flags are keywords."""
        return "" if self.settings is not None and self.settings_file is None else "--"

    @property
    def weights_folder(self) -> StrPath | None:
        """Where shards may lie that say whether `lm_head` is tied: a folder that was named as a whole."""
        is_folder = isinstance(self.source, str | os.PathLike) and os.path.isdir(self.source)
        return self.checkpoint or (self.source if is_folder else None)

    def resolve(self, deployment: AnyDeployment) -> AnyDeployment:
        deployment = super().resolve(deployment)
        given = self.flags if self.settings is None else chosen_settings(self.settings)
        return deployment if self.source is None else dataclasses.replace(deployment, given=frozenset(given))

    def setting(self, name: str) -> Any:
        return (self.settings or {}).get(name)


def read_build_line(source: Any, arguments: Mapping[str, Any], model_cls: type | None = None) -> BuildRequest:
    """`arguments` are the command's flags by name, with Python's values or the command line's. None is no argument.

    `build_config` among them is a file, which replaces the flags, or an object, which the flags override.
    """
    flags = {name: value for name, value in arguments.items() if value is not None and name not in _READ_APART}
    source, checkpoint, notes = name_model(source, arguments)
    if "ep_size" in flags and flags.setdefault("moe_ep_size", flags["ep_size"]) != flags.pop("ep_size"):
        raise InputError("--ep_size and --moe_ep_size mean the same, and differ. Remove one.")
    is_object = not isinstance(flags.get("build_config", ""), str | os.PathLike)
    flags, remarks = as_options(flags, "" if is_object else "--")
    settings, file = flags.pop("build_config", None), None
    if isinstance(settings, str | os.PathLike):
        file = os.fspath(settings)
        settings = _read_settings(file)
    elif settings is not None:
        kept = {name: flags.pop(name) for name in (*CODE_FLAGS, *MODEL_FLAGS) if name in flags}
        settings = plain_settings(settings, flags)
        flags = kept | lora_flags(settings)
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    folder = Path(checkpoint or source) if checkpoint or is_folder else Path(source).parent if is_file else None
    return BuildRequest(
        source=source,
        flags=_as_typed(flags),
        settings=settings,
        settings_file=file,
        checkpoint=checkpoint,
        folder=folder,
        model_cls=model_cls,
        notes=(*notes, *remarks),
        kv_fraction=read_kv_fraction(arguments),
    )


def _as_typed(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Python says True and False where a command line says enable and disable, or gives a switch or leaves it out."""
    typed = {}
    for given, value in flags.items():
        name = _FLAG_OF_SETTING.get(given, given)
        if isinstance(value, bool) and name in PluginConfig.__dataclass_fields__:
            typed[name] = "enable" if value else "disable"
        elif value is not False or name in OPTIONS:
            typed[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return typed


def _read_settings(path: StrPath) -> dict[str, Any]:
    """Only what is read before a front end is chosen is checked here."""
    settings = read_build_config(path)
    for group in GROUPS:
        convert(settings.get(group), dict | None, os.fspath(path), group)
    steering = {name: settings[name] for name in ("dry_run", "visualize_network") if settings.get(name) is not None}
    checked = BuildConfig()
    checked.update_from_dict(steering, prefix=f"{path}: ")
    return settings | {name: getattr(checked, name) for name in steering}


def plain_settings(build_config: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Our `BuildConfig` or TensorRT-LLM's as plain data, with the overrides applied."""
    if not (isinstance(build_config, BuildConfig) or is_upstream_object(build_config)):
        raise InputError(f"build_config is a {type(build_config).__name__}. Pass a BuildConfig.")
    settings: dict[str, Any] = plain_data(build_config)
    for name, value in plain_data(as_settings(overrides)).items():
        holders = [holder for holder in (settings, *map(settings.get, GROUPS)) if holder and name in holder]
        if not holders:
            raise unknown_flag(name, flat_settings(settings))
        for holder in holders:
            holder[name] = {**holder[name], **value} if name in GROUPS and isinstance(value, dict) else value
    if isinstance(build_config, BuildConfig):
        # Within each group, a release's own defaults stand in for ours, which may name what it lacks.
        checked, defaults = BuildConfig.from_dict(settings).to_dict(), BuildConfig().to_dict()
        stated = {*build_config.plugin_config.stated, *flat_settings(plain_data(overrides))} & _BY_RELEASE
        chosen = {
            group: {k: v for k, v in checked[group].items() if v != defaults[group][k] or k in stated}
            for group in GROUPS
        }
        if overrides.get("gemm_plugin") in (False, "disable"):  # An NVFP4 model would take its plugin otherwise.
            chosen["plugin_config"]["gemm_plugin"] = "disable"
        return checked | chosen
    return settings


def unknown_flag(name: str, settings: Mapping[str, Any]) -> InputError:
    if message := removal_notice(name):
        return InputError(message)
    close = difflib.get_close_matches(name, [*settings, *CODE_FLAGS, *MODEL_FLAGS, *CONVERTER_FLAGS], n=1, cutoff=0.8)
    return InputError(f"{name} is not a build setting. {f'Did you mean {close[0]}?' if close else 'Remove it.'}")


def lora_flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = flat_settings(settings)
    return {name: flat[name] for name in LORA_FLAGS if flat.get(name)}


def as_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that are about the build, under the build config's names."""
    others = (*CODE_FLAGS, *MODEL_FLAGS, "gather_all_token_logits")
    settings = {_SETTING_OF_FLAG.get(name, name): value for name, value in flags.items() if name not in others}
    if flags.get("gather_all_token_logits"):
        settings.update(gather_context_logits=True, gather_generation_logits=True)
    if isinstance(mode := settings.get("speculative_decoding_mode"), str):
        settings["speculative_decoding_mode"] = SPECULATIVE_MODES.get(mode, mode)
    return settings


def chosen_settings(settings: Mapping[str, Any], release: Release = DEFAULT_RELEASE) -> dict[str, Any]:
    """Those that are not at the release's defaults."""
    defaults = flat_settings(BuildConfig().all_settings()) | dict(release.plugin_defaults)
    return {name: value for name, value in flat_settings(settings).items() if value != defaults.get(name, value)}


def reject_conflicts(settings: Mapping[str, Any]) -> None:
    """What TensorRT-LLM's command refuses before it builds. It does not look into a `--build_config` file."""
    flat = flat_settings(settings)
    if flat.get("gather_context_logits") and flat.get("max_draft_len"):
        problem = "--gather_context_logits does not work with --max_draft_len."
        raise BuildError(problem, "Use --gather_generation_logits for the accepted tokens.", code="flag-conflict")
    if flat.get("multiple_profiles") and flat.get("opt_num_tokens") is not None:
        problem = "--multiple_profiles enable does not work with --opt_num_tokens."
        raise BuildError(problem, "Remove one of them.", code="flag-conflict")
