"""What each release has for each GPU, and what its kernels and converters take, beside a neighbour that passes."""

import json

import pytest
from checking import MIXTRAL, check, check_words, published
from embedded_models import network_of, sharded
from msgspec.structs import replace
from references import SHARED
from small_models import FIRST, small_llama, write_model
from sparse_checkpoints import write_checkpoint

from trtllm_lens import PretrainedConfig
from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.verdict import Policy, conclude
from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.spec.gpus import find_gpu

SMALL = small_llama(num_hidden_layers=2)
WIDE_HEADS = {**SMALL, "head_size": 256}
GEMMA = {**WIDE_HEADS, "architecture": "GemmaForCausalLM", "hidden_act": "gelu"}
PHI3 = {**SMALL, "architecture": "Phi3ForCausalLM", "num_key_value_heads": 8, "rotary_pct": 1.0}
EXPERTS = {**MIXTRAL, **SMALL, "architecture": "MixtralForCausalLM", "hidden_act": "swiglu"}
DRAFTS = "--speculative_decoding_mode lookahead_decoding --max_draft_len 3 --max_batch_size 8"
FP8 = "--quant_algo FP8 --kv_cache_quant_algo FP8"
BUFFER = f"{FP8} --tp_size 2 --gemm_plugin fp8 --reduce_fusion enable --user_buffer enable"
UNFUSED = "--context_fmha disable --max_batch_size 8"
SWIGLU = f"{FP8} --gemm_plugin fp8 --gemm_swiglu_plugin fp8"
NVFP4 = "--quant_algo NVFP4 --release 1.2"
LACKS = "gpu-lacks-kernel"

# The code, the model, flags for both, those that fail, those that pass, and words of the message.
ERRORS = [
    ("speculative-kernel", SMALL, f"{DRAFTS} {UNFUSED}", "--dtype float32", "", "float32"),
    ("speculative-kernel", SMALL, DRAFTS, "--max_beam_width 2", "", "max_beam_width 2"),
    ("speculative-kernel", SMALL, DRAFTS, "--tokens_per_block 32", "--tokens_per_block 128", "only 64 or 128"),
    ("speculative-kernel", WIDE_HEADS, DRAFTS, "", "--release 1.3.0rc3", "head size 256"),
    ("speculative-kernel", SMALL, f"{DRAFTS} --release 1.3.0rc3", "--tokens_per_block 8", "", "tokens_per_block 8"),
    (LACKS, SMALL, f"{DRAFTS} {UNFUSED}", "--gpu T4", "--gpu A10G", "Speculative decoding needs SM 80"),
    (LACKS, SMALL, f"{DRAFTS} --gpu B200", "--release 1.1", "--release 1.3.0rc3", "Speculative decoding has no"),
    (LACKS, SMALL, BUFFER, "--gpu L40S", "--gpu H100", "multicasts"),
    (LACKS, SMALL, f"{BUFFER} --release 1.2", "--gpu RTX-PRO-6000", "--gpu B200", "multicasts"),
    (LACKS, EXPERTS, UNFUSED, "--gpu V100-32GB", "--gpu T4", "experts' plugin needs SM 75"),
    (LACKS, SMALL, "", "--gpu 32GB:sm87", "--gpu 32GB:sm86", "context_fmha has no kernel for SM 87"),
    (LACKS, SMALL, f"{FP8} --gpu RTX-5090 --max_batch_size 8", "--release 0.19", "--release 0.20", "came in 0.20"),
    (LACKS, SMALL, "--quant_algo W4A16_AWQ --release 1.2", "--gpu B200", "--gpu RTX-5090", "W4A16_AWQ has no"),
    (LACKS, SMALL, "--quant_algo W8A16 --release 1.2", "--gpu B200", "--gpu H200", "TensorRT-LLM 1.2"),
    (LACKS, SMALL, "--quant_algo W4A8_AWQ --release 1.2", "--gpu RTX-5090", "--gpu RTX-4090", "W4A8"),
    (LACKS, SMALL, f"{SWIGLU} --release 1.2", "--gpu B300", "--gpu H200", "gemm_swiglu_plugin"),
    (LACKS, SMALL, NVFP4, "--gpu H100", "--gpu B200", "NVFP4 needs SM 100"),
    (LACKS, SMALL, f"{NVFP4} --gemm_plugin disable", "--gpu L40S", "--gpu RTX-5090", "NVFP4 needs SM 100"),
    (
        LACKS,
        SMALL,
        f"{NVFP4} --norm_quant_fusion enable",
        "--gpu RTX-5090",
        "--gpu GB300 --ignore caution",
        "norm_quant_fusion",
    ),
    ("kernel-alignment", {**SMALL, "intermediate_size": 1056}, NVFP4, "--tp_size 2", "", "528, but the NVFP4"),
    ("kernel-alignment", {**EXPERTS, "intermediate_size": 1056}, NVFP4, "--tp_size 2", "", "multiple of 32"),
    ("gpu-too-new", SMALL, "--gpu GB300", "--release 1.0", "--release 1.1", "came in 1.1"),
    ("gpu-too-new", SMALL, "--gpu GB10", "--release 0.21", "--release 1.0", "SM 121"),
    ("blocks-lost", small_llama(num_hidden_layers=5), "--pp_size 2", "--release 0.19", "--release 0.20", "From 0.20"),
    ("head-size", small_llama(head_size=120), "--release 1.2", "", None, "120"),
    ("group-size", SMALL, "--quant_algo W4A8_AWQ", "--group_size 64", "", "64"),
    ("group-size", published(1024, 8, 8, 2816), "--quant_algo W4A16_GPTQ", "--group_size 512", "", "512"),
]
WARNINGS = [
    ("speculative-kernel", SMALL, f"{DRAFTS} --release 1.2", "--tokens_per_block 16", "", "on some GPUs"),
    ("converter-lacks", PHI3, "--tp_size 2", "", "--tp_size 1", "does not split"),
    ("converter-lacks", PHI3, "--tp_size 4", "--release 1.0", "--release 1.1", "TensorRT-LLM 1.0"),
    ("converter-lacks", GEMMA, "", "--tp_size 8", "--tp_size 4", "4 KV heads"),
    ("converter-lacks", GEMMA, "--pp_size 2", "", "--quant_algo FP8", "pipeline"),
    ("fmha-fallback", SMALL, "--gpu RTX-5090 --max_batch_size 8", "--release 0.18", "--release 0.20", "SM 120"),
    ("fmha-fallback", {**SMALL, "head_size": 96}, "--release 1.2 --max_batch_size 8", "--gpu B200", "--gpu H200", "96"),
]
CASES = [("error", *row) for row in ERRORS] + [("warning", *row) for row in WARNINGS]


@pytest.mark.parametrize(
    ("severity", "code", "model", "both", "failing", "passing", "words"),
    [pytest.param(*row, id=f"{row[1]} {row[-1]}") for row in CASES],
)
def test_a_fault_is_reported_once_and_its_neighbour_passes(severity, code, model, both, failing, passing, words):
    answer = check(model, f"{both} {failing}")
    finding = answer.only(code)
    assert answer.codes(severity) == [code] and words in finding["message"] and finding["fix"]
    assert passing is None or check(model, f"{both} {passing}").codes() == []


def test_blackwell_fits_by_default_and_not_in_a_release_without_its_kernels(tmp_path, capsys):
    words = ["check", "--model_config", str(write_model(tmp_path)), "--workers", "1", "--gpu", "B200"]
    assert trtllm_lens([*words, "--release", FIRST]) == 1
    text = capsys.readouterr().out
    assert "Fits" not in text and "fix: Use TensorRT-LLM 0.17.0 or later" in text
    assert check(SMALL, "--gpu B200").memory == check(SMALL).memory
    assert trtllm_lens(words) == 0 and "Fits" in capsys.readouterr().out


def test_a_checkpoint_that_exists_is_not_held_against_the_converter(tmp_path):
    folder = write_checkpoint(tmp_path, PretrainedConfig.from_dict({**PHI3, **sharded(2)}))
    assert check_words("--checkpoint_dir", folder, "--release", FIRST).codes() == []
    assert check_words("--model_config", folder / "config.json", "--release", FIRST).codes() == ["converter-lacks"]


def test_only_gpus_that_have_the_kernels_are_listed():
    assert check(SMALL, f"{SWIGLU} --release 1.2").data["serving_gpus"] == ["H100", "H200"]
    assert "B200" in check(SMALL, "--release 1.2").data["serving_gpus"]


def test_where_fmha_falls_back_the_memory_is_that_of_unfused_attention():
    answer = check(SMALL, "--release 0.18 --gpu RTX-5090")
    assert answer.codes("error") == ["does-not-fit"]
    assert answer.memory == check(SMALL, "--release 0.18 --context_fmha disable").memory


LATENT = {"is_mla_enabled": 1, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 64}


@pytest.mark.parametrize(
    ("fields", "gpu", "release", "expected"),
    [
        ({}, "H100", None, ""),
        ({}, "A100-80GB", None, ""),
        ({}, "A100-80GB", "1.3.0rc3", "Latent attention has no kernel for SM 80"),
        ({}, "A10G", None, "Latent attention has no kernel for SM 86"),
        ({"kv_lora_rank": 256}, "H100", None, "kv_lora_rank is 256"),
        ({"context_fmha_type": 0}, "H200", None, "only with context FMHA"),
        ({"paged_kv_cache": 0}, "H100", None, "only with a paged KV cache"),
    ],
)
def test_latent_attention_has_few_kernels(fields, gpu, release, expected):
    network = network_of({**SMALL, "dtype": "bfloat16"}, {"max_batch_size": 8})
    layers = [
        replace(layer, plugin=replace(layer.plugin, fields={**layer.plugin.fields, **LATENT, **fields}))
        if layer.op == "GPTAttention"
        else layer
        for layer in network.layers
    ]
    changed = replace(network, layers=tuple(layers), release=release or network.release)
    errors = conclude([review(changed)], policy=Policy(find_gpu(gpu))).errors
    assert [expected in error.message for error in errors] == [True] * bool(expected)


FAULTS = SHARED.parent / "faults"


@pytest.mark.skipif(not FAULTS.is_dir(), reason="../shared/faults is not beside the checkout")
@pytest.mark.parametrize(
    ("name", "release", "code", "mended"),
    [
        ("2855", "0.18", LACKS, "0.20"),
        ("3347", "0.18", "does-not-fit", "0.20"),
        ("5018", "0.19", LACKS, "0.20"),
        ("3827", "0.19", "blocks-lost", "0.20"),
    ],
)
def test_a_public_fault_is_caught_for_its_release_and_not_for_one_that_mended_it(name, release, code, mended):
    case = json.loads((FAULTS / name / "case.json").read_text())
    words = ["--model_config", FAULTS / name, *case["flags_in_our_terms"], "--gpu", case["gpu"], "--workers", 1]
    words += ["--backend", "tensorrt"]
    assert code in check_words(*words, "--release", release).codes("error")
    assert check_words(*words, "--release", mended).status == 0
