import os

import pytest
from definitions import DENSE, needs_transformers

import trtllm_lens
from trtllm_lens.headless.installation import from_source

SOURCE = os.environ.get("TRTLLM_SOURCE")
needs_source = pytest.mark.skipif(
    not SOURCE or from_source(SOURCE).release.series != "1.3", reason="TRTLLM_SOURCE does not name a 1.3.0rc checkout"
)
OWN = DENSE | {"architectures": ["OwnForCausalLM"], "num_hidden_layers": 2}
PACKAGE = """
from tensorrt_llm._torch.models.modeling_llama import LlamaForCausalLM
from tensorrt_llm._torch.models.modeling_utils import register_auto_model

@register_auto_model("OwnForCausalLM")
class OwnForCausalLM(LlamaForCausalLM):
    pass
"""


def package(folder, text):
    (folder / "own_models").mkdir()
    (folder / "own_models/__init__.py").write_text(text)
    return folder / "own_models"


@needs_source
def test_the_flag_lets_tensorrt_llm_record_the_users_own_model(tmp_path):
    result = trtllm_lens.dry_serve(
        OWN, tmp_path / "out", trtllm_source=SOURCE, custom_module_dirs=[package(tmp_path, PACKAGE)]
    )
    network = trtllm_lens.load(tmp_path / "out/rank0.json").network
    assert result.ok and (network.frontend, network.modules[""]) == ("pytorch", "OwnForCausalLM")


@needs_source
def test_a_package_that_fails_is_named_with_its_line(tmp_path):
    with pytest.raises(
        trtllm_lens.InputError, match=r"own_models fails to import at __init__\.py:2: ZeroDivisionError"
    ):
        trtllm_lens.check(OWN, trtllm_source=SOURCE, custom_module_dirs=package(tmp_path, "\n1 / 0\n"))


@needs_transformers
def test_neither_the_definition_nor_a_yaml_file_imports_it(tmp_path):
    folder = package(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = trtllm_lens.check(DENSE, frontend="transformers", custom_module_dirs=[folder])
    assert any("--custom_module_dirs has no effect" in finding.message for finding in result.findings)
    with pytest.raises(trtllm_lens.InputError, match="custom_module_dirs is not an option"):
        trtllm_lens.check(DENSE, release="1.3.0rc3", config={"custom_module_dirs": [str(folder)]})
    assert not (tmp_path / "ran").exists()
