import pytest
from definitions import DENSE, EXPERTS, LATENT, MULTIMODAL, WINDOWS, defined, needs_transformers, parameters

from trtllm_lens import InputError

pytestmark = needs_transformers

DOWN = "model.layers.1.mlp.down_proj"


def modelopt(model, **quantization):
    return model | {"hf_quant_config": {"quantization": quantization}}


def types(network):
    return {path.removesuffix(".weight"): dtype for path, (dtype, _) in parameters(network).items()}


@pytest.mark.parametrize(
    ("algo", "dtype", "scale"),
    [
        ("FP8", "fp8", ("float32", ())),
        ("FP8_BLOCK_SCALES", "fp8", ("float32", (2, 4))),
        ("NVFP4", "fp4", ("fp8", (256, 32))),
        ("W4A16_AWQ", "int4", ("bfloat16", (256, 4))),
    ],
)
def test_an_algorithm_gives_a_shard_its_type_and_its_scales(algo, dtype, scale):
    held = parameters(defined(DENSE, tp_size=2, quant_algo=algo))
    assert (held[f"{DOWN}.weight"], held[f"{DOWN}.weight_scale"]) == ((dtype, (256, 512)), scale)
    assert held["lm_head.weight"][0] == held["model.embed_tokens.weight"][0] == "bfloat16"


def test_exclusions_hold_whatever_the_checkpoint_puts_before_the_blocks():
    excluded = ["language_model.model.layers.1.self_attn*", "*.up_proj"]
    found = types(defined(modelopt(MULTIMODAL, quant_algo="FP8", exclude_modules=excluded)))
    names = ("0.self_attn.q_proj", "1.self_attn.q_proj", "1.mlp.up_proj", "1.mlp.down_proj")
    assert [found[f"model.language_model.layers.{name}"] for name in names] == ["fp8", "bfloat16", "bfloat16", "fp8"]


def test_a_mixed_checkpoint_gives_each_module_its_own_algorithm():
    layers = {"model.layers.1.mlp.experts.3.up_proj": {"quant_algo": "NVFP4"}, "lm_head": {"quant_algo": "FP8"}}
    found = types(defined(modelopt(EXPERTS, quant_algo="MIXED_PRECISION", quantized_layers=layers), gpu="B200"))
    names = ("model.layers.1.mlp.experts.down_proj", "model.layers.0.mlp.experts.down_proj", "lm_head")
    assert [found[name] for name in names] == ["fp4", "bfloat16", "fp8"]


def test_compressed_tensors_are_read_with_their_regular_expressions():
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 32}}
    stored = {"quant_method": "compressed-tensors", "config_groups": {"a": group}, "ignore": ["re:.*self_attn.*"]}
    held = parameters(defined(LATENT | {"quantization_config": stored}))
    assert held["model.layers.1.mlp.experts.down_proj_weight_scale"] == ("bfloat16", (8, 256, 16))
    assert held["model.layers.1.self_attn.o_proj.weight"][0] == "bfloat16"


def test_mxfp4_is_for_the_experts_alone_and_the_back_end_pads_them():
    model = WINDOWS | {"quantization_config": {"quant_method": "mxfp4"}}
    held = parameters(defined(model, gpu="B200", config={"moe_config": {"backend": "TRTLLM"}}))
    assert held["model.layers.0.mlp.experts.gate_up_proj"] == ("fp4", (8, 512, 2048))
    assert held["model.layers.0.self_attn.q_proj.weight"][0] == "bfloat16"


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"quant_method": "bitsandbytes"}, "quant_method 'bitsandbytes'"),
        ({"quant_method": "fp8", "ignored_layers": "lm_head"}, "quantization_config.ignored_layers"),
        ({"quant_method": "fp8", "ignore": ["re:("]}, "regular expression"),
        ({"quant_algo": "W3A3"}, "W3A3"),
    ],
)
def test_a_format_that_is_not_known_is_refused(stored, words):
    with pytest.raises(InputError, match=words):
        defined(DENSE | {"quantization_config": stored})
