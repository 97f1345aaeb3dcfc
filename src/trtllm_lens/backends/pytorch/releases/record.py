"""What is known of one release of `trtllm-serve`. Each field's default is its value in 1.0."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trtllm_lens.backends.pytorch.releases.option_types import FIRST_OPTIONS, Table, each
from trtllm_lens.spec.quantization import BLOCK_FP8, MODELOPT_KEY, NVFP4

# `register_auto_model` in _torch/models, less the drafts, the encoders and what history.py adds.
_REGISTERED = """
    DeciLMForCausalLM DeepseekV3ForCausalLM Exaone4ForCausalLM Gemma3ForCausalLM Gemma3ForConditionalGeneration
    HCXVisionForCausalLM Llama4ForConditionalGeneration LlamaForCausalLM LlavaNextForConditionalGeneration
    MistralForCausalLM MixtralForCausalLM MllamaForConditionalGeneration NemotronForCausalLM NemotronHForCausalLM
    Phi3ForCausalLM Phi4MMForCausalLM Qwen2ForCausalLM Qwen2MoeForCausalLM Qwen2VLForConditionalGeneration
    Qwen2_5_VLForConditionalGeneration Qwen3ForCausalLM Qwen3MoeForCausalLM Mistral3ForConditionalGeneration
"""
_BALANCED = """
    DeepseekV3ForCausalLM DeepseekV32ForCausalLM GptOssForCausalLM Llama4ForConditionalGeneration MixtralForCausalLM
    Qwen2MoeForCausalLM Qwen3MoeForCausalLM
"""
_FLAGS = {
    **each(int, "port num_postprocess_workers"),
    **each(str, "host tokenizer reasoning_parser metadata_server_config_file server_role"),
    "fail_fast_on_attention_window_too_large": bool,
}

Sms = tuple[int, ...]  # The SM numbers that a kernel exists for.
ALL_SMS = (80, 86, 89, 90, 100, 103, 120, 121)  # All that attention takes (fmhaRunner.cpp).
FROM_ADA = ALL_SMS[2:]
BLACKWELL = (100, 103, 120, 121)
DATA_CENTRE_BLACKWELL = (100, 103)
HOPPER = (90,)

_LINEAR_KERNELS = {
    "W4A16": ALL_SMS,
    "W4A16_AWQ": ALL_SMS,
    "FP8": FROM_ADA,
    "FP8_PER_CHANNEL_PER_TOKEN": FROM_ADA,
    "W4A8_AWQ": FROM_ADA,
    BLOCK_FP8: (89, 90, 100, 103, 120),  # thop/fp8BlockScalingGemm.cpp
    NVFP4: BLACKWELL,  # fp4_gemm_template.h
    "W4A8_NVFP4_FP8": BLACKWELL,
    "W4A8_MXFP4_FP8": BLACKWELL,  # Both call that FP4 GEMM too (_torch/modules/linear.py).
    "W4A8_MXFP4_MXFP8": BLACKWELL,
}
# From each back end's `can_implement`. CUTLASS's leaves out SM 120, for which moe_gemm_template_dispatch.h has FP4.
_CUTLASS = {
    "": ALL_SMS,
    "W8A16": ALL_SMS,
    "FP8": FROM_ADA,
    BLOCK_FP8: HOPPER,
    "W4A8_AWQ": (89, 90),
    "W4A16_MXFP4": HOPPER,
    **dict.fromkeys((NVFP4, "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"), BLACKWELL),
}
_FP4 = (NVFP4, "W4A8_NVFP4_FP8", "W4A16_MXFP4", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8")
_EXPERT_KERNELS: dict[str, Mapping[str, Sms]] = {
    "CUTLASS": _CUTLASS,
    "TRTLLM": dict.fromkeys((BLOCK_FP8, *_FP4), DATA_CENTRE_BLACKWELL),
    "DEEPGEMM": {BLOCK_FP8: DATA_CENTRE_BLACKWELL},
    "TRITON": dict.fromkeys(("", "FP8", "W4A16_MXFP4", "W4A8_MXFP4_FP8"), HOPPER),
    "CUTEDSL": {NVFP4: DATA_CENTRE_BLACKWELL, BLOCK_FP8: (90, 100, 103)},
    "WIDEEP": {**{algo: _CUTLASS[algo] for algo in ("", "FP8", NVFP4, "W4A8_AWQ")}, BLOCK_FP8: (90, 100, 103)},
}

# Their files make the `Embedding` with no `tensor_parallel_mode`, so every rank holds all of it.
_WHOLE_EMBEDDING = """
    DeciLMForCausalLM DeepseekV32ForCausalLM DeepseekV3ForCausalLM Glm4MoeForCausalLM MiniMaxM2ForCausalLM
    MixtralForCausalLM MllamaForConditionalGeneration NemotronForCausalLM
"""
WHOLE_EMBEDDING = frozenset(_WHOLE_EMBEDDING.split())

# `MLA` in _torch/modules/attention.py keeps both halves of kv_b_proj once more, under these names.
LATENT_COPIES = ("k_b_proj_trans", "v_b_proj")

# By expert back end, the multiples to which an MXFP4 expert's input, width and output are padded
# (quantization.py and fused_moe_triton.py, in _torch/modules/fused_moe).
MXFP4_PADDING = {"CUTLASS": (128, 128, 128), "TRTLLM": (512, 128, 128), "TRITON": (128, 128, 256)}

_EVERY_MODULES_ALGOS = (
    *("FP8", "FP8_BLOCK_SCALES", "NVFP4", "W8A16", "W4A8_AWQ"),
    *("W4A8_NVFP4_FP8", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"),
)
# By form of attention, the GPUs that have no kernel for it (fmha_v2/setup.py, and reports 6892, 14942 and 18039).
_SMS_WITHOUT = {
    "Latent attention": (),
    "Sparse latent attention": (80, 86, 89, 120, 121),
    "Attention with sinks": (80, 86, 89, 120, 121),
    "A head size over 256": (80, 86, 89, 120, 121),
}
UNDATED = "999.0"  # The `since` of a difference that no release is known to have, and that the newest may have.


@dataclass(frozen=True, kw_only=True, repr=False)
class ServeRelease:
    """A rule reads a field of `Serving.release`, and compares no version numbers. history.py dates each field's change.

    `check_deployment` does the rest: it says from which release an error is gone, and makes it a warning where the
    release is in doubt.
    """

    version: str
    is_assumed: bool = False  # The user has named no release, and has none.

    # Its command line and its YAML file. A flag that flags.py describes, and no release lists, is in all of them.
    flags: Mapping[str, type | None] = field(default_factory=_FLAGS.copy)
    options: Table = field(default_factory=FIRST_OPTIONS.copy)
    typed_flags_win: bool = False  # Over the YAML file.
    takes_empty_file: bool = False
    takes_any_graph_sizes: bool = False  # Before, those beside a max_batch_size must be the ones that it would make.
    never_null: tuple[str, ...] = (  # The groups that the command makes an object of itself.
        *("kv_cache_config", "moe_config", "speculative_config", "lora_config", "nvfp4_gemm_config"),
        *("attention_dp_config", "sparse_attention_config"),
    )

    # Its models and kernels.
    architectures: frozenset[str] = frozenset(_REGISTERED.split())
    attention_sms: Sms = tuple(sm for sm in ALL_SMS if sm != 103)
    linear_kernels: Mapping[str, Sms] = field(default_factory=_LINEAR_KERNELS.copy)  # By algorithm.
    expert_kernels: Mapping[str, Mapping[str, Sms]] = field(default_factory=_EXPERT_KERNELS.copy)  # And by back end.
    # What AUTO stands for in place of CUTLASS, by architecture or else by algorithm, and by SM.
    auto_expert_backends: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    falls_back_to_cutlass: bool = False  # From any expert back end that has no kernel.
    limits_expert_backends: bool = False  # Some take only certain models and layouts (rules/expert_backends.py).
    # `moe_model_arch_list` in moe_load_balancer.py. With none listed, any model with experts may have a load balancer.
    balanced_architectures: tuple[str, ...] = tuple(_BALANCED.split())
    widens_nvfp4: Mapping[str, Sms] = field(default_factory=dict)  # By architecture, where it does so unasked.

    # Its caches.
    overrides_cache_type: bool = False  # kv_cache_config.dtype may differ from the checkpoint's.
    nvfp4_cache_sms: Sms = DATA_CENTRE_BLACKWELL  # attentionOp.cpp finds no kernel elsewhere.
    nvfp4_cache_needs_fp8_output: bool = True  # Of attention (attentionOp.cpp).
    nvfp4_latent_caches: frozenset[str] = frozenset()  # The architectures whose latent cache may be NVFP4.
    turns_block_reuse_off: bool = False  # For a model with a recurrent state, unless it is asked for.
    reuses_recurrent_state: bool = False  # It takes block reuse for such a model, and uses it with snapshots.
    reads_state_dtype: bool = False  # The config's mamba_ssm_cache_dtype counts where the option is auto.
    # Each block's cache keeps only that block's window: for these architectures, and under the V2 manager for any.
    windowed_architectures: frozenset[str] = frozenset()
    v2_follows_windows: bool = False
    v2_architectures: frozenset[str] = frozenset()  # Those whose default is the V2 manager.

    # Its speculation.
    all_to_all_needs_more_ranks: bool = True  # Than a token has experts.
    mtp_reads_max_draft_len: bool = False  # Before, num_nextn_predict_layers is the number of draft tokens.
    # `MTPForCausalLM` in modeling_speculative.py. With none listed, any model that has such a block may use it.
    mtp_model_types: tuple[str, ...] = ("deepseek_v3", "deepseek_v32", "glm4_moe", "exaone_moe", "nemotron_h")
    drafts_apart: tuple[str, ...] = ("NGram", "AUTO", "SaveState", "DraftTarget")  # `has_spec_drafter`
    # The kinds that draft within the model, and there follow max_concurrency and draft_len_schedule.
    schedules_drafts_within: frozenset[str] = frozenset()
    caches_each_draft_run: bool = True  # `get_num_spec_layers` reserves a block's cache for each run of the draft.

    # `Quantization.format` (llmapi/llm_utils.py), and the algorithms of `get_quant_method` for each kind of module.
    checkpoint_formats: frozenset[str] = frozenset({MODELOPT_KEY, "fp8 in blocks of 128×128"})
    linear_algos: frozenset[str] = frozenset({*_EVERY_MODULES_ALGOS, "FP8_PER_CHANNEL_PER_TOKEN", "W4A16", "W4A16_AWQ"})
    expert_algos: frozenset[str] = frozenset({*_EVERY_MODULES_ALGOS, "W4A16_MXFP4"})
    lists_every_algo: bool = True
    reads_any_group: bool = False  # Of compressed-tensors, by whatever name.
    only_in_trtllm_attention: tuple[str, ...] = ("attention sinks", "latent attention")
    sms_without_attention: Mapping[str, Sms] = field(default_factory=_SMS_WITHOUT.copy)
    # The head sizes of the fused kernels from FP8 to bfloat16 (fmha_v2/setup.py).
    ada_fp8_head_sizes: frozenset[int] = frozenset({192})
    sm120_fp8_head_sizes: frozenset[int] = frozenset({192})
    buffers_whole_blocks: bool = False  # The C++ transceiver's buffer must hold whole KV blocks.
    sends_cache_under_overlap: bool = False  # A prefill worker may have the overlap scheduler and block reuse both on.
    sends_recurrent_state: bool = False  # With the KV cache, to a decode worker (kv_cache_transceiver.py).
    refuses_sink_tokens: bool = False
    limits_kv_connector: bool = True

    def after(self, differences: Differences) -> ServeRelease:
        fields = {name: _merged(getattr(self, name), value) for name, value in differences.fields.items()}
        return dataclasses.replace(self, **fields)

    def __str__(self) -> str:
        return f"TensorRT-LLM {self.version}"

    def __repr__(self) -> str:
        return f"<{self}>"

    def __hash__(self) -> int:
        return hash(self.version)


class Differences:
    """New values of a release's fields. A set gains the new members, and a table the new entries.

    They are known to hold from the release `since`. Where they may have come as early as `maybe_since`, the releases
    from that one on are in doubt.
    """

    def __init__(self, since: str, maybe_since: str = "", **fields: Any) -> None:
        self.since, self.maybe_since, self.fields = since, maybe_since or since, fields


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, frozenset):
        return old.union(new)
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{name: _merged(old.get(name), value) for name, value in new.items()}}
    return new
