import json
import sys

import pytest
from small_models import write_model

from trtllm_lens.cli.main import trtllm_build, trtllm_lens
from trtllm_lens.rtx_compile import compiler


@pytest.fixture
def fusions(capsys):
    def run(*words):
        capsys.readouterr()
        assert trtllm_lens(["fusions", *map(str, words), "--json"]) == 0
        networks = json.loads(capsys.readouterr().out)["networks"]
        return [network | {"fusions": {f["name"]: f for f in network["fusions"]}} for network in networks]

    return run


def saved(tmp_path, **changes):
    config = write_model(tmp_path / "model", **changes)
    words = ["--model_config", config, "--dry-run", "--visualize-network", "--output_dir", tmp_path / "out"]
    assert trtllm_build([*map(str, words), "--workers", "1"]) == 0
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("changes", "flags", "suggested"),
    [
        (
            {"attn_bias": True},
            "--context_fmha disable --use_fused_mlp disable --release 0.17.0.dev",
            "context_fmha fp8_context_fmha qkv_bias gate_up gemm_swiglu reduce_fusion user_buffer",
        ),
        ({}, "--context_fmha disable", "context_fmha fp8_context_fmha gemm_swiglu reduce_fusion user_buffer"),
        (
            {"tp_size": 2, "pp_size": 2, "quantization": {"quant_algo": "FP8"}},
            "",
            "fp8_context_fmha gemm_swiglu reduce_fusion user_buffer gemm_allreduce quantized_gemm",
        ),
    ],
)
def test_each_suggestion_is_verified_and_works_when_typed(tmp_path, fusions, changes, flags, suggested):
    words = ["--model_config", write_model(tmp_path, **changes), *flags.split()]
    suggestions = {name: f["suggestion"] for name, f in fusions(*words)[0]["fusions"].items() if f["suggestion"]}
    assert list(suggestions) == suggested.split()
    for name, suggestion in suggestions.items():
        assert suggestion["outcome"] == "verified"
        assert fusions(*words, *suggestion["flags"], "--no-verify")[0]["fusions"][name]["applied"]


def test_a_flag_that_fails_to_build_is_reported_and_not_suggested(tmp_path, capsys):
    config = write_model(tmp_path, num_attention_heads=1, num_key_value_heads=1, hidden_size=64)
    assert trtllm_lens(["fusions", "--model_config", str(config)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "tried: --tp_size 2 --pp_size 1 --reduce_fusion enable, which does not work here" in output
    assert "flags: --tp_size" not in output
    assert "trtllm-lens-" not in output


def test_an_overridden_flag_is_not_applied_and_is_warned_of(tmp_path, capsys):
    assert trtllm_lens(["fusions", "--model_config", str(write_model(tmp_path)), "--reduce-fusion", "enable"]) == 0
    output, errors = capsys.readouterr()
    assert "all-reduce+norm not applied 0 all-reduce + residual + norm why: tp_size is 1" in " ".join(output.split())
    assert "reduce_fusion is disabled" in errors


def test_saved_ranks_that_are_alike_share_a_table_and_are_verified_from_their_configs(tmp_path, fusions):
    [network] = fusions(saved(tmp_path, tp_size=2, num_hidden_layers=6))
    assert network["ranks"] == [0, 1]
    assert network["fusions"]["qkv"]["count"] == 6
    assert network["fusions"]["reduce_fusion"]["suggestion"]["outcome"] == "verified"


def test_a_file_with_no_configs_gets_unverified_flags(tmp_path, fusions):
    path = saved(tmp_path, tp_size=2) / "rank1.json"
    data = json.loads(path.read_text())
    path.write_text(json.dumps({key: value for key, value in data.items() if not key.endswith("_config")}))
    suggestion = fusions(path)[0]["fusions"]["reduce_fusion"]["suggestion"]
    assert (suggestion["flags"], suggestion["outcome"]) == (["--reduce_fusion", "enable"], "unverified")


def test_one_rank_of_each_stage_is_built(tmp_path, fusions):
    words = ["--model_config", write_model(tmp_path, tp_size=2, pp_size=2), "--no-verify"]
    assert [rank for network in fusions(*words) for rank in network["ranks"]] == [0, 2]
    assert [network["ranks"] for network in fusions(*words, "--rank", 3)] == [[3]]


def test_a_failed_compile_loses_only_the_kernels(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(compiler, "_known", {})
    monkeypatch.setattr(compiler, "_command", lambda target: [sys.executable, "-c", "exit('out of luck')"])
    assert trtllm_lens(["fusions", "--model_config", str(write_model(tmp_path)), "--no-verify", "--kernels"]) == 0
    output = capsys.readouterr().out
    assert "transformer.layers.{0-3}.attention.qkv" in output
    assert "warning: No kernels are shown: the compiler exited with status 1 (out of luck)." in output


@pytest.mark.parametrize(
    ("flags", "sm", "remark"),
    [("--gpu A100-80GB", 80, False), ("--gpu H100", 89, True), ("--gpu L4 --kernels-sm 120", 120, False)],
)
def test_the_kernels_follow_the_gpu_where_it_is_a_target(tmp_path, fusions, monkeypatch, flags, sm, remark):
    monkeypatch.setattr(compiler, "_known", {})
    monkeypatch.setattr(compiler, "_command", lambda target: [sys.executable, "-c", f"exit('for {target.sm}')"])
    [network] = fusions("--model_config", write_model(tmp_path), "--no-verify", "--kernels", *flags.split())
    assert f"for {sm}" in network["kernels"]["problems"][0]
    assert any("own SM 90" in note for note in network["kernels"]["notes"]) == remark


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "No network is given"),
        ("missing.json", "no such file"),
        ("out --reduce_fusion enable", "--reduce_fusion cannot change the saved networks"),
        ("out --rank 5", "It holds rank 0"),
        ("--model_config model/config.json --rank 1", "from 0 to 0"),
        ("out --gpu H100", "--gpu applies to --kernels"),
        ("out --kernels --gpu H3", "not a known GPU"),
        ("out --kernels_sm 80", "Add --kernels"),
        ("out --kernels --kernels_sm 90", "choose from"),
        ("out --kernels --kernels_timeout nan", "--kernels_timeout is nan"),
    ],
)
def test_bad_input_gets_one_error(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.chdir(saved(tmp_path, num_hidden_layers=1).parent)
    capsys.readouterr()
    assert trtllm_lens(["fusions", *words.split()]) == 2
    output, errors = capsys.readouterr()
    assert not output
    assert message in errors
