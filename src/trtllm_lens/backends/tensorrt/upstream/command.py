"""Run TensorRT-LLM's own `trtllm-build` as far as `parallel_build`, so that its flags and defaults apply."""

from __future__ import annotations

import argparse
import copy
import difflib
import importlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from trtllm_lens.backends.lines import respelled
from trtllm_lens.backends.tensorrt.config.never_built import WAY_FORWARD
from trtllm_lens.backends.tensorrt.upstream import adapters
from trtllm_lens.backends.tensorrt.upstream.protocol import ChildRequest
from trtllm_lens.errors import InputError, NotFound, Unsupported
from trtllm_lens.headless.patches import Patches
from trtllm_lens.releases import Release
from trtllm_lens.releases.architectures import EVER_BUILT


class Command:
    """What the command line comes to in TensorRT-LLM's own objects. `module` is its `commands.build`."""

    def __init__(self, module: Any, request: ChildRequest, release: Release) -> None:
        self._module = module
        self._request = request
        self._release = release
        self._call: dict[str, Any] = {}
        self._model_config: Any = None
        self._settings, cache_is_open = adapters.readable_settings(request.settings or {})
        with tempfile.TemporaryDirectory() as folder, Patches() as patches:
            patches.replace(sys, "argv", ["trtllm-build", *request.words, *self._file_flags(Path(folder))])
            patches.wrap(argparse.ArgumentParser, "parse_args", self._parse)
            patches.wrap(module, "parallel_build", self._keep)
            try:
                module.main()
            except Exception as error:
                self._raise_for_input(error)
                raise
        if cache_is_open:
            self._call["build_config"].kv_cache_type = None
        if request.sets_plugins and not release.file_sets_plugins:
            theirs = adapters.make_build_config(module.BuildConfig, request.settings or {})
            self._call["build_config"].plugin_config = theirs.plugin_config
        if request.model_cls:
            module_name, _, class_name = request.model_cls.partition(":")
            self._call["model_cls"] = getattr(importlib.import_module(module_name), class_name)
        if self._call["model_cls"] is None:
            self._require_known_architecture()

    def model(self, rank: int) -> tuple[Any, Any]:
        """One rank's model and build config, as the command would hand them to `build`. No checkpoint is loaded."""
        with Patches() as patches:
            patches.replace(self._module, "build", lambda model, build_config: (model, build_config))
            model, build_config = self._module.build_model(
                copy.deepcopy(self._call["build_config"]),
                rank,
                None,
                copy.deepcopy(self._model_config),
                model_cls=self._call["model_cls"],
                **copy.deepcopy(self._call["kwargs"]),
            )
        return model, build_config

    def _file_flags(self, folder: Path) -> list[str]:
        request = self._request
        files = {"config.json": request.model, "quant_cfg.json": request.quant_config, "build.json": self._settings}
        for name, content in files.items():
            if content is not None:
                (folder / name).write_text(json.dumps(content))
        flags = ["--model_config", str(folder / "config.json"), "--output_dir", str(folder)]
        return flags if request.settings is None else [*flags, "--build_config", str(folder / "build.json")]

    def _keep(self, parallel_build: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._call = adapters.named_arguments(parallel_build, args, kwargs)
        self._model_config = adapters.model_config_of(self._call, self._module.PretrainedConfig)

    def _parse(self, original: Any, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> argparse.Namespace:
        def refuse(message: str) -> NoReturn:
            raise InputError(f"{self._release}: {message}.")

        parser.error = refuse  # type: ignore[method-assign]
        flags = list(parser._option_string_actions)
        words = [respelled(word, flags) for word in sys.argv[1:]]
        parsed, unknown = parser.parse_known_args(words)
        if unknown and unknown[0].startswith("--"):
            flag = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(flag, flags, n=1, cutoff=0.8)
            fix = f"Did you mean {close[0]}?" if close else "Remove it, or use a release that has it."
            raise InputError(f"{flag} is not a flag of {self._release}. {fix}")
        if unknown:
            flag = next(word for word in reversed(words[: words.index(unknown[0])]) if word.startswith("--"))
            raise InputError(f"{flag} does not take {unknown[0]!r} in {self._release}. Remove that word.")
        _check_model_class(parsed)
        return parsed

    def _raise_for_input(self, error: Exception) -> None:
        architecture = self._request.model.get("architecture")
        if isinstance(error, KeyError) and error.args == (architecture,):
            self._require_known_architecture()
        if isinstance(error, AttributeError) and getattr(error.obj, "__name__", None) == "models":
            raise InputError(f"--model_cls_name {error.name}: {error.obj.__file__} has no such class.")  # type: ignore[attr-defined]

    def _require_known_architecture(self) -> None:
        model_class(str(self._request.model.get("architecture")), self._request.origin, self._release)


def model_class(architecture: str, origin: str, release: Release) -> Any:
    known = importlib.import_module("tensorrt_llm.models").MODEL_MAP
    if architecture in known:
        return known[architecture]
    digits = re.sub(r"\D", "", architecture)  # Another number is another model, and no slip.
    alike = [name for name in known if re.sub(r"\D", "", name) == digits]
    close = difflib.get_close_matches(architecture, alike, n=1, cutoff=0.85)
    problem = f"architecture {architecture[:80]} is not in {release}."
    own = "a --model_cls_file that adds it to tensorrt_llm.models.MODEL_MAP."
    if architecture in EVER_BUILT:
        raise Unsupported(f"{origin}: {problem} Use a release that has it, or {own}")
    if close:
        raise Unsupported(f"{origin}: {problem} Did you mean {close[0]}?")
    raise Unsupported(
        f"{origin}: {problem} No release of trtllm-build had it. {WAY_FORWARD} A model of your own takes {own}"
    )


def _check_model_class(parsed: argparse.Namespace) -> None:
    file, name = getattr(parsed, "model_cls_file", None), getattr(parsed, "model_cls_name", None)
    if (file is None) != (name is None):
        raise InputError("--model_cls_file and --model_cls_name go together. Give both, or neither.")
    if file is not None and not os.path.isfile(file):
        raise NotFound(f"--model_cls_file {file}: no such file. Check the path.")
