import pytest
from hugging_face_models import cautions, converted, hf_config
from small_models import small_llama

from trtllm_lens.backends.tensorrt.config.conversion import OPTIONS
from trtllm_lens.backends.tensorrt.config.converter_flags import CONVERTER_FLAGS
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.backends.tensorrt.flags import CONVERSION_FLAGS, model_flag_names
from trtllm_lens.errors import InputError

MIXTRAL = hf_config("MixtralForCausalLM")


def test_every_option_is_a_flag():
    assert {*OPTIONS, *CONVERTER_FLAGS} == CONVERSION_FLAGS <= model_flag_names()


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"tp_size": 4, "pp_size": 2}, (8, 4, 1)),
        ({"tp_size": 4, "moe_ep_size": 4}, (4, 1, 4)),
        ({"tp_size": 4, "moe_tp_size": 2, "moe_ep_size": -1}, (4, 2, 2)),
    ],
)
def test_the_sizes_left_open_follow_from_the_others(options, sizes):
    mapping = converted(MIXTRAL, **options).mapping
    assert (mapping.world_size, mapping.moe_tp_size, mapping.moe_ep_size) == sizes


def test_an_override_keeps_what_it_does_not_name():
    quantization = {"quant_algo": "W8A16", "kv_cache_quant_algo": "INT8", "exclude_modules": ["lm_head"]}
    source = small_llama(tp_size=2, pp_size=2, quantization=quantization, surprise=1)
    config = converted(source, tp_size=4, quant_algo="W4A16", dtype="bf16")
    assert (config.mapping.world_size, config.dtype) == (8, "bfloat16")
    assert config.quantization == QuantConfig("W4A16", "INT8", exclude_modules=["lm_head"])
    assert "surprise" in config.warnings[0]


def test_expert_parallelism_is_kept_while_it_divides():
    source = converted(MIXTRAL, tp_size=4, moe_ep_size=2)
    assert [converted(source, tp_size=size).mapping.moe_ep_size for size in (8, 1)] == [2, 1]


@pytest.mark.parametrize(
    ("algo", "expected"),
    [
        ("w4a16_awq", QuantConfig("W4A16_AWQ", group_size=64, pre_quant_scale=True)),
        ("FP8_PER_CHANNEL_PER_TOKEN", QuantConfig("FP8_PER_CHANNEL_PER_TOKEN", clamp_val=[-1200, 1200])),
        ("none", QuantConfig()),
    ],
)
def test_another_algorithm_brings_its_own_settings(algo, expected):
    gptq = converted(hf_config(), quant_algo="W4A16_GPTQ", group_size=64)
    assert gptq.quantization == QuantConfig("W4A16_GPTQ", group_size=64, has_zero_point=True)
    assert converted(gptq, quant_algo=algo).quantization == expected


@pytest.mark.parametrize("name", ["group_size", "moe_tp_size", "moe_ep_size"])
def test_an_option_with_no_effect_is_reported(name):
    (caution,) = cautions(hf_config(), tp_size=2, **{name: 2})
    assert caution.startswith(f"{name} has no effect")


@pytest.mark.parametrize(
    "options",
    [{"tp_size": 0}, {"pp_size": 1.5}, {"moe_ep_size": 2}, {"dtype": "int8"}, {"quant_algo": "FP4"}, {"group_size": 0}],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        converted(MIXTRAL, **options)
