"""Qwen3, Gemma 3 and Phi-4-mini. tests/parity holds their networks against TensorRT-LLM's."""

import json

import pytest
from command_lines import prepared
from hugging_face_models import write_hf_model

from trtllm_lens.errors import BuildError

YARN = {"rope_type": "yarn", "factor": 4.0}


def built(folder, flags="", rank=0, **changes):
    words = ["--model_config", str(write_hf_model(folder, **changes)), "--release", "1.2", *flags.split()]
    return next(prepared(words).build([rank]))


def test_gemma3_counts_its_global_blocks_over_the_whole_model(tmp_path):
    gemma = {"architecture": "Gemma3ForCausalLM", "num_hidden_layers": 4, "sliding_window_pattern": 3}
    network = built(tmp_path, "--pp_size 2", rank=1, **gemma).network
    bases = [layer.plugin.fields["rotary_embedding_base"] for layer in network.layers if layer.op == "GPTAttention"]
    assert bases == [1e6, 1e4]


@pytest.mark.parametrize(
    ("flags", "changes", "words", "is_said"),
    [
        ("", {"architecture": "Qwen3ForCausalLM", "num_key_value_heads": 8}, "wrong columns", True),
        ("--tp_size 8", {"architecture": "Qwen3ForCausalLM"}, "wrong columns", False),
        ("--quant_algo W8A8_SQ_PER_TENSOR_PLUGIN", {"architecture": "Qwen3ForCausalLM"}, "no norms of Q and K", True),
        ("--release 0.17.0.dev", {"rope_scaling": YARN}, "unscaled RoPE tables", True),
        ("--release 1.2", {"rope_scaling": YARN}, "unscaled RoPE tables", False),
    ],
)
def test_an_engine_that_would_not_be_the_model_is_warned_of(tmp_path, flags, changes, words, is_said):
    assert any(words in note.message for note in built(tmp_path, flags, **changes).notes) == is_said


@pytest.mark.parametrize(
    ("flags", "changes", "words"),
    [
        ("--pp_size 2", {"architecture": "Phi3ForCausalLM", "partial_rotary_factor": 0.75}, "no pipeline parallelism"),
        ("--quant_algo FP8_PER_CHANNEL_PER_TOKEN", {"architecture": "Gemma3ForCausalLM"}, "residual"),
        ("", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "no alpha"),
    ],
)
def test_what_the_last_release_cannot_build_fails(tmp_path, flags, changes, words):
    with pytest.raises(BuildError, match=words):
        built(tmp_path, f"--release 1.3.0rc3 {flags}", **changes)


def test_a_phi3_checkpoint_of_an_earlier_converter_lacks_rotary_pct(tmp_path):
    early = built(tmp_path, "--release 0.17.0.dev", architecture="Phi3ForCausalLM")
    (tmp_path / "old.json").write_text(json.dumps(early.network.model_config))
    words = ["--model_config", str(tmp_path / "old.json"), "--release", "1.2"]
    with pytest.raises(BuildError, match="rotary_pct"):
        next(prepared(words).build([0]))
