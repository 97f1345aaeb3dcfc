import math

import pytest
from definitions import (
    DELTA_RULE,
    DENSE,
    DENSE_EXPERTS,
    EXPERTS,
    FUSED,
    KINDS,
    LATENT,
    NORM_ACROSS_HEADS,
    SPARSE,
    STATE_SPACE,
    WINDOWS,
    defined,
    needs_transformers,
    of_type,
    parameters,
)

import trtllm_lens
from trtllm_lens.backends.pytorch.definition.definition import Dataflow
from trtllm_lens.backends.pytorch.definition.library import DEFINITIONS
from trtllm_lens.dtypes import byte_size
from trtllm_lens.render.compose import compose

pytestmark = needs_transformers


def shapes(network, block=1):
    stem = f"model.layers.{block}."
    return {path.removeprefix(stem): shape for path, (_, shape) in parameters(network).items() if stem in path}


def token_bytes(network):
    return sum(byte_size(cache.dtype, cache.shape) for cache in network.caches if cache.per == "token")


@pytest.mark.parametrize("kind", KINDS)
def test_every_shard_fits_its_neighbours_and_the_overview_is_short(kind):
    network = defined(KINDS[kind], tp_size=4)
    flow = Dataflow(network)
    for layer in network.layers:
        given, made = ([flow.shape(tensor) for tensor in side] for side in (layer.inputs, layer.outputs))
        if layer.type == "aten.linear":
            assert (given[0][-1], made[0][-1]) == given[1][::-1], layer.name
        elif layer.type in ("aten.view", "aten.transpose", "aten.split_with_sizes", "aten.cat", "aten.split"):
            assert sum(map(math.prod, given)) == sum(map(math.prod, made)), layer.name
        elif layer.type in ("aten.mul", "aten.add"):
            sizes = (pair for shape in given for pair in zip(shape[::-1], made[0][::-1], strict=False))
            assert all(ours in (1, result) for ours, result in sizes), layer.name
    assert not network.build_config["kept_whole"]
    assert len(compose(network).nodes) <= 45


@pytest.mark.parametrize(
    ("model", "divided"),
    [
        (FUSED, ("num_attention_heads", "num_key_value_heads", "intermediate_size", "vocab_size")),
        (
            DELTA_RULE,
            (
                "num_attention_heads",
                "num_key_value_heads",
                "linear_num_key_heads",
                "linear_num_value_heads",
                "moe_intermediate_size",
                "shared_expert_intermediate_size",
                "vocab_size",
            ),
        ),
    ],
)
def test_a_rank_holds_what_a_model_of_half_the_heads_and_widths_holds(model, divided):
    halved = model | {name: model[name] // 2 for name in divided}
    assert parameters(defined(model, tp_size=2)) == parameters(defined(halved))


def test_the_shortcut_over_blocks_gives_the_full_recording():
    model = SPARSE | {"num_hidden_layers": 5}
    assert DEFINITIONS.record(model, "config") == DEFINITIONS.record(model, "config", shortcut=False)


def test_ranks_beyond_the_kv_heads_each_keep_a_copy_of_one():
    network = defined(DENSE, tp_size=8)
    assert (shapes(network)["self_attn.q_proj.weight"], shapes(network)["self_attn.k_proj.weight"]) == ((64, 256),) * 2
    assert token_bytes(network) == 4 * 2 * 64 * 2
    assert [len(of_type(network, name)) for name in ("allreduce", "allgather")] == [1 + 2 * 4, 1]


def test_the_routed_and_the_shared_experts_share_one_all_reduce():
    network = defined(EXPERTS, tp_size=4, ep_size=2)
    assert [x.module for x in of_type(network, "allreduce") if ".1" in x.module] == [
        "model.layers.1",
        "model.layers.1.mlp",
    ]
    assert shapes(network)["mlp.experts.gate_up_proj"] == (4, 2 * 256, 256)
    assert shapes(network)["mlp.gate.weight"] == (8, 256)


def test_a_norm_across_all_heads_runs_whole_on_what_the_ranks_gather():
    network = defined(NORM_ACROSS_HEADS, tp_size=2)
    assert [len(of_type(network, name)) for name in ("allreduce", "allgather")] == [1 + 2 * 4, 1 + 2 * 4]
    assert shapes(network)["self_attn.q_norm.weight"] == (8 * 64,)


def test_attention_dp_keeps_attention_whole_and_gathers_tokens_for_the_experts():
    network = defined(LATENT, gpu="L40S", tp_size=4, ep_size=4, config={"enable_attention_dp": True})
    assert [len(of_type(network, name)) for name in ("allreduce", "allgather_list", "reducescatter")] == [0, 3, 3]
    assert shapes(network)["self_attn.o_proj.weight"] == shapes(defined(LATENT))["self_attn.o_proj.weight"]
    assert network.tensors[of_type(network, ".experts")[0].inputs[0]].extents[0].factor == 4


def test_the_stages_share_out_the_weights_and_agree_on_what_they_send():
    stages = [parameters(defined(DENSE, rank, pp_size=3)) for rank in range(3)]
    assert [sum(path.endswith("o_proj.weight") for path in held) for held in stages] == [2, 1, 1]
    assert sorted(path for held in stages for path in held) == sorted(parameters(defined(DENSE)))
    assert trtllm_lens.check(DENSE, frontend="transformers", tp_size=2, pp_size=3).ok


def test_a_latent_cache_is_whole_on_each_rank_and_sparse_attention_adds_its_index():
    assert token_bytes(defined(LATENT, tp_size=4)) == 4 * (512 + 64) * 2
    network = defined(SPARSE, tp_size=4, kv_cache_quant_algo="FP8")
    assert token_bytes(network) == 4 * (512 + 64 + 128 + 4)
    assert {(x.attrs["num_heads"], x.attrs["top_k"]) for x in of_type(network, "token_selection")} == {(4, 2048)}
    assert max(len(tensor.extents) for tensor in network.tensors) == 1


def test_windows_and_recurrent_states_are_in_the_caches():
    assert [cache.window for cache in defined(WINDOWS).caches] == [128, None, 128, None]
    states = {cache.kind: cache.shape for cache in defined(STATE_SPACE, tp_size=2).caches if cache.block == 0}
    assert states == {"conv": ((8 * 64 + 2 * 4 * 16) // 2, 3), "ssm": (4, 64, 16)}


def test_experts_that_the_definition_runs_on_every_token_are_routed():
    network = defined(DENSE_EXPERTS)
    experts = of_type(network, ".experts")[0]
    assert (experts.attrs["top_k"], network.tensors[experts.inputs[0]].extents[0].factor) == (1, 1)


@pytest.mark.parametrize(
    ("model", "flags", "code"),
    [
        (DENSE, {"tp_size": 16}, "heads-not-divisible"),
        (EXPERTS | {"num_experts": 6}, {"tp_size": 4, "ep_size": 4}, "experts-not-divisible"),
        (DENSE, {"pp_size": 5}, "too-many-stages"),
        ({"model_type": "gpt2", "n_layer": 1}, {"tp_size": 8}, "heads-not-divisible"),
        (DENSE, {"quant_algo": "NVFP4", "gpu": "H100", "release": "1.3.0rc3"}, "gpu-lacks-kernel"),
    ],
)
def test_what_cannot_work_is_one_finding(model, flags, code):
    findings = trtllm_lens.check(model, frontend="transformers", **flags).findings
    assert [finding.code for finding in findings if finding.severity == "error"] == [code]


def test_a_split_that_cannot_be_followed_is_refused_by_name():
    model = {"model_type": "falcon", "num_hidden_layers": 1, "hidden_size": 512, "num_attention_heads": 8}
    assert defined(model).caches
    with pytest.raises(trtllm_lens.InputError, match=r"h\.0\.self_attention cannot be split"):
        defined(model, tp_size=2)
