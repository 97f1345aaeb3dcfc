"""The serving options, read by the release's own `TorchLlmArgs`."""

from __future__ import annotations

import ast
import copy
import difflib
import os
import sys
import traceback
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from trtllm_lens.backends.pytorch.upstream.failures import condition_at
from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams
from trtllm_lens.errors import InputError, LensError, Unsupported
from trtllm_lens.spec.notes import Note

# Each would load other code, reach another machine or read the weights, and leaves the model's own calls as they are.
_LEFT_OUT = {
    "kv_connector_config": "the connector's code is not run",
    "custom_tokenizer": "no tokenizer is loaded",
    "orchestrator_type": "the collectives are drawn as under MPI",
    "torch_compile_config": "the step is drawn as it is before torch.compile, which fuses more of it",
    "lora_config": "the step is drawn for requests that use no adapter, and the adapters' memory is not counted",
    "enable_sleep": "it only changes how memory is allocated",
}
_FORCED = {"load_format": "dummy", "skip_tokenizer_init": True, "trust_remote_code": False, "backend": "pytorch"}
_MOST_PROBLEMS = 5


def read_options(seams: Seams, options: Mapping[str, Any], origin: str, folder: str) -> Any:
    """`folder` holds the model's config. A release that rejects even its own defaults has judged nothing."""
    try:
        return _validated(seams, options, origin, folder)
    except InputError:
        try:
            _validated(seams, {}, "its defaults", folder)
        except InputError as error:
            raise Unsupported(f"It has not validated the options, since that fails here for {error}") from error
        raise


def _validated(seams: Seams, options: Mapping[str, Any], origin: str, folder: str) -> Any:
    kind, update = seams["TorchLlmArgs"], seams["update_llm_args_with_extra_dict"]
    forced = {name: value for name, value in _FORCED.items() if name in kind.model_fields}
    merged = {"model": folder, **forced}
    for name, value in options.items():
        if name not in (*merged, *_FORCED, *_LEFT_OUT):
            try:  # One at a time, as the error of a nested option does not say which it is.
                merged |= update(dict(forced), {name: copy.deepcopy(value)})
            except Exception as error:
                raise _rejected(error, kind, origin, (name,)) from error
    try:
        return kind(**merged)
    except (ValueError, TypeError, OSError) as error:
        raise _rejected(error, kind, origin, ()) from error


def option_notes(options: Mapping[str, Any]) -> Iterator[Note]:
    for name, reason in _LEFT_OUT.items():
        if options.get(name) not in (None, False):
            yield Note(name, "caution", f"{name} is left out of the dry run: {reason}.")


def resolved_options(args: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of them, as the user's deployment would have them."""
    fields = {name: getattr(args, name) for name in type(args).model_fields if name not in ("model", *_FORCED)}
    if args.speculative_config:
        named = given["speculative_config"]
        draft = {"speculative_model": named.get("speculative_model", named.get("speculative_model_dir"))}
        fields["speculative_config"] = vars(args.speculative_config) | draft | {"decoding_type": named["decoding_type"]}
    return fields | {name: given[name] for name in (*_LEFT_OUT, *_FORCED) if name in given}


def refuse_what_is_not_drawn(args: Any) -> None:
    spec = args.speculative_config
    if spec is not None and (spec.decoding_type == "AUTO" or not spec.spec_dec_mode.use_one_engine()):
        raise Unsupported(
            f"Speculative decoding of type {spec.decoding_type} with these options drafts outside the model, where "
            "no recording follows it."
        )
    if (exchange := os.environ.get("TRTLLM_FORCE_COMM_METHOD", "ALLGATHER")).upper() != "ALLGATHER":
        raise Unsupported(f"TRTLLM_FORCE_COMM_METHOD={exchange} is not recorded. Only ALLGATHER is.")
    if args.moe_config.load_balancer is not None:
        raise Unsupported("moe_config.load_balancer is not recorded.")
    if args.attn_backend.upper() != "TRTLLM":
        raise Unsupported(f"attn_backend {args.attn_backend} is not recorded. Only the default, TRTLLM, is.")
    if args.parallel_config.cp_size > 1:
        raise Unsupported("Context parallelism is not recorded.")


def _rejected(error: Exception, kind: type, origin: str, within: tuple[str, ...]) -> LensError:
    if isinstance(error, LensError):
        return error
    if not isinstance(error, pydantic.ValidationError):
        key = f"{within[0]}: " if within else ""
        return InputError(f"{origin}: {key}{str(error).rstrip('.') or type(error).__name__}.")
    for entry in error.errors():
        if isinstance(cause := entry.get("ctx", {}).get("error"), Unsupported):  # A validator has met a placeholder.
            return cause
    owner = getattr(sys.modules[kind.__module__], error.title, None)
    problems = dict.fromkeys(_problem(entry, owner, within) for entry in error.errors())
    return InputError(f"{origin}: {' '.join(list(problems)[:_MOST_PROBLEMS])}")


def _problem(entry: Any, owner: Any, within: tuple[str, ...]) -> str:
    path = [str(part) for part in entry["loc"]]
    key = ".".join((*within, *path))
    if entry["type"] == "extra_forbidden":
        close = difflib.get_close_matches(path[-1], _keys(owner, path[:-1]), n=1)
        return f"{key} is not an option of this release. {f'Did you mean {close[0]}?' if close else 'Remove it.'}"
    message = entry["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ").rstrip(". ")
    message = message or _failed_assertion(entry["ctx"]["error"])
    if not path:
        return f"{key}: {message}." if key else f"{message}."
    return f"{key} is missing." if entry["type"] == "missing" else f"{key} is {entry['input']!r:.80}: {message}."


def _failed_assertion(error: BaseException) -> str:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    condition = condition_at(frame, line)
    return f"`{ast.unparse(condition).replace('self.', '')}` does not hold" if condition else type(error).__name__


def _keys(owner: Any, path: list[str]) -> list[str]:
    fields = getattr(owner, "model_fields", {})
    if not path:
        return list(fields)
    kind = fields[path[0]].annotation if path[0] in fields else None
    return [key for option in (kind, *typing.get_args(kind)) if option for key in _keys(option, path[1:])]
