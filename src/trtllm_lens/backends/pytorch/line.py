"""A `trtllm-serve` line: its flags and its YAML file, merged as that command merges them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from trtllm_lens.backends.pytorch.flags import (
    DEPLOYMENT_FLAGS,
    FLAG_OF_OPTION,
    IDLE_FLAGS,
    REVISION_FLAG,
    SERVE_FLAGS,
    UNHEEDED_FLAGS,
)
from trtllm_lens.backends.pytorch.keys import SERVER_KEYS, check_keys
from trtllm_lens.backends.pytorch.options import dotted_keys, lookup, read_options, spelled, with_options
from trtllm_lens.backends.pytorch.yaml_file import plain_options, read_yaml
from trtllm_lens.errors import InputError
from trtllm_lens.printable import both
from trtllm_lens.spec.notes import Note

_NAME_OF_ALIAS = {flag.alias: flag.name for flag in SERVE_FLAGS if flag.alias} | {"moe_ep_size": "ep_size"}
_OPTION_OF_FLAG = {flag.name: flag.option for flag in (*DEPLOYMENT_FLAGS, REVISION_FLAG)} | {
    "moe_tp_size": "moe_tensor_parallel_size"
}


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


def read_line(arguments: Mapping[str, Any], also_known: Collection[str] = ()) -> ServeLine:
    """`arguments` are flags by either of their names. `config` among them is a YAML file, or its content as a dict."""
    flags: dict[str, Any] = {}
    for given, value in arguments.items():
        name = _NAME_OF_ALIAS.get(given, given)
        if value is not None and value is not False and flags.setdefault(name, value) != value:
            raise InputError(f"--{name} is given twice, under two of its names. Remove one.")
    written, file, notes = _written(flags.pop("config", None))
    check_keys(written, file or "config", also_known)
    typed = {_OPTION_OF_FLAG[name]: flags.pop(name) for name in list(flags) if name in _OPTION_OF_FLAG}
    from_flags = with_options({}, plain_options(typed, "flags"))
    _read_flags(from_flags)
    for option, value in typed.items():
        if (winner := lookup(written, option, value)) != value:
            name = FLAG_OF_OPTION.get(option, option)
            message = f"--{name} {value} is overridden: {file or 'config'} sets {option} to {spelled(winner)}."
            notes.append(Note(name, "overridden", message))
    options = from_flags | written
    if "kv_cache_config" in written:  # The one group that is merged key by key.
        options["kv_cache_config"] = from_flags.get("kv_cache_config", {}) | written["kv_cache_config"]
    server = {flag.name: flags[flag.name] for flag in IDLE_FLAGS if flag.name in flags}
    server = plain_options(server, "flags") | {key: options[key] for key in options if key in SERVER_KEYS}
    notes += _idle_notes(flags, options)
    read_options(options, file or "config")
    return ServeLine(options, file, tuple(dotted_keys(written)), flags, tuple(notes), server)


def _written(config: Any) -> tuple[dict[str, Any], str | None, list[Note]]:
    if config is None or isinstance(config, Mapping):
        return plain_options(dict(config or {}), "config"), None, []
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"config is a {type(config).__name__}. Pass the path of a YAML file, or a dict of options.")
    options, notes = read_yaml(config)
    return options, os.fspath(config), notes


def _read_flags(options: Mapping[str, Any]) -> None:
    """So that a bad value is blamed on its flag, and not on the file."""
    try:
        read_options(options, "")
    except InputError as error:
        option, _, rest = str(error).partition(" ")
        raise InputError(f"--{FLAG_OF_OPTION.get(option, option)} {rest}") from None


def _idle_notes(flags: dict[str, Any], options: dict[str, Any]) -> list[Note]:
    """Takes what has no effect out of both."""
    idle: dict[str, list[str]] = {}
    for flag in IDLE_FLAGS:
        if flags.pop(flag.name, None) is not None:
            idle.setdefault(flag.summary, []).append(f"--{flag.name}")
    for key in [key for key in options if key in SERVER_KEYS]:
        del options[key]
        idle.setdefault(IDLE_FLAGS[0].summary, []).append(key)
    notes = [
        Note(names[0].lstrip("-"), "harmless", f"{both(names)} {'have' if names[1:] else 'has'} no effect: {reason}.")
        for reason, names in idle.items()
    ]
    unheeded = [flag for flag in UNHEEDED_FLAGS if flags.pop(flag.name, None) is not None]
    return notes + [Note(flag.name, "no-effect", f"--{flag.name} has no effect: {flag.summary}.") for flag in unheeded]
