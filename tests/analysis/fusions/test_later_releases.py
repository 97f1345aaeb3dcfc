"""The fusions that came after the first snapshot, and reasons that follow the network's own release."""

import pytest
from embedded_models import TINY_LLAMA, sharded

from trtllm_lens import fusions

LAST = "1.3.0rc3"
FP8 = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
NVFP4 = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}


def found(changes, release=LAST, **flags):
    result = fusions({**TINY_LLAMA, **changes}, release=release, rank=0, no_verify=True, **flags)
    return {fusion.name: fusion for fusion in result.networks[0].fusions}


@pytest.mark.parametrize("release", ["0.17.0.dev", LAST])
def test_the_user_buffer_is_read_by_the_releases_own_numbers(release):
    assert found(sharded(2), release)["user_buffer"].count == 0
    assert found({**sharded(2), **FP8}, release, reduce_fusion=True, user_buffer=True)["user_buffer"].count == 4


@pytest.mark.parametrize(
    ("changes", "name", "flag", "value", "count"),
    [
        (NVFP4, "attention_fp4", "fuse_fp4_quant", "enable", 2),
        (NVFP4, "norm_quantize", "norm_quant_fusion", "enable", 3),
        (sharded(2), "gemm_allreduce", "gemm_allreduce_plugin", "float16", 4),
        (sharded(2, 2), "reduce_fusion", "reduce_fusion", "enable", 1),
    ],
)
def test_the_suggested_flag_brings_the_fusion(changes, name, flag, value, count):
    missing = found(changes)[name]
    assert (missing.count, missing.spelling.flags) == (0, (f"--{flag}", value))
    assert found(changes, **{flag: value})[name].count == count


@pytest.mark.parametrize(
    ("changes", "flags", "name", "reason"),
    [
        (sharded(2), {"release": "0.17.0.dev"}, "gemm_allreduce", "--gemm_allreduce_plugin came in TensorRT-LLM 0.19"),
        (sharded(2), {"gemm_allreduce_plugin": "float16"}, "reduce_fusion", "into the GEMMs"),
        (sharded(2), {"gemm_allreduce_plugin": "float16"}, "quantized_gemm", "not quantized"),
        ({"quantization": {"quant_algo": "FP8"}}, {}, "fp8_context_fmha", "needs an FP8 KV cache"),
        ({**NVFP4, "architecture": "MistralForCausalLM"}, {}, "norm_quantize", "not for Mistral"),
        (NVFP4, {"gemm_plugin": "disable"}, "quantized_gemm", "--gemm_plugin is not nvfp4"),
    ],
)
def test_a_missing_fusion_has_its_releases_reason(changes, flags, name, reason):
    fusion = found(changes, **flags)[name]
    assert fusion.count == 0
    assert reason in fusion.reason
