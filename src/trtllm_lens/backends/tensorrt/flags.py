"""TensorRT-LLM's build flags. One that is not given stays out of the namespace, so none is lost in a default."""

from __future__ import annotations

import argparse
import functools
from typing import Any

from trtllm_lens.backends.lines import FRONTENDS
from trtllm_lens.backends.tensorrt.config import converter_flags
from trtllm_lens.backends.tensorrt.config.build import LORA_MODULES, SPECULATIVE_MODES, BuildConfig
from trtllm_lens.backends.tensorrt.config.conversion import OPTIONS
from trtllm_lens.backends.tensorrt.config.effects import flat_settings
from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig
from trtllm_lens.releases import DEFAULT_RELEASE, FIRST_RELEASE, FOLLOWED, first_with
from trtllm_lens.releases.history import LIFETIMES, Lifetime

LIMITS = {
    "max_batch_size": "most requests in a batch",
    "max_input_len": "longest prompt",
    "max_seq_len": "longest prompt and output together (default: the model's own limit)",
    "max_beam_width": "most beams",
    "max_num_tokens": "most packed tokens in a batch",
    "opt_num_tokens": "the token count to tune for (default: max_batch_size × max_beam_width)",
    "max_encoder_input_len": "longest encoder input",
    "max_prompt_embedding_table_size": "rows of the prompt-tuning or multimodal table",
    "max_draft_len": "most draft tokens a step",
}
PLUGINS = {
    "gemm_plugin": "matrix products",
    "gpt_attention_plugin": "decoder attention",
    "bert_attention_plugin": "encoder attention",
    "gemm_swiglu_plugin": "gate+up and SwiGLU in one kernel",
    "fp8_rowwise_gemm_plugin": "row-wise FP8 products",
    "lora_plugin": "LoRA adapters",
    "moe_plugin": "mixture of experts",
    "mamba_conv1d_plugin": "Mamba's convolution",
    "nccl_plugin": "collectives",
    "gemm_allreduce_plugin": "a product and its all-reduce in one kernel",
    "low_latency_gemm_plugin": "FP8 products tuned for small batches",
    "low_latency_gemm_swiglu_plugin": "gate+up and SwiGLU tuned for small batches",
}
FEATURES = {
    "context_fmha": "fused attention over the prompt",
    "bert_context_fmha_fp32_acc": "accumulate fused attention in float32",
    "remove_input_padding": "pack the tokens of a batch",
    "use_paged_context_fmha": "fused attention that reads the paged KV cache",
    "use_fp8_context_fmha": "fused attention in FP8",
    "multiple_profiles": "an optimization profile for each range of token counts",
    "paged_state": "paged state for recurrent layers",
    "streamingllm": "sliding-window attention with sink tokens",
    "reduce_fusion": "all-reduce, residual and norm in one kernel",
    "norm_quant_fusion": "norm and NVFP4 quantization in one kernel",
    "fuse_fp4_quant": "attention quantizes its output to NVFP4",
    "dora_plugin": "DoRA's magnitudes, beside LoRA",
    "user_buffer": "reduce fusion without a copy",
    "use_fused_mlp": "gate and up as one product",
    "pp_reduce_scatter": "send one shard, not the whole, between pipeline stages",
}
ENGINE_SWITCHES = {
    "strip_plan": "leave the weights out of the engine",
    "weight_sparsity": "allow sparse kernels",
    "weight_streaming": "stream weights from host memory",
    "monitor_memory": "log memory use during the engine build",
}
_SIZES = {
    "tp_size": "tensor-parallel ranks",
    "pp_size": "pipeline stages",
    "cp_size": "context-parallel ranks",
    "moe_tp_size": "ranks that split each expert (default: tp_size / moe_ep_size)",
    "moe_ep_size": "ranks that share out the experts",
}
_FORMATS = {
    "dtype": ("TYPE", "float16, bfloat16, float32, or auto: the model's own, with float16 for float32"),
    "quant_algo": ("ALGO", "FP8, NVFP4, W8A16, W4A16, W4A16_AWQ, W4A16_GPTQ, W4A8_AWQ and the others, or none"),
    "kv_cache_quant_algo": ("ALGO", "FP8, INT8 or none"),
}
CONVERSION_FLAGS = frozenset({*OPTIONS, *converter_flags.CONVERTER_FLAGS})
_ALIASES = {
    "model_config": ["--model_dir"],
    "smoothquant": ["-sq"],
    "quant_algo": ["--quant"],
    "max_seq_len": ["--max_decoder_seq_len"],
    "max_prompt_embedding_table_size": ["--max_multimodal_len"],
}
_SWITCH = ("enable", "disable")


class _FlagGroup:
    """A titled group of flags, whose help ends with the setting's default."""

    def __init__(self, parser: argparse.ArgumentParser, title: str, description: str | None = None) -> None:
        self._group = parser.add_argument_group(title, description, argument_default=argparse.SUPPRESS)
        self._defaults = {**flat_settings(BuildConfig().to_dict()), "dtype": None, "speculative_decoding_mode": "none"}

    def value(self, name: str, summary: str, metavar: str | None = None, **options: Any) -> None:
        default = self._defaults.get(name)
        if name in FEATURES or name in PLUGINS:
            default = "enable" if default is True else default or "disable"
        if default not in (None, []):
            summary += f" (default: {default}{_history(name)})"
        self._group.add_argument(f"--{name}", *_ALIASES.get(name, ()), help=summary, metavar=metavar, **options)

    def switch(self, name: str, summary: str) -> None:
        self._group.add_argument(f"--{name}", action="store_true", help=summary)


def _history(name: str) -> str:
    """What a flag's help adds where the releases differ."""
    first, last = (release.plugin_defaults.get(name) for release in (FIRST_RELEASE, FOLLOWED[-1]))
    if first != last and (changed := first_with(lambda other: other.plugin_defaults[name] == last, FIRST_RELEASE)):
        return f"; before {changed.name}, {'disable' if first is False else first}"
    life = LIFETIMES.get(name, Lifetime())
    return f"; came in {life.came}" if life.came else f"; went in {life.went}" if life.went else ""


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that decide the network, for every command that builds one."""
    _add_code(_FlagGroup(parser, "whose code"))
    _add_source(_FlagGroup(parser, "trtllm-build: model"))
    description = "What converting a Hugging Face model would be told. They override a TensorRT-LLM config too."
    _add_conversion(_FlagGroup(parser, "trtllm-build: conversion", description))
    description = "Those of quantize.py and convert_checkpoint.py: other ways to say the same."
    _add_converters(_FlagGroup(parser, "trtllm-build: the converters' flags", description))
    limits = _FlagGroup(parser, "trtllm-build: limits")
    for name, summary in LIMITS.items():
        limits.value(name, summary, "N", type=int)
    plugins = _FlagGroup(parser, "trtllm-build: plugins", "TYPE is disable, auto or the type to run in.")
    for name, summary in PLUGINS.items():
        plugins.value(name, summary, "TYPE", choices=[option or "disable" for option in PluginConfig.choices(name)])
    _add_features(_FlagGroup(parser, "trtllm-build: features"))
    _add_outputs(_FlagGroup(parser, "trtllm-build: network outputs"))
    _add_lora(_FlagGroup(parser, "trtllm-build: LoRA"))
    description = "These go into config.json and leave the network as it is."
    _add_engine(_FlagGroup(parser, "trtllm-build: engine build", description))


def model_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Those of them that were given, with any that only the user's own release has."""
    given = {name: value for name, value in vars(args).items() if name in model_flag_names() or name[:2] == "--"}
    return {name.removeprefix("--").replace("-", "_"): value for name, value in given.items()}


@functools.cache
def model_flag_names() -> frozenset[str]:
    parser = argparse.ArgumentParser(add_help=False)
    add_model_flags(parser)
    return frozenset(action.dest for action in parser._actions)


def _add_code(group: _FlagGroup) -> None:
    group.value("release", f"the release to follow (default: yours, or {DEFAULT_RELEASE.name} for TensorRT)", "X")
    group.value("trtllm_source", "run the TensorRT-LLM in this checkout or unpacked wheel, with no GPU", "DIR")
    group.value("frontend", f"whose definitions run: {', '.join(FRONTENDS)}", "NAME", choices=FRONTENDS)


def _add_source(group: _FlagGroup) -> None:
    group.value("checkpoint_dir", "a checkpoint folder; its weights are never loaded", "DIR")
    group.value("model_config", "a TensorRT-LLM or Hugging Face config.json, its folder, or a hub id", "MODEL")
    group.value("build_config", "a JSON file of build settings, in place of the flags for them", "FILE")
    group.value("model_cls_file", "a Python file with a TensorRT-LLM model class of your own", "FILE")
    group.value("model_cls_name", "the class in that file", "NAME")


def _add_conversion(group: _FlagGroup) -> None:
    for name, summary in _SIZES.items():
        group.value(name, summary, "N", type=int)
    for name, (metavar, summary) in _FORMATS.items():
        group.value(name, summary, metavar)
    group.value("group_size", "AWQ or GPTQ weights to a scale (default: 128)", "N", type=int)
    group.switch("use_parallel_embedding", "split the embedding among the ranks")
    group.value("embedding_sharding_dim", "0 splits it by token and 1 by width", "N", type=int)


def _add_converters(group: _FlagGroup) -> None:
    group.value("qformat", ", ".join(converter_flags.QFORMATS), "FORMAT")
    group.value("kv_cache_dtype", "fp8 or int8", "TYPE")
    group.value("awq_block_size", "the same as --group_size", "N", type=int)
    summary = f"{', '.join(converter_flags.PRECISIONS)} (default: int8)"
    group.value("weight_only_precision", summary, "TYPE", nargs="?", const="int8")
    group.value("smoothquant", "SmoothQuant, with this strength", "ALPHA", type=float)
    for name, summary in converter_flags.SWITCHES.items():
        group.switch(name, summary)
    for name in converter_flags.INERT_VALUES:
        group.value(name, "leaves the network as it is", "VALUE")
    for name in converter_flags.INERT_SWITCHES:
        group.switch(name, "leaves the network as it is")


def _add_features(group: _FlagGroup) -> None:
    kv_types = ("paged", "continuous", "disabled")
    group.value("kv_cache_type", "layout of the KV cache (default: paged)", type=str.lower, choices=kv_types)
    group.value("paged_kv_cache", "the older form of --kv_cache_type paged or continuous", choices=_SWITCH)
    group.value("tokens_per_block", "tokens in a page of the KV cache", "N", type=int)
    for name, summary in FEATURES.items():
        group.value(name, summary, choices=_SWITCH)
    group.switch("fast_build", "feed the weights at run time, as inputs")
    group.value("auto_parallel", "ranks for TensorRT-LLM's sharding planner (default: 1)", "N", type=int)


def _add_outputs(group: _FlagGroup) -> None:
    group.value("logits_dtype", "type of the logits (default: the config's)", choices=("float16", "float32"))
    group.switch("gather_context_logits", "logits for every prompt token")
    group.switch("gather_generation_logits", "logits for every generated token")
    group.switch("gather_all_token_logits", "both of those")
    group.switch("enable_debug_output", "make the model's registered tensors outputs")
    modes = tuple(SPECULATIVE_MODES)
    group.value("speculative_decoding_mode", ", ".join(modes), "MODE", choices=modes)


def _add_lora(group: _FlagGroup) -> None:
    group.value("lora_dir", "adapter folders; the first sets the target modules", "DIR", nargs="+")
    group.value("lora_ckpt_source", "format of the adapters", choices=("hf", "nemo"))
    group.value("lora_target_modules", ", ".join(LORA_MODULES), "MODULE", nargs="+", choices=LORA_MODULES)
    group.value("max_lora_rank", "largest adapter rank", "N", type=int)


def _add_engine(group: _FlagGroup) -> None:
    group.value("input_timing_cache", "timing cache to start from", "FILE")
    group.value("output_timing_cache", "timing cache to write", "FILE")
    group.value("profiling_verbosity", "detail kept in the engine", choices=BuildConfig.choices("profiling_verbosity"))
    for name, summary in ENGINE_SWITCHES.items():
        group.switch(name, summary)
    group.value("gpus_per_node", "GPUs in a node", "N", type=int)
    group.value("cluster_key", "the GPU that --auto_parallel plans for", "NAME")
