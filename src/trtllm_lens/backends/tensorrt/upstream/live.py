"""TensorRT-LLM in the caller's own process: a model that the caller made, and real engine builds."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

from trtllm_lens.backends.base import Built
from trtllm_lens.backends.tensorrt.checkpoint.tying import leaves_head_out
from trtllm_lens.backends.tensorrt.config.conversion import OPTIONS
from trtllm_lens.backends.tensorrt.config.model import asks_for_tying
from trtllm_lens.backends.tensorrt.prepared import with_setting_notes
from trtllm_lens.backends.tensorrt.request import CODE_FLAGS, LORA_FLAGS, MODEL_FLAGS, BuildRequest, chosen_settings
from trtllm_lens.backends.tensorrt.upstream import adapters
from trtllm_lens.backends.tensorrt.upstream.overrides import setting_notes
from trtllm_lens.backends.tensorrt.upstream.protocol import Reply
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.headless.installation import Installation
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.plain import is_upstream_object, plain_data


def _their_build_config(request: BuildRequest, given: Any) -> Any:
    """The caller's object, where it is TensorRT-LLM's and nothing overrides it."""
    if is_upstream_object(given) and plain_data(given) == request.settings:
        return given
    config_class = importlib.import_module("tensorrt_llm.builder").BuildConfig
    return adapters.make_build_config(config_class, request.settings or {})


def build_live(
    installation: Installation, request: BuildRequest, build_config: Any, draw: Callable[[Built], None]
) -> Any:
    """Build the request's model as it stands: it may hold changes that no config describes.

    The network is drawn before the engine build starts. Returns TensorRT-LLM's own engine, or None in a dry run.
    """
    from trtllm_lens.backends.tensorrt.upstream.recorder import Recorder

    if names := sorted(request.flags.keys() & set(MODEL_FLAGS)):
        raise InputError(f"{names[0]} cannot change a model that is already made. Pass its config instead.")
    model, settings = request.source, request.settings or {}
    loaded = [path for path, parameter in model.named_parameters() if parameter.is_inited()]

    def finalized(network: Network) -> None:
        used = network.build_config or {}
        changes = setting_notes(
            installation, chosen_settings(settings, installation.release), Reply(asked=settings), used
        )
        notes = (*adapters.release_notes(installation.release), *changes)
        draw(with_setting_notes(network, (), notes, chosen_settings(settings, installation.release)))

    recorder = Recorder(model, installation, asks_for_tying(model.config) or leaves_head_out(loaded))
    config = _their_build_config(request, build_config)
    if not request.setting("dry_run"):
        return recorder.build_engine(config, finalized)
    finalized(recorder.dry_run(config))
    return None


def build_engines(request: BuildRequest, build_config: Any, *arguments: Any, **overrides: Any) -> None:
    """Call the installed release's own `parallel_build`. `arguments` are its own, from `output_dir` on."""
    if names := sorted(request.flags.keys() & set(OPTIONS)):
        raise InputError(f"{names[0]} needs dry_run: an engine is built from a checkpoint that is already converted.")
    command = importlib.import_module("tensorrt_llm.commands.build")
    config = adapters.without_own_export(_their_build_config(request, build_config))
    overrides = {
        name: value for name, value in overrides.items() if name not in (*adapters.STEERING, *CODE_FLAGS, KV_FRACTION)
    }
    overrides |= {name: request.flags.get(name) for name in LORA_FLAGS}
    source, ckpt_dir = request.source, request.checkpoint and os.fspath(request.checkpoint)
    is_path = isinstance(source, str | os.PathLike)
    if not adapters.takes_model_config(command.parallel_build):
        if not is_path and ckpt_dir is None:
            raise InputError("This release of TensorRT-LLM builds from a path. Pass a checkpoint folder.")
        command.parallel_build(ckpt_dir or os.fspath(source), config, *arguments, **overrides)
        return
    if is_path:
        file = os.path.join(source, "config.json") if os.path.isdir(source) else os.fspath(source)
        source = command.PretrainedConfig.from_json_file(file)
    elif not is_upstream_object(source):
        source = command.PretrainedConfig.from_dict(plain_data(source))
    command.parallel_build(source, ckpt_dir, config, *arguments, **overrides)
