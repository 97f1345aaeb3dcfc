"""A model's config files, from a folder or from the hub. huggingface_hub decides on cache, token and offline mode."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.files import read_json_object
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.plain import plain_data

CONFIG = "config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
MODULES_CONFIG = "quant_cfg.json"
QUANTIZATION_FILES = (MODELOPT_CONFIG, MODULES_CONFIG, "dtypes.json")

_OTHER_FOLDERS = {
    "adapter_config.json": "holds a LoRA adapter. Name its base model, and pass this folder as --lora_dir.",
    "params.json": "is in Meta's format. Name the model's Hugging Face version, or a converted checkpoint.",
}

_ID = re.compile(r"([A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*", re.ASCII)
_QUANTIZED = re.compile(r"fp[48]|int[48]|w[48]a|awq|quant|modelopt", re.IGNORECASE)


def find_config(
    name: str, tell: Callable[[Note], None] = lambda note: None, revision: str | None = None
) -> Path | None:
    """The local copy of a hub model's config. None, with no request made, if `name` is more likely a mistyped path.

    The model's `hf_quant_config.json`, if it has one, lies beside it. Where that is in doubt, `tell` hears of it.
    """
    if not _ID.fullmatch(name) or name.lower().endswith(".json"):
        return None
    owner, slash, _ = name.partition("/")
    if not slash or (os.path.exists(owner) and revision is None):  # Whoever names a revision means the hub.
        if (cached := _cached(name, revision)) or slash:
            return cached
        raise NotFound(f"{name}: no such file or folder. Check the path, or give a hub id as OWNER/NAME.")
    try:
        path = _download(name, CONFIG, revision=revision)
    except (OSError, ValueError) as error:
        raise NotFound(f"{name}: no such file or folder, and {_reason(error, revision)}") from None
    try:
        _download(name, MODELOPT_CONFIG, revision=revision)  # Many ModelOpt exports state their format only there.
    except (OSError, ValueError) as error:
        if not _is_absent(error) and not _states_quantization(read_json_object(path)):
            _doubt_quantization(name, path, error, tell)
    if _lists_modules_apart(path.with_name(MODELOPT_CONFIG)):
        with contextlib.suppress(OSError, ValueError):  # The checks say so, if the list is then missing.
            _download(name, MODULES_CONFIG, revision=revision)
    return path


def _lists_modules_apart(modelopt: Path) -> bool:
    stated = read_json_object(modelopt).get("quantization") if modelopt.exists() else None
    return (
        isinstance(stated, dict) and stated.get("quant_algo") == "MIXED_PRECISION" and "quantized_layers" not in stated
    )


def _is_absent(error: Exception) -> bool:
    """Whether the hub said that the model has no such file. A refusal or a lost connection says nothing of it."""
    from huggingface_hub import errors

    is_missing = any(isinstance(cause, errors.EntryNotFoundError) for cause in (error, error.__cause__))
    return is_missing and not isinstance(error, errors.LocalEntryNotFoundError)


def _states_quantization(config: dict[str, object]) -> bool:
    return bool(config.get("quantization_config") or config.get("quantization"))


def _doubt_quantization(name: str, path: Path, error: Exception, tell: Callable[[Note], None]) -> None:
    exists = _has_modelopt_config(name, path, error)
    problem = f"{name}: the Hugging Face hub did not give {MODELOPT_CONFIG} ({_cause(error)})"
    if exists or (exists is None and _QUANTIZED.search(name)):
        raise InputError(
            f"{problem}, so the model's quantization is not known. Check HF_TOKEN and the connection, "
            f"or pass --model_config {path} with --quant_algo."
        )
    if exists is None:
        message = f"{problem}. If the model has that file, it is quantized, and this network is not."
        tell(Note("model_config", "caution", message))


def _has_modelopt_config(name: str, path: Path, error: Exception) -> bool | None:
    """By the cache's record of absent files, or the model's list of files. Some mirrors refuse what they lack."""
    import huggingface_hub

    if huggingface_hub.try_to_load_from_cache(name, MODELOPT_CONFIG, revision=path.parent.name) is not None:
        return False
    if _status(error) is None:
        return None
    try:
        return MODELOPT_CONFIG in huggingface_hub.list_repo_files(name, revision=path.parent.name)
    except Exception:  # As in _download.
        return None


def _status(error: Exception) -> int | None:
    """Of the hub's answer. None where it did not answer at all."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _cause(error: Exception) -> str:
    return str(error.__cause__ or error).strip().partition("\n")[0][:160]


def _cached(name: str, revision: str | None) -> Path | None:
    try:
        return _download(name, CONFIG, local_files_only=True, revision=revision)
    except (OSError, ValueError):
        return None


def _download(name: str, file: str, local_files_only: bool = False, revision: str | None = None) -> Path:
    import huggingface_hub

    try:
        pinned: dict[str, Any] = {"revision": revision} if revision else {}
        return Path(huggingface_hub.hf_hub_download(name, file, local_files_only=local_files_only, **pinned))
    except (OSError, ValueError):
        raise
    except Exception as error:  # Its HTTP library, and so the class of a failed request, differs between releases.
        raise OSError(str(error)) from error


def _reason(error: Exception, revision: str | None) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return "that model on the Hugging Face hub is gated. Accept its terms there, then set HF_TOKEN."
    if isinstance(error, errors.RepositoryNotFoundError):
        return "no such model on the Hugging Face hub. Check the path or the id; a private model needs HF_TOKEN."
    if isinstance(error, errors.HFValidationError):
        return "it is no valid hub id. Check the path or the id."
    if constants.HF_HUB_OFFLINE and revision:
        return f"the Hugging Face cache has no revision {revision[:60]} of it. Check --revision, or leave offline mode."
    if constants.HF_HUB_OFFLINE:
        return "no such model in the Hugging Face cache. Check the path or the id, or leave offline mode."
    if _is_absent(error):
        return f"that model on the Hugging Face hub has no {CONFIG}. Name a model in transformers' format."
    if revision and _status(error) == HTTPStatus.NOT_FOUND:  # A mirror does not say what it has not found.
        return f"that model on the Hugging Face hub has no revision {revision[:60]}. Check --revision, and the id."
    suspects = f"--revision {revision[:60]}, the id" if revision else "the path or the id,"
    return f"the Hugging Face hub did not give its {CONFIG} ({_cause(error)}). Check {suspects} and the connection."


def config_file(source: str | os.PathLike[str], notes: list[Note]) -> tuple[Path, str]:
    """The file to read, and what to call it in messages."""
    path = Path(source)
    if os.path.isdir(path):
        for name, remark in _OTHER_FOLDERS.items():
            if os.path.exists(path / name) and not os.path.exists(path / CONFIG):
                raise InputError(f"{path} has no {CONFIG}: it {remark}")
        path /= CONFIG
    elif isinstance(source, str) and not os.path.lexists(path) and (found := find_config(source, notes.append)):
        return found, source
    return path, str(path)


def read_model_files(source: Any, notes: list[Note] | None = None) -> tuple[dict[str, Any], str]:
    """The config that `source` names, and what to call it in messages.

    Each file beside it that says how the model is quantized is added under its stem, such as `hf_quant_config`.
    """
    if not isinstance(source, str | os.PathLike):
        fields = source.to_dict() if hasattr(source, "to_dict") else source
        if not isinstance(fields, Mapping):
            raise InputError(f"A {type(source).__name__} does not name a model. Pass a folder, a hub id or a config.")
        return plain_data(dict(fields)), "config"
    path, origin = config_file(source, [] if notes is None else notes)
    beside = [path.with_name(name) for name in QUANTIZATION_FILES if path.name == CONFIG]
    return read_json_object(path) | {file.stem: read_json_object(file) for file in beside if file.exists()}, origin


def is_hugging_face(config: Mapping[str, Any]) -> bool:
    """ModelOpt writes a `model_type` into TensorRT-LLM configs too, so `architecture` decides."""
    marks = ("architectures", "model_type", "text_config", "llm_config")
    return "architecture" not in config and any(name in config for name in marks)


def is_converted(config: Mapping[str, Any]) -> bool:
    """Whether it is the config of a TensorRT-LLM checkpoint or engine. A recording adds its fields to a model's."""
    is_theirs = "architecture" in config or "pretrained_config" in config
    return is_theirs and "architectures" not in config and "derived_fields" not in config
