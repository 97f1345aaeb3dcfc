"""Small Hugging Face checkpoints, with true headers and no data."""

import json

from sparse_checkpoints import write_shard

DENSE = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 2}
DENSE |= {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
DENSE |= {"vocab_size": 1024, "max_position_embeddings": 2048}
EXPERT = DENSE | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "num_local_experts": 4}
FP8 = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}
ATTENTION = {"q_proj": (256, 256), "k_proj": (128, 256), "v_proj": (128, 256), "o_proj": (256, 256)}
MLP = {"gate_proj": (512, 256), "up_proj": (512, 256), "down_proj": (256, 512)}
UP = "model.layers.1.mlp.up_proj"


def tensors_of(config, dtype="bfloat16"):
    """As published, which for Mixtral is not as transformers names them."""
    matrices = {f"self_attn.{name}": shape for name, shape in ATTENTION.items()}
    plain = {"input_layernorm": (256,), "post_attention_layernorm": (256,)}
    if experts := config.get("num_local_experts"):
        plain["block_sparse_moe.gate"] = (experts, 256)
        for name, shape in zip(("w1", "w3", "w2"), MLP.values(), strict=True):
            matrices |= {f"block_sparse_moe.experts.{number}.{name}": shape for number in range(experts)}
    else:
        matrices |= {f"mlp.{name}": shape for name, shape in MLP.items()}
    outside = {"model.embed_tokens": (1024, 256), "lm_head": (1024, 256), "model.norm": (256,)}
    tensors = {f"{name}.weight": ("bfloat16", shape) for name, shape in outside.items()}
    for block in ("model.layers.0", "model.layers.1"):
        tensors |= {f"{block}.{name}.weight": ("bfloat16", shape) for name, shape in plain.items()}
        tensors |= {f"{block}.{name}.weight": (dtype, shape) for name, shape in matrices.items()}
        for scale in ("weight_scale", "input_scale") if dtype == "fp8" else ():
            tensors |= {f"{block}.{name}.{scale}": ("float32", ()) for name in matrices}
    return tensors


def nvfp4(rows, columns):
    scalars = dict.fromkeys(("weight_scale_2", "input_scale"), ("float32", ()))
    return {"weight": ("uint8", (rows, columns // 2)), "weight_scale": ("fp8", (rows, columns // 16)), **scalars}


def stored_as(tensors, config=DENSE):
    """The changes by which each matrix of the blocks is stored as the `tensors` of its rows and columns."""
    changes = {}
    for name, (dtype, shape) in tensors_of(config, "int8").items():
        if dtype == "int8":
            changes[name] = None
            changes |= {name.removesuffix("weight") + leaf: tensor for leaf, tensor in tensors(*shape).items()}
    return changes


def exported(algo, **fields):
    """ModelOpt's hf_quant_config.json."""
    return {"quantization": {"quant_algo": algo, "exclude_modules": ["lm_head", "*.gate"], **fields}}


def saved(folder, config=DENSE, changes=None, dtype="bfloat16", modelopt=None):
    """A change of None removes the tensor."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if modelopt:
        (folder / "hf_quant_config.json").write_text(json.dumps(modelopt))
    tensors = tensors_of(config, dtype) | (changes or {})
    write_shard(folder / "model.safetensors", {name: tensor for name, tensor in tensors.items() if tensor})
    return folder
