"""The flags and build settings that came or went, under their bare names."""

from __future__ import annotations

from typing import NamedTuple


class Lifetime(NamedTuple):
    """`came` is the first release that has it, `went` the first that lacks it again, and `instead` the advice then."""

    came: str | None = None
    went: str | None = None
    instead: str = "Remove it."


_PLANNER = "Shard the model with --tp_size and --pp_size."
_AT_RUN_TIME = "Remove it: it is now chosen when the engine runs."

# Those that only some of the followed releases have. All others are in each of them.
LIFETIMES = {
    "gemm_plugin nvfp4": Lifetime("0.17.0"),
    "explicitly_disable_gemm_plugin": Lifetime("0.17.0"),
    "gemm_allreduce_plugin": Lifetime("0.19"),
    "dora_plugin": Lifetime("0.19"),
    "norm_quant_fusion": Lifetime("0.19"),
    "fuse_fp4_quant": Lifetime("0.19"),
    "lora_target_modules mlp_gate_up": Lifetime("0.19"),
    "max_loras": Lifetime("0.20"),
    "max_cpu_loras": Lifetime("0.20"),
    "swap_gate_up_proj_lora_b_weight": Lifetime("1.0"),
    "auto_parallel_config": Lifetime(went="1.2", instead=_PLANNER),
    "auto_parallel": Lifetime(went="1.2", instead=_PLANNER),
    "cluster_key": Lifetime(went="1.2"),
    "gpus_per_node": Lifetime(went="1.2"),
}

# Those that went before the first followed release, by the release notes' API changes.
GONE = {
    "world_size": Lifetime(went="0.9", instead=_PLANNER),
    "use_prompt_tuning": Lifetime(went="0.9", instead="Use --max_prompt_embedding_table_size."),
    "attention_qk_half_accumulation": Lifetime(went="0.11"),
    "use_context_fmha_for_generation": Lifetime(went="0.11"),
    "strongly_typed": Lifetime(went="0.11", instead="Remove it: every network is strongly typed now."),
    "max_output_len": Lifetime(went="0.12", instead="Use --max_seq_len, which counts the prompt and the output."),
    "use_custom_all_reduce": Lifetime(went="0.12", instead=_AT_RUN_TIME),
    "multi_block_mode": Lifetime(went="0.12", instead=_AT_RUN_TIME),
    "context_fmha_fp32_acc": Lifetime(went="0.12", instead=_AT_RUN_TIME),
    "builder_opt": Lifetime(went="0.14"),
    "builder_force_num_profiles": Lifetime(went="0.15", instead="Set the variable BUILDER_FORCE_NUM_PROFILES."),
    "enable_xqa": Lifetime(went="0.16", instead=_AT_RUN_TIME),
    "use_embedding_sharing": Lifetime(went="0.16", instead="Remove it: lm_head shares the embedding where it can."),
}


def removal_notice(name: str, prefix: str = "") -> str | None:
    """When a flag or a setting went, and what took its place. None for one that never went."""
    life = GONE.get(name) or LIFETIMES.get(name)
    return f"{prefix}{name} was removed in TensorRT-LLM {life.went}. {life.instead}" if life and life.went else None
