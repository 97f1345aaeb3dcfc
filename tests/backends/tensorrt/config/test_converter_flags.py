import pytest
from small_models import small_llama

from trtllm_lens import BuildConfig, InputError, build
from trtllm_lens.backends.tensorrt.config.converter_flags import as_options


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"qformat": "FP8", "kv_cache_dtype": "fp8"}, {"quant_algo": "FP8", "kv_cache_quant_algo": "fp8"}),
        ({"qformat": "int4_awq", "awq_block_size": 64}, {"quant_algo": "W4A16_AWQ", "group_size": 64}),
        ({"qformat": "int8_sq"}, {"quant_algo": "W8A8_SQ_PER_CHANNEL"}),
        ({"use_weight_only": True}, {"quant_algo": "W8A16"}),
        (
            {"use_weight_only": True, "weight_only_precision": "int4_gptq", "per_group": True},
            {"quant_algo": "W4A16_GPTQ"},
        ),
        ({"smoothquant": 0.5}, {"quant_algo": "W8A8_SQ_PER_TENSOR_PLUGIN"}),
        ({"smoothquant": 0.5, "per_channel": True}, {"quant_algo": "W8A8_SQ_PER_CHANNEL_PER_TENSOR_PLUGIN"}),
        ({"smoothquant": 0.5, "per_token": True}, {"quant_algo": "W8A8_SQ_PER_TENSOR_PER_TOKEN_PLUGIN"}),
        ({"qformat": "fp8", "quant_algo": "fp8", "use_weight_only": False}, {"quant_algo": "fp8"}),
    ],
)
def test_a_converters_flags_become_our_options(flags, options):
    assert as_options(flags) == (options, [])


@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        ({"per_channel": True}, "per_channel"),
        ({"use_weight_only": True, "smoothquant": 0.5}, "smoothquant"),
        ({"quant_algo": "FP8", "qformat": "int4_awq"}, "qformat"),
        ({"qformat": "fp8", "awq_block_size": 64}, "awq_block_size"),
        ({"use_weight_only": True, "per_group": True}, "per_group"),
    ],
)
def test_a_converters_flag_that_does_nothing_is_named(flags, idle):
    assert [(note.setting, note.is_warning) for note in as_options(flags)[1]] == [(idle, True)]


@pytest.mark.parametrize(
    "flags", [{"qformat": "fp7"}, {"kv_cache_dtype": 4}, {"smoothquant": 2}, {"awq_block_size": 0}]
)
def test_a_bad_value_is_refused_under_the_name_that_was_given(flags):
    with pytest.raises(InputError, match=f"^--{next(iter(flags))} is "):
        as_options(flags)


def test_python_takes_them_as_keywords():
    engine = build(small_llama(), BuildConfig(dry_run=True), qformat="int4_awq", awq_block_size=64, int8_kv_cache=True)
    found = engine.config.pretrained_config.quantization
    assert (found.quant_algo, found.group_size, found.kv_cache_quant_algo) == ("W4A16_AWQ", 64, "INT8")
