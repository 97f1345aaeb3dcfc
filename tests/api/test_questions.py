import json
import shutil
from pathlib import Path

import engine_files
import onnx_models
import pytest
from small_models import small_llama, write_model
from toy_release import FAKE, write_toy

import trtllm_lens
from trtllm_lens import BuildConfig, InputError, check, diff, fusions, load, parallel_build
from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.trials import trial_reviews
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.cli.main import trtllm_lens as command
from trtllm_lens.spec.deployment import Change

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama3.1-8b"


@pytest.fixture
def printed(capsys):
    def run(*words):
        capsys.readouterr()
        command([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def saved(folder, **flags):
    parallel_build(small_llama(tp_size=2), BuildConfig(dry_run=True, visualize_network=True), folder, **flags)
    return folder


def test_a_build_that_fails_is_a_result_equal_to_the_commands_json(printed):
    result = trtllm_lens.check(EXAMPLE, tp_size=3, gpu="L4")
    assert not result.ok and result.findings[0].code == "heads-not-divisible"
    assert result.to_dict() == printed("check", EXAMPLE, "--tp_size", 3, "--gpu", "L4")
    assert result.to_dict() == printed("check", "--model_config", EXAMPLE, "--tp_size", 3, "--gpu", "L4")


def test_pythons_values_mean_what_the_flags_do(tmp_path, printed):
    model = write_model(tmp_path)
    flags = {"reduce_fusion": True, "context_fmha": False, "strip_plan": True, "fast_build": False, "pp_size": None}
    result = check(model, gpu="L4", strict=True, ignore="does-not-fit", **flags)
    words = ["--reduce_fusion", "enable", "--context_fmha", "disable", "--strip_plan", "--gpu", "L4", "--strict"]
    assert result.to_dict() == printed("check", model, *words, "--ignore", "does-not-fit")
    assert [finding.code for finding in result.findings if finding.severity == "error"] == ["flag-overridden"]


@pytest.mark.parametrize("ask", [check, fusions])
def test_a_misspelt_keyword_is_refused(ask):
    with pytest.raises(InputError, match=r"tp_sise .* Did you mean tp_size"):
        ask(small_llama(), tp_sise=2)


def test_saved_networks_are_told_from_a_model_whatever_their_name(tmp_path, printed):
    out = saved(tmp_path / "out")
    assert check(out).to_dict() == printed("check", out)
    renamed = shutil.copy(out / "rank1.json", tmp_path / "config.json")
    assert [memory.rank for memory in check(renamed).memory] == [1]


def test_fusions_equal_the_commands_json_with_any_number_of_workers(tmp_path, printed):
    model = write_model(tmp_path, tp_size=2, pp_size=4)
    data = fusions(model, gemm_plugin="auto").to_dict()
    assert [rank for network in data["networks"] for rank in network["ranks"]] == [0, 2, 4, 6]
    assert data == printed("fusions", model, "--gemm_plugin", "auto", "--workers", 2)


def test_a_diff_equals_the_commands_json(tmp_path, printed):
    a, b = saved(tmp_path / "a"), saved(tmp_path / "b", reduce_fusion=True)
    result = diff(a, b)
    assert not result.same and diff(a, a).same and any("AllReduce" in line for line in result.changes)
    assert result.to_dict() == printed("diff", a, b)
    assert (result.to_dict()["format"], result.to_dict()["version"]) == ("trtllm-lens-diff", 1)


def test_load_opens_onnx_and_an_engines_layers(tmp_path):
    assert load(onnx_models.saved(onnx_models.encoder(), tmp_path)).network.frontend == "onnx"
    layers = {"Layers": [engine_files.layer("product", "gemm", ["x"], ["y"])], "Bindings": ["x", "y"]}
    assert [x.name for x in load(engine_files.write(tmp_path / "layers.json", layers)).network.layers] == ["product"]


def test_a_change_is_tried_on_the_front_end_that_built_the_network(tmp_path):
    """Only the toy release has this architecture."""
    pytest.importorskip("torch")
    request = build_request(write_toy(tmp_path), {"trtllm_source": FAKE})
    [built] = request.prepare().build([0])
    [changed] = trial_reviews(request, review(built.network).deployment.changed(Change(dtype="float32")), True)
    assert changed.deployment.model.dtype == "float32"


def test_flags_are_not_verified_on_another_front_end_than_built_the_network(tmp_path):
    file = saved(tmp_path) / "rank0.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"frontend": "upstream", "release": "0.15.0"}))
    trial = fusions(file).trials["reduce_fusion"]
    assert trial.outcome == "unverified" and "0.15.0" in trial.detail and "--trtllm_source" in trial.detail
    assert fusions(file, frontend="embedded").trials["reduce_fusion"].outcome == "verified"


def test_a_saved_engine_run_keeps_its_share_of_the_cache(tmp_path):
    def tokens(source, **flags):
        return check(source, gpu="H100", **flags).fit.kv_tokens_left

    fifth = {"kv_cache_free_gpu_memory_fraction": 0.2}
    parallel_build(small_llama(2), BuildConfig(dry_run=True), tmp_path, visualize_network=True, **fifth)
    assert tokens(tmp_path) == tokens(small_llama(2), **fifth) < tokens(small_llama(2)) / 4
    assert tokens(tmp_path, kv_cache_free_gpu_memory_fraction=0.9) == tokens(small_llama(2))


def test_a_flag_that_the_file_overrides_is_warned_of_for_an_engine_too():
    result = check(small_llama(), backend="tensorrt", config={"max_batch_size": 4}, max_batch_size=8)
    assert [x.severity for x in result.findings if x.code == "flag-overridden"] == ["warning"]
