"""Which front end records a deployment: TensorRT-LLM's own code, or the model's definition."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trtllm_lens.backends.base import Frontend, MissingFrontend, Prepared, Request
from trtllm_lens.backends.pytorch.flags import CODE_FLAG
from trtllm_lens.backends.pytorch.releases import (
    ServeRelease,
    chosen_release,
    is_same,
    later_releases,
    may_be_later,
    perhaps,
)
from trtllm_lens.backends.pytorch.upstream.architectures import registered_architectures
from trtllm_lens.errors import BuildError, InputError, NotFound, Unsupported
from trtllm_lens.graph.network import DEFINITION
from trtllm_lens.headless.installation import Installation, install_advice, missing_packages, users_copy
from trtllm_lens.spec.notes import Note

_OTHER_WAY = "Or use --backend tensorrt to judge trtllm-build, which needs no PyTorch."


class Support(NamedTuple):
    """Whether the release serves a model. Where it may not, `lack` says so, and `is_sure` whether that is known."""

    note: Note
    lack: str = ""
    is_sure: bool = False


class FallbackFrontend:
    """TensorRT-LLM's own code, or the definition where that cannot be recorded.

    A trial takes the front end of the run that it is a trial for, since only like networks can be compared.
    """

    def __init__(self, upstream: Frontend, definition: Frontend) -> None:
        self.version = upstream.version
        self._upstream, self._definition = upstream, definition
        self._chosen = upstream

    def prepare(self, request: Request) -> Prepared:
        if request.is_trial:
            return self._chosen.prepare(request)
        self._chosen = self._upstream
        try:
            return self._upstream.prepare(request)
        except Unsupported as reason:
            self._chosen = self._definition
            return self._defined(request, reason)

    def _defined(self, request: Request, reason: Unsupported) -> Prepared:
        note = Note("frontend", "derived", f"{reason} The model's definition is drawn in its place.")
        try:
            prepared = self._definition.prepare(dataclasses.replace(request, notes=(*request.notes, note)))
            with contextlib.suppress(BuildError):  # It is told when its rank is built.
                next(prepared.build([0]))
        except Unsupported as error:
            raise Unsupported(f"{reason}\nNor can the model's definition be drawn. {error}") from error
        return prepared


def recording_frontend(flags: Mapping[str, Any], verbose: bool = False) -> Frontend:
    frontend, installation = flags.get("frontend") or "auto", users_copy(flags.get("trtllm_source"))
    version = chosen_release(flags).version
    if frontend not in ("auto", "upstream", DEFINITION):
        raise InputError(f"--frontend {frontend} does not run the PyTorch back end. Remove the flag.")
    if frontend == DEFINITION:
        return _definition_frontend(version, verbose)
    if installation is None:
        problem = "The PyTorch back end runs TensorRT-LLM's own code, which is not installed."
        return MissingFrontend(f"{problem} Add --trtllm_source DIR.", version)
    from trtllm_lens.backends.pytorch.upstream.frontend import PytorchFrontend

    upstream = PytorchFrontend(installation, verbose, _custom_modules(flags))
    return upstream if frontend == "upstream" else FallbackFrontend(upstream, _definition_frontend(version, verbose))


def _custom_modules(flags: Mapping[str, Any]) -> list[str]:
    given = flags.get(CODE_FLAG.name) or ()
    folders = [Path(folder) for folder in ([given] if isinstance(given, str | os.PathLike) else given)]
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise NotFound(f"--{CODE_FLAG.name} {absent[0]} is no folder. Name that of your package, with its __init__.py.")
    return [os.fspath(folder.resolve()) for folder in folders]


def _definition_frontend(version: str, verbose: bool) -> Frontend:
    from trtllm_lens.backends.pytorch.definition.frontend import TransformersFrontend

    if missing := what_is_missing():
        problem = f"Drawing a model's own definition needs {missing}."
        return MissingFrontend(f"{problem} {install_advice('pytorch')} {_OTHER_WAY}", version)
    return TransformersFrontend(version, verbose)


def what_is_missing() -> str:
    """The packages that recording a definition lacks here, if any."""
    return " and ".join(missing_packages("definition"))


def why_the_definition(flags: Mapping[str, Any], architecture: str) -> Support | None:
    """Why the definition is drawn, and whether the release serves the model. None where its own code is to be tried."""
    frontend, release = flags.get("frontend") or "auto", chosen_release(flags)
    if frontend not in ("auto", DEFINITION):
        return None
    installation = _copy_of(release, flags)
    registered = registered_architectures(installation.root) if installation else None
    # With no list to read, or with the user's own models beside it, its own code must say.
    may_serve = not registered or architecture in registered or CODE_FLAG.name in flags
    if installation and may_serve and frontend == "auto" and "quant_algo" not in flags:
        return None
    if architecture in (registered or release.architectures):
        message = f"{release} serves {architecture}.{_own_code_hint(flags, installation)}"
        return Support(Note("frontend", "routine", message))
    is_undated = not registered and architecture in perhaps(release).architectures
    is_sure = bool(registered) or not (is_undated or may_be_later(release))
    lack = f"{release} {'does not' if is_sure else 'is not known to'} serve {architecture or 'this model'}"
    message = f"{lack}, so this shows how it would be sharded."
    if later := next((other for other in later_releases(release) if architecture in other.architectures), None):
        message += f" It came by {later.version}."
    return Support(Note("frontend", "caution", message), lack, is_sure)


def _copy_of(release: ServeRelease, flags: Mapping[str, Any]) -> Installation | None:
    """The user's TensorRT-LLM, if it is of that release."""
    installation = users_copy(flags.get("trtllm_source"))
    return installation if installation and is_same(release, installation.release.version) else None


def _own_code_hint(flags: Mapping[str, Any], installation: Installation | None) -> str:
    if installation is None:
        return " With --trtllm_source DIR, its own kernels are drawn."
    if "quant_algo" in flags:
        return " Its own code takes only the checkpoint's format, so --quant_algo draws the model's definition."
    return ""
