import gzip
import json
import runpy

import pytest
from embedded_models import TINY_LLAMA, network_of, sharded
from model_draws import ALIBI, BASE, EXPERTS, FAMILIES, LONG_ROPE, QWEN
from references import ROOT, SHARED, SHARED_CASES, needs_shared

from trtllm_lens import BuildConfig, parallel_build
from trtllm_lens.backends.tensorrt.checkpoint.source import read_model_config
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.backends.tensorrt.embedded import define, model_class
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.file import read_network
from trtllm_lens.graph.totals import totals
from trtllm_lens.releases import FIRST_RELEASE
from trtllm_lens.trt.walk import walk

SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
MIXTRAL = {"architecture": "MixtralForCausalLM", **EXPERTS, "moe": {"num_experts": 8, "top_k": 2}}

# The totals of each model's safetensors files, as its page on the Hugging Face Hub gives them.
PUBLISHED = {
    "Llama-2-70B": ({}, (80, 8192, 28672, 64, 32000), 68_976_648_192),
    "Llama-3.1-405B": ({}, (126, 16384, 53248, 128, 128256), 405_853_388_800),
    "Mixtral-8x7B": (MIXTRAL, (32, 4096, 14336, 32, 32000), 46_702_792_704),
    "Qwen2-72B": (QWEN, (80, 8192, 29568, 64, 152064), 72_706_203_648),
}


def family(name, **changes):
    return BASE | FAMILIES[name][0] | {"dtype": "float16", "num_hidden_layers": 2} | changes


def quantized(algo, **fields):
    return {"quantization": {"quant_algo": algo, **fields}}


def first_plugin(network, plugin_type):
    return next(layer.plugin.fields for layer in network.layers if layer.op == plugin_type)


@pytest.mark.parametrize(("fields", "sizes", "count"), PUBLISHED.values(), ids=PUBLISHED)
def test_the_parameter_count_is_the_published_one(fields, sizes, count):
    config = TINY_LLAMA | fields | dict(zip(SIZES, sizes, strict=True)) | {"num_key_value_heads": 8}
    assert totals(network_of(config, {"plugin_config": {"gemm_plugin": "auto"}})).parameters == count


@needs_shared
@pytest.mark.parametrize(
    "path", [SHARED / case / "checkpoint_tensors.json.gz" for case in SHARED_CASES], ids=lambda path: path.parent.name
)
def test_the_checkpoint_tensors_are_those_that_tensorrt_llm_loads(path):
    config = read_model_config(path.with_name("config.json"), FIRST_RELEASE)
    for rank, wanted in json.loads(gzip.decompress(path.read_bytes())).items():
        tensors = model_class(config.architecture)(config.for_rank(int(rank))).checkpoint_tensors()
        assert {name: {"dtype": dtype, "shape": list(shape)} for name, (dtype, shape) in tensors.items()} == wanted


@pytest.mark.parametrize(
    ("algo", "dtype", "shape", "plugin"),
    [
        ("FP8", "fp8", (1024, 512), "GPTAttention"),
        ("FP8_PER_CHANNEL_PER_TOKEN", "fp8", (1024, 512), "Fp8RowwiseGemm"),
        ("W8A16", "int8", (512, 1024), "WeightOnlyQuantMatmul"),
        ("W4A16", "int8", (512, 512), "WeightOnlyQuantMatmul"),
        ("W4A16_AWQ", "float16", (512, 256), "WeightOnlyGroupwiseQuantMatmul"),
        ("W8A16_GPTQ", "float16", (512, 512), "WeightOnlyGroupwiseQuantMatmul"),
        ("W8A8_SQ_PER_TENSOR_PLUGIN", "int8", (1024, 512), "SmoothQuantGemm"),
    ],
)
def test_each_quantization_packs_its_weights_and_brings_its_plugin(algo, dtype, shape, plugin):
    config = family("llama", **sharded(2), **quantized(algo))
    model = model_class("LlamaForCausalLM")(PretrainedConfig.from_dict(config))
    assert model.checkpoint_tensors()["transformer.layers.0.attention.dense.weight"] == (dtype, shape)
    assert plugin in totals(network_of(config)).plugins


def test_an_excluded_module_keeps_its_type():
    config = family("llama", **quantized("W8A16", exclude_modules=["lm_head", "*embedding", "*.1.mlp.*"]))
    modules = network_of(config).modules
    assert [modules[f"transformer.layers.{index}.mlp.fc"] for index in (0, 1)] == ["WeightOnlyQuantLinear", "Linear"]


def test_experts_are_split_by_number_and_by_width():
    mapping = {"world_size": 4, "tp_size": 4, "moe_tp_size": 2, "moe_ep_size": 2}
    fields = first_plugin(network_of(family("mixtral", mapping=mapping), rank=2), "MixtureOfExperts")
    assert [fields[name] for name in ("tp_rank", "ep_rank", "expert_inter_size")] == [1, 0, 1024]


def test_falcons_parallel_block_has_one_all_reduce():
    assert totals(network_of(family("falcon", parallel_attention=True, **sharded(2)))).collectives["AllReduce"] == 2
    assert totals(network_of(family("falcon", **sharded(2)))).collectives["AllReduce"] == 4


def test_long_rope_scales_the_scores_by_how_far_it_stretches():
    fields = first_plugin(network_of(family("phi3", **LONG_ROPE)), "GPTAttention")
    assert fields["rotary_embedding_long_m_scale"] == pytest.approx((1 + 2 / 7) ** 0.5)  # 2**7 to 2**9 positions.


@pytest.mark.parametrize(
    ("config", "build", "message"),
    [
        (family("phi3", **sharded(pp_size=2)), {}, "no pipeline parallelism for Phi3ForCausalLM. Use pp_size 1"),
        (family("falcon"), {"max_prompt_embedding_table_size": 8}, "no prompt tuning for Falcon"),
        (
            family("mixtral", mapping={"world_size": 8, "tp_size": 8, "moe_tp_size": 1, "moe_ep_size": 8}),
            {},
            "1, 2 or 4",
        ),
        (family("mixtral", **quantized("FP8_PER_CHANNEL_PER_TOKEN")), {}, "cannot be quantized with FP8_PER"),
        (family("llama", **quantized("W4A8_AWQ", group_size=64)), {}, "no kernel for group_size 64"),
        (family("llama", **quantized("W8A16", exclude_modules=["*embedding"])), {}, "Add lm_head"),
    ],
)
def test_what_a_family_cannot_do_fails_with_a_fix(config, build, message):
    with pytest.raises(BuildError, match=message):
        network_of(config, build)


def test_alibi_without_the_attention_plugin_is_refused_by_name():
    build = {
        "kv_cache_type": "CONTINUOUS",
        "plugin_config": {"gpt_attention_plugin": None, "remove_input_padding": False},
    }
    with pytest.raises(InputError, match="--gpt_attention_plugin disable with alibi_with_scale"):
        network_of(family("falcon", **ALIBI), build)


def test_weight_only_precision_quantizes_an_unquantized_checkpoint(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA))
    settings = BuildConfig(dry_run=True, visualize_network=True)
    parallel_build(str(tmp_path), settings, str(tmp_path / "out"), 1, "error", None, weight_only_precision="int8")
    assert totals(read_network(tmp_path / "out" / "rank0.json")).plugins["WeightOnlyQuantMatmul"] == 10


def test_the_family_in_the_manual_builds():
    scope = runpy.run_path(str(ROOT / "docs" / "gpt_neox.py"))
    config = PretrainedConfig.from_dict(family("llama", architecture="GPTNeoXForCausalLM", rotary_pct=0.25))
    definition = define(scope["GPTNeoXForCausalLM"](config), resolve(config, BuildConfig()).build_config)
    definition.validate()
    network = walk(definition.network, definition.side_table)
    assert first_plugin(network, "GPTAttention")["rotary_embedding_dim"] == 32
