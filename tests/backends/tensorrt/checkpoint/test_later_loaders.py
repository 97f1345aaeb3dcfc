"""The checkpoints that ModelOpt writes for the later releases, against the latitude of their loader."""

import pytest
from embedded_models import TINY_LLAMA, config_of, sharded
from sparse_checkpoints import write_checkpoint

from trtllm_lens.backends.tensorrt.checkpoint.check import check_shards, needed_tensors

EXPERTS = {"architecture": "MixtralForCausalLM", "hidden_act": "swiglu", "moe": {"num_experts": 4, "top_k": 2}}


def model(fields=None, **quantization):
    return config_of(TINY_LLAMA | (fields or {}) | {"quantization": quantization}, "1.2")


def problems(folder, config, stored=None, linear=None, attention=()):
    """`linear` gives the tensors that stand for one weight, and `attention` names the scales of each KV cache."""

    def edit(tensors):
        tensors.clear()
        for name, (dtype, shape) in needed_tensors(stored).items():
            tensors[name] = (dtype, shape)
            module = name.removesuffix(".weight")
            if ".layers." in name and len(shape) >= 2 and "router" not in name:
                tensors.update({f"{module}.{leaf}": tensor for leaf, tensor in linear(*shape).items()})
            if module.endswith(".qkv"):
                tensors.update({module.replace("qkv", leaf): ("float32", (1,)) for leaf in attention})

    return check_shards(
        write_checkpoint(folder, config if linear else stored or config, linear and edit), config
    ).problems


def in_nvfp4(block):
    return lambda outputs, inputs: {
        "weight": ("uint8", (outputs, inputs // 2)),
        "weights_scaling_factor": ("fp8", (outputs, inputs // block)),
        "weights_scaling_factor_2": ("float32", ()),
        "activation_scaling_factor": ("float32", ()),
    }


@pytest.mark.parametrize("scales", [["kv_cache_scaling_factor"], ["k_cache_scaling_factor", "v_cache_scaling_factor"]])
def test_nvfp4_may_be_stored_as_modelopt_names_it(tmp_path, scales):
    config = model(quant_algo="NVFP4", kv_cache_quant_algo="FP8")
    assert problems(tmp_path, config, model(), in_nvfp4(16), scales) == ()


def test_nvfp4_scales_for_another_block_size_are_an_error(tmp_path):
    found = problems(tmp_path, model(quant_algo="NVFP4"), model(), in_nvfp4(32))
    assert {(problem.code, problem.severity) for problem in found} == {("checkpoint-shape", "error")}


def test_nvfp4_experts_pass_as_the_release_saves_them(tmp_path):
    assert problems(tmp_path, model(EXPERTS, quant_algo="NVFP4")) == ()


def test_awq_experts_may_be_stored_with_the_outputs_first(tmp_path):
    def linear(*shape):
        *experts, outputs, inputs = shape
        return {
            "weight": ("int8", (*experts, outputs // 2, inputs)),
            "weights_scaling_factor": ("float32", (*experts, outputs, inputs // 128)),
            "prequant_scaling_factor": ("float16", (*experts, inputs)),
        }

    config = model(EXPERTS, quant_algo="W4A16_AWQ", pre_quant_scale=True)
    assert problems(tmp_path, config, model(EXPERTS), linear) == ()


def test_an_nvfp4_checkpoint_under_an_fp8_config_is_named_as_such(tmp_path):
    found = problems(tmp_path, model(quant_algo="FP8"), model(quant_algo="NVFP4"))
    assert any("quant_algo NVFP4, not FP8" in problem.message for problem in found)


def test_uneven_stages_pass_and_are_not_taken_for_another_depth(tmp_path):
    uneven = {"num_hidden_layers": 3, **sharded(1, 2)}
    assert problems(tmp_path, model(uneven)) == ()
    found = problems(tmp_path, model(uneven), model(uneven | {"dtype": "bfloat16"}))
    assert any("dtype bfloat16, not float16." in problem.message for problem in found)
