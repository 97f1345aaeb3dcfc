import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from small_models import write_model

from trtllm_lens.cli.main import trtllm_build, trtllm_lens

MODULES = ("input_layernorm", "self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj", "mlp")
FAULTY = "model.layers.2.mlp.up_proj"


def save(path, faulty=None, names=None):
    names = names or [f"model.layers.{number}.{module}" for number in range(4) for module in MODULES]
    values = np.random.default_rng(0).normal(size=(len(names), 6, 32)).astype(np.float32)
    if faulty:
        values[names.index(faulty) :] *= 1.02
    np.savez(path, **dict(zip(names, values, strict=True)))
    return str(path)


@pytest.fixture
def traces(tmp_path):
    return save(tmp_path / "a.npz"), save(tmp_path / "b.npz", FAULTY)


def text_of(svg):
    return " ".join(ET.parse(svg).getroot().itertext())


def test_traces_that_agree_exit_0(traces, capsys):
    assert trtllm_lens(["compare", traces[0], traces[0], "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["first_divergence"] is None and len(result["layers"]) == 24 and result["version"] == 1


@pytest.mark.parametrize("position", [0, 1, 2])
def test_json_may_stand_anywhere_among_the_traces(traces, capsys, position):
    assert trtllm_lens(["compare", *traces[:position], "--json", *traces[position:]]) == 1
    assert json.loads(capsys.readouterr().out)["reference"] == traces[0]


def test_traces_that_part_exit_1_and_the_faulty_block_is_opened(traces, capsys, tmp_path):
    assert trtllm_lens(["compare", *traces]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"The traces part at {FAULTY}, in step 0." and "scaled by 1.02" in lines[1]
    rows = [line.split() for line in lines if line.startswith("model.")]
    assert len(rows) == 3 + len(MODULES) and [row[2:4] for row in rows if "first" in row] == [["2.00e-02", "1.000000"]]
    assert trtllm_lens(["compare", *traces, "--json"]) == 1
    first = json.loads(capsys.readouterr().out)["first_divergence"]
    assert (first["module"], first["graph_module"]) == (FAULTY, "transformer.layers.2.mlp.gate")


def test_a_coarser_precision_can_be_declared(traces):
    assert trtllm_lens(["compare", *traces, "--precision", "fp8"]) == 0


def test_users_names_stay_text(tmp_path, capsys):
    names = ["x", '<b>&"\x1b[31m']
    words = [save(tmp_path / "a.npz", names=names), save(tmp_path / "b.npz", names[1], names)]
    assert trtllm_lens(["compare", *words, "--plot", str(tmp_path / "new/plot.svg")]) == 1
    assert "\x1b" not in capsys.readouterr().out
    assert 'part at <b>&"\\x1b[31m' in text_of(tmp_path / "new/plot.svg")


def test_the_errors_are_painted_on_a_builds_graph(traces, tmp_path):
    config, built = write_model(tmp_path / "model"), tmp_path / "built"
    flags = ["--model_config", str(config), "--output_dir", str(built), "--dry_run", "--visualize_network"]
    assert trtllm_build(flags) == 0
    assert trtllm_lens(["compare", *traces, "--network", str(built)]) == 1
    text = text_of(built / "rank0.compare.svg")
    assert text.count("the traces part here: 2.0e-02") == 1 and "no error" in text and "up to 2.0e-02" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prompt", "x"], "Add --isolate"),
        (["--isolate", "--precision", "fp8"], "Leave it out"),
        (["--out", "x"], "Add --network"),
        (["--plot", "x.png"], "ends in .svg"),
        (["--network", "nowhere"], "nowhere"),
        (["--mapping", "nowhere.json"], "nowhere.json"),
    ],
)
def test_bad_flags_exit_2(traces, words, message, capsys):
    assert trtllm_lens(["compare", *traces, *words]) == 2
    assert message in capsys.readouterr().err


def test_bad_traces_exit_2(traces, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    for other in (tmp_path / "nowhere", tmp_path / "empty", __file__, save(tmp_path / "c.npz", names=["x"])):
        assert trtllm_lens(["compare", traces[0], str(other)]) == 2
        assert str(other) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "status"), [(["compare", "a.npz", "b.npz"], 1), (["trace", "m", "--tokens", "1"], 2)]
)
def test_without_pytorch_compare_works_and_trace_says_what_to_install(traces, tmp_path, words, status):
    script = "import sys; sys.modules['torch'] = None; from trtllm_lens.cli.main import *; sys.exit(trtllm_lens())"
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert (".[debug]" in done.stderr) == (status == 2)
