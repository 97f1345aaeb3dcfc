"""The Hugging Face model classes that can be converted, each with its converter and its config's defaults.

The defaults are those of transformers 4.45, which TensorRT-LLM 0.17 converts with, and for later classes those of
4.57. A class that lives in its model's repository has no default sizes here: its config has to state them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtllm_lens.backends.tensorrt.huggingface import families
from trtllm_lens.backends.tensorrt.huggingface.fields import HuggingFaceFields

_SIZE_NAMES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "max_position_embeddings",
)
SIZES = frozenset({*_SIZE_NAMES, "n_embd", "n_layer", "n_head", "n_positions", "num_local_experts", "num_experts"})
SIZES -= {"max_position_embeddings", "num_key_value_heads"}  # Published configs often leave these two out.


@dataclass(frozen=True)
class ModelClass:
    """`aliases` maps another name that a field may have to the name that the converter reads."""

    architecture: str
    model_type: str
    convert: Callable[[HuggingFaceFields], families.Converted]
    defaults: Mapping[str, Any]
    aliases: Mapping[str, str] = field(default_factory=dict)
    converted_architecture: str | None = None
    later_defaults: Mapping[str, Any] = field(default_factory=dict)  # Those that changed after transformers 4.45.


def _sized(*sizes: int | None, **others: Any) -> dict[str, Any]:
    """Defaults, with the sizes in the order of `_SIZE_NAMES`."""
    return {name: size for name, size in zip(_SIZE_NAMES, sizes, strict=True) if size} | others


_SILU = {"hidden_act": "silu", "rms_norm_eps": 1e-6}
_TIED = {"tie_word_embeddings": True}
_LLAMA = _sized(32000, 4096, 11008, 32, 32, None, 2048, **_SILU)
_MISTRAL = _sized(32000, 4096, 14336, 32, 32, 8, 131072, **_SILU)
_MIXTRAL = {**_MISTRAL, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2}
_QWEN2 = _sized(151936, 4096, 22016, 32, 32, 32, 32768, **_SILU)
_QWEN2_MOE = _sized(151936, 2048, 5632, 24, 16, 16, 32768, **_SILU, num_experts=60, num_experts_per_tok=4)
_QWEN2_MOE |= {"moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632}
_QWEN3 = {**_QWEN2, "head_dim": 128}
_QWEN3_MOE = _sized(151936, 2048, 6144, 24, 32, 4, 32768, **_SILU, num_experts=128, num_experts_per_tok=8)
_QWEN3_MOE |= {"moe_intermediate_size": 768}
_GRANITE_MOE = {**_LLAMA, "num_local_experts": 8, "num_experts_per_tok": 2}
_GEMMA = _sized(256000, 3072, 24576, 28, 16, 16, 8192, **_TIED, head_dim=256, rms_norm_eps=1e-6)
_GEMMA2 = {**_GEMMA, "query_pre_attn_scalar": 224, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_GEMMA2_2B = _sized(None, 2304, 9216, 26, 8, 4, None, query_pre_attn_scalar=256)
_GEMMA3 = _sized(262208, 2304, 9216, 26, 8, 4, 131072, **_TIED, head_dim=256, rms_norm_eps=1e-6, rope_theta=1e6)
_GEMMA3 |= {"query_pre_attn_scalar": 256, "rope_local_base_freq": 10000.0, "sliding_window": 4096}
_PHI3 = _sized(32064, 3072, 8192, 32, 32, None, 4096, hidden_act="silu", rms_norm_eps=1e-5)
_PHI3 |= {"original_max_position_embeddings": 4096}
_GPT2: dict[str, Any] = {"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, **_TIED}
_GPT2 |= {"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}
_STARCODER = {**_GPT2, "activation_function": "gelu_pytorch_tanh"}
_STARCODER2 = _sized(49152, 3072, 12288, 30, 24, 2, 4096, **_TIED, hidden_act="gelu_pytorch_tanh")
_STARCODER2 |= {"norm_epsilon": 1e-5, "use_bias": True}
_FALCON = _sized(65024, 4544, None, 32, 71, None, 2048, **_TIED, layer_norm_epsilon=1e-5)
_FALCON |= {"multi_query": True, "parallel_attn": True}
_FIRST_FALCON = {**_TIED, "max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5}

_GPT2_ALIASES = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}
_FALCON_ALIASES = {
    "n_embed": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_head_kv": "num_kv_heads",
}
_QWEN_ALIASES = {"layer_norm_epsilon": "rms_norm_eps", "rotary_emb_base": "rope_theta"}
_QWEN3_MOE_ALIASES = {"num_local_experts": "num_experts"}  # As transformers 5 saves it.
_EXAONE_ALIASES = {
    "num_layers": "num_hidden_layers",
    "activation_function": "hidden_act",
    "layer_norm_epsilon": "rms_norm_eps",
}

MODEL_CLASSES = (
    ModelClass("LlamaForCausalLM", "llama", families.llama, _LLAMA),
    ModelClass("MistralForCausalLM", "mistral", families.llama, _MISTRAL),
    ModelClass("MixtralForCausalLM", "mixtral", families.mixtral, _MIXTRAL),
    ModelClass("ArcticForCausalLM", "arctic", families.mixtral, {}),
    ModelClass("ExaoneForCausalLM", "exaone", families.llama, {"rms_norm_eps": 1e-5}, _EXAONE_ALIASES),
    ModelClass("InternLMForCausalLM", "internlm", families.llama, {"bias": True}),
    ModelClass("InternLM2ForCausalLM", "internlm2", families.llama, {"bias": True}),
    ModelClass("SkyworkForCausalLM", "skywork", families.llama, {}),
    ModelClass("GraniteForCausalLM", "granite", families.llama, _LLAMA),
    ModelClass("GraniteMoeForCausalLM", "granitemoe", families.granite_moe, _GRANITE_MOE),
    ModelClass("QWenLMHeadModel", "qwen", families.qwen, {"hidden_act": "silu"}, _QWEN_ALIASES),
    ModelClass("Qwen2ForCausalLM", "qwen2", families.qwen2, _QWEN2),
    ModelClass("Qwen2MoeForCausalLM", "qwen2_moe", families.qwen2_moe, _QWEN2_MOE),
    ModelClass("Qwen3ForCausalLM", "qwen3", families.qwen3, _QWEN3),
    ModelClass("Qwen3MoeForCausalLM", "qwen3_moe", families.qwen3_moe, _QWEN3_MOE, _QWEN3_MOE_ALIASES),
    ModelClass("GemmaForCausalLM", "gemma", families.gemma, {**_GEMMA, "hidden_act": "gelu_pytorch_tanh"}),
    ModelClass("Gemma2ForCausalLM", "gemma2", families.gemma2, _GEMMA2, later_defaults=_GEMMA2_2B),
    ModelClass("Gemma3ForCausalLM", "gemma3_text", families.gemma3, _GEMMA3),
    ModelClass("Phi3ForCausalLM", "phi3", families.phi3, _PHI3),
    ModelClass("GPT2LMHeadModel", "gpt2", families.gpt2, _GPT2, _GPT2_ALIASES),
    ModelClass("GPTBigCodeForCausalLM", "gpt_bigcode", families.starcoder, _STARCODER, _GPT2_ALIASES),
    ModelClass("Starcoder2ForCausalLM", "starcoder2", families.starcoder2, _STARCODER2),
    ModelClass("FalconForCausalLM", "falcon", families.falcon, _FALCON, _FALCON_ALIASES),
    ModelClass(
        "RWForCausalLM", "refinedwebmodel", families.falcon, _FIRST_FALCON, _FALCON_ALIASES, "FalconForCausalLM"
    ),
)
