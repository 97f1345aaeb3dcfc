import json
import random

import pytest
from deployments import BLOCK_FP8, DENSE, EXPERT, HYBRID, SketchingFrontend, modelopt
from references import ROOT

import trtllm_lens
from trtllm_lens.cli.main import trtllm_lens as main

LLAMA = ROOT / "examples" / "llama3.1-8b"


@pytest.fixture
def frontend(monkeypatch):
    sketching = SketchingFrontend()
    for module in ("request", "backend"):
        monkeypatch.setattr(f"trtllm_lens.backends.pytorch.{module}.recording_frontend", lambda *_: sketching)
    return sketching


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """The word MODEL stands for a folder with the config."""
    monkeypatch.chdir(tmp_path)

    def run(line, config=DENSE, yaml=""):
        (tmp_path / "MODEL").mkdir(exist_ok=True)
        (tmp_path / "MODEL/config.json").write_text(json.dumps(config))
        (tmp_path / "a.yaml").write_text(yaml)
        status = main(line.split())
        return status, "".join(capsys.readouterr())

    return run


def test_the_line_is_run_dry_and_its_folder_is_checked_again(run, frontend, tmp_path):
    line = "trtllm-serve serve --port 8000 MODEL --tensor_parallel_size 2 --config a.yaml --gpu H200 --output_dir out"
    status, text = run(line, yaml="kv_cache_config:\n  dtype: fp8")
    assert status == 0 and "--port has no effect" in text and "Fits the memory of H200" in text and "4,096 B" in text
    assert frontend.requests[0].deployment.stated == {"tensor_parallel_size": 2, "kv_cache_config": {"dtype": "fp8"}}
    assert {"index.html", "rank0.svg", "rank1.dot", "rank1.json"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    saved = trtllm_lens.check(tmp_path / "out", gpu="L4")
    assert saved.ok and "recorded for H200" in saved.not_checked[-1]
    assert [found.code for found in trtllm_lens.check(tmp_path / "out", gpu="T4").verdict.errors] == [
        "gpu-lacks-kernel"
    ]
    halved = trtllm_lens.check(tmp_path / "out", gpu="L4", kv_cache_free_gpu_memory_fraction=0.45)
    assert halved.fit.kv_tokens_left == pytest.approx(saved.fit.kv_tokens_left / 2, abs=32)


def test_with_no_gpu_the_one_that_is_assumed_is_named(run, frontend):
    status, text = run("check MODEL --backend pytorch", EXPERT | modelopt("NVFP4"))
    assert (
        status == 0
        and "would run on B200" in text
        and "Needs SM 100 or later. Should fit:" in text
        and "H100" not in text
    )


def test_check_and_python_give_the_same(run, frontend):
    status, text = run("check MODEL --tp_size 8 --ep_size 2 --gpu H100 --json", EXPERT)
    result = trtllm_lens.check(EXPERT, backend="pytorch", tp_size=8, moe_expert_parallel_size=2, gpu="H100")
    assert status == 0 and json.loads(text) == result.to_dict()


def test_an_assertion_gets_its_numbers_and_a_fix_that_was_recorded(frontend):
    cause, symptom = trtllm_lens.check(DENSE, backend="pytorch", tp_size=7, gpu="H100").verdict.errors
    assert (cause.code, cause.message) == ("heads-not-divisible", "64 attention heads do not divide by tp_size 7.")
    assert cause.fix == "--tp_size 8 would work." and symptom.fix.startswith("It probably follows from heads-not")
    assert frontend.requests[-1].deployment.stated == {"tensor_parallel_size": 8}


def test_a_fix_names_the_file_where_a_flag_would_not_win(frontend):
    options = {"tensor_parallel_size": 8, "moe_expert_parallel_size": 1}
    [found] = trtllm_lens.check(EXPERT | BLOCK_FP8, config=options, gpu="H100").verdict.errors
    assert found.fix == "moe_expert_parallel_size: 8 in the YAML file would work."
    assert found.module == "model.layers.*.mlp.experts" and found.layers and found.ranks == tuple(range(8))


def test_wherever_a_fix_would_work_it_does(frontend):
    draw, applied = random.Random(0), 0
    for _ in range(40):
        config = draw.choice([DENSE | {"num_hidden_layers": 16}, EXPERT | BLOCK_FP8, EXPERT | {"num_experts": 60}])
        flags = {"tp_size": draw.choice([1, 3, 6, 8]), "ep_size": draw.choice([1, 4, 8]), "max_seq_len": 1024}
        flags["gpu"] = draw.choice(["H100", "20GB:sm90"])
        for found in trtllm_lens.check(config, **flags).verdict.errors[:1]:
            if found.fix.endswith(" would work."):
                words = found.fix.split()[:-2]
                changes = {flag[2:]: int(value) for flag, value in zip(words[::2], words[1::2], strict=True)}
                assert trtllm_lens.check(config, **flags | changes).ok
                applied += 1
    assert applied > 20


def test_with_no_tensorrt_llm_a_known_fault_is_still_found(run):
    status, text = run("trtllm-serve MODEL --gpu 8GB:sm120 --frontend upstream", HYBRID)
    assert status == 1 and "recurrent state alone takes 10.3 GiB" in text and "Nothing is drawn" in text
    status, text = run("trtllm-serve MODEL --frontend upstream")
    assert status == 2 and "--trtllm_source" in text


def test_fusions_tries_the_options_that_it_suggests(frontend):
    options = {"env_overrides": {"TRTLLM_QWEN3_EAGER_FUSION_DISABLED": "1"}}
    result = trtllm_lens.fusions(EXPERT | modelopt("NVFP4"), tp_size=2, config=options, gpu="B200").to_dict()
    found = {fusion["name"]: fusion for fusion in result["networks"][0]["fusions"]}
    assert (found["moe"]["count"], found["routing"]["missed"], found["reduce_fusion"]["missed"]) == (4, 4, 4)
    assert found["routing"]["suggestion"]["options"] == {"moe_config": {"backend": "TRTLLM"}}
    assert [found[name]["suggestion"]["outcome"] for name in ("routing", "reduce_fusion")] == ["verified"] * 2


def test_fusions_suggests_nothing_that_the_gpu_lacks(run, frontend):
    status, text = run("fusions MODEL --backend pytorch --gpu H100", EXPERT | BLOCK_FP8)
    assert status == 0 and "SM 100 or 103" in " ".join(text.split()) and "YAML:" not in text


@pytest.mark.parametrize(
    ("line", "yaml", "named"),
    [
        ("trtllm-serve", "", "No model is given"),
        ("trtllm-serve MODEL MODEL", "", "one word too many"),
        ("trtllm-serve mm_embedding_serve", "", "has no dry run"),
        ("trtllm-serve MODEL --tp-sise 2", "", "--tp-sise is not an argument"),
        ("trtllm-serve MODEL --backend _autodeploy", "", "AutoDeploy"),
        ("trtllm-serve MODEL --free_gpu_memory_fraction 1", "", "--kv_cache_free_gpu_memory_fraction is 1.0"),
        ("trtllm-serve MODEL --config a.yaml", "moe_backend: TRTLLM", "Use moe_config.backend"),
        ("trtllm-serve MODEL --config a.yaml", "fast_build: true", "option of the TensorRT back end"),
        ("trtllm-serve MODEL --config a.yaml", "backend: vllm", "Use pytorch or tensorrt"),
        ("trtllm-serve ./gone", "", "no such file"),
        ("check MODEL --backend pytorch --gemm_plugin auto", "", "--gemm_plugin is not a flag of the PyTorch"),
        ("check MODEL --kv_cache_free_gpu_memory_fraction 2", "", "above 0 and below 1"),
    ],
)
def test_bad_input_is_one_error_and_writes_nothing(run, frontend, tmp_path, line, yaml, named):
    status, text = run(line, yaml=yaml)
    assert status == 2 and named in text and not (tmp_path / "serve_outputs").exists()


def test_the_tensorrt_back_end_takes_the_same_line(run, tmp_path):
    config = json.loads((LLAMA / "config.json").read_text()) | {"num_hidden_layers": 2}
    yaml = "max_batch_size: 4\nbuild_config:\n  max_num_tokens: 512\nenable_attention_dp: true"
    status, text = run("trtllm-serve MODEL --backend trt --tp_size 2 --config a.yaml --workers 1", config, yaml)
    assert status == 0 and "TP 2" in text and "does not read enable_attention_dp" in text
    settings = json.loads((tmp_path / "serve_outputs/config.json").read_text())["build_config"]
    assert (settings["max_batch_size"], settings["max_num_tokens"]) == (4, 512)


def test_the_kv_fraction_serves_the_tensorrt_back_end_too():
    config = json.loads((LLAMA / "config.json").read_text()) | {"num_hidden_layers": 2}
    usual, half = (
        trtllm_lens.check(config, backend="tensorrt", gpu="H100", kv_cache_free_gpu_memory_fraction=x)
        for x in (None, 0.45)
    )
    assert half.fit.kv_tokens_left == pytest.approx(usual.fit.kv_tokens_left / 2 // 32 * 32, abs=1)
