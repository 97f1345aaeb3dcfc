"""A `trtllm-serve` line as a request."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from trtllm_lens.backends.base import Prepared, Request
from trtllm_lens.backends.choice import PYTORCH, backend_name
from trtllm_lens.backends.lines import FRONTEND_FLAGS, MODEL_NAMES, NamedModel, name_model
from trtllm_lens.backends.pytorch.checkpoint.files import NO_CHECKPOINT, Checkpoint, read_checkpoint
from trtllm_lens.backends.pytorch.checkpoint.stored import with_stored_algos
from trtllm_lens.backends.pytorch.deployment import ASSUMED_GPUS, Serving
from trtllm_lens.backends.pytorch.flags import CODE_FLAG
from trtllm_lens.backends.pytorch.frontends import Support, recording_frontend, why_the_definition
from trtllm_lens.backends.pytorch.keys import TENSORRT_KEYS
from trtllm_lens.backends.pytorch.line import ServeLine, read_line
from trtllm_lens.backends.pytorch.named_files import with_draft_config, with_load_balancer
from trtllm_lens.backends.pytorch.options import lookup, with_options
from trtllm_lens.backends.pytorch.rules import error_codes
from trtllm_lens.backends.pytorch.rules.kernels import check_gpu_kernels
from trtllm_lens.backends.pytorch.what_if import requantized, with_plain_cache
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.network import DEFINITION
from trtllm_lens.spec import hub
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.hub import read_model_files
from trtllm_lens.spec.model import ModelSpec, overridden, require_sizes
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.quantization import algo_named
from trtllm_lens.spec.validation import MAX_WORLD_SIZE

_CACHE_DTYPES = {"FP8": "fp8", "NVFP4": "nvfp4", "NONE": "auto"}
_PASSED_OVER = {"build_config": "Set the limits at the top level.", "dtype": "Set model_kwargs.dtype."}
_INSTEAD = {
    "quant_algo": "It takes the checkpoint's own format: name a quantized one, or remove --frontend upstream.",
}


@dataclass(frozen=True, kw_only=True)
class ServeRequest(Request):
    """`origin` names the model in messages."""

    backend = "pytorch"

    deployment: Serving
    origin: str = "config"
    options_file: str | None = None
    checkpoint: Checkpoint = NO_CHECKPOINT
    support: Support | None = None  # Where the release's own code is not asked.

    def prepare(self) -> Prepared:
        if hub.is_converted(self.deployment.model_config):
            raise BuildError(
                f"{self.origin} is of a converted checkpoint or an engine, which the PyTorch back end cannot read.",
                "Name the Hugging Face model, or export it with ModelOpt's hf_ptq.py. Or add --backend tensorrt.",
                "checkpoint-format",
            )
        return super().prepare()


def serve_request(source: Any, arguments: Mapping[str, Any], gpu: Gpu | None = None, verbose: bool = False) -> Request:
    """`arguments` are the flags by name. As in `trtllm-serve`, PyTorch is the default."""
    line = read_line(arguments)
    flagged = line.others.pop("backend", PYTORCH)
    backend = backend_name(line.options.pop("backend", None) or flagged)
    named = {name: line.others.pop(name) for name in MODEL_NAMES if name in line.others}
    model = _at_revision(_served_model(source, named, line), line.options.pop("revision", None))
    if backend == PYTORCH:
        return _request(model, line, gpu, verbose)
    from trtllm_lens.backends.tensorrt.serving import served_engine_request

    return served_engine_request(model, line, verbose)


def _served_model(source: Any, named: Mapping[str, Any], line: ServeLine) -> NamedModel:
    """The command's model, or the one that its YAML file names."""
    written = line.options.pop("model", None)
    if written is None or source is None or written == str(source):
        return name_model(written or source, named)
    setting = f"{line.file or 'config'} sets model to {written[:200]}"
    if line.release.typed_flags_win:
        note = Note("model", "overridden", f"{setting}, but the command's model wins, and is the one that is checked.")
    else:
        note = Note("model", "overridden", f"{setting}, which wins over the command's, and is the one that is checked.")
    model = name_model(source if line.release.typed_flags_win else written, named)
    return model._replace(notes=(*model.notes, note))


def _at_revision(model: NamedModel, revision: Any) -> NamedModel:
    if revision is None:
        return model
    is_hub_id = isinstance(model.source, str) and not os.path.lexists(model.source)
    if is_hub_id and (path := hub.find_config(model.source, revision=str(revision))):
        return model._replace(source=path)
    note = Note("revision", "harmless", "--revision has no effect: the model is not on the hub.")
    return model._replace(notes=(*model.notes, note))


def _request(model: NamedModel, line: ServeLine, gpu: Gpu | None, verbose: bool) -> ServeRequest:
    notes, flags = [*model.notes, *line.notes], dict(line.others)
    config, origin = read_model_files(model.source, notes)
    published = config
    cache_algo = flags.pop("kv_cache_quant_algo", None)
    options = _with_cache_type(line.options, cache_algo)
    if support := why_the_definition(flags, ModelSpec.read(config).architecture):
        notes.append(support.note)
        flags["frontend"] = DEFINITION
        if flags.pop(CODE_FLAG.name, None):
            message = f"--{CODE_FLAG.name} has no effect: only your own TensorRT-LLM imports it, and that is not run."
            notes.append(Note(CODE_FLAG.name, "no-effect", message))
        if algo := flags.pop("quant_algo", None):
            config = requantized(config, str(algo), flags.pop("group_size", None), notes)
    if config is not published:
        checkpoint = Checkpoint(unread="--quant_algo asks about another export of the model")
    elif options.get("load_format") == "dummy":
        checkpoint = Checkpoint(unread="load_format is dummy, so the server reads none")
    else:
        checkpoint = read_checkpoint(model.source)
        config = with_stored_algos(config, checkpoint, origin)
    if cache_algo and not algo_named(str(cache_algo)):
        config = with_plain_cache(config, notes)
    if others := [name for name in flags if name not in (*FRONTEND_FLAGS, CODE_FLAG.name)]:
        instead = _INSTEAD.get(others[0], "Remove it, or add --backend tensorrt.")
        raise InputError(f"--{others[0]} is not a flag of the PyTorch back end. {instead}")
    for key, instead in _PASSED_OVER.items():
        if options.pop(key, "auto") != "auto":
            notes.append(Note(key, "no-effect", f"{key} has no effect on the PyTorch back end. {instead}"))
    if keys := sorted(options.keys() & TENSORRT_KEYS):
        problem = f"{line.file or 'config'}: {keys[0]} is an option of the TensorRT back end."
        raise InputError(f"{problem} Remove it, or add --backend tensorrt.")
    config, options = with_draft_config(config, options, notes), with_load_balancer(options, notes)
    deployment = Serving.read(config, options, gpu or ASSUMED_GPUS[0], line.in_file, origin, line.release)
    require_sizes(overridden(config, deployment.options.model_kwargs), origin)
    deployment = replace(deployment, server_options=line.server_options)
    if gpu is None:
        deployment = deployment.on(assumed_gpu(deployment))
        message = (
            f"No --gpu is given, so this is what would run on {deployment.gpu.name}. Other GPUs run other kernels."
        )
        notes.append(Note("gpu", "derived", message))
    if (ranks := deployment.parallelism.world_size) > MAX_WORLD_SIZE:
        raise InputError(f"tp_size and pp_size make {ranks} ranks. Use at most {MAX_WORLD_SIZE}.")
    frontend = recording_frontend(flags, verbose)
    return ServeRequest(
        deployment=deployment,
        frontend=frontend,
        notes=tuple(notes),
        origin=origin,
        options_file=line.file,
        checkpoint=checkpoint,
        support=support,
    )


def assumed_gpu(deployment: Serving) -> Gpu:
    """The GPU to record for where none is named: the first that has the kernels."""
    return min(ASSUMED_GPUS, key=lambda gpu: _lacks(deployment.on(gpu)))


def _lacks(deployment: Serving) -> tuple[int, int]:
    """Its errors, and then the kernels that it does without."""
    return len(error_codes(deployment)), len(list(check_gpu_kernels(deployment)))


def _with_cache_type(options: Mapping[str, Any], algo: Any) -> dict[str, Any]:
    """`--kv_cache_quant_algo`, put where the YAML file would state it."""
    if not algo:
        return dict(options)
    if (dtype := _CACHE_DTYPES.get(str(algo).upper())) is None:
        raise InputError(f"--kv_cache_quant_algo is {str(algo)[:40]}. The PyTorch back end has FP8 and NVFP4.")
    if lookup(options, "kv_cache_config.dtype", dtype) != dtype:
        raise InputError("--kv_cache_quant_algo and kv_cache_config.dtype name different types. Remove one.")
    return with_options(options, {"kv_cache_config.dtype": dtype})
