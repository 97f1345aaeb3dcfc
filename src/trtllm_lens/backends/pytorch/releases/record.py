"""What is known of one release of `trtllm-serve`. Each field's default is its value in 1.0."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# `register_auto_model` in _torch/models, less the drafts and the encoders.
_REGISTERED = """
    DeciLMForCausalLM DeepseekV32ForCausalLM DeepseekV3ForCausalLM Exaone4ForCausalLM ExaoneMoEForCausalLM
    Gemma3ForCausalLM Gemma3ForConditionalGeneration Glm4MoeForCausalLM GptOssForCausalLM HCXVisionForCausalLM
    HunYuanDenseV1ForCausalLM HunYuanMoEV1ForCausalLM Llama4ForConditionalGeneration LlamaForCausalLM
    LlavaNextForConditionalGeneration MiniMaxM2ForCausalLM Mistral3ForConditionalGeneration MistralForCausalLM
    MistralLarge3ForCausalLM MixtralForCausalLM MllamaForConditionalGeneration NemotronForCausalLM NemotronHForCausalLM
    NemotronH_Nano_VL_V2 Phi3ForCausalLM Phi4MMForCausalLM PixtralForConditionalGeneration Qwen2ForCausalLM
    Qwen2MoeForCausalLM Qwen2VLForConditionalGeneration Qwen2_5_VLForConditionalGeneration Qwen3ForCausalLM
    Qwen3MoeForCausalLM Qwen3NextForCausalLM Qwen3VLForConditionalGeneration Qwen3VLMoeForConditionalGeneration
    SeedOssForCausalLM Starcoder2ForCausalLM
"""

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

    architectures: frozenset[str] = frozenset(_REGISTERED.split())
    typed_flags_win: bool = False  # Over the YAML file.
    turns_block_reuse_off: bool = False  # For a model with a recurrent state.
    mtp_reads_max_draft_len: bool = False  # Before, num_nextn_predict_layers is the number of draft tokens.
    # `MTPForCausalLM` in modeling_speculative.py. With none listed, any model that has such a block may use it.
    mtp_model_types: tuple[str, ...] = ("deepseek_v3", "deepseek_v32", "glm4_moe", "exaone_moe", "nemotron_h")
    caches_each_draft_run: bool = True  # `get_num_spec_layers` reserves a block's cache for each run of the draft.

    # `Quantization.format` (llmapi/llm_utils.py), and the algorithms of `get_quant_method` for each kind of module.
    checkpoint_formats: frozenset[str] = frozenset({"hf_quant_config", "fp8 in blocks of 128×128"})
    linear_algos: frozenset[str] = frozenset({*_EVERY_MODULES_ALGOS, "FP8_PER_CHANNEL_PER_TOKEN", "W4A16", "W4A16_AWQ"})
    expert_algos: frozenset[str] = frozenset({*_EVERY_MODULES_ALGOS, "W4A16_MXFP4"})
    lists_every_algo: bool = True
    only_in_trtllm_attention: tuple[str, ...] = ("attention sinks", "latent attention")
    sms_without_attention: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=_SMS_WITHOUT.copy)
    # The head sizes of the fused kernels from FP8 to bfloat16 (fmha_v2/setup.py).
    ada_fp8_head_sizes: frozenset[int] = frozenset({192})
    sm120_fp8_head_sizes: frozenset[int] = frozenset({192})
    buffers_whole_blocks: bool = False  # The C++ transceiver's buffer must hold whole KV blocks.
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
