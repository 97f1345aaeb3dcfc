"""Each fault beside a neighbouring configuration that passes."""

import re

import pytest
from checking import LLAMA_7B, LLAMA_70B, MIXTRAL, OPEN_LLAMA_3B, QWEN2_7B, check, published
from small_models import small_llama

from trtllm_lens import BuildError
from trtllm_lens.analysis.verdict import conclude_unbuilt
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.builder.workers import failure_findings

SMALL = small_llama()
AWQ, GPTQ = "--quant_algo W4A16_AWQ", "--quant_algo W4A16_GPTQ"
CONTINUOUS = "--kv_cache_type continuous --gemm_plugin auto"
QUANTIZED_HEAD = {**LLAMA_70B, "num_hidden_layers": 2}
QUANTIZED_HEAD["quantization"] = {"quant_algo": "W4A16_AWQ", "group_size": 64, "exclude_modules": ["*embedding"]}
BY_COLUMNS = small_llama(hidden_size=510, head_size=64, use_parallel_embedding=True, embedding_sharding_dim=1)
GPT2 = small_llama(architecture="GPT2LMHeadModel", position_embedding_type="learned_absolute", hidden_act="gelu")

# The code, the model, the flags that fail, flags that pass, and what the message must hold.
ERRORS = [
    (
        "start-up-check",
        SMALL,
        "--release 1.2 --quant_algo NVFP4 --gemm_plugin nvfp4 --fast_build",
        "--release 1.2 --fast_build",
        ["FP4"],
    ),
    ("gpu-too-new", SMALL, "--gpu 80GB:sm130", "--gpu H200", ["SM 130"]),
    ("quantized-shard", LLAMA_7B, f"{AWQ} --tp_size 8", f"{AWQ} --tp_size 2", ["1376", "688 bytes", "of 32"]),
    ("quantized-shard", LLAMA_7B, f"{GPTQ} --tp_size 4", f"{GPTQ} --tp_size 4 --group_size 64", ["2752", "21.5"]),
    ("quantized-shard", QUANTIZED_HEAD, "--tp_size 8", "--tp_size 4", ["vocab_size 32000", "2000 bytes"]),
    (
        "quantized-shard",
        {**MIXTRAL, "intermediate_size": 1408},
        "--quant_algo W8A16 --tp_size 4",
        "--quant_algo W8A16 --tp_size 4 --moe_ep_size 2",
        ["1408 over tp_size 4", "352", "64"],
    ),
    (
        "quantized-shard",
        {**GPT2, "intermediate_size": 1088},
        "--quant_algo W8A16 --tp_size 2",
        "--quant_algo W8A16",
        ["544", "64"],
    ),
    ("heads-not-divisible", QWEN2_7B, "--tp_size 8", "--tp_size 4", ["28", "tp_size 8"]),
    ("group-size", LLAMA_7B, f"{AWQ} --group_size 32", f"{AWQ} --group_size 64", ["32", "64 and 128"]),
    ("group-size", SMALL, "--quant_algo W4A8_AWQ --group_size 256", "--quant_algo W4A8_AWQ", ["256", "only 128"]),
    (
        "plugin-type",
        {**LLAMA_7B, "dtype": "bfloat16"},
        "--gemm_plugin float16",
        "--gemm_plugin bfloat16",
        ["gemm_plugin", " float16", "bfloat16"],
    ),
    ("plugin-type", SMALL, "--gpt_attention_plugin bfloat16", "--gpt_attention_plugin float16", ["bfloat16"]),
    ("plugin-type", SMALL, "--dtype float32 --quant_algo W8A16", "--quant_algo W8A16", ["float32"]),
    ("kv-heads-not-divisible", published(5120, 40, 10, 17920), "--tp_size 4", "--tp_size 2", ["10 KV", "tp_size 4"]),
    (
        "intermediate-not-divisible",
        small_llama(intermediate_size=1026),
        "--tp_size 4 --use_fused_mlp disable",
        "--tp_size 2",
        ["1026", "tp_size 4"],
    ),
    ("hidden-not-divisible", BY_COLUMNS, "--tp_size 4", "--tp_size 2", ["510", "4"]),
    ("experts-not-divisible", MIXTRAL, "--tp_size 16 --moe_ep_size 16", "--tp_size 2 --moe_ep_size 2", ["8", "16"]),
    ("kernel-alignment", {**MIXTRAL, "intermediate_size": 1416}, "--tp_size 2", "", ["708", "of 8"]),
    (
        "kernel-alignment",
        small_llama(intermediate_size=1040),
        "--quant_algo FP8_PER_CHANNEL_PER_TOKEN --tp_size 2",
        "--quant_algo FP8_PER_CHANNEL_PER_TOKEN",
        ["520", "of 16"],
    ),
    ("blocks-lost", small_llama(num_hidden_layers=5), "--pp_size 3", "--pp_size 5", ["3 of the 5"]),
    ("too-many-stages", SMALL, "--pp_size 8", "--pp_size 4", ["4 blocks", "8"]),
    ("tokens-per-block", SMALL, "--tokens_per_block 48", "--tokens_per_block 16", ["48"]),
    ("fp8-fmha", SMALL, "--use_fp8_context_fmha enable", "--use_fp8_context_fmha enable --quant_algo FP8", ["FP8"]),
    (
        "paged-fmha-kv-type",
        SMALL,
        "--use_paged_context_fmha enable --kv_cache_quant_algo INT8",
        "--kv_cache_quant_algo INT8",
        ["INT8"],
    ),
    (
        "paged-fmha-kv-type",
        SMALL,
        "--use_paged_context_fmha enable --kv_cache_quant_algo FP8",
        "--use_paged_context_fmha enable --kv_cache_quant_algo FP8 --quant_algo FP8",
        ["FP8"],
    ),
    (
        "rotary-size",
        {**GPT2, "position_embedding_type": "rope_gpt_neox", "rotary_pct": 0.3125},
        "",
        "--context_fmha disable",
        ["20"],
    ),
    ("gpu-lacks-kernel", SMALL, "--quant_algo FP8 --gpu A100-80GB", "--quant_algo FP8 --gpu L4", ["SM 89", "SM 80"]),
    ("gpu-lacks-kernel", SMALL, "--quant_algo W4A8_AWQ --gpu A10G", f"{AWQ} --gpu A10G", ["W4A8", "SM 86"]),
    ("gpu-lacks-kernel", SMALL, "--gpu T4", "--gpu T4 --context_fmha disable --max_batch_size 8", ["context_fmha"]),
    (
        "gpu-lacks-kernel",
        SMALL,
        "--quant_algo FP8 --gemm_plugin fp8 --gemm_swiglu_plugin fp8 --gpu L40S",
        "--quant_algo FP8 --gemm_plugin fp8 --gemm_swiglu_plugin fp8 --gpu H100",
        ["SM 90"],
    ),
    ("does-not-fit", LLAMA_7B, "--context_fmha disable --gpu H100", "--gpu H100", ["activations", "H100"]),
]
WARNINGS = [
    ("tensor-volume", LLAMA_7B, "--max_num_tokens 524288", "--max_num_tokens 65536", ["2,147,483,648", "524288, 4096"]),
    ("quantized-shard", LLAMA_7B, "--quant_algo W8A16 --tp_size 8", "--quant_algo W8A16 --tp_size 4", ["1376", "64"]),
    ("kv-cache-too-large", LLAMA_7B, f"{CONTINUOUS} --max_batch_size 33", f"{CONTINUOUS} --max_batch_size 32", ["33"]),
    ("sequence-too-long", SMALL, "--max_seq_len 2049", "--max_seq_len 2048", ["2049", "2048"]),
    (
        "sequence-too-long",
        small_llama(rotary_scaling={"type": "linear", "factor": 4}),
        "--max_seq_len 8193",
        "--max_seq_len 8192",
        ["8193", "scaling 4"],
    ),
    (
        "prompt-limit",
        LLAMA_7B,
        "--max_input_len 4000 --max_num_tokens 2048",
        "--max_input_len 4000 --max_num_tokens 2048 --use_paged_context_fmha enable",
        ["4000", "2048"],
    ),
    ("batch-limit", SMALL, "--max_beam_width 8", "--max_beam_width 4", ["8192", "2048", "8"]),
    ("all-reduce-size", published(768, 12, 12, 1536, 1200), "--tp_size 3", "--tp_size 6", ["3 ranks"]),
    (
        "vocabulary-not-divisible",
        small_llama(vocab_size=1026, use_parallel_embedding=True),
        "--tp_size 4",
        "--tp_size 2",
        ["1026", "257"],
    ),
    ("fmha-fallback", small_llama(head_size=112), "", "--context_fmha disable", ["112"]),
    (
        "paged-fmha-streaming",
        SMALL,
        "--streamingllm enable --use_paged_context_fmha enable",
        "--streamingllm enable",
        ["sink"],
    ),
    ("flag-overridden", SMALL, "--reduce_fusion enable", "--reduce_fusion enable --tp_size 2", ["tp_size is 1"]),
    ("flag-overridden", SMALL, "--gemm_plugin fp8", "--gemm_plugin fp8 --quant_algo FP8", ["not fp8"]),
    ("flag-no-effect", SMALL, "--max_lora_rank 8", "--strip_plan --moe_plugin disable", ["lora_plugin is disabled"]),
    (
        "flag-no-effect",
        SMALL,
        "--use_paged_context_fmha enable --context_fmha disable",
        "--use_paged_context_fmha enable",
        ["context_fmha is disabled"],
    ),
]


def cases(severity, table):
    return [pytest.param(severity, *row, id=f"{row[0]} {row[2]}") for row in table]


@pytest.mark.parametrize(
    ("severity", "code", "model", "failing", "passing", "words"), cases("error", ERRORS) + cases("warning", WARNINGS)
)
def test_a_fault_is_one_finding_with_its_numbers(severity, code, model, failing, passing, words):
    answer = check(model, failing)
    finding = answer.only(code)
    assert (finding["severity"], answer.status) == (severity, int(severity == "error"))
    assert [word for word in words if word not in finding["message"]] == []
    assert finding["fix"]
    assert check(model, f"{passing} --strict").codes() == []


def test_a_head_size_that_no_kernel_takes_is_an_error_until_the_plugin_is_off():
    finding = check(OPEN_LLAMA_3B).only("head-size")
    assert "100" in finding["message"] and finding["module"] == "transformer.layers.*.attention"
    assert check(OPEN_LLAMA_3B, finding["fix"].removesuffix("would pass these checks.")).status == 0
    assert check({**OPEN_LLAMA_3B, "num_attention_heads": 25, "num_key_value_heads": 25}).codes() == []


@pytest.mark.parametrize(
    ("model", "flags", "name", "sizes"),
    [
        (LLAMA_7B, f"{AWQ} --tp_size 8", "tp_size", [1, 2]),
        (LLAMA_7B, f"{GPTQ} --tp_size 4", "tp_size", [1, 2]),
        (QWEN2_7B, "--tp_size 8", "tp_size", [1, 2, 4]),  # 7 divides the heads, but not the KV heads.
        (SMALL, f"{AWQ} --group_size 32", "group_size", [64, 128]),
        (small_llama(num_hidden_layers=6), "--pp_size 4", "pp_size", [1, 2, 3, 6]),
        (SMALL, "--tokens_per_block 48", "tokens_per_block", [32, 64]),
    ],
)
def test_every_suggested_size_builds_with_no_finding(model, flags, name, sizes):
    fix = check(model, flags).data["findings"][0]["fix"]
    offered = re.search(rf"{name} ((?:\d+, )*\d+(?: or \d+)?)", fix)[1]
    assert [int(size) for size in re.findall(r"\d+", offered)] == sizes
    for size in sizes:
        assert check(model, f"{flags} --{name} {size} --strict").status == 0


def test_a_fix_keeps_the_number_of_gpus_where_it_can():
    assert "tp_size 2 with pp_size 4" in check(LLAMA_7B, f"{AWQ} --tp_size 8").only("quantized-shard")["fix"]
    assert check(LLAMA_7B, f"{AWQ} --tp_size 2 --pp_size 4 --strict").status == 0


def test_a_size_that_only_the_front_end_refuses_is_not_suggested():
    model = small_llama(num_hidden_layers=3, mapping={"world_size": 4, "pp_size": 2, "cp_size": 2})
    assert check(model, "--pp_size 3").codes() == ["flag-conflict"]
    assert check(model).only("blocks-lost")["fix"].startswith("pp_size 1 would pass these checks")


def test_the_suggested_token_limit_is_the_largest_that_passes():
    most = int(re.search(r"\d+", check(LLAMA_7B, "--max_num_tokens 524288").only("tensor-volume")["fix"])[0])
    assert check(LLAMA_7B, f"--max_num_tokens {most}").codes() == []
    assert check(LLAMA_7B, f"--max_num_tokens {most + 1}").codes() == ["tensor-volume"]


def test_a_config_with_no_network_gets_every_finding_that_it_shows_alone():
    answer = check(QWEN2_7B, f"--tp_size 8 --pp_size 3 --tokens_per_block 48 {AWQ} --group_size 32 --gpu T4")
    faults = {"heads-not-divisible", "blocks-lost", "tokens-per-block", "group-size", "gpu-lacks-kernel"}
    assert answer.status == 1 and faults <= set(answer.codes("error"))
    [joint] = {found["fix"] for found in answer.data["findings"] if found["severity"] == "error"}
    assert joint.startswith("For all 5 errors together, ") and "would work" not in joint
    assert answer.data["memory"] == [] and "no network" in answer.data["not_checked"][0]


def test_what_tensorrt_rejects_is_tied_to_its_module_and_its_cause():
    request = build_request(small_llama(dtype="bfloat16"), {"gemm_plugin": "float16"})
    error = BuildError("TensorRT rejects a sum.", code="tensorrt-rejects", module="transformer.layers.0")
    cause, rejected = conclude_unbuilt(failure_findings(error), request).findings
    assert (cause.code, rejected.code, rejected.module) == ("plugin-type", "tensorrt-rejects", "transformer.layers.*")
    assert "--gemm_plugin auto would pass these checks" in rejected.fix
