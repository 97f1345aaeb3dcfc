import json

import pytest
from command_lines import prepared
from hugging_face_models import cautions, converted, hf_config, write_hf_model

from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.releases import FIRST_RELEASE

NVFP4 = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16}
PLAIN_FMHA = "--use_fp8_context_fmha disable --use_paged_context_fmha disable"
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}


def exported(folder, architecture="Qwen3ForCausalLM", changes=None, **stored):
    write_hf_model(folder, architecture=architecture, head_dim=64, **changes or {})
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": NVFP4 | stored}))
    return folder


def test_nvfp4_reads_alike_from_the_file_and_from_the_config(tmp_path):
    scheme = {"dynamic": False, "num_bits": 8, "type": "float"}
    stored = {"quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_scheme": scheme, "ignore": ["lm_head"]}
    for source in (exported(tmp_path, "LlamaForCausalLM"), hf_config(quantization_config=stored)):
        assert converted(source).quantization == QuantConfig("NVFP4", "FP8", group_size=16)
        assert converted(source).release.series == "1.2"
        assert cautions(source) == []


@pytest.mark.parametrize(("scheme", "kind"), [(None, None), ("FP8", "FP8"), ({"num_bits": 4}, "NVFP4")])
def test_the_kv_cache_scheme_gives_the_caches_type(scheme, kind):
    stored = {"quant_algo": "FP8", "kv_cache_scheme": scheme}
    assert converted(hf_config(quantization_config=stored)).quantization.kv_cache_quant_algo == kind


def test_the_routers_and_the_head_need_no_list(tmp_path):
    excluded = ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate", "lm_head"]
    folder = exported(tmp_path, "Qwen3MoeForCausalLM", EXPERTS, exclude_modules=excluded)
    assert converted(folder, pp_size=2).quantization.exclude_modules is None
    assert cautions(folder) == []


@pytest.mark.parametrize(
    ("architecture", "changes", "pattern", "plain"),
    [
        ("Qwen3ForCausalLM", {}, "model.layers.1.self_attn*", {"1.attention.qkv", "1.attention.dense"}),
        ("LlamaForCausalLM", {}, "*.down_proj", {"0.mlp.proj", "1.mlp.proj"}),
        ("Qwen3MoeForCausalLM", EXPERTS, "model.layers.0.mlp.experts", {"0.mlp.fc", "0.mlp.proj"}),
    ],
)
def test_the_excluded_layers_and_no_others_stay_unquantized(tmp_path, architecture, changes, pattern, plain):
    folder = exported(tmp_path, architecture, changes, exclude_modules=["lm_head", pattern])
    (built,) = prepared(["--model_config", str(folder), "--release", "1.2", *PLAIN_FMHA.split()]).build([0])
    network = built.network
    types = {layer.parameter: network.tensors[layer.outputs[0]].dtype for layer in network.layers if layer.parameter}
    gemms = {path: dtype for path, dtype in types.items() if path.endswith(".weight") and "norm" not in path}
    unquantized = {path for path, dtype in gemms.items() if dtype == "bfloat16" and ".layers." in path}
    assert unquantized == {f"transformer.layers.{module}.weight" for module in plain}
    assert types["lm_head.weight"] == "bfloat16"
    assert any("does not translate" in note.message for note in built.notes)


@pytest.mark.parametrize(
    ("stored", "options", "error", "words"),
    [
        ({"exclude_modules": ["model.layers.0*"]}, {"pp_size": 2}, Unsupported, "pp_size 1"),
        ({"exclude_modules": ["*q_proj"]}, {}, Unsupported, "q_proj unquantized but not self_attn.k_proj"),
        ({"exclude_modules": "lm_head"}, {}, InputError, "quantization.exclude_modules"),
        ({"quant_algo": None, "kv_cache_quant_algo": None}, {}, InputError, "quantization.quant_algo is missing"),
        ({"kv_cache_quant_algo": "FP3"}, {}, InputError, "kv_cache_quant_algo"),
    ],
)
def test_what_no_checkpoint_config_can_say_is_refused(tmp_path, stored, options, error, words):
    with pytest.raises(error, match=words):
        converted(exported(tmp_path, **stored), **options)


def test_an_excluded_attention_cannot_follow_fp8_fmha(tmp_path):
    folder = exported(tmp_path, exclude_modules=["lm_head", "*self_attn*"])
    with pytest.raises(BuildError, match=PLAIN_FMHA):
        next(prepared(["--model_config", str(folder), "--release", "1.2"]).build([0]))


def test_a_file_with_no_settings_is_not_taken_for_no_quantization(tmp_path):
    (write_hf_model(tmp_path) / "hf_quant_config.json").write_text('{"producer": {"name": "modelopt"}}')
    with pytest.raises(InputError, match=r"hf_quant_config\.json: quantization is missing"):
        converted(tmp_path)


def test_the_first_snapshot_still_quantizes_every_block_of_an_fp8_llama(tmp_path):
    folder = exported(tmp_path, "LlamaForCausalLM", quant_algo="FP8", exclude_modules=["model.layers.0*"])
    assert converted(folder, FIRST_RELEASE).quantization == QuantConfig("FP8", "FP8")
    (caution,) = cautions(folder, FIRST_RELEASE)
    assert "--release" in caution
