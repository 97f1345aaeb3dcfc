"""Formats, attention's kernels and the start-up's checks, each beside a neighbour that passes."""

import pytest
from deployments import BLOCK_FP8, DENSE, EXPERT, HYBRID, LATENT, MXFP4, NO_REUSE, deployment, modelopt

from trtllm_lens.backends.pytorch.rules import check_deployment
from trtllm_lens.backends.pytorch.speculation import DRAFT_CONFIG

FP8, NEWEST = modelopt("FP8"), {"release": "1.4.0rc1"}
FP8_CACHE = {"kv_cache_config": {"dtype": "fp8"}}
NVFP4_CACHE = {"kv_cache_config": {"dtype": "nvfp4"}}
WHOLE_PROMPTS = {"kv_cache_config": {"dtype": "fp8", "enable_block_reuse": False}}
CONNECTOR = {"kv_connector_config": {"connector_module": "mine"}}
STAGES = {"pipeline_parallel_size": 2}
NGRAM = {"speculative_config": {"decoding_type": "NGram", "max_draft_len": 3}}
GLM = EXPERT | {"architectures": ["Glm4MoeForCausalLM"], "n_shared_experts": 1, "moe_intermediate_size": 1408}


def stored(method, **fields):
    return {"quantization_config": {"quant_method": method, **fields}}


def compressed(kind, bits, strategy, inputs=None, name="group_0", **more):
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, **more}
    group = {"weights": weights, "input_activations": inputs and weights | {"strategy": inputs}}
    return stored("compressed-tensors", config_groups={name: group})


def transceiver(**options):
    return {"cache_transceiver_config": {"backend": "DEFAULT", **options}}


def errors(config, **options):
    return [found for found in check_deployment(deployment(config, **options)) if found.severity == "error"]


@pytest.mark.parametrize("release", ["1.3.0rc3", "1.4.0rc1"])
@pytest.mark.parametrize(
    ("form", "word"),
    [
        (stored("awq", bits=4), "awq"),
        (stored("gptq", bits=4), "gptq"),
        (stored("fbgemm_fp8"), "fbgemm_fp8"),
        (stored("fp8", activation_scheme="dynamic"), "per tensor"),
        (stored("bitsandbytes", load_in_4bit=True), "bitsandbytes"),
        (compressed("int", 4, "group", group_size=128), "W4A16 INT4"),
        (compressed("int", 8, "channel", "token"), "W8A8 INT8"),
        (compressed("float", 8, "tensor", "tensor"), "FP8 per tensor"),
        (compressed("float", 8, "block", "group", group_size=64), "per block of 64"),
        (stored("compressed-tensors", sparsity_config={}), "no config_groups"),
        (stored(None, bits=4, group_size=64), "no quant_method"),
        (stored("exl2", bits=4.25), "exl2"),
        (modelopt(None, kv_cache_quant_algo="FP8"), "no quant_algo"),
        (modelopt("MIXED_PRECISION"), "quant_cfg.json"),
    ],
)
def test_a_format_that_the_loader_rejects_is_an_error(form, word, release):
    [found] = errors(DENSE | form, release=release)
    assert found.code == "checkpoint-format" and word in found.message


@pytest.mark.parametrize(
    "form", [FP8, modelopt("W4A16_AWQ"), BLOCK_FP8, compressed("float", 8, "channel", "token"), stored(None)]
)
def test_a_format_that_it_reads_passes(form):
    assert errors(DENSE | form) == []


@pytest.mark.parametrize(
    ("form", "speculation", "said"),
    [
        (stored("awq", bits=4), {}, ["error"]),
        (modelopt("W4A16_GPTQ"), {}, ["error"]),
        (stored("awq", bits=4), {"decoding_type": "Eagle3"}, ["warning"]),
        (stored("awq", bits=4), {"load_format": "dummy"}, ["warning"]),
        (FP8, {}, []),
        (modelopt(None, kv_cache_quant_algo="FP8"), {}, []),
    ],
)
def test_a_draft_models_format_is_judged_too(form, speculation, said):
    stated = {"decoding_type": "DraftTarget", "max_draft_len": 3, "speculative_model": "small"} | speculation
    findings = check_deployment(deployment(DENSE | {DRAFT_CONFIG: DENSE | form}, speculative_config=stated))
    assert [x.severity for x in findings if x.code == "checkpoint-format" and "model small" in x.message] == said


@pytest.mark.parametrize(("algo", "fixed", "other"), [("NVFP4", 16, 32), ("W4A8_NVFP4_FP8", 32, 16)])
def test_a_group_size_that_the_format_does_not_have_is_warned_of(algo, fixed, other):
    def said(algo, size):
        findings = check_deployment(deployment(DENSE | modelopt(algo, group_size=size), "B200"))
        return [(found.severity, found.fix) for found in findings if found.code == "checkpoint-format"]

    assert said(algo, other) == [("warning", f"Export it with group_size {fixed}.")]
    assert said(algo, fixed) == said("W4A16_AWQ", 64) == []


@pytest.mark.parametrize("gpu", ["A100-80GB", "L4", "H100", "RTX-5090", "B200"])
@pytest.mark.parametrize("model", [DENSE, EXPERT])
def test_the_format_that_the_fix_names_works_on_that_gpu(gpu, model):
    [found] = [found for found in errors(model | stored("awq"), gpu=gpu) if found.code == "checkpoint-format"]
    algo = found.fix.partition("--quant_algo ")[2].split()[0]
    assert errors(model if algo == "none" else model | modelopt(algo), gpu=gpu) == []


@pytest.mark.parametrize(
    ("code", "config", "failing", "passing"),
    [
        (
            "checkpoint-format",
            DENSE | compressed("float", 4, "tensor_group", "tensor_group", group_size=16),
            {"gpu": "B200"},
            {"gpu": "B200", **NEWEST},
        ),
        ("checkpoint-format", DENSE | compressed("float", 8, "channel", "token", name="FP8"), {}, NEWEST),
        ("checkpoint-format", DENSE | {"hf_quant_config": {"quant_algo": "FP8"}}, {}, NEWEST),
        ("gpu-lacks-kernel", DENSE, {"gpu": "Jetson-Thor"}, {"gpu": "GB10"}),
        ("fp8-fmha", DENSE, {"gpu": "B200", **NVFP4_CACHE}, {"gpu": "B200", **FP8_CACHE}),
        ("checkpoint-format", EXPERT | modelopt("W4A16_AWQ"), {}, {"moe_config": {"backend": "VANILLA"}}),
        ("checkpoint-format", DENSE | stored("mxfp4"), {}, {"gpu": "B200"}),
        ("attention-backend", EXPERT | MXFP4, {"attn_backend": "FLASHINFER"}, {}),
        ("attention-backend", LATENT, {"attn_backend": "FLASHINFER"}, {}),
        ("gpu-lacks-kernel", LATENT, {"gpu": "L40S"}, {"gpu": "RTX-PRO-6000"}),
        ("gpu-lacks-kernel", LATENT | {"index_topk": 2048}, {"gpu": "RTX-PRO-6000"}, {"gpu": "H200"}),
        ("gpu-lacks-kernel", DENSE | {"global_head_dim": 512}, {"gpu": "L4"}, {"gpu": "B200"}),
        ("fp8-fmha", DENSE, {"gpu": "A100-80GB", **FP8_CACHE}, {"gpu": "A100-80GB", **WHOLE_PROMPTS}),
        ("fmha-fallback", DENSE, {"gpu": "L20", **FP8_CACHE}, {"gpu": "H100", **FP8_CACHE}),
        (
            "fmha-fallback",
            DENSE,
            {"gpu": "GB10", **FP8_CACHE},
            {"gpu": "GB10", "release": "1.3.0rc23", **FP8_CACHE},
        ),
        (
            "fmha-fallback",
            DENSE | FP8,
            {"gpu": "RTX-5090", "model_kwargs": {"attn_output_gate": True}, **FP8_CACHE},
            {"gpu": "RTX-5090", **FP8_CACHE},
        ),
        ("quantized-shard", GLM | modelopt("NVFP4"), {"gpu": "B200", "tp": 8}, {"gpu": "B200", "tp": 4}),
        ("start-up-check", DENSE, transceiver(max_tokens_in_buffer=4500), transceiver(max_tokens_in_buffer=4512)),
        (
            "start-up-check",
            LATENT,
            transceiver(max_tokens_in_buffer=4512),
            {"gpu": "B200", **transceiver(max_tokens_in_buffer=4512)},
        ),
        ("start-up-check", DENSE, transceiver(kv_transfer_timeout_ms=0), transceiver(kv_transfer_timeout_ms=1)),
        ("start-up-check", DENSE, {"kv_cache_config": {"sink_token_length": 4}}, {}),
        (
            "start-up-check",
            DENSE,
            {"scheduler_config": {"capacity_scheduler_policy": "MAX_UTILIZATION"}, **CONNECTOR},
            CONNECTOR,
        ),
        ("start-up-check", DENSE, {"kv_cache_config": {"max_attention_window": [128, 4096]}, **CONNECTOR}, CONNECTOR),
        ("start-up-check", DENSE, STAGES | CONNECTOR, STAGES),
        ("start-up-check", DENSE, STAGES | NGRAM | NEWEST, {"tp": 2} | NGRAM),
        ("start-up-check", HYBRID, NO_REUSE | CONNECTOR, NO_REUSE),
    ],
)
def test_a_fault_is_found_and_its_neighbour_passes(code, config, failing, passing):
    assert [found.code for found in errors(config, **failing)] == [code]
    assert errors(config, **passing) == []


def test_a_limit_that_the_newest_release_may_have_lifted_is_a_warning_there():
    [found] = check_deployment(deployment(DENSE, "L20", **NEWEST, **FP8_CACHE))
    assert (found.code, found.severity) == ("fmha-fallback", "warning") and "is not known" in found.message


def test_a_head_size_with_no_fused_kernel_on_this_gpu_is_a_warning():
    def codes(gpu):
        return [found.code for found in check_deployment(deployment(DENSE | {"head_dim": 96}, gpu))]

    assert (codes("B200"), codes("H100")) == (["fmha-fallback"], [])


def test_an_int8_cache_is_warned_of_and_counted_at_16_bits():
    deployed = deployment(DENSE | modelopt("W4A16_AWQ", kv_cache_quant_algo="INT8"))
    [found] = check_deployment(deployed)
    assert (found.code, found.severity, deployed.kv_cache_algo) == ("kv-cache-type", "warning", "")


def test_nvfp4_weights_with_16_bit_inputs_need_only_whole_scales():
    def codes(algo):
        config = DENSE | {"intermediate_size": 3712} | modelopt(algo)
        return [found.code for found in errors(config, gpu="B200", tp=8, **NEWEST)]

    assert (codes("NVFP4"), codes("W4A16_NVFP4")) == (["quantized-shard"], [])


def test_a_chunk_must_fit_in_a_step():
    def codes(tokens):
        options = {"enable_chunked_prefill": True, "max_num_tokens": tokens, "max_batch_size": 8}
        return [found.code for found in check_deployment(deployment(DENSE, **options))]

    assert (codes(16), codes(32)) == (["prompt-limit"], [])


def test_a_gpu_that_a_named_release_has_no_kernels_for_is_an_error():
    assert [found.code for found in errors(DENSE, gpu="80GB:sm130")] == ["gpu-too-new"]
