"""All that a deployment holds beside its weights, against the source's sums and the logs of docs/validation.md."""

import dataclasses
import json
import os

import pytest
from checking import LLAMA_7B, MIXTRAL, check, check_words, published
from small_models import small_llama

import trtllm_lens
from trtllm_lens.analysis.fit import measure_fit, sequences_held
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.cli.main import trtllm_build
from trtllm_lens.cli.main import trtllm_lens as main
from trtllm_lens.ops.fields import Load
from trtllm_lens.ops.plugins.sequences import MAMBA_CONVOLUTION, RECURRENT_UNIT, SELECTIVE_SCAN
from trtllm_lens.releases import FIRST_RELEASE, release_of
from trtllm_lens.results import CachePool, Memory
from trtllm_lens.spec.deployment import CacheSettings
from trtllm_lens.spec.gpus import GPUS, Gpu

MIB, GIB = 2**20, 2**30
LLAMA3_8B = published(4096, 32, 8, 14336, 128256, max_position_embeddings=8192)
QWEN2_0B5 = published(896, 14, 2, 4864, 151936, architecture="Qwen2ForCausalLM", qwen_type="qwen2") | {
    "num_hidden_layers": 24,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}
LIMITS = "--max_batch_size 64 --max_seq_len 4096"


def parts(answer, rank=0):
    return {part["name"]: part["bytes"] for part in answer.data["memory"][rank]["parts"]}


def test_a_small_model_at_the_default_limits_has_the_logged_buffers_and_tokens():
    answer = check(QWEN2_0B5, "--quant_algo W8A16 --gemm_plugin auto --gpu 16GB:sm86")
    found = parts(answer)
    buffers = sum(found[name] for name in ("logits", "input buffers", "token tables", "decoder buffers"))
    assert buffers / GIB == pytest.approx(2.66 + 5.76, rel=0.005)
    assert found["weights"] / MIB == pytest.approx(869, rel=0.005)
    assert found["activations"] / MIB == pytest.approx(773.51, rel=0.01)
    assert 0.9 < answer.data["gpu"]["kv_tokens_left"] / 395_776 < 1.05
    assert sum(found.values()) == answer.data["gpu"]["needed_bytes"]


def test_a_batch_of_one_has_hardly_any_buffers():
    found = parts(check(QWEN2_0B5 | {"num_hidden_layers": 2}, "--max_batch_size 1"))
    assert found["token tables"] + found["decoder buffers"] < 4 * MIB


def test_an_engine_holds_a_tied_table_as_often_as_two_untied_ones():
    tied, untied = (
        check(small_llama(tie_word_embeddings=is_tied)).memory["weights_bytes"] for is_tied in (True, False)
    )
    assert tied == untied


def test_only_the_last_stage_decodes_and_it_does_so_for_every_stages_batch():
    whole, staged = check(small_llama()), check(small_llama(), "--pp_size 2")
    assert "decoder buffers" not in parts(staged, 0)
    assert parts(staged, 1)["token tables"] == 2 * parts(whole)["token tables"]
    assert "NCCL's buffers" in parts(staged, 0) and "NCCL's buffers" not in parts(whole)


def test_the_last_release_has_fewer_tables_and_larger_all_reduce_buffers():
    first, last = (parts(check(small_llama(), f"--tp_size 2 --release {name}")) for name in ("0.17", "1.2"))
    assert first["token tables"] * 6 == last["token tables"] * 9
    assert (first["all-reduce buffers"] // MIB, last["all-reduce buffers"] // MIB) == (61, 256)


def test_streaming_llm_shifts_the_keys_of_a_whole_batch():
    answer = check(LLAMA_7B, "--streamingllm enable --gpu A100-40GB")
    assert parts(answer)["scratch for StreamingLLM's shifted keys"] / GIB == pytest.approx(64, rel=0.005)
    finding = answer.only("does-not-fit")
    assert answer.status == 1 and "streamingllm enable" in finding["message"]
    assert "--streamingllm disable" in finding["fix"]
    assert check(LLAMA_7B, "--streamingllm enable --max_batch_size 8 --gpu A100-40GB").codes() == []


def test_the_largest_part_is_named_with_the_flags_that_drive_it():
    flags = "--max_batch_size 64 --max_input_len 2048 --max_num_tokens 32768 --gpu 45GB:sm86"
    message = check(LLAMA_7B, f"{flags} --context_fmha disable").only("does-not-fit")["message"]
    assert "attention without FMHA (context_fmha disable, max_batch_size 64, max_input_len 2048)" in message
    assert check(LLAMA_7B, flags).codes() == []


def test_long_sequences_at_the_default_batch_are_told_to_lower_both_limits():
    model = LLAMA3_8B | {"max_position_embeddings": 131072}
    finding = check(model, "--gpu 7GB:sm89").only("does-not-fit")
    assert "token tables (max_batch_size 2048, max_seq_len 131072)" in finding["message"]
    assert "--max_batch_size 8 --max_seq_len" in finding["fix"]


@pytest.mark.parametrize(
    ("model", "flags", "logged"),
    [
        (MIXTRAL, "--quant_algo W4A16 --tp_size 4 --max_batch_size 1 --max_num_tokens 2048", 244.15),
        (LLAMA3_8B, "--tp_size 2 --max_batch_size 128 --max_num_tokens 320000 --use_fused_mlp disable", 18751.23),
    ],
)
def test_activations_under_tensor_parallelism_are_as_logged(model, flags, logged):
    found = check(model, f"{flags} --gemm_plugin auto").memory["activation_bytes"]
    assert found / MIB == pytest.approx(logged, rel=0.04)


def test_modelopt_splits_the_embedding_and_the_converter_does_not():
    split, whole = (
        check(LLAMA3_8B, f"{flag} --tp_size 2").memory["weights_bytes"]
        for flag in ("--qformat int4_awq", "--quant_algo W4A16_AWQ")
    )
    assert whole - split == 128256 // 2 * 4096 * 2


def test_cuda_sees_less_than_nvidia_smi_shows():
    left = GPUS["H100"].memory_bytes - parts(check(small_llama()))["driver's reserve"]
    assert left / GIB == pytest.approx(79.10, abs=0.01)


def test_recurrent_plugins_know_their_state():
    def state(release):
        sizes = {"dim": 5120, "dconv": 4, "dstate": 16}
        return sum(plugin.fields(sizes, release_of(release)).state(2) for plugin in (MAMBA_CONVOLUTION, SELECTIVE_SCAN))

    assert (64 * 2048 * state("0.17.0") / GIB, 64 * 2048 * state("1.3.0rc3") / GIB) == (23.75, 43.75)
    assert RECURRENT_UNIT.fields({"dim": 2560}).state(2) == 2560 * 4


def test_only_the_second_mamba_has_a_workspace():
    sizes = {"dim": 5120, "dstate": 128, "nheads": 80, "ngroups": 1, "chunk_size": 256}
    first, second = (
        SELECTIVE_SCAN.fields(sizes | {"is_mamba2": kind}).scratch(Load(8192, 0, 2, 2048)) for kind in (0, 1)
    )
    assert first == 0 and second == (32 + 2048) * (80 * 128 * 64 * 6 + 80 * 256 * 8 + 256 * 256 * 2)


@pytest.mark.skipif("TRTLLM_SOURCE" not in os.environ, reason="Only TensorRT-LLM's own code defines Mamba.")
def test_mambas_state_is_reserved_for_the_whole_batch():
    sizes = {"rnn_hidden_size": 5120, "rnn_conv_dim_size": 5120, "state_size": 16, "conv_kernel": 4, "use_bias": False}
    more = {"mamba_version": "Mamba1", "rms_norm": True, "residual_in_fp32": True, "pad_vocab_size_multiple": 8}
    model = published(2560, 1, 1, 2560, architecture="MambaForCausalLM", num_hidden_layers=2, layer_types=["recurrent"])
    flags = f"--trtllm_source {os.environ['TRTLLM_SOURCE']} --paged_kv_cache disable --gpu 1GB:sm86"
    answer = check(model | sizes | more, flags)
    assert answer.memory["state_bytes"] * 32 / GIB in (23.75, 43.75)
    assert answer.only("does-not-fit")["severity"] == "error"


def test_sequences_take_whole_blocks_in_each_beam():
    memory, cache = Memory(0, 0, 1, pools=(CachePool(None, 1),)), CacheSettings(0.5, tokens_per_block=64)
    build = dataclasses.replace(Build.read({}, None, FIRST_RELEASE), cache=cache)
    gpus = [Gpu("GPU", memory.needed_bytes + free, 90) for free in (1000, -1)]
    assert [measure_fit([memory], build, gpu).kv_tokens_left for gpu in gpus] == [448, 0]
    assert [sequences_held(640, length, 64) for length in (64, 65, 640, 641)] == [10, 5, 1, 0]
    assert sequences_held(640, 64, 64, beams=4) == 2


def exceeds_cache(answer):
    return "batch-exceeds-cache" in answer.codes("warning", "note")


def test_limits_that_the_cache_cannot_meet_are_a_warning_under_load_whose_fixes_clear_it():
    flags = "--max_batch_size 128 --max_seq_len 4096 --gpu L4 --strict"
    assert check(LLAMA_7B, flags).status == 0
    answer = check(LLAMA_7B, f"{flags} --input_len 3072 --output_len 1024 --concurrency 128")
    gpu, finding = answer.data["gpu"], answer.only("batch-exceeds-cache")
    assert answer.status == 1 and gpu["fits"] and gpu["sequence_length"] == 4096
    assert gpu["sequences"] == gpu["kv_tokens_left"] // 4096 and f"{gpu['sequences']} of the 128" in finding["message"]
    fixes = finding["fix"].removesuffix(", would pass these checks.").split(", or ")
    assert len(fixes) == 2
    assert not any(exceeds_cache(check(LLAMA_7B, f"{flags} {fix}")) for fix in fixes)


@pytest.mark.parametrize(
    "flags", ["--max_batch_size 64 --gpu 8GB:sm86", "--max_seq_len 4096 --gpu 8GB:sm86", f"{LIMITS} --gpu H100"]
)
def test_one_limit_or_enough_room_is_no_finding(flags):
    answer = check(LLAMA_7B, flags)
    assert answer.codes() == [] and not exceeds_cache(answer)


def test_the_verdict_gives_the_sequences_and_no_cache_of_a_full_batch(tmp_path, capsys):
    (config := tmp_path / "config.json").write_text(json.dumps(LLAMA_7B))
    fit = trtllm_lens.check(config, gpu="L4", workers=1).fit
    assert main(["check", str(config), "--gpu", "L4", "--workers", "1"]) == 0
    printed = capsys.readouterr().out
    assert f"{fit.kv_tokens_left:,} tokens of KV cache: {fit.sequences} sequences of 4,096 tokens." in printed
    assert "full batch" not in printed


def test_saved_networks_and_build_configs_keep_the_finding(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(LLAMA_7B))
    settings = trtllm_lens.BuildConfig(max_batch_size=64, max_seq_len=2048)
    found = trtllm_lens.check(config, build_config=settings, gpu="5GB:sm86", workers=1).findings
    assert "batch-exceeds-cache" in [finding.code for finding in found]
    flags = ["--model_config", config, "--max_batch_size", 64, "--max_seq_len", 2048, "--output_dir", tmp_path / "out"]
    assert trtllm_build([*map(str, flags), "--dry_run", "--visualize_network", "--workers", "1"]) == 0
    assert exceeds_cache(check_words(tmp_path / "out", "--gpu", "5GB:sm86"))
    del flags[2:4]
    assert trtllm_build([*map(str, flags), "--dry_run", "--visualize_network", "--workers", "1"]) == 0
    assert not exceeds_cache(check_words(tmp_path / "out", "--gpu", "8GB:sm86"))
