"""Which front end records a deployment: TensorRT-LLM's own code, or the model's definition."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.base import Frontend, MissingFrontend
from trtllm_lens.backends.pytorch.releases import chosen_release, is_same
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import DEFINITION
from trtllm_lens.headless.installation import Installation, install_advice, users_copy
from trtllm_lens.spec.notes import Note

_OTHER_WAY = "Or add --backend tensorrt to judge trtllm-build, which needs no PyTorch."
_LEAST_TRANSFORMERS = 5


def recording_frontend(flags: Mapping[str, Any], verbose: bool = False) -> Frontend:
    frontend, installation = flags.get("frontend", "auto"), users_copy(flags.get("trtllm_source"))
    version = chosen_release(flags).version
    if frontend == DEFINITION:
        from trtllm_lens.backends.pytorch.definition.frontend import TransformersFrontend

        if missing := what_is_missing():
            problem = f"Drawing a model's own definition needs {missing}."
            return MissingFrontend(f"{problem} {install_advice('pytorch')} {_OTHER_WAY}", version)
        return TransformersFrontend(version, verbose)
    if frontend not in ("auto", "upstream"):
        raise InputError(f"--frontend {frontend} does not run the PyTorch back end. Remove the flag.")
    if installation is None:
        problem = "The PyTorch back end runs TensorRT-LLM's own code, which is not installed."
        return MissingFrontend(f"{problem} Add --trtllm-source DIR.", version)
    from trtllm_lens.backends.pytorch.upstream.frontend import PytorchFrontend

    return PytorchFrontend(installation, verbose)


def what_is_missing() -> str:
    """The packages that recording a definition lacks here, if any."""
    if missing := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
        return " and ".join(missing)
    from importlib import metadata

    major = metadata.version("transformers").partition(".")[0]
    return (
        f"transformers {_LEAST_TRANSFORMERS} or later" if major.isdigit() and int(major) < _LEAST_TRANSFORMERS else ""
    )


def why_the_definition(flags: Mapping[str, Any], architecture: str) -> Note | None:
    """Whether TensorRT-LLM is known to serve the model. None where its own code is to run."""
    frontend, source = flags.get("frontend") or "auto", flags.get("trtllm_source")
    if frontend not in ("auto", DEFINITION):
        return None
    installation = users_copy(source)
    release = chosen_release(flags)
    if installation and not is_same(release, installation.release.version):
        installation = None
    served = _registered(installation) if installation else release.architectures
    is_what_if = "quant_algo" in flags and source is None  # TensorRT-LLM takes only the checkpoint's own format.
    if (
        frontend == "auto"
        and installation
        and not is_what_if
        and (architecture in served or (source and not served) or what_is_missing())
    ):
        return None
    if architecture in served:
        hint = "" if installation else " With --trtllm-source DIR, its own kernels are drawn."
        return Note("frontend", "derived", f"{release} serves {architecture}.{hint}")
    later = "" if installation else " Later releases are not known here."
    message = f"{release} does not serve {architecture or 'this model'}, so this shows how it would be sharded.{later}"
    return Note("frontend", "caution" if installation else "derived", message)


def _registered(installation: Installation) -> frozenset[str]:
    files = (installation.root / "tensorrt_llm/_torch/models").glob("*.py")
    texts = (file.read_text("utf-8", "replace") for file in files if file.is_file())
    return frozenset(name for text in texts for name in re.findall(r"register_auto_model\(\s*[\"'](\w+)", text))
