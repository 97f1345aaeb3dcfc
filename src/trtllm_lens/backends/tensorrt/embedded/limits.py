"""What this front end refuses to draw, and what TensorRT-LLM itself could not build in any family."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES, BuildConfig
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.embedded.quant_modes import KV_CACHE_MODES, MODES, has_smooth_quant_plugins
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.printable import either

USE_UPSTREAM = "To draw it with TensorRT-LLM's own model code, pass --trtllm_source."

_GPUS_IN_A_NODE = 8


class Feature(Enum):
    """What TensorRT-LLM's code for some families lacks: its name, and how to do without."""

    PIPELINE = ("pipeline parallelism", "Use pp_size 1.")
    LORA = ("LoRA", "Use --lora_plugin disable.")
    PROMPT_TUNING = ("prompt tuning", "Remove --max_prompt_embedding_table_size.")
    DRAFT_TOKENS = ("speculative decoding", "Remove --max_draft_len, or use draft_tokens_external.")


def unsupported(what: str) -> InputError:
    return Unsupported(f"{what} is not supported by the embedded front end. {USE_UPSTREAM}")


def refuse_unsupported(config: PretrainedConfig, build: BuildConfig) -> None:
    """Options that change TensorRT-LLM's network in ways that are not modelled here."""
    origin, algo, positions = config.origin, config.quantization.quant_algo, config.position_embedding_type
    plugins, cache_algo = build.plugin_config, config.quantization.kv_cache_quant_algo
    refused = {
        "--auto_parallel": build.auto_parallel_config.world_size > 1,
        "A build config with strongly_typed false": not build.strongly_typed,
        "--speculative_decoding_mode eagle": build.speculative_decoding_mode == SPECULATIVE_MODES["eagle"],
        f"{origin}: quantization.quant_algo {algo}": algo not in MODES,
        f"{origin}: quantization.kv_cache_quant_algo {cache_algo}": cache_algo not in KV_CACHE_MODES,
        f"{algo} with smooth_quant_plugins disabled": (
            has_smooth_quant_plugins(config.quantization) and not plugins.smooth_quant_plugins
        ),
        f"{origin}: position_embedding_type {positions}": positions in ("relative", "chatglm", "yarn", "mrope"),
    }
    for what, is_set in refused.items():
        if is_set:
            raise unsupported(what)


def takes_draft_tokens(build: BuildConfig) -> bool:
    """Whether attention gets draft tokens. Those of an external draft model come in as a part of the prompt."""
    return build.max_draft_len > 0 and build.speculative_decoding_mode != SPECULATIVE_MODES["draft_tokens_external"]


def reject_features(config: PretrainedConfig, build: BuildConfig, lacking: Sequence[Feature]) -> None:
    in_use = {
        Feature.PIPELINE: config.mapping.pp_size > 1,
        Feature.LORA: bool(build.plugin_config.lora_plugin),
        Feature.PROMPT_TUNING: build.max_prompt_embedding_table_size > 0,
        Feature.DRAFT_TOKENS: takes_draft_tokens(build),
    }
    for feature in lacking:
        if in_use[feature]:
            name, fix = feature.value
            raise BuildError(f"{config.release.title} has no {name} for {config.architecture}.", fix, "flag-conflict")


def reject_unbuildable(config: PretrainedConfig, build: BuildConfig) -> None:
    plugins, mapping = build.plugin_config, config.mapping
    if mapping.pp_size > config.num_hidden_layers:
        raise BuildError(
            f"{config.num_hidden_layers} blocks are too few for pp_size {mapping.pp_size}: no stage would get one.",
            f"Use pp_size {either(divisors(config.num_hidden_layers, mapping.pp_size))}.",
            "too-many-stages",
        )
    blocks = config.stage_blocks
    if build.kv_cache_type == "CONTINUOUS" and mapping.pp_rank and blocks.start // mapping.pp_rank != len(blocks):
        raise BuildError(
            f"{config.num_hidden_layers} blocks make {mapping.pp_size} uneven stages, for which "
            f"{config.release.title} cannot lay out a continuous KV cache.",
            f"Use --kv_cache_type paged, or pp_size {either(divisors(config.num_hidden_layers, mapping.pp_size))}.",
            "flag-conflict",
        )
    if not plugins.gpt_attention_plugin:
        needs = {
            "--remove_input_padding disable": plugins.remove_input_padding,
            "--kv_cache_type continuous": build.kv_cache_type == "PAGED",
            "--lora_plugin disable": bool(plugins.lora_plugin),
        }
        if missing := [flag for flag, is_needed in needs.items() if is_needed]:
            raise BuildError(
                "--gpt_attention_plugin is disabled, but packed input, a paged KV cache and LoRA all need it.",
                f"Use --gpt_attention_plugin auto, or add {' '.join(missing)}.",
                "flag-conflict",
            )
    if plugins.pp_reduce_scatter and mapping.pp_size > 1 and not plugins.remove_input_padding:
        problem = "--pp_reduce_scatter works only with packed input."
        raise BuildError(problem, "Use --remove_input_padding enable.", "flag-conflict")
    if mapping.cp_size > 1 and (mapping.pp_size > 1 or not plugins.remove_input_padding):
        problem = f"cp_size {mapping.cp_size} works only with one pipeline stage and packed input."
        raise BuildError(problem, "Use pp_size 1 and --remove_input_padding enable, or cp_size 1.", "flag-conflict")


def tp_size_fix(config: PretrainedConfig, mlp_width: int) -> str:
    """Names the sizes, up to a node's or the one asked for, that give each rank whole heads and an even gated MLP."""
    sizes = divisors(config.num_attention_heads, max(config.mapping.tp_size, _GPUS_IN_A_NODE))
    return f"Use tp_size {either([size for size in sizes if 2 * mlp_width // size % 2 == 0])}."


def divisors(count: int, most: int) -> list[int]:
    return [size for size in range(1, most + 1) if count % size == 0]
