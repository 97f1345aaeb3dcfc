import json
import pickle

import pytest
from references import SHARED, SHARED_CASES, needs_shared
from small_models import small_llama

from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import InputError
from trtllm_lens.releases import FIRST_RELEASE

LLAMA = {
    "architecture": "LlamaForCausalLM",
    "dtype": "float16",
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "vocab_size": 1000,
}


def read(**changes):
    return PretrainedConfig.from_dict(LLAMA | changes, "my.json")


@needs_shared
@pytest.mark.parametrize(
    "path", [SHARED / case / "config.json" for case in SHARED_CASES], ids=lambda path: path.parent.name
)
def test_a_converted_config_reads_back_unchanged_and_without_warnings(path):
    config = PretrainedConfig.from_json_file(path)
    assert config.read_as(FIRST_RELEASE).to_dict() == json.loads(path.read_text())
    assert config.warnings == config.read_as(FIRST_RELEASE).warnings == []


def test_absent_fields_take_tensorrt_llms_defaults():
    config = read(intermediate_size=None)
    assert (config.num_key_value_heads, config.head_size, config.intermediate_size) == (8, 32, 1024)
    assert (config.hidden_act, config.logits_dtype, config.rotary_base) == ("gelu", "float32", 10000.0)
    assert config.get("no_such_field", 3) == 3


def test_numbers_as_strings_and_other_letter_cases_mean_the_same():
    loose = read(hidden_size="256", dtype="Float16", attn_bias="TRUE", quantization={"quant_algo": "fp8"})
    assert loose.to_dict() == read(attn_bias=True, quantization={"quant_algo": "FP8"}).to_dict()


def test_the_flat_moe_fields_of_older_releases_are_read():
    fields = read(moe_num_experts=8, moe_top_k=2).to_dict()
    assert (fields["moe"]["num_experts"], fields["moe"]["top_k"]) == (8, 2)
    assert "moe_top_k" not in fields


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": 0}, "hidden_size is 0"),
        ({"hidden_size": 2.5}, "hidden_size is 2.5"),
        ({"hidden_size": True}, "hidden_size is true"),
        ({"hidden_size": 10**400}, "hidden_size is 1000"),
        ({"norm_epsilon": float("nan")}, "norm_epsilon is NaN"),
        ({"num_hidden_layers": 10**6}, "from 1 to 4,096"),
        ({"dtype": "int8"}, "one of float16, bfloat16, float32"),
        ({"architecture": ["a"]}, "architecture is"),
        ({"mapping": []}, "mapping is"),
        ({"mapping": {"world_size": 4, "tp_size": 2}}, "world_size is 4, but tp_size 2 × pp_size 1 is 2"),
        ({"mapping": {"world_size": 10**6, "tp_size": 10**6}}, "mapping.world_size is 1000000"),
        ({"mapping": {"world_size": 4, "tp_size": 4, "moe_tp_size": 2, "moe_ep_size": 1}}, "is not tp_size 4"),
        ({"quantization": {"quant_algo": "FP3"}}, "quantization.quant_algo is"),
        ({"rotary_scaling": {"factor": 2}}, "rotary_scaling.type is missing"),
        ({"moe": {"num_experts": 8}}, "moe.top_k is missing"),
    ],
)
def test_a_bad_field_is_named_with_its_file(changes, message):
    with pytest.raises(InputError, match=f"^my.json: .*{message}"):
        read(**changes)


def test_an_unknown_key_is_kept_and_warned_about():
    config = read(hidden_act="silu", sliding_window=4096, tp_size=2, mapping={"tp": 2})
    assert config.to_dict()["sliding_window"] == 4096
    assert [warning.split()[1] for warning in config.warnings] == ["sliding_window", "tp_size", "mapping.tp"]


def test_a_default_that_is_probably_not_meant_is_warned_about():
    assert [warning.split()[1] for warning in read(rotary_base=None).warnings] == ["hidden_act", "rotary_base"]


def test_an_architecture_that_only_tensorrt_llm_has_is_read():
    config = read(architecture="MambaForCausalLM", state_size=16)
    assert (config.state_size, config.warnings) == (16, [])


def test_a_rank_is_a_copy_that_crosses_processes():
    config = PretrainedConfig(**LLAMA, mapping=Mapping(8, tp_size=4, pp_size=2), quantization=QuantConfig("FP8"))
    other = pickle.loads(pickle.dumps(config.for_rank(6)))
    assert (config.mapping.rank, other.to_dict()) == (0, config.to_dict())
    mapping = other.mapping
    assert (mapping.tp_rank, mapping.tp_group) == (2, [4, 5, 6, 7])
    assert (mapping.prev_pp_rank(), list(mapping.pp_layers(5, FIRST_RELEASE))) == (2, [2, 3])


def test_a_factor_that_the_models_type_cannot_hold_is_refused():
    assert PretrainedConfig.from_dict(small_llama(dtype="bfloat16", embedding_scale=2**31)).dtype == "bfloat16"
    with pytest.raises(InputError, match=r"embedding_scale is 2147483648\. .* float16 can hold"):
        PretrainedConfig.from_dict(small_llama(dtype="float16", embedding_scale=2**31))
