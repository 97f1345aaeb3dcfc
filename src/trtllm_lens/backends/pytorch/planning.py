"""The `trtllm-serve` line of one deployment of a plan, and the request that the line reads as."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.backends.base import Choice, Planned
from trtllm_lens.backends.lines import command_line, layout_flags, model_word
from trtllm_lens.backends.pytorch.candidates import needed_options
from trtllm_lens.backends.pytorch.deployment import Serving, as_option_keys
from trtllm_lens.backends.pytorch.flags import FLAG_OF_OPTION
from trtllm_lens.backends.pytorch.keywords import split_keywords
from trtllm_lens.backends.pytorch.line import overlaid, written_options
from trtllm_lens.backends.pytorch.options import lookup, with_options
from trtllm_lens.backends.pytorch.pair import in_role
from trtllm_lens.backends.pytorch.request import ServeRequest, serve_request
from trtllm_lens.backends.pytorch.rules import check_deployment, error_codes
from trtllm_lens.errors import InputError
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.quantization import FP8, NVFP4, algo_named

_SETTINGS = (
    *("tp_size", "pp_size", "moe_ep_size", "moe_tp_size", "enable_attention_dp"),
    *("max_batch_size", "max_seq_len", "max_num_tokens"),
)
# The options that have a flag in every release.
_FLAGGED = (
    *("tensor_parallel_size", "pipeline_parallel_size", "moe_expert_parallel_size"),
    *("max_batch_size", "max_seq_len", "max_num_tokens", "enable_chunked_prefill"),
)
_OF_THE_CHECKPOINT = ("quant_algo", "group_size", "kv_cache_quant_algo")
_CACHE_TYPE = "kv_cache_config.dtype"
_ALWAYS_IN_A_GRAPH = 32  # The usual CUDA graphs hold every batch up to this one.
_UNSET = object()


def fixed_settings(source: Any, flags: Mapping[str, Any], gpu: Gpu) -> Change:
    stated = _read(source, flags, gpu).deployment.stated
    if isinstance(file := flags.get("config"), str | os.PathLike) and not os.path.isfile(file):
        raise InputError(f"--config {file} is no plain file, and a plan reads it for each deployment. Save it as one.")
    keys = as_option_keys(Change(dict.fromkeys(_SETTINGS)))
    found = {name: stated.get(key) for name, key in zip(_SETTINGS, keys, strict=True)}
    return Change({name: value for name, value in found.items() if value not in (None, -1)})


def planned_line(source: Any, flags: Mapping[str, Any], choice: Choice, gpu: Gpu) -> Planned:
    """What the user has not set is added: as a flag where the command has one, and else in a copy of the YAML file."""
    what_if = {"quant_algo": choice.quant_algo} if choice.quant_algo else {}
    users = _read(source, {**flags, **what_if}, gpu).deployment
    added = _open_in(users, layout_flags(choice.layout, "moe_ep_size") | choice.limits)
    if choice.layout.enable_attention_dp:
        added = added.then(_open_in(users, {"enable_attention_dp": True}))
    for options in _options(users, choice, flags):
        deployment = users.changed(added)
        if _faults(deployment.changed(_open_in(users, options))) <= _faults(deployment):
            added = added.then(_open_in(users, options))
    laid_out = users.changed(added)
    added = added.then(_open_in(users, needed_options(laid_out, error_codes(laid_out))))

    line, keywords = split_keywords(flags)
    written, file = written_options(line.pop("config", None), users.release)[:2]
    keys = as_option_keys(added)
    if "moe_tp_size" in line:  # trtllm-serve has no such flag, and none for the cache's type.
        keys["moe_tensor_parallel_size"] = line.pop("moe_tp_size")
    if algo_named(str(line.get("kv_cache_quant_algo", "none"))):
        keys[_CACHE_TYPE] = str(line.pop("kv_cache_quant_algo")).lower()
    line = {FLAG_OF_OPTION[key]: keys.pop(key) for key in list(keys) if key in _FLAGGED} | line | what_if
    written = with_options(overlaid(written, keywords), keys)
    request = _read(source, {**line, "config": written}, gpu)
    text = ""
    if keys or keywords or (written and not file):
        import yaml

        text = yaml.safe_dump(written, allow_unicode=True)
        file = os.fspath(choice.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml")
    # Where `none` takes the place of the checkpoint's own format, it too asks for another checkpoint.
    replaced = {note.setting for note in request.notes}
    plain = [name for name in _OF_THE_CHECKPOINT if name in replaced and str(line.get(name)).lower() == "none"]
    remark = f"with a checkpoint that has no {' or '.join(plain)}" if plain else ""
    start = ["trtllm-serve", model_word(source), *(word for value in line.pop("set", ()) for word in ("--set", value))]
    command = command_line(start, {**line, "config": file}, _OF_THE_CHECKPOINT, remark)
    return Planned(
        in_role(request, choice.role) if choice.role else request,
        command,
        with_options({}, keys),
        file if text else None,
        text,
    )


def _read(source: Any, flags: Mapping[str, Any], gpu: Gpu) -> ServeRequest:
    request = serve_request(source, flags, gpu)
    if not isinstance(request, ServeRequest):
        raise InputError(
            "The YAML file names the TensorRT back end. To plan for that, drop --config and add --backend tensorrt."
        )
    return request


def _open_in(users: Serving, settings: Mapping[str, Any]) -> Change:
    """Those of the settings that the user has left open."""
    keys = as_option_keys(Change(settings))
    names = [name for name, key in zip(settings, keys, strict=True) if lookup(users.stated, key, _UNSET) is _UNSET]
    return Change({name: settings[name] for name in names})


def _faults(deployment: Serving) -> set[str]:
    return {finding.code for finding in check_deployment(deployment) if finding.severity != "note"}


def _options(users: Serving, choice: Choice, flags: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The options that an expert would set. Each is taken unless it brings a warning or an error."""
    # ModelOpt gives its FP8 and NVFP4 checkpoints an FP8 cache, unless it is told otherwise.
    if choice.quant_algo in (FP8, NVFP4) and not flags.get("kv_cache_quant_algo"):
        yield {_CACHE_TYPE: "fp8"}
    batch = users.options.max_batch_size or choice.limits["max_batch_size"]
    if batch > _ALWAYS_IN_A_GRAPH and choice.role != "prefill":
        yield {"cuda_graph_config": {"enable_padding": True, "max_batch_size": batch}}
    # NVIDIA's recipes take these kernels wherever there are any, but with attention DP.
    is_dealt = choice.layout.enable_attention_dp
    if users.model.experts and users.gpu.sm in (100, 103) and users.expert_backend == "CUTLASS" and not is_dealt:
        yield {"moe_config.backend": "TRTLLM"}
    # A GPU with no FP4 arithmetic runs such weights through Marlin, which has to be asked for.
    with_marlin = users.release.expert_kernels.get("MARLIN", {}).get(NVFP4, ())
    if users.quantization.algo == NVFP4 and users.gpu.sm in with_marlin:
        experts = {"moe_config.backend": "MARLIN"} if users.model.experts else {}
        yield {"nvfp4_gemm_config.allowed_backends": ["marlin"], **experts}
    tokens = users.options.max_num_tokens or choice.limits["max_num_tokens"]
    if tokens < choice.prompt_len:
        yield {"enable_chunked_prefill": True}
    if choice.role:
        yield {"cache_transceiver_config": {"backend": "DEFAULT"}}
    if choice.role == "prefill":
        yield {"disable_overlap_scheduler": True}
