"""A `trtllm-serve` line: its flags and its YAML file, merged as that command merges them."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from trtllm_lens.backends.pytorch.flags import (
    DEPLOYMENT_FLAGS,
    IDLE_FLAGS,
    ONLY_SERVER,
    REVISION_FLAGS,
    ROLE_FLAG,
    SERVE_FLAGS,
    UNHEEDED_FLAGS,
)
from trtllm_lens.backends.pytorch.keys import SERVER_KEYS, check_flags, check_options, check_together, unquoted
from trtllm_lens.backends.pytorch.keywords import split_keywords
from trtllm_lens.backends.pytorch.options import dotted_keys, lookup, read_options, spelled, with_options
from trtllm_lens.backends.pytorch.releases import (
    WITH_BOTH_BACKENDS,
    ServeRelease,
    chosen_release,
    is_same,
    later_releases,
    named_release,
    perhaps,
    release_at,
)
from trtllm_lens.backends.pytorch.yaml_file import plain_options, read_yaml, read_yaml_value
from trtllm_lens.errors import InputError
from trtllm_lens.headless.installation import users_copy
from trtllm_lens.printable import both
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.secrets import concealed
from trtllm_lens.spec.validation import convert, convert_word

_NAME_OF_ALIAS = {flag.alias: flag.name for flag in SERVE_FLAGS if flag.alias} | {"moe_ep_size": "ep_size"}
_OPTION_OF_FLAG = {flag.name: flag.option for flag in (*DEPLOYMENT_FLAGS, *REVISION_FLAGS)} | {
    "moe_tp_size": "moe_tensor_parallel_size"
}
_TENSORRT = ("tensorrt", "trt")
_CACHE_TYPES = ("auto", "fp8", "nvfp4")
_DOTTED_KEY = re.compile(r"[a-z_]\w*(\.[a-z_]\w*){0,15}")
_NOT_ASSIGNED = ("model", "backend", "telemetry_config", "env_overrides", "disagg_cluster")  # _config_overrides.py
_UNSET = object()


@dataclass(frozen=True)
class ServeLine:
    """`options` are those that were given, by flag or by file, and `in_file` the keys of the file's.

    `server_options` concern only the server, and are not among them. `others` are the flags that trtllm-serve lacks.
    """

    options: dict[str, Any]
    file: str | None
    in_file: tuple[str, ...]
    others: dict[str, Any]
    notes: tuple[Note, ...]
    server_options: dict[str, Any]
    release: ServeRelease


class WrittenOptions(NamedTuple):
    """Options that stand in a part of a larger file. `origin` names that part."""

    options: dict[str, Any]
    origin: str


def read_line(arguments: Mapping[str, Any]) -> ServeLine:
    """`arguments` are flags by either of their names. `config` among them is a YAML file, or its content as a dict.

    The keywords of `LLM(...)` may stand among them too. They are read as if they ended the file.
    """
    named, keywords = split_keywords(arguments)
    flags = _by_one_name(named)
    written, file, notes = written_options(flags.pop("config", None), _release_of(flags, flags.get("backend")))
    origin = file or "config"
    if keywords:
        origin = f"{origin}, with the keywords" if written else "The keywords"
        written = overlaid(written, plain_options(keywords, origin))
    backend = written.get("backend") or flags.get("backend")
    is_engine, release = backend in _TENSORRT, _release_of(flags, backend)
    if "backend" in flags and is_engine != (flags["backend"] in _TENSORRT):
        raise InputError(f"--backend is {flags['backend']}, and {origin} sets it to {spelled(backend)}. Remove one.")
    # With --backend tensorrt, --kv_cache_dtype is the converters' flag.
    own = [name for name in flags if not (is_engine and name == "kv_cache_dtype")]
    notes += check_flags(own, release)
    typed = {_OPTION_OF_FLAG[name]: (name, flags.pop(name)) for name in own if name in _OPTION_OF_FLAG}
    options, in_file = _merged(unquoted(written, release), typed, release, origin, notes)
    if assignments := _assignments(flags.pop("set", ())):
        flagged, options = options, unquoted(_assigned(options, assignments), release)
        for option, (name, _) in typed.items():
            if option not in in_file and (value := lookup(options, option)) != lookup(flagged, option):
                notes.append(Note(name, "overridden", f"--{name} is overridden: --set makes it {spelled(value)}."))
        origin, in_file = f"{origin}, with --set" if written else "--set", (*in_file, *assignments)
    notes += check_options(options, release, origin, _own_words(flags, release))
    if revision := options.pop("hf_revision", None):
        options.setdefault("revision", revision)
    read_options(options, origin)
    if not is_engine:
        notes += check_together(options, release, origin)
    server = {flag.name: flags[flag.name] for flag in (*IDLE_FLAGS, ROLE_FLAG) if flag.name in flags}
    flags.pop(ROLE_FLAG.name, None)
    server = plain_options(server, "flags") | {key: options[key] for key in options if key in SERVER_KEYS}
    notes += _idle_notes(flags, options)
    if options.get("env_overrides"):
        options["env_overrides"] = concealed(options["env_overrides"])
    return ServeLine(options, file, in_file, flags, tuple(notes), concealed(server), release)


def _release_of(flags: Mapping[str, Any], backend: Any) -> ServeRelease:
    """A line for the TensorRT back end is read by its own release, where that has both back ends."""
    if backend not in _TENSORRT:
        return chosen_release(flags)
    last = release_at(WITH_BOTH_BACKENDS)
    with contextlib.suppress(InputError):  # That back end judges the flag.
        if "release" in flags and last in later_releases(named := named_release(flags["release"])):
            return named
    return last


def _by_one_name(arguments: Mapping[str, Any]) -> dict[str, Any]:
    flags: dict[str, Any] = {}
    for given, value in arguments.items():
        name = _NAME_OF_ALIAS.get(given, given)
        if value is not None and value is not False and flags.setdefault(name, value) != value:
            raise InputError(f"--{name} is given twice, under two of its names. Remove one.")
    return flags


def _own_words(flags: Mapping[str, Any], release: ServeRelease) -> set[str]:
    """The names and the values of the options in the user's TensorRT-LLM, where that is the release to follow."""
    installation = users_copy(flags.get("trtllm_source"))
    if installation is None or not is_same(release, installation.release.version):
        return set()
    try:
        text = "".join(file.read_text("utf-8") for file in installation.root.glob("tensorrt_llm/*/llm_args.py"))
    except (OSError, ValueError):
        return set()
    return {*re.findall(r"^    ([a-z]\w*):", text, re.MULTILINE), *re.findall(r"[\"']([\w-]+)[\"']", text)}


def written_options(config: Any, release: ServeRelease) -> tuple[dict[str, Any], str | None, list[Note]]:
    """The options of a YAML file or a dict, the file's path, and the notes on it."""
    if isinstance(config, WrittenOptions):
        return config.options, config.origin, []
    if config is None or isinstance(config, Mapping):
        return plain_options(dict(config or {}), "config"), None, []
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"config is a {type(config).__name__}. Pass the path of a YAML file, or a dict of options.")
    options, notes = read_yaml(config, may_be_empty=perhaps(release).takes_empty_file)
    if not options and not release.takes_empty_file and perhaps(release).takes_empty_file:
        message = f"{config} sets no option. If it holds not even {{}}, {release} may stop on it."
        notes.append(Note("config", "caution", message))
    return options, os.fspath(config), notes


def overlaid(options: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """A group that both have keeps the keys that only the first has."""
    shared = {name for name in over if isinstance(options.get(name), dict) and isinstance(over[name], dict)}
    return {**options, **over, **{name: options[name] | over[name] for name in shared}}


def _merged(
    written: Mapping[str, Any],
    typed: Mapping[str, tuple[str, Any]],
    release: ServeRelease,
    origin: str,
    notes: list[Note],
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The options of the file and of the flags, and the keys that the file decides. `typed` has each one's flag too."""
    winners = {}
    for option, (name, given) in typed.items():
        value = _flag_value(name, option, given)
        if not isinstance(written.get(option.rpartition(".")[0], {}), dict):
            continue  # The file's group is at fault, and `check_options` says so.
        in_file = lookup(written, option, _UNSET)
        if in_file is _UNSET or release.typed_flags_win:
            winners[option] = value
        if in_file is not _UNSET and in_file != value:
            notes.append(_precedence_note(name, value, f"{origin} sets {option} to {spelled(in_file)}", release))
    return with_options(written, winners), tuple(key for key in dotted_keys(written) if key not in winners)


def _flag_value(name: str, option: str, given: Any) -> Any:
    """A bad value is blamed on its flag, and not on the file."""
    value = plain_options(given, "flags", name)
    if name == "kv_cache_dtype":
        return convert_word(value, _CACHE_TYPES, name="--kv_cache_dtype, with no --backend tensorrt,")
    try:
        read_options(with_options({}, {option: value}), "")
    except InputError as error:
        raise InputError(f"--{name} {str(error).partition(' ')[2]}") from None
    return value


def _precedence_note(name: str, value: Any, setting: str, release: ServeRelease) -> Note:
    flag = f"--{name}" if value is True else f"--{name} {spelled(value)}"
    if release.typed_flags_win:
        return Note(name, "derived", f"{flag} wins, though {setting}.")
    message = f"{flag} is overridden: {setting}."
    if since := next((other for other in later_releases(release) if other.typed_flags_win), None):
        doubt = f", and perhaps in {release.version} too" if perhaps(release).typed_flags_win else ""
        message += f" A typed flag wins from {since.version} on{doubt}."
    return Note(name, "overridden", message)


def _assignments(given: Any) -> dict[str, Any]:
    """Those of `--set`, each under its dotted key. A key that is given twice takes its last value."""
    assignments = {}
    for word in convert([given] if isinstance(given, str) else given, list[str], name="--set"):
        key, _, text = word.partition("=")
        if key.partition(".")[0] in _NOT_ASSIGNED:
            raise InputError(f"--set cannot set {key[:60]}. Give it on the line itself, or in the YAML file.")
        if not (_DOTTED_KEY.fullmatch(key) and text.strip()):
            shown = concealed(word, key)[:60]
            raise InputError(f"--set {shown} is not KEY=VALUE. Write it as in --set kv_cache_config.dtype=fp8.")
        assignments[key] = read_yaml_value(text, f"--set {key}")
    return assignments


def _assigned(options: Mapping[str, Any], assignments: Mapping[str, Any]) -> dict[str, Any]:
    """Unlike a `Change`, an assignment of null leaves a null."""
    result = copy.deepcopy(dict(options))
    for key, value in assignments.items():
        *groups, name = key.split(".")
        holder = result
        for depth, group in enumerate(groups, 1):
            path = ".".join(groups[:depth])
            if path in assignments or not isinstance(holder.get(group), dict | None):
                raise InputError(f"--set {key[:60]}: {path[:60]} is given a value of its own. Set only one of them.")
            holder[group] = holder.get(group) or {}
            holder = holder[group]
        holder[name] = value
    return result


def _idle_notes(flags: dict[str, Any], options: dict[str, Any]) -> list[Note]:
    """Takes what has no effect out of both."""
    idle: dict[str, list[str]] = {}
    for flag in IDLE_FLAGS:
        if flags.pop(flag.name, None) is not None:
            idle.setdefault(flag.summary, []).append(f"--{flag.name}")
    for key in [key for key in options if key in SERVER_KEYS]:
        del options[key]
        idle.setdefault(ONLY_SERVER, []).append(key)
    notes = [
        Note(names[0].lstrip("-"), "harmless", f"{both(names)} {'have' if names[1:] else 'has'} no effect: {reason}.")
        for reason, names in idle.items()
    ]
    unheeded = [flag for flag in UNHEEDED_FLAGS if flags.pop(flag.name, None) is not None]
    return notes + [Note(flag.name, "no-effect", f"--{flag.name} has no effect: {flag.summary}.") for flag in unheeded]
