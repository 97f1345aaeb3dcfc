"""The models that came after the first snapshot, and the fields that later converters read."""

import json

import pytest
from hugging_face_models import cautions, converted, hf_config
from references import ROOT

from trtllm_lens.backends.tensorrt.checkpoint.source import read_source
from trtllm_lens.backends.tensorrt.config.conversion import read_options
from trtllm_lens.errors import Unsupported
from trtllm_lens.releases import FIRST_RELEASE, named_release

LAST = named_release("1.3.0rc3")
CASES = sorted(path.parent for path in ROOT.glob("tests/parity/cases/*/hf_config.json"))
PHI4_MINI = {
    "partial_rotary_factor": 0.75,
    "max_position_embeddings": 131072,
    "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 24, "long_factor": [2.0] * 24},
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_model_converts_to_the_config_that_from_hugging_face_made(case):
    flags = json.loads((case / "case.json").read_text())["hf_flags"]
    options = read_options({flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}, release=LAST)
    ours = read_source(case / "hf_config.json", options, release=LAST).config.to_dict()
    theirs = json.loads((case / "config.json").read_text())
    for name in ("mapping", "quantization"):
        assert ours.pop(name).items() <= theirs.pop(name).items()
    assert {name: ours.get(name) for name in theirs} == theirs
    assert set(ours) - set(theirs) <= {"tie_word_embeddings"}
    assert read_source(case / "config.json", {}, release=LAST).config.warnings == []


@pytest.mark.parametrize("model_type", ["qwen3", "qwen3_moe", "gemma2", "gemma3_text", "granite", "granitemoe"])
def test_what_transformers_saves_has_the_defaults_and_no_unknown_field(model_type):
    transformers = pytest.importorskip("transformers")
    saved = read_source(json.loads(transformers.CONFIG_MAPPING[model_type]().to_json_string()), {}, release=LAST)
    assert [note.message for note in saved.notes if note.is_warning] + saved.config.warnings == []
    assert read_source({"model_type": model_type}, {}, release=LAST).config.to_dict() == saved.config.to_dict()


def test_gemma3_reads_both_rope_bases_as_transformers_4_and_5_save_them():
    kinds = {"full_attention": {"rope_theta": 2e6}, "sliding_attention": {"rope_theta": 2e4}}
    new = converted(hf_config("Gemma3ForCausalLM", rope_parameters=kinds))
    old = converted(hf_config("Gemma3ForCausalLM", rope_theta=2e6, rope_local_base_freq=2e4))
    assert new.to_dict() == old.to_dict()
    assert (new.rotary_base, new.rope_local_base_freq) == (2e6, 2e4)


def test_a_multimodal_gemma3_gives_its_text_model_and_says_so():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34}
    read = read_source({"architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}, {})
    assert (read.config.architecture, read.config.hidden_size) == ("Gemma3ForCausalLM", 2560)
    assert any("only the language model" in note.message for note in read.notes)


@pytest.mark.parametrize(
    ("architecture", "name", "value"),
    [
        ("Qwen3ForCausalLM", "attention_bias", True),
        ("Qwen3MoeForCausalLM", "norm_topk_prob", True),
        ("Qwen3MoeForCausalLM", "mlp_only_layers", [0]),
        ("Gemma3ForCausalLM", "rope_scaling", {"rope_type": "linear", "factor": 8.0}),
        ("Gemma3ForCausalLM", "layer_types", ["full_attention", "sliding_attention"]),
        ("Gemma3ForCausalLM", "use_bidirectional_attention", True),
    ],
)
def test_a_field_that_the_last_release_passes_over_is_warned_of(architecture, name, value):
    (caution,) = set(cautions(hf_config(architecture, **{name: value}))) - set(cautions(hf_config(architecture)))
    assert f"passes over {name}" in caution


@pytest.mark.parametrize(
    ("architecture", "name", "value", "field"),
    [
        ("Qwen2ForCausalLM", "head_dim", 128, "head_size"),
        ("GemmaForCausalLM", "rope_theta", 1e6, "rotary_base"),
        ("Phi3ForCausalLM", "partial_rotary_factor", 0.75, "rotary_pct"),
    ],
)
def test_a_field_that_a_later_converter_reads_points_to_that_release(architecture, name, value, field):
    config = hf_config(architecture, **{name: value})
    (caution,) = cautions(config, FIRST_RELEASE)
    release = named_release(caution.partition("--release ")[2].split()[0])
    assert read_source(config, {}, release=release).config.get(field) == value


@pytest.mark.parametrize(
    ("config", "why"),
    [
        (hf_config("Qwen3ForCausalLM"), "Qwen3ForCausalLM came in TensorRT-LLM 1.0"),
        (hf_config("Phi3ForCausalLM", **PHI4_MINI), "Phi-4-mini, came in TensorRT-LLM 0.19"),
    ],
)
def test_a_later_model_follows_the_last_final_release_and_an_earlier_one_refuses_it(config, why):
    assert converted(config).release.series == "1.2"
    with pytest.raises(Unsupported, match=why):
        read_source(config, {}, release=named_release("0.18"))


@pytest.mark.parametrize(
    ("config", "what"),
    [
        (hf_config("DeepseekV3ForCausalLM"), "DeepseekV3ForCausalLM"),
        (hf_config("GptOssForCausalLM"), "GptOssForCausalLM"),
        ({"architectures": ["Llama4ForConditionalGeneration"], "text_config": {"model_type": "llama4_text"}}, "Llama4"),
        (hf_config(quantization_config={"quant_method": "mxfp4"}), "MXFP4"),
        (hf_config(quantization_config={"quant_algo": "fp8_pb_wo"}), "block scales"),
        (
            hf_config("Qwen3ForCausalLM", quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]}),
            "block scales",
        ),
    ],
)
def test_what_the_back_end_never_had_is_refused_with_the_way_forward(config, what):
    with pytest.raises(Unsupported, match=f"never had .*{what}.*trtllm-lens trtllm-serve MODEL"):
        converted(config)


def test_what_the_back_end_had_is_not_said_to_be_missing():
    for architecture in ("DeciLMForCausalLM", "T5ForConditionalGeneration"):
        with pytest.raises(Unsupported, match="--trtllm_source") as refusal:
            converted(hf_config(architecture))
        assert "never had" not in str(refusal.value)
    with pytest.raises(Unsupported, match="did you mean LlamaForCausalLM"):
        converted(hf_config("LlamaForCasualLM"))
