"""Configs and flags as people have them, and the verdict that they get."""

import pytest
from deployments import HYBRID, LATENT
from published_checkpoints import DENSE, EXPERT, FP8, UP, saved

from trtllm_lens import InputError, check, plan

pytest.importorskip("transformers")

QUANTIZED = DENSE | {"hf_quant_config": {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}}
AWQ = DENSE | {"quantization_config": {"quant_method": "awq", "bits": 4}}


def verdict(model, **flags):
    return check(model, **{"gpu": "H100", "frontend": "transformers"} | flags).verdict


def memory(model, **flags):
    return verdict(model, **flags).memory[0]


def test_nested_model_kwargs_are_merged():
    nested = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"], "text_config": DENSE}
    fewer = memory(nested, config={"model_kwargs": {"text_config": {"num_hidden_layers": 1}}})
    assert fewer.kv_bytes_per_token == memory(DENSE).kv_bytes_per_token // 2


@pytest.mark.parametrize("infinity", [{"__float__": "Infinity"}, float("inf")])
def test_a_number_that_json_lacks_is_read_as_transformers_saves_it(infinity):
    config = DENSE | {"model_type": "nemotron_h", "architectures": ["NemotronHForCausalLM"]}
    config |= {"hybrid_override_pattern": "M*", "time_step_limit": [0.0, infinity]}
    assert memory(config, max_batch_size=8).state_bytes > 0


def test_a_known_model_type_under_another_name_is_drawn_as_its_text_generator():
    found = verdict(DENSE | {"architectures": ["OurLlamaForCausalLM"]})
    assert found.memory[0].weights_bytes == memory(DENSE).weights_bytes
    assert any("OurLlamaForCausalLM is drawn as LlamaForCausalLM" in finding.message for finding in found.findings)


@pytest.mark.parametrize("algo", ["none", "bf16"])
@pytest.mark.parametrize("config", [QUANTIZED, AWQ])
def test_a_quantized_checkpoint_can_be_asked_about_unquantized(config, algo):
    found = verdict(config, quant_algo=algo)
    assert (found.errors, found.memory[0].weights_bytes) == ([], memory(DENSE).weights_bytes)
    built = check(config, backend="tensorrt", quant_algo=algo).verdict
    assert built.memory[0].weights_bytes == check(DENSE, backend="tensorrt").verdict.memory[0].weights_bytes


def test_its_cache_can_be_asked_about_unquantized():
    assert memory(QUANTIZED, kv_cache_quant_algo="none").kv_bytes_per_token == 2 * memory(QUANTIZED).kv_bytes_per_token


def test_a_modelopt_export_may_state_its_cache_as_a_scheme():
    stated = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_scheme": {"type": "float", "num_bits": 8}}
    for config in (DENSE | {"quantization_config": stated}, DENSE | {"hf_quant_config": stated}):
        sizes = [memory(config, kv_cache_quant_algo=algo).kv_bytes_per_token for algo in (None, "none")]
        assert sizes == [memory(QUANTIZED).kv_bytes_per_token, memory(DENSE).kv_bytes_per_token]


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (LATENT, "v_head_dim"),
        (LATENT, "kv_lora_rank"),
        (EXPERT | {"moe_intermediate_size": 64}, "num_local_experts"),
        (HYBRID, "n_groups"),
    ],
)
def test_a_size_of_0_is_refused_in_any_kind_of_block(config, name):
    with pytest.raises(InputError, match=f"{name} is 0"):
        verdict({"qk_nope_head_dim": 128} | config | {name: 0}, tp_size=2)


def test_a_shared_expert_of_no_width_is_split_like_none():
    config = DENSE | {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"], "num_key_value_heads": 4}
    config |= {"first_k_dense_replace": 1, "n_routed_experts": 8, "n_group": 1, "topk_group": 1, "n_shared_experts": 0}
    assert verdict(config, tp_size=2).errors == []


def test_an_architecture_that_no_release_is_known_to_serve_is_drawn_with_a_warning():
    found = verdict(DENSE | {"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"]})
    [warning] = [finding for finding in found.findings if finding.severity != "note"]
    assert found.memory and warning.severity == "warning" and "serve Olmo2ForCausalLM" in warning.message


def test_a_file_that_quantizes_only_the_cache_is_sized_on_both_back_ends(tmp_path):
    folder = saved(tmp_path, modelopt={"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}})
    (folder / "model.safetensors").unlink()
    sizes = [check(folder, backend=name).verdict.memory[0].kv_bytes_per_token for name in ("pytorch", "tensorrt")]
    assert sizes == [memory(DENSE).kv_bytes_per_token // 2] * 2


def test_quant_cfg_gives_each_module_its_algorithm():
    fused = ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
    layers = {f"model.layers.{block}.{name}": {"quant_algo": "FP8"} for block in (0, 1) for name in fused}
    mixed = {"hf_quant_config": {"quantization": {"quant_algo": "MIXED_PRECISION"}}}
    assert (
        memory(DENSE | mixed | {"quant_cfg": {"quantized_layers": layers}}).weights_bytes
        == memory(DENSE | {"hf_quant_config": FP8}).weights_bytes
    )


@pytest.mark.parametrize(
    ("config", "name"),
    [
        *((DENSE, name) for name in ("intermediate_size", "hidden_size", "vocab_size", "num_key_value_heads")),
        *((EXPERT, name) for name in ("intermediate_size", "num_experts_per_tok")),
    ],
)
def test_a_size_of_0_is_refused_by_name(config, name):
    with pytest.raises(InputError, match=f"{name} is 0"):
        verdict(config | {name: 0}, tp_size=2)


@pytest.mark.parametrize(
    "expression", [r"(.|.|\w)*(.|.)*[!?]\1", "a{99999999999999999999}", "(a{9999}){9999}", "(" * 5000]
)
def test_an_exclusion_that_backtracks_or_overflows_is_refused(expression, monkeypatch):
    monkeypatch.setattr("trtllm_lens.spec.module_patterns._SECONDS", 0.05)
    form = {"quant_method": "fp8", "weight_block_size": [128, 128], "ignore": [f"re:{expression}"]}
    with pytest.raises(InputError, match="bad regular expression"):
        verdict(DENSE | {"quantization_config": form})


def test_a_converted_checkpoint_is_told_so():
    converted = {"architecture": "QWenForCausalLM", "model_type": "qwen", "dtype": "float16"}
    [first] = verdict(converted, backend="pytorch").errors
    assert "converted checkpoint" in first.message and "transformers" not in first.message + first.fix


@pytest.mark.parametrize(("short_by", "severities"), [(-0.5, []), (0.5, ["warning"]), (1.5, ["error"])])
def test_what_exceeds_the_gpu_by_more_than_the_estimates_error_is_an_error(short_by, severities):
    size = verdict(DENSE).fit.needed_bytes / 2**30 - short_by
    found = verdict(DENSE, gpu=f"{size:.2f}GB:sm90").findings
    assert [finding.severity for finding in found if finding.code == "does-not-fit"] == severities


def test_several_errors_get_one_fix_that_clears_them_all():
    options = {"cache_transceiver_config": {"backend": "DEFAULT", "max_tokens_in_buffer": 4500}}
    errors = verdict(DENSE, tp_size=3, config=options, release="1.3.0rc3").errors
    [fix] = {error.fix for error in errors}
    assert len(errors) > 1 and "--tp_size 4" in fix and "4512" in fix and fix.endswith("would pass these checks.")
    options["cache_transceiver_config"]["max_tokens_in_buffer"] = 4512
    assert verdict(DENSE, tp_size=4, config=options, release="1.3.0rc3").errors == []


def test_a_plan_recommends_no_checkpoint_that_does_not_load(tmp_path):
    def codes(source, **flags):
        result = plan(source, gpu="H100", input_len=100, output_len=10, concurrency=4, tp_size=1, **flags)
        return bool(result.plans), {dropped.code for dropped in result.dropped}

    assert codes(AWQ) == (False, {"checkpoint-format"})
    assert codes(AWQ, quant_algo="W4A16_AWQ") == (True, set())
    assert codes(saved(tmp_path, changes={f"{UP}.weight": None})) == (False, {"checkpoint-missing-tensor"})


def test_an_architecture_that_the_release_lacks_is_told_so_before_transformers():
    ours = DENSE | {"model_type": "ours", "architectures": ["OursForCausalLM"]}
    [error] = verdict(ours, release="1.2").errors
    assert error.message.startswith("TensorRT-LLM 1.2 does not serve OursForCausalLM") and "pip" not in error.message
    with pytest.raises(InputError, match=r"^TensorRT-LLM \S+ is not known to serve OursForCausalLM(?!.*pip)"):
        verdict(ours)
