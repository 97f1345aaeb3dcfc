import json
import shutil
import xml.etree.ElementTree as ET

import pytest
from small_models import small_llama

from trtllm_lens import BuildConfig, parallel_build
from trtllm_lens.cli.main import trtllm_lens

HOSTILE = "</script><img onerror=alert(1)>\x1b[2J"


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    for name, tp_size, fused in (("plain", 2, False), ("fused", 2, True), ("wider", 4, False)):
        settings = {"dry_run": True, "visualize_network": True, "plugin_config": {"reduce_fusion": fused}}
        parallel_build(small_llama(tp_size), BuildConfig.from_dict(settings), folder / name)
    return folder


@pytest.fixture
def diff(builds, capsys, monkeypatch):
    monkeypatch.chdir(builds)

    def diff(*words):
        status = trtllm_lens(["diff", *map(str, words)])
        captured = capsys.readouterr()
        return status, captured.out or captured.err

    return diff


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ("plain", "plain", 0),
        ("plain/rank1.json", "plain", 0),
        ("plain", "plain/rank1.json", 0),
        ("plain/rank0.json", "plain/rank1.json", 1),
        ("plain", "fused", 1),
        ("plain", "missing", 2),
        ("plain", "plain/config.json", 2),
        ("wider/rank3.json", "plain", 2),
        (".", "plain", 2),
    ],
)
def test_the_exit_status_is_the_answer(diff, a, b, status):
    assert diff(a, b)[0] == status


def test_json_lists_each_change_once_with_its_modules_and_ranks(diff):
    report = json.loads(diff("plain", "fused", "--json")[1])
    (norms,) = [change for change in report["changes"] if change["module"].endswith("post_layernorm")]
    assert (norms["kind"], norms["count"], norms["ranks"]) == ("removed", 4, [0, 1])
    assert norms["modules"][3] == "transformer.layers.3.post_layernorm"
    assert json.loads(diff("plain", "plain", "--json")[1])["changes"] == []


def test_another_world_size_adds_ranks_and_changes_the_weights(diff):
    _, text = diff("plain", "wider")
    assert "+ rank 2-3" in text
    assert "→" in next(line for line in text.splitlines() if line.startswith("Weights"))


def test_a_baseline_may_hold_fewer_ranks_but_a_candidate_may_not(diff, builds, tmp_path):
    shutil.copy(builds / "plain" / "rank0.json", tmp_path)
    status, text = diff(tmp_path, "plain")
    assert status == 0 and "no rank 1: not compared" in text
    status, text = diff("plain", tmp_path)
    assert status == 1 and "- rank 1" in text and "holds no file for rank 1" in text


def edited(builds, folder, edit):
    saved = json.loads((builds / "plain" / "rank0.json").read_text())
    edit(saved)
    (folder / "edited.json").write_text(json.dumps(saved))
    return folder / "edited.json"


def test_inputs_that_change_alike_share_a_line_and_the_picture_counts_them(diff, builds, tmp_path):
    def double_profiles(saved):
        for entry in saved["inputs"]:
            entry["profiles"] *= 2

    files = "plain/rank0.json", edited(builds, tmp_path, double_profiles)
    (line,) = [line for line in diff(*files, "-o", tmp_path / "diff.svg")[1].splitlines() if line.startswith("~")]
    assert line.startswith("~ inputs input_ids, position_ids, ") and line.endswith(": profiles 1 → 2")
    count = len(json.loads(diff(*files, "--json")[1])["changes"])
    assert count > 10 and f"{count} changes to the inputs" in (tmp_path / "diff.svg").read_text()


def test_layers_that_only_pass_a_shape_on_share_a_line(diff, builds, tmp_path):
    def widen_norm(saved):
        for layer in saved["layers"]:
            if layer["module"] == "transformer.ln_f":
                tensor = saved["tensors"][layer["outputs"][0]]
                if tensor["shape"] == [-1, 1]:
                    tensor["shape"] = [-1, 2]

    _, text = diff("plain/rank0.json", edited(builds, tmp_path, widen_norm))
    (line,) = [line for line in text.splitlines() if line.startswith("~")]
    assert line.startswith("~ transformer.ln_f: 3 layers: output float32")


def test_an_engines_layer_file_is_sent_to_the_commands_that_read_it(diff, tmp_path):
    (tmp_path / "layers.json").write_text('{"Layers": ["conv"]}')
    status, text = diff("plain", tmp_path / "layers.json")
    assert status == 2 and "--engine_layers" in text


def test_names_stay_text_in_every_form(diff, builds, tmp_path):
    def add_field(saved):
        next(layer for layer in saved["layers"] if "plugin" in layer)["plugin"]["fields"][HOSTILE] = 1

    edited(builds, tmp_path, add_field)
    for name in ("diff.svg", "diff.html"):
        status, text = diff("plain/rank0.json", tmp_path / "edited.json", "-o", tmp_path / name)
        assert status == 1 and "\x1b" not in text
        assert "<img" not in (tmp_path / name).read_text()
    assert "<img" in "".join(ET.parse(tmp_path / "diff.svg").getroot().itertext())


def test_the_picture_marks_both_sides(diff, tmp_path):
    diff("plain", "fused", "-o", tmp_path / "diff.svg", "--focus", "transformer.layers.1")
    old, new = ("".join(side.itertext()) for side in ET.parse(tmp_path / "diff.svg").getroot().findall("{*}g"))
    assert "- removed" in old and "fusion_op 0 → 1" in new
