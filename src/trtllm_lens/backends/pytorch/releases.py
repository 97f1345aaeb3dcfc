"""The models that the PyTorch back end of 1.3.0rc3 serves, and where it holds their weights in a way of its own."""

SURVEYED = "1.3.0rc3"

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
SERVED = frozenset(_REGISTERED.split())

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
