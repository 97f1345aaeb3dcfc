import pytest
from deployments import BLOCK_FP8, DENSE, Recording, deployment, modelopt

from trtllm_lens.analysis.fusions.survey import survey

QUANTIZE = "tensorrt_llm.static_quantize_e4m3_per_tensor"


def fusion(name, tape, config=DENSE, **options):
    return next(found for found in survey(tape.network(deployment(config, **options))) if found.name == name)


def attention(result_type):
    tape = Recording()
    x = tape.call("thop.attention", "model.layers.0.self_attn", 64, dtype=result_type, q=tape.rows(64))
    if result_type != "fp8":
        tape.call(QUANTIZE, "model.layers.0.self_attn.o_proj", 64, dtype="fp8", input=x)
    return tape


def test_attention_quantizes_its_result_only_with_an_fp8_cache():
    assert fusion("attention_quantize", attention("fp8"), DENSE | modelopt("FP8")).count == 1
    apart = fusion("attention_quantize", attention("bfloat16"), DENSE | modelopt("FP8"))
    assert (apart.count, apart.missed) == (0, 1) and apart.spelling.options == {"kv_cache_config": {"dtype": "fp8"}}
    assert fusion("attention_quantize", attention("bfloat16"), DENSE | BLOCK_FP8).change == {}


@pytest.mark.parametrize(
    ("config", "options", "reason"),
    [
        (DENSE | {"hidden_size": 4096}, {}, "up to hidden_size 4096"),
        (DENSE | {"architectures": ["Qwen3ForCausalLM"]}, {}, "does not ask for it"),
        (DENSE, {"enable_attention_dp": True}, "attention DP"),
        (DENSE | {"architectures": ["Llama4ForCausalLM"]}, {"pipeline_parallel_size": 2}, "pipeline"),
    ],
)
def test_an_all_reduce_that_stands_alone_has_its_reason(config, options, reason):
    tape = Recording()
    x = tape.call("trtllm.allreduce", "model.embed_tokens", 64, {"group": [0, 1], "op": 0}, input=tape.rows(64))
    tape.call("trtllm.allreduce", "model.layers.0.mlp", 64, {"group": [0, 1], "op": 0}, input=x)
    found = fusion("reduce_fusion", tape, config, tp=2, **options)
    assert (found.count, found.missed) == (0, 1) and reason in found.reason
