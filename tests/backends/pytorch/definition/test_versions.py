import pytest
from toy_release import FAKE

from trtllm_lens.backends.pytorch.definition import versions
from trtllm_lens.backends.pytorch.definition.library import DefinitionLibrary
from trtllm_lens.errors import Unsupported


def refusal(monkeypatch, version, config, recording=lambda: None):
    monkeypatch.setattr(versions, "installed_version", lambda: version)
    try:
        with versions.right_or_refused(config, "config.json"):
            recording()
    except Unsupported as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("config", "too_old", "enough"),
    [
        ({"model_type": "llama"}, "4.51.1", "4.53.1"),
        ({"model_type": "gpt2"}, "5.0.0", "5.5.4"),
        ({"model_type": "glm_moe_dsa"}, "5.5.4", "5.27.0"),
        ({"model_type": "never_measured"}, "5.26.0", "6.0.0.dev0"),
        ({"model_type": "llama4", "text_config": {"model_type": "glm_moe_dsa"}}, "5.5.4", "5.27.0"),
        ({"architectures": ["LlamaForCausalLM"]}, "5.5.4", "5.27.0"),
        ({"model_type": "qwen3_moe", "transformers_version": "5.3.0"}, "4.57.3", "5.5.4"),
        ({"model_type": "qwen3_moe", "rope_parameters": {}}, "4.57.3", "5.5.4"),
    ],
)
def test_a_version_that_is_not_known_to_be_right_is_refused_by_name(monkeypatch, config, too_old, enough):
    assert f"config.json: transformers {too_old} is too old" in refusal(monkeypatch, too_old, config)
    assert refusal(monkeypatch, enough, config) is None


def test_a_failure_names_the_version_only_where_that_is_old(monkeypatch):
    def fail():
        raise Unsupported("It needs a value.")

    assert "4.57.3 may be too old" in refusal(monkeypatch, "4.57.3", {"model_type": "llama"}, fail)
    assert refusal(monkeypatch, "5.27.1", {"model_type": "llama"}, fail) == "It needs a value."


def test_no_definition_is_recorded_with_such_a_version(monkeypatch):
    monkeypatch.setattr(versions, "installed_version", lambda: "5.5.4")
    with pytest.raises(Unsupported, match=r"5\.5\.4 is too old for the model type 'glm_moe_dsa'"):
        DefinitionLibrary().model({"model_type": "glm_moe_dsa"}, "config.json", False)


def test_an_upgrade_is_advised_only_where_no_tensorrt_llm_pins_the_version(monkeypatch):
    config = {"model_type": "glm_moe_dsa"}
    assert "pip install --upgrade transformers" in refusal(monkeypatch, "5.5.4", config)
    monkeypatch.syspath_prepend(FAKE)
    advice = refusal(monkeypatch, "5.5.4", config)
    assert "upgrade" not in advice
    assert "python -m venv" in advice
    assert f"--trtllm_source {FAKE} " in advice
