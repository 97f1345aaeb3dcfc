"""A `trtllm-serve --backend tensorrt` line, as the `trtllm-build` line that builds the same engine."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.lines import NamedModel
from trtllm_lens.backends.pytorch.line import ServeLine
from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.backends.tensorrt.frontends import with_frontend
from trtllm_lens.backends.tensorrt.request import BuildRequest, read_build_line
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.printable import both
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.notes import Note

_BUILD_LIMITS = ("max_batch_size", "max_num_tokens", "max_seq_len", "max_beam_width")
# The options that make TensorRT-LLM's LLM class build another engine, with trtllm-build's flag for each.
_BUILD_FLAGS = {
    "tensor_parallel_size": "tp_size",
    "pipeline_parallel_size": "pp_size",
    "context_parallel_size": "cp_size",
    "moe_expert_parallel_size": "moe_ep_size",
    "moe_tensor_parallel_size": "moe_tp_size",
    "dtype": "dtype",
    **{f"quant_config.{name}": name for name in ("quant_algo", "kv_cache_quant_algo", "group_size")},
    **{name: name for name in _BUILD_LIMITS},
}


def served_engine_request(model: NamedModel, line: ServeLine, verbose: bool) -> BuildRequest:
    """A `build_config` in the file replaces the limits that flags give, but not those beside it."""
    options, settings = line.options, line.options.get("build_config")
    if settings is not None and not isinstance(settings, dict):
        raise InputError(f"{line.file or 'config'}: build_config holds no keys. Indent them under it.")
    for key in ("context_parallel_size", "speculative_config", "lora_config", "enable_lora"):
        if options.get(key) not in (None, False) and (key, options[key]) != ("context_parallel_size", 1):
            raise Unsupported(
                f"With --backend tensorrt, {key} is not followed. Give its flags to trtllm-build --dry-run."
            )
    flags = {flag: lookup(options, key) for key, flag in _BUILD_FLAGS.items()} | line.others
    if settings is not None:
        settings = settings | {name: flags.pop(name) for name in _BUILD_LIMITS if name in line.in_file}
    flags[KV_FRACTION] = lookup(options, "kv_cache_config.free_gpu_memory_fraction")
    built = read_build_line(model.source, {**flags, "checkpoint_dir": model.checkpoint})
    notes = [*model.notes, *line.notes]
    unread = set(line.in_file).difference(_BUILD_FLAGS, ["kv_cache_config.free_gpu_memory_fraction"])
    others = sorted(key for key in unread | options.keys() - _BUILD_FLAGS.keys() if _is_unread(key, options))
    if others:
        notes.append(
            Note(others[0], "no-effect", f"With --backend tensorrt, this dry run does not read {both(others)}.")
        )
    if (flags["tp_size"] or 1) > 1:
        message = "trtllm-serve also shards the embedding, which trtllm-build does not. It is counted whole here."
        notes.append(Note("embedding_parallel_mode", "derived", message))
    file = None if settings is None else line.file or "config"
    return with_frontend(dataclasses.replace(built, settings=settings, settings_file=file, notes=tuple(notes)), verbose)


def _is_unread(key: str, options: Mapping[str, Any]) -> bool:
    value = lookup(options, key)
    return value is not None and not isinstance(value, dict) and not key.startswith("build_config")
