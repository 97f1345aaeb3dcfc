import json

import pytest
from small_models import contents, run_command, write_model

from trtllm_lens.backends.tensorrt.config.plugins import PluginConfig
from trtllm_lens.backends.tensorrt.flags import FEATURES, LIMITS, PLUGINS
from trtllm_lens.cli.main import trtllm_build, trtllm_lens
from trtllm_lens.releases import DEFAULT_RELEASE


@pytest.fixture
def run(tmp_path, capsys):
    """Dry-runs a small model into tmp_path/out, and gives the exit status with all that was printed."""

    def run(*flags, out="out", **model):
        config = write_model(tmp_path / "model", **model)
        words = ["--model_config", config, "--output_dir", tmp_path / out, "--dry-run", "--workers", 1, *flags]
        status = trtllm_build([str(word) for word in words])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def settings(folder):
    return json.loads((folder / "config.json").read_text())["build_config"]


def test_every_rank_is_drawn_and_no_engine_is_written(run, tmp_path):
    status, text = run("--visualize-network", tp_size=2)
    assert status == 0
    assert names(tmp_path / "out") == [
        "config.json",
        "index.html",
        *(f"rank{rank}.{suffix}" for rank in (0, 1) for suffix in ("dot", "json", "svg")),
    ]
    assert "AllReduce" in text and "\x1b" not in text


def test_every_output_names_the_front_end_and_release(run, tmp_path):
    _, text = run("--visualize-network")
    files = contents(tmp_path / "out")
    del files["index.html"]  # Its data is compressed.
    for output in (text.encode(), *files.values()):
        assert b"embedded" in output and b"1.2" in output


def test_a_dry_run_alone_writes_only_the_config(run, tmp_path):
    assert run()[0] == 0
    assert names(tmp_path / "out") == ["config.json"]
    assert settings(tmp_path / "out")["max_seq_len"] == 2048


def test_pictures_go_to_the_folder_given(run, tmp_path):
    run("--visualize-network", tmp_path / "pictures")
    assert "rank0.svg" in names(tmp_path / "pictures")
    assert names(tmp_path / "out") == ["config.json"]


def test_dashes_and_underscores_mean_the_same(run, tmp_path):
    run("--visualize_network", "--max_batch_size=4", "--gemm_plugin", "auto", out="a")
    run("--visualize-network", "--max-batch-size=4", "--gemm-plugin", "auto", out="b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert settings(tmp_path / "a")["max_batch_size"] == 4


def test_a_build_config_file_carries_both_flags(tmp_path):
    (tmp_path / "build.json").write_text('{"dry_run": true, "visualize_network": true, "max_batch_size": 3}')
    model = write_model(tmp_path / "model").parent
    words = ["--checkpoint_dir", model, "--build_config", tmp_path / "build.json", "--output_dir", tmp_path / "out"]
    assert trtllm_lens(["build", *map(str, words)]) == 0
    assert "rank0.svg" in names(tmp_path / "out")
    assert settings(tmp_path / "out")["max_batch_size"] == 3


def test_a_flag_that_a_build_config_file_replaces_is_reported(run, tmp_path):
    (tmp_path / "build.json").write_text('{"max_batch_size": 3}')
    _, text = run("--build_config", tmp_path / "build.json", "--max_batch_size", 9, "--gemm_plugin", "auto")
    assert "max_batch_size is 3, not 9" in text
    assert settings(tmp_path / "out")["plugin_config"]["gemm_plugin"] == "auto"


def test_an_overridden_flag_is_reported_with_its_reason(run):
    assert "tp_size is 1" in run("--reduce_fusion", "enable")[1]


def other_plugin_value(name):
    return "disable" if getattr(PluginConfig(), name) else PluginConfig.choices(name)[0]


OTHER_FLAGS = [
    "--kv_cache_type continuous",
    "--kv_cache_type disabled",
    "--paged_kv_cache disable",
    "--tokens_per_block 128",
    "--fast_build",
    "--auto_parallel 2",
    "--logits_dtype float16",
    "--gather_context_logits",
    "--gather_generation_logits",
    "--gather_all_token_logits",
    "--enable_debug_output",
    "--speculative_decoding_mode medusa",
    "--speculative_decoding_mode draft_tokens_external",
    "--lora_dir x",
    "--lora_ckpt_source nemo",
    "--lora_target_modules attn_q",
    "--max_lora_rank 8",
    "--input_timing_cache x",
    "--output_timing_cache x",
    "--profiling_verbosity detailed",
    "--strip_plan",
    "--weight_sparsity",
    "--weight_streaming",
    "--monitor_memory",
    "--gpus_per_node 4",
    "--cluster_key L4",
    "--model_cls_file x.py",
    "--model_cls_name X",
]
CHANGED_FLAGS = [
    *([f"--{name}", "96"] for name in LIMITS),
    *([f"--{name}", other_plugin_value(name)] for name in PLUGINS),
    *([f"--{name}", "disable" if getattr(PluginConfig(), name) else "enable"] for name in FEATURES),
    *map(str.split, OTHER_FLAGS),
]


@pytest.mark.parametrize("flags", CHANGED_FLAGS, ids=" ".join)
def test_a_flag_changes_the_network_or_is_named(run, tmp_path, flags):
    def network(folder):
        saved = json.loads((tmp_path / folder / "rank0.json").read_text())
        return [saved[key] for key in ("tensors", "inputs", "outputs", "layers")]

    release = [] if DEFAULT_RELEASE.has_setting(flags[0][2:]) else ["--release", "0.17.0.dev"]
    run("--visualize-network", *release, tp_size=2, num_hidden_layers=1, out="plain")
    status, text = run("--visualize-network", *release, *flags, tp_size=2, num_hidden_layers=1)
    changed = status == 0 and network("out") != network("plain")
    assert changed or flags[0][2:] in text.replace(str(tmp_path), "")
    assert not (changed and f"{flags[0][2:]} has no effect" in text)


def test_a_real_engines_folder_is_left_as_it_was(run, tmp_path):
    out = tmp_path / "out"
    (out / "lora").mkdir(parents=True)
    (out / "config.json").write_text('{"version": "0.17.0"}')
    (out / "rank0.engine").write_text("plan")
    for _ in range(2):
        status, text = run()
        assert status == 0 and "dry_run_config.json" in text
    assert (out / "config.json").read_text() == '{"version": "0.17.0"}'
    assert names(out) == ["config.json", "dry_run_config.json", "lora", "rank0.engine"]


def test_a_dry_runs_config_is_replaced(run, tmp_path):
    run("--max_batch_size", 2)
    run("--max_batch_size", 5)
    assert names(tmp_path / "out") == ["config.json"]
    assert settings(tmp_path / "out")["max_batch_size"] == 5


def test_only_the_stage_that_holds_the_focus_is_drawn_closer(run):
    status, text = run("--visualize-network", "--focus", "lm_head", pp_size=2)
    assert status == 0 and "rank 0 is drawn whole" in text
    assert run("--visualize-network", "--focus", "nowhere", pp_size=2)[0] == 2


def test_ranks_left_by_a_larger_run_go_with_it(run, tmp_path):
    run("--visualize-network", tp_size=4)
    assert "rank2.dot and 5 more went" in run("--visualize-network", tp_size=2)[1]
    assert sorted(path.name for path in (tmp_path / "out").glob("*.svg")) == ["rank0.svg", "rank1.svg"]


@pytest.mark.parametrize(
    ("flags", "model", "status", "words"),
    [
        ([], {"architecture": "NoSuchModel"}, 2, ["NoSuchModel", "LlamaForCausalLM"]),
        ([], {"mapping": {"world_size": 4, "tp_size": 2, "pp_size": 1}}, 2, ["config.json", "world_size"]),
        ([], {"hidden_size": "wide"}, 2, ["config.json", "hidden_size"]),
        ([], {"num_hidden_layers": 10**9}, 2, ["config.json", "num_hidden_layers"]),
        (["--max_batch_size", "0"], {}, 2, ["--max_batch_size"]),
        (["--max_batch_sise", "1"], {}, 2, ["--max_batch_sise", "--max_batch_size"]),
        (["--workers", "0"], {}, 2, ["--workers"]),
        (["--build_config", "missing.json"], {}, 2, ["missing.json"]),
        (["--visualize-network", "--focus", "transformer.layer.0"], {}, 2, ["transformer.layers.0"]),
    ],
)
def test_bad_input_gets_one_message_and_writes_no_file(run, tmp_path, flags, model, status, words):
    got, text = run(*flags, **model)
    assert got == status
    assert text.startswith("error: ") and text.count("\n") == 1
    assert all(word in text for word in words)
    assert not list((tmp_path / "out").glob("*"))


@pytest.mark.parametrize(
    ("flags", "model", "words"),
    [
        ([], {"tp_size": 3}, ["config.json", "heads", "tp_size 3", "tp_size 1, 2, 4 or 8 would pass these checks"]),
        (["--multiple_profiles", "enable", "--opt_num_tokens", "8"], {}, ["--opt_num_tokens", "fix: Remove"]),
    ],
)
def test_a_config_with_no_network_is_told_on_stderr_and_writes_no_file(tmp_path, capsys, flags, model, words):
    config = write_model(tmp_path / "model", **model)
    status = trtllm_build(["--model_config", str(config), "--output_dir", str(tmp_path / "out"), "--dry-run", *flags])
    captured = capsys.readouterr()
    assert status == 1 and not captured.out
    assert captured.err.startswith("error: ") and all(word in captured.err for word in words)
    assert not list((tmp_path / "out").glob("*"))


def test_an_output_folder_that_cannot_be_made_is_named(run, tmp_path):
    (tmp_path / "file").write_text("")
    status, text = run(out="file/out")
    assert status == 2 and "file/out" in text


def test_control_characters_in_a_message_are_spelled_out(run):
    _, text = run(architecture="\x1b[2JWiped")
    assert "\x1b" not in text and "Wiped" in text


def test_a_real_build_without_tensorrt_llm_says_what_to_do(tmp_path):
    done = run_command("trtllm-build", "--model_config", write_model(tmp_path), cwd=tmp_path)
    assert done.returncode == 2
    assert "TensorRT-LLM is not installed" in done.stderr and "--dry-run" in done.stderr


def test_help_loads_neither_tensorrt_nor_graphviz():
    code = (
        "import sys; from trtllm_lens.cli.main import trtllm_build\n"
        "try: trtllm_build(['--help'])\n"
        "finally: print({'tensorrt_rtx', 'pygraphviz', 'numpy'} & set(sys.modules))"
    )
    done = run_command("python", "-c", code)
    assert "--gemm_plugin" in done.stdout and done.stdout.endswith("set()\n")
