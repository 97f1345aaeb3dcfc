"""Where TensorRT-LLM built something other than what was asked for, read from the settings that it really used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.effects import flat_settings
from trtllm_lens.backends.tensorrt.upstream.adapters import ROUTINE_WARNINGS
from trtllm_lens.backends.tensorrt.upstream.protocol import Reply
from trtllm_lens.headless.installation import Installation
from trtllm_lens.releases import Release
from trtllm_lens.spec.notes import Note

_MOST_WARNINGS = 8
# The settings that it fills in, or rewrites to an equal value, and those that name no choice about the network.
_NOT_CHOICES = {"dtype", "dry_run", "visualize_network", "lora_target_modules", "trtllm_modules_to_hf_modules"}
_NOT_CHOICES |= {"speculative_decoding_mode", "strongly_typed", "lora_dir", "cluster_info"}


def setting_notes(
    installation: Installation, given: Mapping[str, Any], reply: Reply, build_config: Mapping[str, Any]
) -> Iterator[Note]:
    """`given` holds the settings that the user chose, as flags spell them or as a build config does."""
    release = installation.release
    asked, used = flat_settings(reply.asked), flat_settings(build_config)
    remarked = []
    for name, value in used.items():
        wanted = given.get(name, asked.get(name))
        if name in _NOT_CHOICES or _agree(wanted, value) or (name not in given and (wanted is None or not value)):
            continue
        remarked.append(name)
        is_ignored = name in release.ignored_flags and _agree(asked.get(name), value) and asked.get(name)
        advice = f" Its command ignores the flag: {release.ignored_flags[name]}." if is_ignored else ""
        if name in given and not release.file_sets_plugins and _is_dropped(name, wanted, reply):
            advice = " Its command drops the plugin settings of a --build_config file: give this one as a flag."
        message = f"{release} builds with {name} {_spelled(value)}, not {_spelled(wanted)}.{advice}"
        yield Note(name, "overridden", message)
    if installation.headless and asked.get("strongly_typed") is False:
        message = (
            f"The network is drawn strongly typed, the only kind that runs headless. Unless it is told so too, "
            f"{release} builds it weakly typed, with other casts."
        )
        yield Note("strongly_typed", "caution", message)
    unremarked = [text for text in reply.warnings if not any(name in text for name in (*remarked, *ROUTINE_WARNINGS))]
    for text in unremarked[:_MOST_WARNINGS]:
        yield Note("frontend", "derived", f"TensorRT-LLM says: {' '.join(text.split())}")


def unread_notes(release: Release, settings: Mapping[str, Any], build_config: Mapping[str, Any]) -> Iterator[Note]:
    """The releases skip, without a word, any setting of a build config that they lack."""
    defaults, used = flat_settings(BuildConfig().to_dict()), flat_settings(build_config)
    for name, value in flat_settings(settings).items():
        if name not in used and name not in _NOT_CHOICES and value != defaults.get(name):
            yield Note(name, "no-effect", f"{name} has no effect: {release} has no such build setting.")


def _is_dropped(name: str, wanted: Any, reply: Reply) -> bool:
    plugins = reply.asked.get("plugin_config") or {}
    return name in plugins and not _agree(wanted, plugins[name])


def _spelled(value: Any) -> str:
    if value is True:
        return "enable"
    return "disable" if value is None or value is False else str(value)


def _agree(wanted: Any, used: Any) -> bool:
    if wanted == "auto":  # The model's type, where the plugin is needed at all.
        return True
    return bool(wanted == used or _spelled(wanted).lower() == _spelled(used).lower())
