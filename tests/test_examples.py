import math
import runpy

import pytest
from references import ROOT

from trtllm_lens.backends.tensorrt.checkpoint.check import needed_tensors
from trtllm_lens.backends.tensorrt.checkpoint.source import read_source
from trtllm_lens.cli.main import trtllm_build

ENTRIES = runpy.run_path(str(ROOT / "examples" / "redraw_gallery.py"))["entries"]()

# As transformers counts them.
PARAMETERS = {
    "llama2-70b-tp8": 68_976_648_192,
    "llama3.1-8b": 8_030_261_248,
    "llama3.1-405b": 405_853_388_800,
    "llama3.2-1b": 1_235_814_400,
    "llama3.3-70b": 70_553_706_496,
    "mistral-7b": 7_248_023_552,
    "mixtral-8x7b": 46_702_792_704,
    "qwen2-72b": 72_706_203_648,
    "qwen1.5-moe": 14_315_784_192,
    "qwen3-8b": 8_190_735_360,
    "gemma2-9b": 9_241_705_984,
    "phi3-mini": 3_821_079_552,
    "starcoder2-15b": 15_957_889_024,
    "falcon-40b": 41_303_293_952,
    "gpt2": 124_439_808,
}


def test_every_example_has_a_command_and_a_picture():
    examples = {path.parent.name for path in ROOT.glob("examples/*/config.json")}
    assert {picture.stem for picture in ENTRIES if picture.exists()} == examples


@pytest.mark.parametrize("picture", ENTRIES, ids=lambda picture: picture.stem)
def test_the_command_draws_the_model_with_no_warning(picture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert trtllm_build([*ENTRIES[picture], "--output_dir", str(tmp_path), "--workers", "1"]) == 0
    assert "<svg" in (tmp_path / "rank0.svg").read_text()
    assert "warning:" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_the_example_has_the_models_parameter_count(name, count):
    config = read_source(ROOT / "examples" / name, {"tp_size": 1}).config
    tensors = needed_tensors(config)
    if config.get("tie_word_embeddings"):
        del tensors["lm_head.weight"]
    assert sum(math.prod(tensor.shape) for tensor in tensors.values()) == count


def test_the_experts_card_has_no_unset_field_and_a_scaled_residual_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    [flags] = [flags for picture, flags in ENTRIES.items() if picture.stem == "mixtral-8x7b"]
    assert trtllm_build([*flags, "--output_dir", str(tmp_path), "--workers", "1"]) == 0
    picture = (tmp_path / "rank0.svg").read_text()
    assert ">8 experts, top 2<" in picture and ">multiply, residual add<" in picture
