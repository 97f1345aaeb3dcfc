import json
import os

import pytest
from small_models import contents, run_command
from toy_release import FAKE, installed, write_toy


def trtllm_build(folder, *words, env=None):
    return run_command("trtllm-build", *words, cwd=folder, env=env or installed())


def handed_over(done):
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("argv: ")]
    return json.loads(line.removeprefix("argv: "))


def test_with_neither_flag_the_command_line_and_the_exit_status_are_the_releases(tmp_path):
    words = ["--exit_with=42", "--model_config", "no such file", "--gemm_pl", "nvfp4"]
    done = trtllm_build(tmp_path, *words)
    assert (done.returncode, handed_over(done)) == (42, words)


def test_the_choice_of_front_end_is_not_handed_over(tmp_path):
    words = ["--model_config", str(write_toy(tmp_path)), "--output_dir", "out"]
    done = run_command("trtllm-lens", "build", "--frontend", "upstream", *words, cwd=tmp_path, env=installed())
    assert (done.returncode, handed_over(done)) == (0, words)
    assert list(contents(tmp_path / "out")) == ["rank0.engine"]


def test_visualize_network_alone_draws_and_then_builds(tmp_path):
    words = ["--model_config", write_toy(tmp_path), "--output-dir", "out", "--max-output-len", 3, "--detail", "full"]
    done = trtllm_build(tmp_path, *words, "--visualize-network")
    assert done.returncode == 0, done.stderr
    assert {"rank0.engine", "rank0.svg"} <= contents(tmp_path / "out").keys()
    assert "--max_output_len=3" in handed_over(done)
    assert not (tmp_path / "rank0.onnx").exists()


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--strict"], 1)])
def test_findings_stop_a_real_build_only_when_strict(tmp_path, flags, status):
    words = [
        "--model_config",
        write_toy(tmp_path, hidden_size=4096),
        "--output_dir",
        "out",
        "--gpu",
        "0.001GB:sm90",
        *flags,
    ]
    done = trtllm_build(tmp_path, *words, "--visualize-network")
    assert "error:" in done.stdout + done.stderr
    assert (done.returncode, (tmp_path / "out" / "rank0.engine").exists()) == (status, not flags)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--trtllm_source", FAKE], "builds no engine. Add --dry-run"),
        (["--frontend", "embedded"], "builds no engine. Add --dry-run"),
        (["--visualize-network", "--tp_size", 2], "--tp_size needs --dry-run"),
    ],
)
def test_what_cannot_lead_to_an_engine_is_refused(tmp_path, words, message):
    done = trtllm_build(tmp_path, "--model_config", write_toy(tmp_path), *words)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_release_that_does_not_load_is_a_message(tmp_path):
    done = trtllm_build(tmp_path, "--model_config", "config.json", env=installed(FAKE_TRTLLM="no driver"))
    assert done.returncode == 2
    assert "does not load, so no engine can be built: libcuda.so.1" in done.stderr


def test_help_is_ours(tmp_path):
    for env in (installed(), dict(os.environ)):
        assert "--trtllm_source" in trtllm_build(tmp_path, "--help", env=env).stdout
