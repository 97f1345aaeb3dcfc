import json

import pytest
from deployments import BLOCK_FP8, DENSE, EXPERT, HYBRID, LATENT, MXFP4, NO_REUSE, deployment, modelopt

from trtllm_lens.backends.pytorch.request import assumed_gpu
from trtllm_lens.backends.pytorch.rules import check_deployment

NVFP4, FP8 = modelopt("NVFP4"), modelopt("FP8", kv_cache_quant_algo="FP8")
EP = "moe_expert_parallel_size"
WIDE = {"tp": 4, EP: 4, "enable_attention_dp": True}
CLUSTERS = {"tp": 2, "moe_cluster_parallel_size": 2, "moe_tensor_parallel_size": 1}
SCHEDULED = {"decoding_type": "Eagle3", "max_draft_len": 3, "max_concurrency": 8}


def cache(**options):
    return {"kv_cache_config": options}


def backend(name, **more):
    return {"moe_config": {"backend": name, **more}}


def balanced(name, slots=256):
    return WIDE | backend(name, load_balancer={"num_slots": slots})


def named(architecture):
    return EXPERT | {"architectures": [architecture]}


def codes(config, options, severity="error"):
    return [found.code for found in check_deployment(deployment(config, **options)) if found.severity == severity]


@pytest.mark.parametrize(
    ("code", "config", "failing", "passing"),
    [
        ("gpu-lacks-kernel", DENSE | NVFP4, {"gpu": "H200"}, {"gpu": "B200"}),
        ("gpu-lacks-kernel", EXPERT | NVFP4, {"gpu": "A100-80GB"}, {"gpu": "RTX-5090"}),
        ("gpu-lacks-kernel", DENSE | FP8, {"gpu": "A100-80GB"}, {"gpu": "L4"}),
        ("gpu-lacks-kernel", EXPERT | MXFP4, {"gpu": "L4"}, {"gpu": "H200"}),
        ("gpu-lacks-kernel", EXPERT | MXFP4, {"gpu": "A100-80GB"}, {"gpu": "B200"}),
        ("gpu-lacks-kernel", EXPERT | BLOCK_FP8, {"gpu": "L40S"}, {"gpu": "H100"}),
        ("gpu-lacks-kernel", DENSE | BLOCK_FP8, {"gpu": "A10G"}, {"gpu": "L40S"}),
        ("gpu-lacks-kernel", DENSE, {"gpu": "T4"}, {"gpu": "A10G"}),
        ("gpu-lacks-kernel", DENSE | modelopt("FP8"), cache(dtype="nvfp4"), {"gpu": "B200", **cache(dtype="nvfp4")}),
        ("gpu-lacks-kernel", LATENT, {"gpu": "A100-80GB", "release": "1.0", **cache(dtype="fp8")}, cache(dtype="fp8")),
        ("expert-backend", EXPERT | BLOCK_FP8, {"gpu": "B200"}, {"gpu": "B200", **backend("DEEPGEMM")}),
        ("expert-backend", EXPERT | BLOCK_FP8, backend("TRTLLM"), {"gpu": "B200", **backend("TRTLLM")}),
        ("expert-backend", EXPERT, {"gpu": "B200", **backend("DEEPGEMM")}, {"gpu": "B200"}),
        ("expert-backend", EXPERT, {"tp": 4, EP: 4, **backend("WIDEEP")}, WIDE | backend("WIDEEP")),
        ("expert-backend", EXPERT, {"enable_attention_dp": True, **backend("WIDEEP")}, WIDE | backend("WIDEEP")),
        ("expert-backend", EXPERT, balanced("VANILLA"), balanced("CUTLASS")),
        ("expert-backend", EXPERT, CLUSTERS | backend("TRITON"), CLUSTERS),
        ("expert-backend", EXPERT | MXFP4, balanced("AUTO"), WIDE),
        ("expert-backend", named("GptOssForCausalLM"), backend("VANILLA"), backend("TRITON")),
        ("expert-backend", named("Llama4ForConditionalGeneration"), backend("VANILLA"), WIDE | backend("WIDEEP")),
        ("expert-backend", LATENT, backend("TRITON"), backend("VANILLA")),
        ("tokens-per-block", LATENT, {"gpu": "B200", **cache(tokens_per_block=48)}, cache(tokens_per_block=48)),
        ("heads-not-divisible", DENSE | {"num_attention_heads": 28, "head_dim": 128}, {"tp": 8}, {"tp": 4}),
        ("heads-not-divisible", DENSE, {"tp": 7}, {"tp": 7, "enable_attention_dp": True}),
        ("heads-not-divisible", HYBRID, {"tp": 16, **NO_REUSE}, {"tp": 8, **NO_REUSE}),
        ("kv-heads-not-divisible", EXPERT | {"num_attention_heads": 48, "head_dim": 128}, {"tp": 6}, {"tp": 16}),
        ("intermediate-not-divisible", DENSE | {"intermediate_size": 1004}, {"tp": 8}, {"tp": 4}),
        ("experts-not-divisible", EXPERT | {"num_experts": 60}, {"tp": 8, EP: 8}, {"tp": 8, EP: 4}),
        ("expert-layout", EXPERT, {"tp": 4, EP: 8}, {"tp": 8, EP: 8}),
        ("quantized-shard", EXPERT | BLOCK_FP8, {"tp": 8}, {"tp": 8, EP: 2}),
        ("quantized-shard", DENSE | BLOCK_FP8 | {"intermediate_size": 25600}, {"tp": 16}, {"tp": 8}),
        (
            "quantized-shard",
            DENSE | NVFP4 | {"intermediate_size": 896},
            {"tp": 8, "gpu": "B200"},
            {"tp": 4, "gpu": "B200"},
        ),
        ("kernel-alignment", EXPERT | {"moe_intermediate_size": 1056}, {"tp": 8}, {"tp": 4}),
        ("stage-layout", DENSE, {"pp_partition": [3]}, {"pp_partition": [3, 1], "pipeline_parallel_size": 2}),
        ("too-many-stages", DENSE, {"pipeline_parallel_size": 5}, {"pipeline_parallel_size": 3}),
        ("tokens-per-block", DENSE, cache(tokens_per_block=48), cache(tokens_per_block=64)),
        ("head-size", DENSE, {"model_kwargs": {"head_dim": 120}}, {"model_kwargs": {"head_dim": 112}}),
        ("head-size", LATENT, {"model_kwargs": {"kv_lora_rank": 256}}, {}),
        ("kv-cache-type", DENSE | FP8, {"gpu": "B200", **cache(dtype="nvfp4")}, cache(dtype="fp8")),
        ("block-reuse", HYBRID, {}, NO_REUSE),
        ("flag-conflict", HYBRID, {"max_beam_width": 2, **NO_REUSE}, NO_REUSE),
    ],
)
def test_a_fault_is_found_and_its_neighbour_passes(code, config, failing, passing):
    assert codes(config, failing) == [code]
    assert codes(config, passing) == []


@pytest.mark.parametrize(
    ("code", "config", "options"),
    [
        ("batch-limit", DENSE, {"max_batch_size": 9000}),
        ("flag-overridden", EXPERT, backend("TRTLLM")),
        ("flag-no-effect", DENSE, {"tp": 2, EP: 2}),
    ],
)
def test_what_starts_but_not_as_asked_is_a_warning(code, config, options):
    assert codes(config, options, "warning") == [code]


def test_a_load_balancer_that_the_release_passes_over_for_the_model_is_no_error():
    options = balanced("VANILLA", slots=3)
    assert codes(EXPERT, options) == ["expert-backend", "expert-slots"]
    assert codes(named("Glm4MoeForCausalLM"), options) == []
    assert codes(named("Glm4MoeForCausalLM"), options, "warning") == ["flag-no-effect"]


@pytest.mark.parametrize("release", ["1.2", "1.3.0rc18"])
def test_a_back_ends_refusal_is_a_warning_in_a_release_that_was_not_read(release):
    options = {"release": release, **backend("WIDEEP")}
    assert (codes(EXPERT, options), codes(EXPERT, options, "warning")) == ([], ["expert-backend"])


def test_flash_mla_sets_the_size_of_a_block_on_whichever_gpu_is_asked_about():
    hopper, blackwell = deployment(LATENT), deployment(LATENT, "B200")
    sizes = [x.cache.tokens_per_block for x in (hopper, blackwell, hopper.on(blackwell.gpu), blackwell.on(hopper.gpu))]
    assert sizes == [64, 32, 32, 64]


@pytest.mark.parametrize(
    ("release", "more", "said"),
    [
        ("1.3.0rc3", {}, ["does not heed"]),
        ("1.3.0rc6", {}, ["is not known to heed"]),
        ("1.3.0rc11", {}, []),
        ("1.3.0rc3", {"eagle3_one_model": False}, []),
    ],
)
def test_a_limit_on_drafting_that_the_release_does_not_read_is_a_warning(release, more, said):
    found = check_deployment(deployment(DENSE, release=release, max_batch_size=64, speculative_config=SCHEDULED | more))
    assert len(found) == len(said) and all(words in x.message for words, x in zip(said, found, strict=True))


def test_a_full_batch_that_is_drafted_nothing_needs_no_room_for_drafts():
    ngram, limits = {"decoding_type": "NGram", "max_draft_len": 3}, {"max_batch_size": 64, "max_num_tokens": 128}
    assert codes(DENSE, limits | {"speculative_config": ngram}, "warning") == ["batch-limit"]
    assert codes(DENSE, limits | {"speculative_config": ngram | {"max_concurrency": 8}}, "warning") == []


def test_a_length_that_the_release_merely_lowers_is_a_note():
    assert codes(DENSE, {"max_seq_len": 8000}, "note") == ["sequence-too-long"]


def test_a_prompt_is_capped_only_without_chunked_prefill():
    [found] = check_deployment(deployment(DENSE, max_num_tokens=2048))
    assert (
        (found.code, found.severity) == ("prompt-limit", "note") and "2048" in found.message and "4096" in found.message
    )
    assert check_deployment(deployment(DENSE, max_num_tokens=2048, enable_chunked_prefill=True)) == []


def test_a_module_that_the_checkpoint_leaves_out_is_not_held_to_its_format():
    narrow, options = DENSE | {"intermediate_size": 896}, {"tp": 8, "gpu": "B200"}
    assert codes(narrow | modelopt("NVFP4", exclude_modules=["model.layers.*.mlp*"]), options) == []
    assert codes(narrow | modelopt("NVFP4", exclude_modules=["model.layers.0.mlp*"]), options) == ["quantized-shard"]


def test_deepseek_splits_its_dense_blocks_over_fewer_ranks():
    assert codes(LATENT | BLOCK_FP8, {"tp": 32, EP: 32}) == []


def test_the_text_model_of_a_multimodal_config_is_read():
    assert codes({"architectures": ["Wrapper"], "text_config": DENSE}, {"tp": 7}) == ["heads-not-divisible"]


@pytest.mark.parametrize("value", [None, -1, 0, "8", 1.5, [], {}, 2**70, True])
def test_no_value_in_a_config_breaks_the_rules(value):
    config = json.loads(json.dumps(LATENT | HYBRID | BLOCK_FP8))
    for name in config:
        assert "expert-layout" in codes(config | {name: value}, {"tp": 2, EP: 3})


def test_with_no_gpu_named_one_with_the_kernels_is_assumed():
    assert [assumed_gpu(deployment(config)).name for config in (DENSE, EXPERT | NVFP4)] == ["H100", "B200"]


def test_a_checkpoint_that_mixes_algorithms_is_judged_by_module():
    layers = {
        "model.layers.0.mlp.experts": {"quant_algo": "NVFP4"},
        "model.layers.0.self_attn.o_proj": {"quant_algo": "FP8"},
    }
    [found] = check_deployment(deployment(EXPERT | modelopt("MIXED_PRECISION", quantized_layers=layers)))
    assert found.message.startswith("A kernel for NVFP4 experts needs Blackwell")
