import json
import shutil
import struct

import pytest
from small_models import contents, run_command, small_llama
from toy_release import FAKE, drawn, dry_run, installed, write_toy


def parameters(network):
    return [layer["parameter"] for layer in network["layers"] if "parameter" in layer]


def test_an_installed_release_is_preferred_and_named_in_every_output(tmp_path):
    done = dry_run(tmp_path, world_size=2)
    assert done.returncode == 0, done.stderr
    files = contents(tmp_path / "out")
    assert not any(name.endswith(".engine") for name in files)
    for text in (done.stdout, *(files[name].decode() for name in ("rank1.svg", "rank1.dot", "config.json"))):
        assert "TensorRT-LLM 0.17.0, as installed" in text.replace("&#45;", "-")
    assert "banner" not in done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "out"]


def test_modules_parameters_and_profiles_come_along(tmp_path):
    dry_run(tmp_path, world_size=2)
    network = drawn(tmp_path, rank=1)
    assert (network["rank"], network["world_size"]) == (1, 2)
    assert network["modules"] == {"": "Toy", "vocab_embedding": "Linear", "lm_head": "Linear"}
    assert [layer["module"] for layer in network["layers"]] == ["vocab_embedding"] * 2 + ["lm_head"] * 2
    assert parameters(network) == ["vocab_embedding.weight", "lm_head.weight"]
    assert network["inputs"][0]["profiles"][0]["max"] == [7, 64]  # The release's default, not 0.17's.


def test_weights_take_no_memory(tmp_path):
    done = dry_run(tmp_path, hidden_size=2**17)  # 32 GiB a weight, and the release fills each.
    assert done.returncode == 0, done.stderr


def test_workers_write_the_same_bytes_as_one_process(tmp_path):
    dry_run(tmp_path, "--workers", 1, world_size=2)
    serial = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    dry_run(tmp_path, "--workers", 2, world_size=2)
    assert contents(tmp_path / "out") == serial


def test_lm_head_is_tied_where_the_config_says_so(tmp_path):
    dry_run(tmp_path, tie_word_embeddings=True)
    assert parameters(drawn(tmp_path)) == ["vocab_embedding.weight"]


@pytest.mark.parametrize("stored", [["vocab_embedding.weight"], ["vocab_embedding.weight", "lm_head.weight"]])
def test_lm_head_is_tied_where_the_checkpoint_leaves_it_out(tmp_path, stored):
    size = 64 * 64 * 2
    entries = {
        name: {"dtype": "F16", "shape": [64, 64], "data_offsets": [size * i, size * (i + 1)]}
        for i, name in enumerate(stored)
    }
    header = json.dumps(entries).encode()
    (tmp_path / "rank0.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size * len(stored)))
    dry_run(tmp_path, "--checkpoint_dir", tmp_path)
    assert parameters(drawn(tmp_path)) == stored


def test_a_flag_that_only_the_release_knows_is_passed_on_in_either_spelling(tmp_path):
    done = dry_run(tmp_path, "--max-output-len", 5)
    assert done.returncode == 0, done.stderr
    assert drawn(tmp_path)["build_config"]["max_output_len"] == 5


@pytest.mark.parametrize(
    ("flags", "changes", "status", "message"),
    [
        (["--streamingllm", "enable"], {}, 2, "--streamingllm is not a flag of TensorRT-LLM 0.17.0"),
        (["--gemm_plugin", "auto"], {}, 2, "invalid choice: 'auto'"),
        (["--model_cls_file", "mine.py"], {}, 2, "go together"),
        (["--model_cls_file", "mine.py", "--model_cls_name", "Mine"], {}, 2, "mine.py: no such file"),
        ([], {"architecture": "Toys"}, 2, "architecture Toys is not in TensorRT-LLM 0.17.0. Did you mean Toy?"),
        ([], {"hidden_size": None}, 2, "config.json: hidden_size is missing"),
        ([], {"mapping": {"world_size": 3, "tp_size": 2}}, 2, "world_size"),
        ([], {"num_hidden_layers": 10**9}, 2, "num_hidden_layers is 1000000000"),
        ([], {"world_size": 3}, 1, "`assert config.hidden_size % config.mapping.world_size == 0` does not hold"),
    ],
)
def test_what_cannot_be_built_is_one_message(tmp_path, flags, changes, status, message):
    done = dry_run(tmp_path, *flags, **changes)
    assert done.returncode == status
    assert (done.stdout + done.stderr).count(message) >= 1
    assert "Traceback" not in done.stderr


def test_overridden_and_ignored_flags_are_reported(tmp_path):
    done = dry_run(tmp_path, "--reduce_fusion", "enable", "--use_fused_mlp", "disable")
    said = " ".join(done.stdout.split())
    assert "builds with reduce_fusion disable, not enable" in said
    assert "builds with use_fused_mlp enable, not disable. Its command ignores the flag" in said
    assert drawn(tmp_path)["build_config"]["plugin_config"]["reduce_fusion"] is False


def test_dry_run_in_a_build_config_file_builds_no_engine(tmp_path):
    (tmp_path / "build.json").write_text(json.dumps({"dry_run": True, "max_batch_size": 3}))
    words = ["--model_config", write_toy(tmp_path), "--build_config", "build.json", "--output_dir", "out"]
    assert run_command("trtllm-build", *words, cwd=tmp_path, env=installed()).returncode == 0
    files = contents(tmp_path / "out")
    assert not any(name.endswith(".engine") for name in files)
    assert json.loads(files["config.json"])["build_config"]["max_batch_size"] == 3


def with_model_class(folder, body):
    (folder / "mine.py").write_text(f"import os\nfrom tensorrt_llm.models import *\n\nclass Mine(Toy):\n{body}\n")
    return dry_run(folder, "--model_cls_file", "mine.py", "--model_cls_name", "Mine")


def test_a_users_model_class_is_drawn(tmp_path):
    with_model_class(tmp_path, "    def forward(self, x):\n        return self.lm_head(self.lm_head(x))")
    network = drawn(tmp_path)
    assert network["modules"][""] == "Mine"
    assert [layer["type"] for layer in network["layers"]] == ["CONSTANT", "MATRIX_MULTIPLY", "MATRIX_MULTIPLY"]


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ("    def forward(self, x):\n        return 1 / 0", ['mine.py", line 6, in forward', "1 / 0", "ZeroDivision"]),
        ("    def forward(self, x:\n", ['mine.py", line 5', "SyntaxError"]),
        ("    def forward(self, x):\n        os._exit(9)", ["exited with status 9"]),
        ("    def forward(self, x):\n        raise SystemExit(3)", ['mine.py", line 6', "SystemExit"]),
        ("    pass\ndel Mine", ["--model_cls_name Mine", "has no such class"]),
    ],
)
def test_a_failing_model_class_keeps_only_the_users_frames(tmp_path, body, parts):
    done = with_model_class(tmp_path, body)
    said = done.stdout + done.stderr
    assert done.returncode != 0
    assert all(part in said for part in parts), said
    assert "recorder.py" not in said


@pytest.mark.parametrize("version", ["0.9.0", "1.2.0rc1"])
def test_a_release_outside_the_tested_range_gets_a_warning(tmp_path, version):
    root = shutil.copytree(FAKE, tmp_path / "release")
    (root / "tensorrt_llm" / "version.py").write_text(f'__version__ = "{version}"\n')
    done = dry_run(tmp_path, env=installed(root))
    assert f"TensorRT-LLM {version} is outside the tested range, 0.10 to 0.17" in done.stdout
    assert done.returncode == 0


def test_the_embedded_front_end_can_still_be_chosen(tmp_path):
    done = dry_run(tmp_path, "--frontend", "embedded", **small_llama())
    assert "as installed" not in done.stdout
    assert "embedded" in drawn(tmp_path)["source"]
