import json
import shlex

import pytest
import yaml
from deployments import DENSE, SketchingFrontend, modelopt
from published_lines import LINES, MODELS, SIZES
from small_models import small_llama, write_model

from trtllm_lens import migrate
from trtllm_lens.backends.migration.fates import fate_of
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.flags import model_flag_names
from trtllm_lens.releases import DEFAULT_RELEASE

NOT_SERVED = ("gemma", "granite", "gpt", "falcon")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for module in ("request", "backend"):
        monkeypatch.setattr(f"trtllm_lens.backends.pytorch.{module}.recording_frontend", lambda *_: SketchingFrontend())
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "ckpt", tp_size=2)
    (tmp_path / "my model").mkdir()
    (tmp_path / "my model/config.json").write_text(json.dumps(DENSE))
    return tmp_path


def kinds(result):
    return {flag: fate.kind for fate in result.fates for flag in fate.flags}


def test_the_printed_line_runs_as_it_stands_and_is_the_one_that_was_checked(lens):
    old = "--model_config 'my model/config.json' --tp_size 2 --max_batch_size 32 --tokens_per_block 64 --gpu H200"
    command = lens("migrate", *shlex.split(old))[1].splitlines()[0]
    assert command == "trtllm-serve 'my model' --tp_size 2 --max_batch_size 32 --config serve_options.yaml"
    checked = json.loads(lens("migrate", *shlex.split(old), "--json")[1])["check"]
    status, text = lens(*shlex.split(command), "--gpu", "H200", "--json")
    assert status == 0 and (json.loads(text)["memory"], json.loads(text)["gpu"]) == (checked["memory"], checked["gpu"])


def test_the_line_is_taken_with_the_commands_name_without_it_and_in_quotes(lens):
    line = "trtllm-build --checkpoint_dir ckpt --output_dir engines --workers 2 --gemm_plugin auto"
    answers = [lens("migrate", *words) for words in (line.split(), line.split()[1:], [line.replace(" --", " \\\n --")])]
    assert answers[0] == answers[1] == answers[2] and answers[0][0] == 0
    assert answers[0][1].startswith("trtllm-serve HF_MODEL --tp_size 2\n")


def test_a_converted_checkpoint_needs_its_model_and_is_checked_by_its_sizes():
    result = migrate(checkpoint_dir="ckpt")
    assert "LlamaForCausalLM" in result.steps[0] and kinds(result) == {"the checkpoint's tp_size 2": "carried over"}
    cache = result.diff.figures["kv_bytes_per_token"]
    assert cache.before == cache.after and result.options_file is None
    named = migrate(checkpoint_dir="ckpt", hf_model="my model")
    assert named.command == "trtllm-serve 'my model' --tp_size 2" and named.steps == ()


@pytest.mark.parametrize(
    ("algo", "export", "kind"),
    [("FP8", "FP8", "carried over"), ("W8A16", "FP8", "no counterpart"), ("W4A16_GPTQ", "W4A16_AWQ", "no counterpart")],
)
def test_a_quantized_build_names_the_export_that_loads(algo, export, kind):
    result = migrate("my model", quant_algo=algo)
    assert kinds(result) == {f"--quant_algo {algo}": kind}
    assert f"in {export} with" in result.steps[0] and result.command.endswith(f"in {export} as the model")


@pytest.mark.parametrize(
    ("experts", "algo", "gpu", "export"),
    [(0, "W8A16", "A100-80GB", "W4A16_AWQ"), (8, "W4A16", "H100", "FP8"), (8, "W8A16", "A100-80GB", "")],
)
def test_the_export_is_one_that_this_model_and_gpu_run(folder, experts, algo, gpu, export):
    moe = {"moe": {"num_experts": experts, "top_k": 2}} if experts else {}
    write_model(folder / "quantized", quantization={"quant_algo": algo}, **moe)
    result = migrate(checkpoint_dir="quantized", gpu=gpu)
    assert result.ok and not {"checkpoint-format", "gpu-lacks-kernel"} & {x.code for x in result.check.findings}
    assert result.command.partition("an export in ")[2].partition(" ")[0] == export


def test_the_new_line_is_checked_under_the_workload():
    result = migrate("my model", max_num_tokens=256, input_len=512, output_len=8, concurrency=2)
    assert [x.severity for x in result.check.findings if x.code == "prompt-limit"] == ["warning"]


def test_a_model_that_is_an_export_already_needs_no_other(folder):
    (folder / "my model/hf_quant_config.json").write_text(json.dumps(modelopt("FP8")["hf_quant_config"]))
    result = migrate("my model")
    assert result.steps == () and result.command == "trtllm-serve 'my model'"


def test_no_file_is_replaced_and_an_equal_one_is_used_again(folder):
    (folder / "serve_options.yaml").write_text("mine: 1")
    first, again = (migrate(checkpoint_dir="ckpt", tokens_per_block=64) for _ in range(2))
    assert (folder / "serve_options.yaml").read_text() == "mine: 1"
    assert first.command == again.command and first.command.endswith("--config serve_options_2.yaml")
    assert yaml.safe_load(first.options_file.read_text()) == {"kv_cache_config": {"tokens_per_block": 64}}


@pytest.mark.parametrize(("release", "flag"), [("1.1", "--extra_llm_api_options"), ("1.2", "--config")])
def test_the_yaml_file_is_named_by_a_flag_that_the_release_has(release, flag):
    assert flag in migrate(checkpoint_dir="ckpt", tokens_per_block=64, to_release=release).command.split()


def test_a_build_config_takes_the_place_of_the_flags(folder):
    (folder / "build.json").write_text(json.dumps({"max_batch_size": 4, "max_seq_len": 512, "weight_streaming": True}))
    result = migrate(checkpoint_dir="ckpt", build_config="build.json", max_batch_size=64)
    assert "--max_batch_size 4" in result.command and "--max_seq_len 512" in result.command
    assert kinds(result)["build_config's weight_streaming true"] == "no counterpart"


def test_a_built_engine_is_migrated_with_the_settings_that_it_was_built_with(lens):
    lens("build", "--model_config", "ckpt", "--max_batch_size", 4, "--gemm_plugin", "auto", "--dry_run")
    status, text = lens("migrate", "engine_outputs")
    assert status == 0 and text.startswith("trtllm-serve HF_MODEL --tp_size 2 ") and "--max_batch_size 4" in text
    assert "No counterpart" not in text and "Its options" not in text, text


def test_every_flag_of_the_old_line_has_a_fate_of_its_own():
    build = Build.read(small_llama(), {"max_batch_size": 1}, DEFAULT_RELEASE)
    not_settings = {"checkpoint_dir", "model_config", "build_config", "frontend", "release", "trtllm_source"}
    fates = {name: fate_of(name, 1, build, "") for name in model_flag_names() - not_settings}
    assert [name for name, fate in fates.items() if "is known" in fate.advice] == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "No model is given"),
        (("--checkpoint_dir", "elsewhere"), "Only its config.json is read"),
        (("--checkpoint_dir", "ckpt", "--hf_model", "ckpt"), "--hf_model names a converted checkpoint"),
        (("trtllm-build --checkpoint_dir 'ckpt",), "cannot be read"),
    ],
)
def test_bad_input_is_one_error_and_writes_nothing(folder, lens, words, said):
    status, text = lens("migrate", *words, "--tokens_per_block", 64)
    assert status == 2 and said in text and not list(folder.glob("*.yaml"))


@pytest.mark.parametrize(("release", "model", "flags"), [line[1:4] for line in LINES])
def test_a_published_line_passes_or_says_what_has_no_counterpart(folder, lens, release, model, flags):
    (folder / "config.json").write_text(json.dumps(small_llama(**SIZES | MODELS[model])))
    status, text = lens("migrate", "--model_config", "config.json", "--release", release, *flags.split(), "--json")
    result = json.loads(text)
    listed = [flag.split()[0] for fate in result["flags"] for flag in fate["flags"]]
    assert {word.partition("=")[0] for word in flags.split() if word.startswith("--")} <= set(listed)
    if model in NOT_SERVED:
        assert (
            status == 1 and result["flags"][0]["kind"] == "no counterpart" and "model" in result["flags"][0]["flags"][0]
        )
    else:
        assert status == 0, result["check"]["findings"]
