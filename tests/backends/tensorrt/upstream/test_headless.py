import importlib.util
import os

import pytest
from toy_release import FAKE, drawn, dry_run, installed, run_script, write_toy

from trtllm_lens.backends.tensorrt.frontends import choose_installation
from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.errors import InputError
from trtllm_lens.headless import installation
from trtllm_lens.releases import release_of

needs_torch = pytest.mark.skipif(bool(installation.missing_packages("upstream")), reason="needs the upstream extra")


def headless(folder, *flags):
    return dry_run(folder, "--trtllm_source", FAKE, *flags, env=dict(os.environ))


@needs_torch
def test_plugins_become_stand_ins_and_the_callers_interpreter_is_left_alone(tmp_path):
    script = f"""
import sys, trtllm_lens as lens
config = lens.BuildConfig(dry_run=True, visualize_network=True)
config.plugin_config.gemm_plugin = "float16"
lens.parallel_build({str(write_toy(tmp_path))!r}, config, "out", trtllm_source={str(FAKE)!r})
assert not {{"tensorrt", "tensorrt_llm", "torch"}} & set(sys.modules)
"""
    run_script(tmp_path, script, env=dict(os.environ))
    network = drawn(tmp_path)
    plugins = [(layer["module"], layer["plugin"]["type"]) for layer in network["layers"] if "plugin" in layer]
    assert plugins == [("vocab_embedding", "Gemm"), ("lm_head", "Gemm")]
    assert "TensorRT-LLM 0.17.0, headless" in network["source"]


@needs_torch
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("add_plugin('FlashMagic', [x])", "the plugin 'FlashMagic' in lm_head"),
        ("bindings.scale_for(x)", "calls tensorrt_llm.bindings.scale_for, which does not run headless"),
    ],
)
def test_what_cannot_run_headless_is_named_and_never_guessed(tmp_path, line, message):
    text = "from tensorrt_llm import bindings\nfrom tensorrt_llm.models import *\n"
    text += "class Mine(Toy):\n    def forward(self, x):\n"
    text += f"        self.lm_head.forward = lambda x: {line}\n        return self.lm_head(x)\n"
    (tmp_path / "mine.py").write_text(text)
    done = headless(tmp_path, "--model_cls_file", "mine.py", "--model_cls_name", "Mine")
    assert done.returncode == 2
    assert message in done.stderr


@needs_torch
def test_an_installed_release_that_does_not_load_runs_headless(tmp_path):
    done = dry_run(tmp_path, env=installed(FAKE_TRTLLM="no driver"))
    assert "libcuda.so.1" in done.stdout
    assert "headless" in drawn(tmp_path)["source"]


@pytest.mark.parametrize("source", [FAKE, FAKE / "tensorrt_llm"])
def test_a_source_is_a_checkout_or_its_package(source):
    assert installation.from_source(source) == installation.Installation(FAKE, release_of("0.17.0"), headless=True)


def test_a_wrong_source_is_named(tmp_path):
    (tmp_path / "release.whl").touch()
    for name, problem in (("nowhere", "does not exist"), ("release.whl", "is not a folder"), ("", "has no tensorrt")):
        with pytest.raises(InputError, match=f"--trtllm_source .*{name} {problem}"):
            choose_installation("auto", tmp_path / name)


def test_a_release_with_no_build_command_is_refused(tmp_path):
    (tmp_path / "tensorrt_llm").mkdir()
    (tmp_path / "tensorrt_llm" / "__init__.py").touch()
    with pytest.raises(InputError, match=r"1\.2 is the last"):
        choose_installation("auto", tmp_path)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs torch and packaging.*pip install.*\[upstream\]"):
        choose_installation("auto", FAKE)
    with pytest.raises(InputError, match="--frontend upstream needs TensorRT-LLM"):
        choose_installation("upstream")
    assert choose_installation("auto") is None


def test_a_source_with_the_embedded_front_end_is_refused():
    with pytest.raises(InputError, match="Remove one"):
        choose_installation("embedded", FAKE)


@pytest.mark.parametrize(
    ("version", "plugin", "fields", "known"),
    [
        ("0.17.0.dev2024121700", "EagleDecodeDraftTokens", {}, True),
        ("0.15.0", "EagleDecodeDraftTokens", {}, False),
        ("1.2.0", "AllReduce", {"fusion_op": 1}, True),
        ("0.17.0.dev2024121700", "AllReduce", {"fusion_op": 5}, False),
        ("1.2.0", "AllReduce", {"fusion_op": 9}, False),
    ],
)
def test_a_rule_is_not_applied_to_a_plugin_that_differs_in_the_release(version, plugin, fields, known):
    assert release_of(version).has_rule_for(plugin, fields) is known


@pytest.mark.parametrize("flag", ["--log_level", "--output-dir"])
def test_a_flag_that_check_lacks_chooses_no_back_end_beside_a_release(flag, tmp_path, capsys):
    assert trtllm_lens(["check", str(tmp_path), "--trtllm-source", str(FAKE), flag, "verbose"]) == 2
    assert f"{flag} is not an argument of trtllm-lens check" in capsys.readouterr().err
