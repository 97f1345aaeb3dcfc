import json

import pytest
from hugging_face_models import cautions, converted, hf_config, write_hf_model

from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import InputError

ROWWISE = "FP8_PER_CHANNEL_PER_TOKEN"
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True, "desc_act": False}
AWQ = {"quant_method": "AWQ", "bits": 4, "group_size": 128, "zero_point": True, "version": "GEMM"}
FP8_TENSOR = {"type": "float", "num_bits": 8, "strategy": "tensor", "dynamic": False}


def compressed(weights, activations, **others):
    groups = {"group_0": {"weights": weights, "input_activations": activations}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head"], **others}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GPTQ, QuantConfig("W4A16_GPTQ", group_size=64, has_zero_point=True)),
        (AWQ, QuantConfig("W4A16_GPTQ", has_zero_point=True)),
        ({"quant_method": "fbgemm_fp8", "activation_scale_ub": 900}, QuantConfig(ROWWISE, clamp_val=[-900, 900])),
        (
            {"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["model.layers.0.self_attn.q_proj"]},
            QuantConfig(ROWWISE, clamp_val=[-1200, 1200], use_meta_recipe=True),
        ),
        ({"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]}, QuantConfig("FP8")),
        (compressed(FP8_TENSOR, FP8_TENSOR, kv_cache_scheme=FP8_TENSOR), QuantConfig("FP8", "FP8")),
        (
            compressed({**FP8_TENSOR, "strategy": "channel"}, {**FP8_TENSOR, "strategy": "token", "dynamic": True}),
            QuantConfig(ROWWISE, clamp_val=[-1200, 1200]),
        ),
    ],
)
def test_a_quantization_config_sets_the_quantization(stored, expected):
    assert converted(hf_config(quantization_config=stored)).quantization == expected
    assert cautions(hf_config(quantization_config=stored)) == []


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({**GPTQ, "sym": False}, "sym"),
        ({**GPTQ, "bits": 8}, "int8_gptq"),
        ({**AWQ, "modules_to_not_convert": ["model.layers.0.mlp.gate_proj"]}, "gate_proj"),
    ],
)
def test_what_the_converter_gets_wrong_is_warned_of(stored, words):
    (caution,) = cautions(hf_config(quantization_config=stored))
    assert words in caution


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({**GPTQ, "desc_act": True}, "desc_act"),
        ({**GPTQ, "bits": 3}, "bits 3"),
        ({**GPTQ, "group_size": -1}, "group_size -1"),
        ({**AWQ, "version": "gemv"}, "gemv"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "weight_block_size"),
        ({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}, "MIXED_PRECISION"),
        (compressed({"type": "int", "num_bits": 4, "strategy": "group"}, None), "int4 static group"),
    ],
)
def test_what_cannot_be_converted_is_refused_unless_a_flag_replaces_it(stored, words):
    config = hf_config(quantization_config=stored)
    with pytest.raises(InputError, match=f"{words}.*--quant_algo"):
        converted(config)
    assert converted(config, quant_algo="W8A16").quantization == QuantConfig("W8A16")
    assert converted(config, quant_algo="none").quantization == QuantConfig()
    assert "replaces" in cautions(config, quant_algo="W8A16")[0]


def test_a_family_whose_converter_reads_no_quantized_weights_refuses_them():
    with pytest.raises(InputError, match="gptq for this architecture"):
        converted(hf_config("GemmaForCausalLM", quantization_config=GPTQ))


def test_8_bit_gptq_qwen_is_not_sent_to_a_flag_that_its_converter_lacks():
    (caution,) = cautions(hf_config("Qwen2ForCausalLM", quantization_config={**GPTQ, "bits": 8}))
    assert "int8_gptq" not in caution and "--quant_algo W8A16" in caution


def test_naming_the_models_own_algorithm_keeps_its_settings():
    assert converted(hf_config(quantization_config=GPTQ), quant_algo="w4a16_gptq").quantization.group_size == 64


def test_modelopts_file_beside_the_config_is_read(tmp_path):
    stored = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head"]}}
    (write_hf_model(tmp_path) / "hf_quant_config.json").write_text(json.dumps(stored))
    assert converted(tmp_path).quantization == QuantConfig("FP8", "FP8")
