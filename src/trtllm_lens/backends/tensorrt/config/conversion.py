"""The choices that are made when a checkpoint is converted, applied to a model's config."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig, read_algorithm
from trtllm_lens.dtypes import by_word
from trtllm_lens.errors import InputError
from trtllm_lens.releases import DEFAULT_RELEASE, Release
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.quantization import ROWWISE
from trtllm_lens.spec.validation import MAX_WORLD_SIZE

NO_QUANTIZATION = "none"
ROWWISE_CLAMP = 1200.0
NVFP4_GROUP = 16
DTYPE_NAMES = by_word("float16", "bfloat16", "float32")

_SIZES = ("tp_size", "pp_size", "cp_size", "moe_tp_size", "moe_ep_size")
_EMBEDDING = ("use_parallel_embedding", "embedding_sharding_dim")
_ALGORITHMS = ("quant_algo", "kv_cache_quant_algo")
OPTIONS = (*_SIZES, "dtype", *_ALGORITHMS, "group_size", *_EMBEDDING)


def read_options(given: Mapping[str, Any], prefix: str = "", release: Release = DEFAULT_RELEASE) -> dict[str, Any]:
    """The conversion options among `given`, checked. `prefix` is `--` where they are flags."""
    values = {name: given[name].name if isinstance(given[name], Enum) else given[name] for name in given}
    if (word := str(values.get("quant_algo")).lower()) in (*DTYPE_NAMES, "no_quant"):
        values["quant_algo"] = NO_QUANTIZATION
        if word in DTYPE_NAMES:
            values.setdefault("dtype", word)
    for name in ("moe_tp_size", "moe_ep_size"):
        if values.get(name) == -1:  # The converters' way to leave it open.
            del values[name]
    section = ConfigFields(values, "", prefix, release)
    options: dict[str, Any] = {name: section.integer(name, most=MAX_WORLD_SIZE) for name in _SIZES if section.has(name)}
    options |= {name: read_algorithm(section, name, NO_QUANTIZATION) for name in _ALGORITHMS if section.has(name)}
    if section.has("dtype"):
        options["dtype"] = section.choice("dtype", ("auto", *DTYPE_NAMES))
    if section.has("use_parallel_embedding"):
        options["use_parallel_embedding"] = section.switch("use_parallel_embedding")
    if section.has("embedding_sharding_dim"):
        options["embedding_sharding_dim"] = section.integer("embedding_sharding_dim", least=0, most=1)
    return options | ({"group_size": section.integer("group_size")} if section.has("group_size") else {})


def reconverted(model: PretrainedConfig, options: Mapping[str, Any]) -> PretrainedConfig:
    """The config that converting the same model with `options`, from `read_options`, would give."""
    if not options:
        return model
    fields = model.to_dict()
    fields["mapping"] = _mapping(fields["mapping"], options)
    fields["quantization"] = requantized(model.quantization, options).to_dict()
    fields["dtype"] = DTYPE_NAMES.get(options.get("dtype", "auto"), model.dtype)
    fields |= {name: options[name] for name in _EMBEDDING if name in options}
    config = PretrainedConfig.from_fields(ConfigFields(fields, model.origin, release=model.release))
    config.warnings = list(model.warnings)
    return config.for_rank(model.mapping.rank) if model.mapping.rank < config.mapping.world_size else config


def idle_options(model: PretrainedConfig, options: Mapping[str, Any]) -> list[Note]:
    """A note for each option that leaves the network of `model`, the converted config, as it is."""
    reasons = {}
    if not model.quantization.is_groupwise and "QSERVE" not in (model.quantization.quant_algo or ""):
        reasons["group_size"] = "only AWQ and GPTQ have groups"
    if model.mapping.tp_size == 1:
        reasons |= dict.fromkeys(_EMBEDDING, "tp_size is 1")
    elif not model.use_parallel_embedding:
        reasons["embedding_sharding_dim"] = "use_parallel_embedding is not set"
    experts = model.get("moe")
    if not (isinstance(experts, dict) and experts.get("num_experts")):
        reasons |= dict.fromkeys(("moe_tp_size", "moe_ep_size"), "the model has no experts")
    return [
        Note(name, "no-effect", f"{name} has no effect: {reason}.")
        for name, reason in reasons.items()
        if name in options
    ]


def _mapping(old: dict[str, int], options: Mapping[str, Any]) -> dict[str, int]:
    tp_size, pp_size, cp_size = (options.get(name, old[name]) for name in ("tp_size", "pp_size", "cp_size"))
    world_size = tp_size * pp_size * cp_size
    if world_size > MAX_WORLD_SIZE:
        raise InputError(f"tp_size {tp_size} × pp_size {pp_size} is over {MAX_WORLD_SIZE:,} ranks. Use smaller sizes.")
    moe_tp_size, moe_ep_size = options.get("moe_tp_size"), options.get("moe_ep_size")
    if moe_ep_size is None:
        kept = old["moe_ep_size"] if tp_size % old["moe_ep_size"] == 0 else 1
        moe_ep_size = tp_size // moe_tp_size if moe_tp_size else kept
    if moe_tp_size is None:
        moe_tp_size = tp_size // moe_ep_size
    if moe_tp_size * moe_ep_size != tp_size:
        given = {name: options[name] for name in ("moe_tp_size", "moe_ep_size") if name in options}
        stated = " and ".join(f"{name} {size}" for name, size in given.items())
        product = given.get("moe_tp_size", 1) * given.get("moe_ep_size", 1)
        raise InputError(
            f"With {stated}, moe_tp_size × moe_ep_size cannot be tp_size, which is {tp_size}. "
            f"Use tp_size {product}, or change those sizes."
        )
    sizes = {"tp_size": tp_size, "pp_size": pp_size, "moe_tp_size": moe_tp_size, "moe_ep_size": moe_ep_size}
    return {**old, **sizes, "cp_size": cp_size, "world_size": world_size}


def requantized(old: QuantConfig, options: Mapping[str, Any]) -> QuantConfig:
    chosen = {name: None if value == NO_QUANTIZATION else value for name, value in options.items()}
    new = QuantConfig(**old.to_dict())
    algo = chosen.get("quant_algo", old.quant_algo)
    if algo != old.quant_algo:
        # What each algorithm implies: args_to_quant_config in examples/llama/convert_checkpoint.py.
        new = QuantConfig(
            quant_algo=algo,
            has_zero_point=(algo or "").endswith("_GPTQ"),
            pre_quant_scale=(algo or "").endswith("_AWQ"),
            clamp_val=[-ROWWISE_CLAMP, ROWWISE_CLAMP] if algo == ROWWISE else None,
            exclude_modules=old.exclude_modules if algo else None,
        )
        if old.is_groupwise and new.is_groupwise:
            new.group_size = old.group_size
    new.kv_cache_quant_algo = chosen.get("kv_cache_quant_algo", old.kv_cache_quant_algo)
    new.group_size = NVFP4_GROUP if new.is_nvfp4 else chosen.get("group_size", new.group_size)
    return new
