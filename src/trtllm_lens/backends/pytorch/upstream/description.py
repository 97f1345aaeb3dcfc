"""The configs that a recorded network carries."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.pytorch.speculation import DRAFT_CONFIG
from trtllm_lens.backends.pytorch.upstream.frontend import ModelFiles, RecordingOrder
from trtllm_lens.backends.pytorch.upstream.options import resolved_options
from trtllm_lens.backends.pytorch.upstream.started_rank import StartedRank
from trtllm_lens.headless.recording.tape import dtype_name
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.plain import plain_data

_MAPPING = (
    "world_size",
    "tp_size",
    "pp_size",
    "cp_size",
    "moe_tp_size",
    "moe_ep_size",
    "gpus_per_node",
    "enable_attention_dp",
)
_QUANTIZATION = ("quant_algo", "kv_cache_quant_algo", "group_size")


def model_config(deployment: StartedRank, order: RecordingOrder) -> dict[str, Any]:
    """The Hugging Face config, with each file that lay beside it under its stem, and a checkpoint's main fields."""
    config = deployment.engine.model.model_config
    fields = order.files["config.json"]
    draft = {DRAFT_CONFIG: _as_one(order.draft)} if order.draft else {}
    quantization = {name: getattr(config.quant_config, name) for name in _QUANTIZATION}
    excluded = config.quant_config.exclude_modules
    ours = {
        "architecture": fields["architectures"][0],
        "dtype": dtype_name(deployment.engine.dtype),
        "num_hidden_layers": config.pretrained_config.num_hidden_layers,
        "mapping": {name: getattr(deployment.mapping, name) for name in _MAPPING},
        "quantization": quantization | {"exclude_modules": excluded and sorted(excluded)},
    }
    return {**_as_one(order.files), **draft, **plain_data(ours)}


def _as_one(files: ModelFiles) -> dict[str, Any]:
    beside = {name.removesuffix(".json"): data for name, data in files.items() if name != "config.json"}
    return {**files["config.json"], **beside}


def build_config(deployment: StartedRank, order: RecordingOrder, gpu: Gpu) -> dict[str, Any]:
    engine = deployment.engine
    return {
        "backend": "pytorch",
        "gpu": gpu.name,
        "sm": gpu.sm,
        "max_batch_size": engine.batch_size,
        "max_num_tokens": engine.max_num_tokens,
        "max_seq_len": engine.max_seq_len,
        "moe_backend": engine.model.model_config.moe_backend if deployment.has_experts else None,
        "given": order.options,
        "server_options": order.server_options,
        "in_file": list(order.in_file),
        "options": plain_data(resolved_options(deployment.args, order.options)),
    }
