"""What the last network has, beyond what the recorded cases in tests/parity hold."""

import json

import pytest
from command_lines import prepared
from embedded_models import TINY_LLAMA, config_of, definition_of, network_of, sharded

from trtllm_lens.backends.tensorrt.config.effects import idle_settings
from trtllm_lens.errors import BuildError, Unsupported

LAST = "1.3.0rc3"
NVFP4 = {"quantization": {"quant_algo": "NVFP4"}}
W8A16 = {"quantization": {"quant_algo": "W8A16"}}
EXPERTS = {"architecture": "MixtralForCausalLM", "hidden_act": "swiglu", "moe": {"num_experts": 4, "top_k": 2}}
SUMMING = {"gemm_allreduce_plugin": "float16"}


def plugins(*targets, **settings):
    lora = {"lora_plugin": "auto"} if targets else {}
    return {"plugin_config": settings | lora, "lora_config": {"lora_target_modules": list(targets)}}


@pytest.mark.parametrize(("release", "counts"), [(LAST, [8] * 5 + [7] * 3), (None, [7] * 8)])
def test_leftover_blocks_go_to_the_first_stages_where_the_release_keeps_them(release, counts):
    config = config_of(TINY_LLAMA | sharded(1, 8) | {"num_hidden_layers": 61}, release)
    stages = [config.for_rank(rank).stage_blocks for rank in range(8)]
    assert [len(stage) for stage in stages] == counts
    assert [block for stage in stages for block in stage] == list(range(sum(counts)))


@pytest.mark.parametrize(("release", "groups"), [(LAST, ([1, 3], [0, 1])), (None, ([0, 1], [1, 3]))])
def test_the_release_decides_which_ranks_are_adjacent(release, groups):
    mapping = config_of(TINY_LLAMA | sharded(2, 1, 2), release).for_rank(1).mapping
    assert (mapping.tp_group, mapping.cp_group) == groups


def test_an_mlp_that_is_excluded_by_prefix_is_fused_and_left_unquantized():
    quantization = {"quant_algo": "NVFP4", "exclude_modules": ["lm_head", "transformer.layers.1*"]}
    modules = network_of(TINY_LLAMA | {"quantization": quantization}, release=LAST).modules
    assert modules["transformer.layers.0.mlp.fc"] == "FP4Linear"
    assert modules["transformer.layers.1.mlp.fused_fc"] == "Linear"


@pytest.mark.parametrize(
    ("fields", "build", "named"),
    [
        (NVFP4 | sharded(2), plugins(reduce_fusion=True, user_buffer=True), "--user_buffer fails"),
        (NVFP4, plugins("attn_dense"), "NVFP4, which has no LoRA"),
        (NVFP4, plugins("attn_q", norm_quant_fusion=True), "LoRA cannot read"),
        (NVFP4 | {"intermediate_size": 776}, {}, "16 inputs at a time"),
        (NVFP4, plugins(fuse_fp4_quant=True, explicitly_disable_gemm_plugin=True), "only a GEMM plugin reads"),
        (NVFP4, plugins(gemm_allreduce_plugin="bfloat16"), "the model's type, float16"),
        ({}, plugins(fuse_fp4_quant=True), "not quantized with NVFP4"),
        (sharded(2), plugins(reduce_fusion=True, **SUMMING), "leaves its sum to --reduce_fusion"),
        (sharded(2), plugins("attn_dense", **SUMMING), "does not work with LoRA"),
        (sharded(2) | EXPERTS, plugins(**SUMMING), "mlp.router is of that type"),
        ({}, plugins("mlp_gate_up", use_fused_mlp=False), "needs a fused MLP"),
        (EXPERTS | {"quantization": {"quant_algo": "W8A16_GPTQ"}}, {}, "cannot be quantized with W8A16_GPTQ"),
        (sharded(1, 2) | {"num_hidden_layers": 3}, {"kv_cache_type": "CONTINUOUS"}, "uneven stages"),
    ],
)
def test_what_the_release_cannot_build_fails_by_name(fields, build, named):
    config = TINY_LLAMA | fields
    with pytest.raises(BuildError, match=named) as caught:
        definition_of(config, build, config.get("mapping", {}).get("world_size", 1) - 1, LAST)
    assert caught.value.fix


@pytest.mark.parametrize(
    ("fields", "build", "named"),
    [
        (NVFP4 | EXPERTS, plugins(manage_weights=True), "--fast_build with NVFP4 experts"),
        ({}, plugins("mlp_gate_up", dora_plugin=True), "--dora_plugin with the LoRA target mlp_gate_up"),
        ({"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"}}, {}, "kv_cache_quant_algo NVFP4"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(fields, build, named):
    with pytest.raises(Unsupported, match=named):
        definition_of(TINY_LLAMA | fields, build, release=LAST)


@pytest.mark.parametrize("state", ["enable", "disable"])
def test_the_residual_that_norm_quant_fusion_drops_is_a_caution(tmp_path, state):
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA | NVFP4))
    notes = prepared(
        ["--model_config", str(tmp_path / "config.json"), "--release", "1.2", "--norm_quant_fusion", state]
    ).notes
    assert any("drops attention's output" in note.message for note in notes) == (state == "enable")


@pytest.mark.parametrize(
    ("fields", "build", "plugin", "is_drawn", "said"),
    [
        (sharded(2), plugins(**SUMMING), "GemmAllReduce", True, []),
        ({}, plugins(**SUMMING), "GemmAllReduce", True, ["caution"]),
        (sharded(2) | W8A16, plugins(**SUMMING), "GemmAllReduce", False, ["no-effect"]),
        ({}, plugins("attn_dense", dora_plugin=True), "Dora", True, []),
        (W8A16, plugins("attn_dense", dora_plugin=True), "Dora", False, ["caution"]),
    ],
)
def test_a_plugin_that_does_not_do_its_work_is_remarked_on(fields, build, plugin, is_drawn, said):
    config = TINY_LLAMA | fields
    network = network_of(config, build, release=LAST)
    assert any(layer.plugin and layer.plugin.type == plugin for layer in network.layers) == is_drawn
    assert [note.kind for note in idle_settings(config, build, build["plugin_config"])] == said
