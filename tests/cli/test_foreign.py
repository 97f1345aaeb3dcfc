import json
import subprocess
import sys
from pathlib import Path

import pytest
from engine_files import layer, llama_layers, profile, write
from onnx_models import as_trtllm_writes, encoder, saved
from references import ROOT

from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.graph.file import read_network

LLAMA = str(ROOT / "tests" / "parity" / "cases" / "llama2-7b" / "rank0.json.gz")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = llama_layers()
    write(Path("layers.json"), {"Layers": layers})
    write(Path("times.json"), profile((each["Name"], 0.5) for each in layers))


def test_an_engine_is_drawn_with_its_times(capsys):
    assert trtllm_lens(["view", "layers.json", "--profile", "times.json"]) == 0
    assert "18 engine layers" in capsys.readouterr().out
    assert "500 µs" in Path("layers.svg").read_text(encoding="utf-8")


def test_a_profile_alone_serves_as_a_list_of_layers(capsys):
    assert trtllm_lens(["view", "times.json", "--tree"]) == trtllm_lens(["view", LLAMA, "--profile", "times.json"]) == 0
    assert capsys.readouterr().out.count("Costliest layers, of 9 ms a run") == 2


def test_an_engine_is_laid_over_an_onnx_model(tmp_path):
    nodes = "".join(f"[ONNX Layer: /encoder/layer.0/{node}]" for node in ("fc/MatMul", "fc/Add"))
    write(Path("layers.json"), {"Layers": [layer("k", "runtime_fusion", ["x"], ["y"], Metadata=nodes)]})
    assert trtllm_lens(["view", str(saved(encoder(), tmp_path)), "--engine_layers", "layers.json"]) == 0
    assert "runtime_fusion" in Path("model.svg").read_text(encoding="utf-8")


def test_fusions_gives_the_engine_as_json(capsys):
    assert trtllm_lens(["fusions", LLAMA, "--engine_layers", "layers.json", "--profile", "times.json", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["engine"]
    assert found["unmatched"] == []
    assert found["layers"][2]["matched"][0].endswith("PLUGIN_V2_GPTAttention_0")


def test_what_is_drawn_from_saved_files_needs_no_tensorrt(tmp_path):
    export = saved(as_trtllm_writes(read_network(LLAMA)), tmp_path)
    script = (
        "import sys; sys.modules['tensorrt'] = sys.modules['tensorrt_rtx'] = None\n"
        "from trtllm_lens.cli.main import trtllm_lens\n"
        f"runs = [['layers.json'], [{LLAMA!r}, '--engine_layers', 'layers.json'], [{str(export)!r}]]\n"
        "sys.exit(max(trtllm_lens(['view', *words, '--tree']) for words in runs))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (b"ftrt\0\0\0\0", ["odd"], "odd is a serialized engine"),
        (b"[I] Layers:\nName: a", [LLAMA, "--engine_layers", "odd"], "odd is not valid JSON"),
        (b'[{"count": 1}, {"name": "a", "averageMs": 1}]', ["layers.json", "--profile", "odd"], "does not match"),
        (b"", ["layers.json", "--engine_layers", "layers.json"], "Drop --engine_layers"),
        (b"", ["layers.json", "--profile", "layers.json"], "layers.json is not a profile"),
    ],
)
def test_bad_input_is_one_error_and_no_picture(capsys, content, words, message):
    Path("odd").write_bytes(content)
    assert trtllm_lens(["view", *words]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("*.svg"))
