"""How a release's Python spells a model as layers. The embedded front end asks these, and draws accordingly.

Two spellings were held against real source, so there are two records. A release takes the one that is nearer to it.
"""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct


class NetworkTraits(Struct, frozen=True, kw_only=True):
    """Each trait is named for what the release does. The headings name the upstream files that do it."""

    # mapping.py, models/generation_mixin.py and plugin/plugin.py.
    context_ranks_are_adjacent: bool  # Otherwise tensor-parallel ranks are.
    has_dynamic_cache_pools: bool  # The runtime chooses the number of KV pools, and tells each block its place.
    workspace_counters: int  # The entries of `all_reduce_workspace` that are no rank's pointers.

    # functional.py.
    all_reduce_takes_config: bool
    all_reduce_names_quantization: bool  # An all-reduce that quantizes is a fusion of its own.
    lacking_activations: tuple[str, ...]

    # layers/attention.py.
    attention_knows_all_kv_heads: bool  # The plugin is told of the model's KV heads, beside the rank's.
    attention_can_output_fp4: bool
    fp8_attention_algos: tuple[str, ...]  # Those whose `dense` can read the output of FP8 attention.
    loads_reciprocal_kv_scale: bool  # It is a weight, and not computed in the network.
    scores_in_float32: bool  # Without the plugin.
    scales_tables_for_yarn: bool

    # layers/linear.py, embedding.py and lora.py.
    transposes_managed_weights: bool  # With --fast_build, those in float16.
    expands_prompt_tasks: bool
    adapters_have_magnitudes: bool  # A third pointer, for DoRA.
    adapts_gate_and_up_as_one: bool  # The LoRA target mlp_gate_up.

    # layers/moe.py.
    routes_before_moe_plugin: bool
    moe_activations: Mapping[str, int]
    has_groupwise_experts: bool  # AWQ and GPTQ.

    # quantization/.
    empty_exclusions_mean_none: bool  # And not the default ones.
    groupwise_alpha_is_field: bool  # And not an input.
    has_rowwise_layer_norm: bool
    rowwise_always_spares_final_norm: bool
    rebuilds_experts_to_quantize: bool  # So a shared expert is quantized layer by layer, and remains an expert.

    # models/.
    fuses_excluded_mlps: bool  # Under any algorithm, and where a pattern that ends in * covers them.
    gemma_has_lora: bool
    gemma_swaps_fused_norms: bool  # Gemma 2's fused all-reduce is given each of its two weights as the other.
    qwen_tells_its_ranks: bool  # To the attention plugin: the tensor-parallel one and the context-parallel one.
    llama_has_multipliers: bool  # Granite's. They are layers even where they are 1.
    ties_only_equal_types: bool
    loads_fp8_head: bool  # Otherwise the loader drops the scales of `lm_head`.
    always_transposes_awq_scales: bool  # Otherwise only those that have more rows than columns.


FIRST_TRAITS = NetworkTraits(  # Those of 0.17.0.dev2024121700.
    context_ranks_are_adjacent=False,
    has_dynamic_cache_pools=False,
    workspace_counters=2,
    all_reduce_takes_config=True,
    all_reduce_names_quantization=False,
    lacking_activations=("relu2", "sigmoid", "quick_gelu"),
    attention_knows_all_kv_heads=False,
    attention_can_output_fp4=False,
    fp8_attention_algos=("FP8",),
    loads_reciprocal_kv_scale=False,
    scores_in_float32=False,
    scales_tables_for_yarn=False,
    transposes_managed_weights=True,
    expands_prompt_tasks=False,
    adapters_have_magnitudes=False,
    adapts_gate_and_up_as_one=False,
    routes_before_moe_plugin=False,
    moe_activations={"gelu": 0, "gelu_new": 0, "relu": 1, "silu": 2, "swiglu": 3, "geglu": 4, "identity": 5},
    has_groupwise_experts=False,
    empty_exclusions_mean_none=False,
    groupwise_alpha_is_field=False,
    has_rowwise_layer_norm=False,
    rowwise_always_spares_final_norm=False,
    rebuilds_experts_to_quantize=False,
    fuses_excluded_mlps=False,
    gemma_has_lora=False,
    gemma_swaps_fused_norms=True,
    qwen_tells_its_ranks=False,
    llama_has_multipliers=False,
    ties_only_equal_types=False,
    loads_fp8_head=False,
    always_transposes_awq_scales=False,
)

LAST_TRAITS = NetworkTraits(  # Those of 1.3.0rc3.
    context_ranks_are_adjacent=True,
    has_dynamic_cache_pools=True,
    workspace_counters=3,
    all_reduce_takes_config=False,
    all_reduce_names_quantization=True,
    lacking_activations=(),
    attention_knows_all_kv_heads=True,
    attention_can_output_fp4=True,
    fp8_attention_algos=("FP8", "W4A8_AWQ", "NVFP4"),
    loads_reciprocal_kv_scale=True,
    scores_in_float32=True,
    scales_tables_for_yarn=True,
    transposes_managed_weights=False,
    expands_prompt_tasks=True,
    adapters_have_magnitudes=True,
    adapts_gate_and_up_as_one=True,
    routes_before_moe_plugin=True,
    moe_activations={"identity": 1, "gelu": 2, "gelu_new": 2, "relu": 3, "silu": 4, "swiglu": 5, "geglu": 6}
    | {"swiglu_bias": 7, "relu2": 8},
    has_groupwise_experts=True,
    empty_exclusions_mean_none=True,
    groupwise_alpha_is_field=True,
    has_rowwise_layer_norm=True,
    rowwise_always_spares_final_norm=True,
    rebuilds_experts_to_quantize=True,
    fuses_excluded_mlps=True,
    gemma_has_lora=True,
    gemma_swaps_fused_norms=False,
    qwen_tells_its_ranks=True,
    llama_has_multipliers=True,
    ties_only_equal_types=True,
    loads_fp8_head=True,
    always_transposes_awq_scales=True,
)
