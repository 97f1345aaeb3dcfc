"""Saved networks, with configurations from elsewhere for those that carry none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from trtllm_lens.backends.base import Built
from trtllm_lens.backends.tensorrt.checkpoint.source import read_model_config
from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.files import StrPath, read_json_object
from trtllm_lens.graph.folder import of_one_build, read_networks
from trtllm_lens.graph.network import Network
from trtllm_lens.outputs import SPARE_PREFIX
from trtllm_lens.releases import release_of
from trtllm_lens.spec.notes import Note

_ENGINE_CONFIGS = ("engine_config.json", f"{SPARE_PREFIX}config.json", "config.json")


def saved_networks(paths: Sequence[StrPath], model_config: str | None, build_config: str | None) -> Iterator[Built]:
    """`paths` are folders or files of one build's ranks. The two config files stand in for those that they lack."""
    first, seen = None, set()
    for path in paths:
        if not os.path.lexists(path):
            raise NotFound(f"{path}: no such file or folder. Check the path.")
        for network in read_networks(path):
            if network.rank in seen or (first and not of_one_build(first, network)):
                raise InputError(
                    f"{path} holds rank {network.rank} of {network.world_size}, which does not go with the ranks "
                    "before it. Check one build at a time."
                )
            first = first or network
            seen.add(network.rank)
            notes: list[Note] = []
            configured = _with_neighbour(_with_given(network, path, model_config, build_config), Path(path), notes)
            yield Built(configured, tuple(notes))


def _with_given(network: Network, path: StrPath, model_config: str | None, build_config: str | None) -> Network:
    for name, file in (("model_config", model_config), ("build_config", build_config)):
        if file and getattr(network, name):
            raise InputError(f"{path} carries its own {name}. Remove --{name}, or remove the path to build anew.")
    release = release_of(network.release)
    if model_config:
        model = read_model_config(model_config, release)
        if model.mapping.world_size != network.world_size:
            raise InputError(
                f"{model_config} has world_size {model.mapping.world_size}, and {path} has {network.world_size}. "
                "Name the config that it was built from."
            )
        network = replace(network, model_config=model.to_dict())
    if build_config:
        settings = BuildConfig.from_json_file(build_config)
        settings.plugin_config.take_defaults(release)
        network = replace(network, build_config=settings.engine_settings(release))
    return network


def _with_neighbour(network: Network, path: Path, notes: list[Note]) -> Network:
    """An engine's config in the network's folder is taken if it is of the same architecture and world size."""
    if network.model_config:
        return network
    files = [(path if path.is_dir() else path.parent) / name for name in _ENGINE_CONFIGS]
    for file in filter(os.path.isfile, files):
        try:
            config = read_json_object(file)
        except InputError as error:
            notes.append(Note("model_config", "caution", f"A config beside the network is not used: {error}"))
            continue
        try:
            model, build = config["pretrained_config"], dict(config["build_config"])
            matches = (model["architecture"], int(model["mapping"]["world_size"])) == (network.name, network.world_size)
        except (ValueError, KeyError, TypeError, OverflowError):
            continue
        if matches:
            message = f"The network carries no configuration, so {file} is used."
            notes.append(Note("model_config", "derived", message))
            return replace(network, model_config=model, build_config=network.build_config or build)
    return network
