import pytest
from definitions import DENSE, LATENT, SPARSE, defined, needs_transformers, of_type, parameters

import trtllm_lens
from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.analysis.review import review

pytestmark = needs_transformers

WIDE = LATENT | {"n_routed_experts": 32}
DP = {"enable_attention_dp": True}


def balanced(balancer, **flags):
    config = DP | {"moe_config": {"load_balancer": balancer}}
    return trtllm_lens.check(WIDE, gpu="H100", tp_size=4, ep_size=4, config=config, **flags)


@pytest.mark.parametrize(
    ("gpu", "tp_size", "ep_size", "collective"),
    [
        ("H200", 8, 8, "moe_a2a_dispatch"),
        ("H200", 16, 16, "allgather_list"),  # NVLink ends with the node.
        ("GB200", 16, 16, "moe_a2a_dispatch"),
        ("GB200", 16, 8, "allgather_list"),  # Each expert is split.
        ("L40S", 4, 4, "allgather_list"),
    ],
)
def test_the_all_to_all_needs_whole_experts_in_one_nvlink_domain(gpu, tp_size, ep_size, collective):
    network = defined(WIDE, gpu=gpu, tp_size=tp_size, ep_size=ep_size, max_num_tokens=1024, config=DP)
    assert len(of_type(network, collective)) == 3
    buffers = {part.name: part.bytes for part in review(network).memory.parts}
    expected = tp_size * 1024 * (2 * 256 * 2 + 2 * 8) if "a2a" in collective else None
    assert buffers.get("all-to-all buffers") == expected


@pytest.mark.parametrize(("release", "count"), [("1.1", 0), ("1.2", 3)])
def test_before_1_2_the_all_to_all_needs_more_ranks_than_a_token_has_experts(release, count):
    network = defined(WIDE, release=release, tp_size=2, ep_size=2, config=DP)
    assert len(of_type(network, "moe_a2a_dispatch")) == count


def test_a_load_balancers_slots_are_held_whether_it_is_written_out_or_a_file(tmp_path):
    (tmp_path / "balancer.yaml").write_text("num_slots: 40\nlayer_updates_per_iter: 1\n")
    for balancer in ({"num_slots": 40}, str(tmp_path / "balancer.yaml")):
        network = defined(WIDE, tp_size=4, ep_size=4, config=DP | {"moe_config": {"load_balancer": balancer}})
        assert parameters(network)["model.layers.1.mlp.experts.down_proj"][1][0] == 10


@pytest.mark.parametrize(
    ("balancer", "words", "enough"),
    [
        ({"num_slots": 34}, "34 slots do not divide by ep_size 4", 36),
        ({"num_slots": 16}, "16 slots cannot hold the model's 32 experts", 32),
        ({"num_slots": 36, "initial_global_assignments": {1: list(range(32))}}, "32 slots of block 1", 36),
    ],
)
def test_slots_that_do_not_suit_the_ranks_are_one_error(balancer, words, enough):
    [error] = balanced(balancer).verdict.errors
    assert error.code == "expert-slots" and words in error.message and f"num_slots to {enough}" in error.fix


def test_a_balancers_file_is_not_checked_where_it_is_absent_and_refused_where_it_is_bad(tmp_path):
    path = tmp_path / "balancer.yaml"
    result = balanced(str(path))
    assert result.ok and result.fit.uncounted == ("the load balancer's extra experts",)
    path.write_text("num_slots: many\n")
    with pytest.raises(trtllm_lens.InputError, match=r"balancer\.yaml: num_slots"):
        balanced(str(path))


@pytest.mark.parametrize(
    ("model", "config", "words", "changes_memory"),
    [
        (DENSE, {"lora_config": {"lora_dir": ["/absent/adapter"]}}, "LoRA", True),
        (DENSE, {"context_parallel_size": 2, "tensor_parallel_size": 2}, "ontext parallelism", True),
        (DENSE, {"kv_cache_config": {"pool_ratio": [1.0]}}, "pool_ratio", True),
        (DENSE, {"kv_cache_config": {"dtype": "mixed_nvfp4_fp8"}}, "mixed_nvfp4_fp8", True),
        (DENSE, {"attn_backend": "FLASHINFER"}, "FLASHINFER", True),
        (DENSE, {"sparse_attention_config": {"algorithm": "rocket"}}, "ocket sparse attention", True),
        (SPARSE, {"sparse_attention_config": {"algorithm": "dsa", "index_topk": 64}}, "index_topk", False),
        (
            WIDE,
            {
                "context_parallel_size": 2,
                "tensor_parallel_size": 2,
                "moe_expert_parallel_size": 4,
                "cp_config": {"cp_type": "HELIX"},
            },
            "ontext parallelism",
            True,
        ),
    ],
)
def test_what_cannot_be_drawn_is_named_and_the_rest_is_answered(model, config, words, changes_memory):
    result = trtllm_lens.check(model, gpu="H100", config=config, input_len=100, output_len=10, concurrency=1)
    assert words in result.times[0].caveat
    assert result.ok and result.fit.fits and len(result.memory) == result.ranks[0].review.world_size
    assert any(words in text for text in result.not_checked)
    assert (words in fit_lines(result.verdict)[0]) == changes_memory
    assert bool(result.to_dict()["gpu"]["uncounted"]) == changes_memory
