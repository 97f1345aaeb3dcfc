"""Tiny Hugging Face configs, one of each kind of architecture, and their networks from the transformers front end."""

import pytest

from trtllm_lens.backends.pytorch.frontends import what_is_missing
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.graph.validate import validate
from trtllm_lens.spec.gpus import find_gpu

needs_transformers = pytest.mark.skipif(bool(what_is_missing()), reason="needs the pytorch extra")

SIZES = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 512,
    "max_position_embeddings": 4096,
    "dtype": "bfloat16",
    "pad_token_id": 0,
    "tie_word_embeddings": False,
}
DENSE = SIZES | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
EXPERTS = SIZES | {
    "model_type": "qwen2_moe",
    "architectures": ["Qwen2MoeForCausalLM"],
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
LATENT = {name: value for name, value in SIZES.items() if name != "head_dim"} | {
    "model_type": "deepseek_v3",
    "architectures": ["DeepseekV3ForCausalLM"],
    "num_key_value_heads": 8,
    "q_lora_rank": 128,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "moe_intermediate_size": 512,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
}
SPARSE = LATENT | {
    "model_type": "deepseek_v32",
    "architectures": ["DeepseekV32ForCausalLM"],
    "index_n_heads": 4,
    "index_topk": 2048,
}
DELTA_RULE = EXPERTS | {
    "model_type": "qwen3_next",
    "architectures": ["Qwen3NextForCausalLM"],
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
}
STATE_SPACE = SIZES | {
    "model_type": "bamba",
    "attn_layer_indices": [1],
    "mamba_n_heads": 8,
    "mamba_d_head": 64,
    "mamba_n_groups": 4,
    "mamba_d_state": 16,
}
FUSED = SIZES | {"model_type": "phi3"}
NORM_ACROSS_HEADS = SIZES | {"model_type": "olmo2"}
DENSE_EXPERTS = SIZES | {"model_type": "llama4_text", "num_local_experts": 4, "intermediate_size_mlp": 1024}
WINDOWS = SIZES | {"model_type": "gpt_oss", "num_local_experts": 8, "num_experts_per_tok": 2, "sliding_window": 128}
MULTIMODAL = {
    "model_type": "gemma3",
    "architectures": ["Gemma3ForConditionalGeneration"],
    "text_config": SIZES | {"model_type": "gemma3_text"},
    "vision_config": {"num_hidden_layers": 1},
}
KINDS = {
    "dense": DENSE,
    "experts": EXPERTS,
    "latent": LATENT,
    "sparse": SPARSE,
    "delta-rule": DELTA_RULE,
    "state-space": STATE_SPACE,
    "fused": FUSED,
    "norm-across-heads": NORM_ACROSS_HEADS,
    "dense-experts": DENSE_EXPERTS,
    "windows": WINDOWS,
    "multimodal": MULTIMODAL,
}


def defined(model, rank=0, gpu="H100", **flags):
    request = serve_request(model, {"frontend": "transformers", **flags}, find_gpu(gpu))
    [built] = request.prepare().build([rank])
    validate(built.network, "The network")
    return built.network


def parameters(network):
    """The type and the shape of each, by its path."""
    held = {layer.parameter: network.tensors[layer.outputs[0]] for layer in network.layers if layer.parameter}
    return {path: (tensor.dtype, tensor.shape) for path, tensor in held.items()}


def of_type(network, ending):
    return [layer for layer in network.layers if layer.type.endswith(ending)]
