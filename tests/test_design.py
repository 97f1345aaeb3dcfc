"""What keeps the two back ends one product."""

import ast
import json
from pathlib import Path

import pytest
from deployments import DENSE, SketchingFrontend
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import small_llama

import trtllm_lens
from trtllm_lens import BuildConfig, BuildError, InputError
from trtllm_lens.backends.choice import choose_backend
from trtllm_lens.cli.main import trtllm_lens as main

PACKAGE = Path(trtllm_lens.__file__).parent
NAMES = {"PYTORCH", "TENSORRT", "DEFINITION"}
WORDS = {"pytorch", "tensorrt", "trt", "transformers"}
FRACTION = "kv_cache_free_gpu_memory_fraction"


def is_a_question(node):
    """A comparison with a back end's name, a test of its class, or of whether a network has a recorded step."""
    if isinstance(node, ast.Compare):
        parts = [part for side in (node.left, *node.comparators) for part in (side, *getattr(side, "elts", ()))]
        names = any(getattr(part, "id", None) in NAMES or getattr(part, "value", None) in WORDS for part in parts)
        return names or (has_step(node.left) and isinstance(node.ops[0], ast.Is | ast.IsNot))
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
        return any(word in ast.unparse(node.args[1]) for word in ("Serving", "ServeRequest", "BuildRequest", "Backend"))
    tested = [getattr(node, "test", None), getattr(node, "operand", None)]
    return any(map(has_step, node.values if isinstance(node, ast.BoolOp) else tested))


def has_step(node):
    return isinstance(node, ast.Attribute) and node.attr == "step" and ast.unparse(node.value) not in ("asked", "args")


def questions(source):
    return {node.lineno for node in ast.walk(ast.parse(source)) if is_a_question(node)}


@pytest.mark.parametrize(
    "line", ["x.backend == PYTORCH", 'name in ("trt", "x")', "a if network.step else b", "isinstance(x, Serving)"]
)
def test_the_search_for_questions_finds_them(line):
    assert questions(line) == {1}


def test_fewer_than_ten_lines_outside_the_back_ends_ask_which_they_have():
    files = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in ("backends", "debug")]
    found = [f"{path.relative_to(PACKAGE)}:{line}" for path in files for line in questions(path.read_text())]
    assert len(found) < 10, found


def words(flags):
    return [str(word) for name, value in flags.items() for word in (f"--{name}", value)]


def essentials(data):
    """What every way in must agree on. A remark on a flag depends on how the flag was given."""
    findings = [found for found in data["findings"] if not found["code"].startswith(("setting-", "flag-", "output"))]
    return findings, data["memory"], data["gpu"]


def printed(capsys, *line):
    capsys.readouterr()
    main([*map(str, line), "--json"])
    return json.loads(capsys.readouterr().out)


def flags_with(**more):
    optional = {
        "pp_size": st.just(2),
        "max_batch_size": st.sampled_from([8, 256]),
        "max_seq_len": st.sampled_from([512, 1024]),
        FRACTION: st.sampled_from([0.2, 0.75]),
    }
    return st.fixed_dictionaries({"tp_size": st.sampled_from([1, 2])}, optional=optional | more)


@pytest.fixture
def model(tmp_path):
    def written(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path / "config.json"

    return written


def test_a_build_is_the_same_through_each_way_in(model, tmp_path, capsys):
    path, out = model(small_llama(num_hidden_layers=2)), tmp_path / "out"

    @settings(max_examples=8)
    @given(flags_with(max_num_tokens=st.just(4)), st.sampled_from(["L4", "2GB:sm90"]))
    def check(flags, gpu):
        line = [*words(flags), "--gpu", gpu, "--workers", 1]
        wanted = essentials(trtllm_lens.check(path, gpu=gpu, **flags).to_dict())
        dry_run = ["build", "--model_config", path, "--dry-run", "--visualize-network", "--output_dir", out]
        assert essentials(printed(capsys, "check", path, *line)) == wanted
        assert essentials(printed(capsys, *dry_run, *line)) == wanted
        assert essentials(trtllm_lens.check(out, gpu=gpu, **{FRACTION: flags.get(FRACTION)}).to_dict()) == wanted
        served = printed(capsys, "trtllm-serve", path, "--backend", "tensorrt", "--output_dir", out, *line)
        assert essentials(served) == wanted
        if any(found["severity"] == "error" for found in wanted[0]):
            with pytest.raises(BuildError):
                trtllm_lens.parallel_build(path, BuildConfig(dry_run=True), out, gpu=gpu, **flags)
        else:
            result = trtllm_lens.parallel_build(path, BuildConfig(dry_run=True), out, gpu=gpu, **flags)
            assert essentials(result.to_dict()) == wanted

    check()


def test_a_served_deployment_is_the_same_through_each_way_in(model, tmp_path, capsys, monkeypatch):
    for module in ("request", "backend"):
        monkeypatch.setattr(f"trtllm_lens.backends.pytorch.{module}.recording_frontend", lambda *_: SketchingFrontend())
    path, out = model(DENSE), tmp_path / "out"
    keys = {"tp_size": "tensor_parallel_size", "pp_size": "pipeline_parallel_size"}

    @settings(max_examples=8)
    @given(flags_with(), st.sampled_from(["H100", "8GB:sm90"]))
    def check(flags, gpu):
        wanted = essentials(trtllm_lens.check(path, gpu=gpu, **flags).to_dict())
        options = {keys.get(name, name): value for name, value in flags.items() if name != FRACTION}
        options["kv_cache_config"] = {"free_gpu_memory_fraction": flags.get(FRACTION)}
        assert essentials(printed(capsys, "check", path, *words(flags), "--gpu", gpu)) == wanted
        served = printed(capsys, "trtllm-serve", path, *words(flags), "--gpu", gpu, "--output_dir", out)
        assert essentials(served) == wanted
        assert essentials(trtllm_lens.check(out, gpu=gpu).to_dict()) == wanted
        in_file = trtllm_lens.dry_serve(path, out, gpu=gpu, config=options).to_dict()
        assert essentials(in_file)[1:] == wanted[1:]  # A fix names the file where that sets the option.
        assert [found["message"] for found in essentials(in_file)[0]] == [found["message"] for found in wanted[0]]

    check()


@pytest.mark.parametrize(
    ("config", "flags", "backend"),
    [
        (small_llama(), {}, "TensorRT"),
        (DENSE, {"tp_size": 2, "moe_ep_size": 1, "quant_algo": "FP8"}, "PyTorch"),
        (DENSE, {"gemm_plugin": "auto", "ep_size": 1}, "TensorRT"),
        (DENSE, {"frontend": "embedded"}, "TensorRT"),
        (DENSE, {"backend": "trt"}, "TensorRT"),
        (DENSE, {"config": {}}, "PyTorch"),
    ],
)
def test_the_back_end_follows_from_the_flag_the_settings_and_then_the_model(config, flags, backend):
    assert choose_backend(config, flags).title == backend


@pytest.mark.parametrize(("config", "flags"), [(DENSE, {"gemm_plugin": "auto"}), (small_llama(), {})])
def test_settings_of_both_back_ends_are_an_error_that_names_the_flag(config, flags):
    with pytest.raises(InputError, match=r"--enable_chunked_prefill is for the PyTorch.*--backend"):
        trtllm_lens.check(config, enable_chunked_prefill=True, **flags)


def test_without_the_extra_the_error_gives_both_ways_forward(monkeypatch):
    monkeypatch.setattr("trtllm_lens.backends.pytorch.frontends.what_is_missing", lambda: "torch")
    with pytest.raises(InputError, match=r'pip install "\.\[pytorch\]".*--backend tensorrt'):
        trtllm_lens.check(DENSE)
