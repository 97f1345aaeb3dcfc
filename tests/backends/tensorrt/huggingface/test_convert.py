import json

import pytest
from hugging_face_models import cautions, converted, hf_config
from hypothesis import given, settings
from hypothesis import strategies as st
from references import SHARED, needs_shared

from trtllm_lens.backends.tensorrt.checkpoint.source import read_source
from trtllm_lens.backends.tensorrt.huggingface.classes import MODEL_CLASSES
from trtllm_lens.errors import InputError
from trtllm_lens.releases import FIRST_RELEASE

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 32, "long_factor": [2.0] * 32}
IN_TRANSFORMERS = "llama mistral mixtral qwen2 qwen2_moe gemma gemma2 phi3 gpt2 gpt_bigcode starcoder2 falcon"


@needs_shared
def test_each_reference_converts_to_the_config_that_tensorrt_llm_made():
    sources = sorted(SHARED.glob("*/hf_config.json"))
    assert sources
    for source in sources:
        flags = json.loads(source.with_name("case.json").read_text())["hf_flags"]
        options = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        assert converted(source, FIRST_RELEASE, **options).to_dict() == json.loads(
            source.with_name("config.json").read_text()
        )
        assert cautions(source, **options) == []


@pytest.mark.parametrize("model_type", IN_TRANSFORMERS.split())
def test_a_config_that_transformers_saves_has_the_defaults_and_no_unknown_field(model_type):
    transformers = pytest.importorskip("transformers")
    config = transformers.CONFIG_MAPPING[model_type]()
    saved = json.loads(config.to_json_string())
    assert cautions(saved) == []
    assert converted(config).to_dict() == converted(saved).to_dict()
    if model_type != "gemma2":  # Its defaults changed after transformers 4.45.
        assert converted({"model_type": model_type}).to_dict() == converted(saved).to_dict()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"torch_dtype": None, "dtype": "bfloat16"}),
        ({"rope_theta": 5e5}, {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}, "rope_scaling": None}),
        ({"rope_theta": 5e5, "rope_scaling": LLAMA3}, {"rope_parameters": {**LLAMA3, "rope_theta": 5e5}}),
        ({}, {"head_dim": None, "rope_theta": None, "quantization_config": None, "attention_bias": None}),
        ({}, {"hidden_size": "512", "torch_dtype": "BFloat16", "hidden_act": "SiLU", "attention_bias": "False"}),
        ({"rope_scaling": LLAMA3}, {"rope_scaling": {**LLAMA3, "rope_type": "Llama3", "factor": "8"}}),
        ({}, {"architectures": None, "model_type": "Llama"}),
        ({}, {"architectures": ["LLaMAForCausalLM"]}),
    ],
)
def test_another_spelling_gives_the_same_config(old, new):
    assert converted(hf_config(**new)).to_dict() == converted(hf_config(**old)).to_dict()
    assert cautions(hf_config(**new)) == []


@pytest.mark.parametrize(
    ("architecture", "changes", "field", "value"),
    [
        ("LlamaForCausalLM", {"torch_dtype": "float32"}, "dtype", "float16"),
        ("LlamaForCausalLM", {"torch_dtype": None}, "dtype", "float16"),
        ("LlamaForCausalLM", {"attention_bias": True}, "attn_bias", True),
        ("LlamaForCausalLM", {"rope_scaling": LLAMA3}, "rotary_scaling", LLAMA3),
        ("MistralForCausalLM", {"head_dim": 128}, "head_size", 128),
        ("MistralForCausalLM", {"num_attention_heads": 16, "num_key_value_heads": None}, "num_key_value_heads", 16),
        ("MixtralForCausalLM", {}, "rotary_base", 1e6),
        ("MixtralForCausalLM", {"hidden_act": "silu"}, "hidden_act", "swiglu"),
        ("Qwen2MoeForCausalLM", {}, "qwen_type", "qwen2_moe"),
        ("GemmaForCausalLM", {}, "tie_word_embeddings", True),
        ("Gemma2ForCausalLM", {}, "attn_logit_softcapping", 50.0),
        ("Gemma2ForCausalLM", {"attn_logit_softcapping": None}, "attn_logit_softcapping", None),
        ("GPT2LMHeadModel", {}, "hidden_size", 512),
        ("GPTBigCodeForCausalLM", {}, "num_key_value_heads", 1),
        ("Starcoder2ForCausalLM", {"use_bias": False}, "bias", False),
        ("FalconForCausalLM", {"num_kv_heads": 8}, "num_key_value_heads", 1),
        ("FalconForCausalLM", {"num_kv_heads": 2, "new_decoder_architecture": True}, "num_key_value_heads", 2),
        ("FalconForCausalLM", {"alibi": True}, "position_embedding_type", "alibi_with_scale"),
        ("RWForCausalLM", {"model_type": "RefinedWeb", "n_head_kv": 2}, "new_decoder_architecture", True),
    ],
)
def test_a_field_converts_as_its_family_does(architecture, changes, field, value):
    assert converted(hf_config(architecture, **changes)).to_dict()[field] == value


def test_phi3_has_long_rope_from_128000_positions():
    config = converted(hf_config("Phi3ForCausalLM", max_position_embeddings=131072, rope_scaling=LONG_ROPE))
    assert config.position_embedding_type == "long_rope"
    assert (config.original_max_position_embeddings, config.longrope_scaling_long_factors) == (4096, [2.0] * 32)


@pytest.mark.parametrize(
    ("architecture", "name", "value"),
    [
        ("LlamaForCausalLM", "mlp_bias", True),
        ("Qwen2ForCausalLM", "head_dim", 128),
        ("Qwen2MoeForCausalLM", "mlp_only_layers", [0]),
        ("GemmaForCausalLM", "rope_theta", 1e6),
        ("Phi3ForCausalLM", "partial_rotary_factor", 0.75),
        ("Phi3ForCausalLM", "rope_scaling", LONG_ROPE),
        ("Starcoder2ForCausalLM", "rope_scaling", LLAMA3),
        ("LlamaForCausalLM", "use_qk_norm", True),
    ],
)
def test_a_field_that_the_converter_passes_over_is_warned_of_and_changes_nothing(architecture, name, value):
    config = hf_config(architecture, **{name: value})
    (caution,) = set(cautions(config, FIRST_RELEASE)) - set(cautions(hf_config(architecture), FIRST_RELEASE))
    assert name in caution
    assert converted(config, FIRST_RELEASE).to_dict() == converted(hf_config(architecture), FIRST_RELEASE).to_dict()


def test_rope_type_wins_over_a_type_that_conflicts_with_it():
    config = hf_config(rope_scaling={**LLAMA3, "type": "linear"})
    assert converted(config).rotary_scaling == {**LLAMA3, "type": "llama3"}
    (caution,) = cautions(config)
    assert "rope_scaling.type is linear" in caution
    assert cautions(hf_config(rope_scaling={**LLAMA3, "type": "llama3"})) == []


@pytest.mark.parametrize(("activation", "remarks"), [("gelu", 0), ("gelu_pytorch_tanh", 1)])
def test_gemma_is_told_when_its_activation_keeps_the_mlp_unfused(activation, remarks):
    notes = read_source(hf_config("GemmaForCausalLM", hidden_act=activation), {}).notes
    assert ["--use_fused_mlp" in note.message for note in notes] == [True] * remarks


def test_a_misspelled_size_is_named_with_the_default_that_stands_in():
    config = hf_config(hiden_size=512)
    del config["hidden_size"]
    text = " ".join(cautions(config))
    assert "hidden_size 4096" in text and "Did you mean hidden_size?" in text


def test_a_sliding_window_is_only_remarked_on():
    (note,) = read_source(hf_config("MistralForCausalLM", sliding_window=1024, bos_token_id=1), {}).notes
    assert note.kind == "derived" and "max_attention_window_size" in note.message


def test_a_nested_language_model_takes_its_defaults_and_the_outer_type():
    text = {"model_type": "llama", "vocab_size": 32064}
    llava = {"architectures": ["LlavaForConditionalGeneration"], "dtype": "bfloat16", "text_config": text}
    config = converted({**llava, "vision_config": {"hidden_size": 1024}})
    assert (config.architecture, config.dtype) == ("LlamaForCausalLM", "bfloat16")
    assert (config.hidden_size, config.vocab_size) == (4096, 32064)
    assert cautions(llava) == []


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (hf_config("BloomForCausalLM"), "BloomForCausalLM.*LlamaForCausalLM.*--trtllm_source"),
        (hf_config("LlamaForSequenceClassification", model_type="llama"), "LlamaForSequenceClassification"),
        ({"text_config": {"model_type": "gemma4_text"}}, "text_config.model_type gemma4_text"),
        ({"text_config": {"model_type": "llama", "hidden_size": -1}}, "text_config.hidden_size is -1"),
        (hf_config(torch_dtype="int4"), "torch_dtype"),
        (hf_config(rope_scaling={"type": "mystery"}), "rope_scaling.type"),
        (hf_config(rope_parameters={"rope_theta": "big"}), "rope_parameters.rope_theta"),
        (hf_config("Phi3ForCausalLM", max_position_embeddings=131072), "rope_scaling is missing"),
        (hf_config("MixtralForCausalLM", num_experts_per_tok=9), "num_experts_per_tok is 9"),
    ],
)
def test_a_bad_config_is_refused_by_its_own_field_name(config, words):
    with pytest.raises(InputError, match=words):
        converted(config)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "factor", "x"]), inner),
    max_leaves=3,
)


@settings(max_examples=20)
@given(st.sampled_from(MODEL_CLASSES), ANY_JSON)
def test_any_value_in_any_field_is_converted_or_refused(model_class, value):
    others = ("rope_scaling", "rope_parameters", "quantization_config", "text_config", "head_dim", "sliding_window")
    for name in (*hf_config(), *model_class.defaults, *others):
        try:
            config = converted(hf_config(model_class.architecture, **{name: value}))
        except InputError as error:
            assert str(error).startswith("config")
        else:
            assert config.hidden_size > 0
