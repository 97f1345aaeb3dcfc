"""Which front end builds a TensorRT network: the user's own TensorRT-LLM, or the embedded models."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.base import Frontend, MissingFrontend
from trtllm_lens.backends.lines import FRONTENDS
from trtllm_lens.backends.tensorrt.embedded.frontend import EmbeddedFrontend
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.request import BuildRequest, read_build_line
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.graph.network import DEFINITION, Network
from trtllm_lens.headless.installation import Installation, installed, require_extra, users_copy
from trtllm_lens.releases import (
    DEFAULT_RELEASE,
    FIRST_RELEASE,
    LAST_WITH_BUILD_COMMAND,
    is_followed,
    is_named_by,
    named_release,
    release_of,
)
from trtllm_lens.spec.plain import is_upstream_object


def build_request(
    source: Any, flags: Mapping[str, Any], model_cls: type | None = None, verbose: bool = False
) -> BuildRequest:
    """The line of `trtllm-build`, with its front end."""
    return with_frontend(read_build_line(source, flags, model_cls), verbose)


def with_frontend(request: BuildRequest, verbose: bool = False) -> BuildRequest:
    if installation := installation_for(request):
        return dataclasses.replace(request, frontend=_upstream(installation, verbose))
    release = named_release(request.flags["release"]) if "release" in request.flags else DEFAULT_RELEASE
    return dataclasses.replace(request, frontend=EmbeddedFrontend(release))


def installation_for(request: BuildRequest) -> Installation | None:
    """The TensorRT-LLM that is to run. One of our own models can only be built by our own front end."""
    model_cls = request.model_cls
    is_ours = isinstance(request.source, PretrainedModel) or (model_cls and not is_upstream_object(model_cls))
    flags = request.flags
    frontend = flags.get("frontend") or ("embedded" if is_ours else "auto")
    return choose_installation(frontend, flags.get("trtllm_source"), flags.get("release"))


def frontend_behind(network: Network, flags: Mapping[str, Any]) -> Frontend:
    """The front end that built a saved network, unless the flags name another."""
    release = release_of(network.release)
    if "release" in flags and not is_named_by(release, flags["release"]):
        raise InputError(f"--release cannot change a saved network, which is of {release}. Remove it, or build anew.")
    frontend = flags.get("frontend", "auto")
    is_chosen = frontend != "auto" or "trtllm_source" in flags
    if is_chosen and (named := choose_installation(frontend, flags.get("trtllm_source"), flags.get("release"))):
        return _upstream(named)
    if is_chosen or network.frontend == "embedded" or "release" in flags:
        return EmbeddedFrontend(release if is_followed(release) else FIRST_RELEASE)
    if network.frontend != "upstream":
        return MissingFrontend("the file does not name a front end that builds. Add --frontend or --trtllm_source.")
    installation = installed()
    if installation and installation.has_build_command and installation.release == release:
        return _upstream(installation)
    return MissingFrontend(f"{release} built it, and is not installed. Add --trtllm_source DIR.")


def _upstream(installation: Installation, verbose: bool = False) -> Frontend:
    from trtllm_lens.backends.tensorrt.upstream.frontend import UpstreamFrontend

    return UpstreamFrontend(installation, verbose)


def choose_installation(
    frontend: str = "auto", source: StrPath | None = None, release: object = None
) -> Installation | None:
    """The TensorRT-LLM that `--frontend`, `--trtllm_source` and `--release` ask for. None is the embedded models."""
    if frontend not in FRONTENDS:
        raise InputError(f"frontend is {frontend!r}. Use one of: {', '.join(FRONTENDS)}.")
    if frontend == DEFINITION:
        raise InputError(f"--frontend {DEFINITION} builds no TensorRT network. Use it with trtllm-serve or check.")
    if frontend == "embedded":
        if source is not None:
            raise InputError("--frontend embedded does not run the TensorRT-LLM in --trtllm_source. Remove one.")
        return None
    found = users_copy(source)
    if found is None:
        if frontend == "auto":
            return None
        raise InputError(
            "--frontend upstream needs TensorRT-LLM, which is not installed. "
            "Add --trtllm_source DIR to run a checkout with no GPU, or use --frontend embedded."
        )
    if not found.has_build_command:
        if frontend == "auto" and source is None:
            return None
        raise InputError(
            f"{found.release} in {found.root} has no commands/build.py. "
            f"Use a release that has trtllm-build ({LAST_WITH_BUILD_COMMAND} is the last), or --frontend embedded."
        )
    if release is not None and not is_named_by(found.release, release):
        if frontend == "auto" and source is None:
            return None
        raise InputError(
            f"--release {str(release)[:40]} is not {found.release}, which is in {found.root}. "
            "Remove --release to run that one, or keep it alone for the embedded front end."
        )
    if found.headless:
        require_extra("upstream", "Running TensorRT-LLM from source")
    return found
