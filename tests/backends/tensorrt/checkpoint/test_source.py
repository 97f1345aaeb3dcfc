import json

import pytest
from hugging_face_models import converted, hf_config, write_hf_model

from trtllm_lens import BuildConfig, parallel_build
from trtllm_lens.cli.main import trtllm_build
from trtllm_lens.errors import InputError


def built_model(folder):
    return json.loads((folder / "config.json").read_text())["pretrained_config"]


@pytest.mark.parametrize("flag", ["--model_config", "--checkpoint_dir"])
@pytest.mark.parametrize("file", ["", "config.json"])
def test_either_flag_takes_a_hugging_face_folder_or_file(tmp_path, flag, file):
    source = write_hf_model(tmp_path / "model") / file
    words = [flag, source, "--dry-run", "--tp-size", 2, "--quant_algo", "w8a16", "--workers", 1]
    assert trtllm_build([*map(str, words), "--output_dir", str(tmp_path / "out")]) == 0
    assert built_model(tmp_path / "out") == converted(hf_config(), tp_size=2, quant_algo="W8A16").to_dict()


def test_parallel_build_takes_the_conversion_options(tmp_path, caplog):
    parallel_build(hf_config(), BuildConfig(dry_run=True), tmp_path, pp_size=2, quant_algo="W8A16", group_size=64)
    assert built_model(tmp_path)["mapping"]["world_size"] == 2
    assert caplog.text.count("group_size has no effect") == 1


def test_an_engines_config_names_its_model(tmp_path):
    parallel_build(hf_config(), BuildConfig(dry_run=True), tmp_path, tp_size=2)
    assert converted(tmp_path / "config.json").to_dict() == built_model(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(hf_config(), indent=2), encoding=encoding, newline="\r\n")
    assert converted(tmp_path).to_dict() == converted(hf_config()).to_dict()


def test_an_adapter_folder_is_recognised(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="--lora_dir"):
        converted(tmp_path)


def test_parallel_build_can_replace_a_quantization_that_cannot_be_converted(tmp_path):
    source = hf_config(quantization_config={"quant_method": "bitsandbytes"})
    parallel_build(source, BuildConfig(dry_run=True), tmp_path, quant_algo="W8A16")
    assert built_model(tmp_path)["quantization"]["quant_algo"] == "W8A16"
