"""The releases from 0.17.0 to the last with this back end. docs/validation.md says which of them were run."""

from trtllm_lens.releases import kernels
from trtllm_lens.releases.allocations import LAST_ALLOCATIONS
from trtllm_lens.releases.release import ConverterGap
from trtllm_lens.releases.v0_17_dev import V0_17_DEV

V0_17 = V0_17_DEV.changed(
    "0.17.0",
    tensorrt="10.8.0",
    held_as=None,
    families={**V0_17_DEV.families, "GraniteForCausalLM": "llama", "GraniteMoeForCausalLM": "llama"},
    # Each is dated by the model or the format that it came with. The defaults are those of a later transformers.
    converter_reads=("llama.multipliers", "modelopt", "later defaults"),
    quant_algos=(*V0_17_DEV.quant_algos, "NVFP4"),
    kv_cache_quant_algos=("FP8", "INT8", "NVFP4"),
    kernels=kernels.KERNELS_0_17,
)
V0_18 = V0_17.changed(
    "0.18.0a0",
    tensorrt="10.9.0",
    is_tested=False,
    has_known_converters=False,
)
# 0.18 is 0.17.0 with newer dependencies. The snapshots that bear its number are from the branch that became 0.19.
_FMHA_ON = {"tokens_per_block": 32, "use_paged_context_fmha": True, "use_fp8_context_fmha": True}
V0_18_DEV = V0_18.changed("0.18.0.dev", plugin_defaults=_FMHA_ON, settles_context_fmha=True)
V0_19 = V0_18.changed(
    "0.19.0.dev",
    has_last_network=True,
    families={**V0_18.families, "Gemma3ForCausalLM": "gemma3"},
    converter_reads=(*V0_18.converter_reads, "gemma.rope_theta", "phi3.partial_rotary_factor"),
    quant_algos=(*V0_18.quant_algos, "FP8_BLOCK_SCALES"),
    unquantized_algos=("FP8_BLOCK_SCALES",),
    position_embedding_types=(*V0_18.position_embedding_types, "deferred"),
    plugin_defaults=_FMHA_ON,
    settles_context_fmha=True,
    ignored_flags={},
    all_reduce_fusions=(*V0_18.all_reduce_fusions, "RESIDUAL_RMS_NORM_QUANT_FP8", "RESIDUAL_RMS_NORM_QUANT_NVFP4"),
)
V0_20 = V0_19.changed(
    "0.20.0.dev",
    kernels=kernels.KERNELS_0_20,
    tensorrt="10.10.0",
    drops_leftover_blocks=False,
    reduce_fusion_needs_one_stage=False,
    all_reduce_strategies=("NCCL", "MIN_LATENCY", "UB", "AUTO", "ONESHOT", "TWOSHOT"),
)
V0_21 = V0_20.changed("0.21.0.dev", tensorrt="10.11.0")
V1_0 = V0_21.changed(
    "1.0.0.dev",
    kernels=kernels.KERNELS_1_0,
    families={**V0_21.families, "Qwen3ForCausalLM": "qwen", "Qwen3MoeForCausalLM": "qwen"},
    converter_reads=(*V0_21.converter_reads, "qwen.head_dim", "qwen.mlp_only_layers"),
    has_streaming_llm=False,  # Pull request 6379, of 5 August 2025, two days before 1.0.0rc6.
)
_MIXED_FP4 = ("W4A8_NVFP4_FP8", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8", "W4A16_MXFP4")
V1_1 = V1_0.changed(
    "1.1.0.dev",
    kernels=kernels.KERNELS_1_1,
    converter_gaps={**V1_0.converter_gaps, "phi3": (ConverterGap.KV_COPIES, ConverterGap.PIPELINE)},
    tensorrt="10.13.3",
    quant_algos=(*V1_0.quant_algos, *_MIXED_FP4),
    unquantized_algos=(*V1_0.unquantized_algos, *_MIXED_FP4),
    dynamic_rope_needs_alpha=True,  # It came with Hunyuan.
)
V1_2 = V1_1.changed(
    "1.2.0.dev", kernels=kernels.KERNELS_1_2, tensorrt="10.14.1", file_sets_plugins=False, allocations=LAST_ALLOCATIONS
)
V1_3_RC = V1_2.changed(
    "1.3.0.dev",
    kernels=kernels.KERNELS_1_3_RC,
    held_as="1.3.0rc3",
    is_tested=True,
    quant_algos=(*V1_2.quant_algos, "NVFP4_AWQ"),
    all_reduce_strategies=(*V1_2.all_reduce_strategies, "LOWPRECISION", "MNNVL", "NCCL_SYMMETRIC", "SYMM_MEM"),
)

LATER = (V0_17, V0_18, V0_19, V0_20, V0_21, V1_0, V1_1, V1_2, V1_3_RC)
