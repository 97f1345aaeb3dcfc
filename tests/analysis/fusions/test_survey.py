import gzip
import json

import pytest
from embedded_models import TINY_LLAMA, network_of, sharded
from msgspec import structs
from references import SHARED, SHARED_RANKS, needs_shared
from sketches import Sketch

from trtllm_lens.analysis.fusions.survey import summary_line, survey
from trtllm_lens.graph.file import read_network

FP8 = {"quantization": {"quant_algo": "FP8"}}


def by_name(network):
    return {fusion.name: fusion for fusion in survey(network)}


def fusions_of(changes=None, build=None, **plugins):
    return by_name(network_of({**TINY_LLAMA, **(changes or {})}, {**(build or {}), "plugin_config": plugins}))


def applied(fusions):
    return {name: fusion.count for name, fusion in fusions.items() if fusion.count}


def test_a_plain_llama_has_four_fusions_in_each_block():
    fusions = fusions_of()
    assert applied(fusions) == {"qkv": 2, "attention": 2, "context_fmha": 2, "gate_up": 2}
    assert fusions["gate_up"].where == ("transformer.layers.{0-1}.mlp.fused_fc",)
    assert fusions["attention"].meaning == "RoPE + KV cache + attention"
    assert all(fusion.reason for fusion in fusions.values() if not fusion.count)


def test_the_graph_decides_what_is_applied_whatever_the_config_says():
    plain = network_of({**TINY_LLAMA, **sharded(2)})
    fused = network_of({**TINY_LLAMA, **sharded(2)}, {"plugin_config": {"reduce_fusion": True}})
    for network, claim, count in ((plain, True, 0), (fused, False, 3)):
        misdescribed = structs.replace(network, build_config={"plugin_config": {"reduce_fusion": claim}})
        assert by_name(misdescribed)["reduce_fusion"].count == count


def test_the_last_all_reduce_is_named_as_the_one_left_unfused():
    fusion = fusions_of(sharded(2), reduce_fusion=True)["reduce_fusion"]
    assert (fusion.count, fusion.missed, fusion.change) == (3, 1, {})
    assert fusion.missed_where == ("transformer.layers.1.mlp.proj",)


@pytest.mark.parametrize(
    ("changes", "build", "name", "reason", "flags"),
    [
        ({}, {}, "reduce_fusion", "tp_size is 1", "--tp_size 2 --pp_size 1 --reduce_fusion enable"),
        (sharded(2, 2), {}, "reduce_fusion", "pp_size is 2", "--tp_size 4 --pp_size 1 --reduce_fusion enable"),
        (
            {**sharded(1, 3), "num_hidden_layers": 3},
            {},
            "reduce_fusion",
            "pp_size is 3",
            "--tp_size 4 --pp_size 1 --reduce_fusion enable",
        ),
        (sharded(2), {}, "reduce_fusion", "--reduce_fusion is off", "--reduce_fusion enable"),
        ({**sharded(2), "architecture": "MistralForCausalLM"}, {}, "reduce_fusion", "not for Mistral", None),
        ({}, {"use_fused_mlp": False}, "gate_up", "--use_fused_mlp is off", "--use_fused_mlp enable"),
        ({"quantization": {"quant_algo": "W8A16"}}, {}, "gate_up", "quantization is weight-only", None),
        ({"dtype": "float32"}, {}, "context_fmha", "no fused kernel for float32", None),
        ({"attn_bias": True}, {}, "qkv_bias", "this one is paged", "--kv_cache_type continuous"),
        ({}, {}, "gemm_swiglu", "not quantized", "--quant_algo FP8 --gemm_swiglu_plugin fp8"),
        (FP8, {}, "gemm_swiglu", "--gemm_swiglu_plugin is off", "--gemm_swiglu_plugin fp8"),
        ({**FP8, "hidden_act": "gelu"}, {}, "gemm_swiglu", "only SiLU", None),
        ({**FP8, "mlp_bias": True}, {}, "gemm_swiglu", "takes no bias", None),
        (FP8, {}, "quantized_gemm", "--gemm_plugin is not fp8", "--gemm_plugin fp8"),
        (FP8, {}, "norm_quantize", "quantization is FP8", None),
    ],
)
def test_a_missing_fusion_has_its_own_reason(changes, build, name, reason, flags):
    fusion = fusions_of(changes, build)[name]
    assert fusion.count == 0
    assert reason in fusion.reason
    assert (" ".join(fusion.spelling.flags) or None) == flags


def test_an_activation_that_cannot_be_fused_is_named_only_where_the_config_is_known():
    config = {**TINY_LLAMA, "hidden_act": "gelu_pytorch_tanh"}
    bare = network_of(config)
    assert "not known" in by_name(bare)["gate_up"].reason
    described = structs.replace(bare, model_config=config, build_config={"use_fused_mlp": True})
    assert "the model's is gelu_pytorch_tanh" in by_name(described)["gate_up"].reason


@pytest.mark.parametrize(("joined_by", "count"), [("PROD", 1), ("SUM", 0)])
def test_a_gated_gemm_is_known_by_its_wiring_under_any_name(joined_by, count):
    sketch = Sketch()
    wide = sketch.linear(sketch.input("x", 4, 32), "ffn.w13", 64)
    wide = sketch.add("ELEMENTWISE", wide, sketch.weight("ffn.w13.bias", 1, 64), op="SUM")
    up, gate = (sketch.add("SLICE", wide, shape=[4, 32]) for _ in range(2))
    result = sketch.add("ELEMENTWISE", sketch.add("ACTIVATION", gate, activation="GELU_ERF"), up, op=joined_by)
    assert by_name(sketch.done(result))["gate_up"].count == count


def test_plugins_of_other_families_are_read_from_their_fields():
    sketch = Sketch()
    x = sketch.plugin("MambaConv1d", sketch.input("x", 4, 32))
    x = sketch.plugin("LRU", sketch.plugin("SelectiveScan", x), fuse_gate_enabled=1)
    x = sketch.plugin("AllReduce", x, group=[0, 1], fusion_op=3)
    sketch.plugin("MixtureOfExperts", x)  # Nothing reads it.
    fusions = by_name(sketch.done(x))
    assert applied(fusions) == {"mamba_conv1d": 1, "selective_scan": 1, "rg_lru": 1, "reduce_fusion": 1}
    assert fusions["reduce_fusion"].meaning == "all-reduce + norm + residual + norm"


def test_no_flag_is_suggested_for_a_network_from_elsewhere():
    sketch = Sketch()
    x = sketch.input("x", 4, 4)
    scores = sketch.add("MATRIX_MULTIPLY", x, x, module="attention")
    fusions = by_name(sketch.done(sketch.add("SOFTMAX", scores, module="attention")))
    assert fusions["attention"].missed == 1
    assert not any(fusion.change for fusion in fusions.values())


def test_the_summary_line_counts_what_is_fused_and_names_what_a_flag_would_add():
    assert summary_line(network_of({**TINY_LLAMA, **sharded(2)})) == (
        "Fused on rank 0: 2 QKV, 2 attention plugin, 2 context FMHA, 2 gate+up. "
        "Not fused: all-reduce+norm (trtllm-lens fusions says why)."
    )


def counted_in_file(data):
    """The fusions, counted from weights' names and plugins' fields, with none of the product's passes."""
    read = {tensor for layer in data["layers"] for tensor in layer["inputs"]} | set(data["outputs"])
    plugins = [layer["plugin"] for layer in data["layers"] if "plugin" in layer and layer["outputs"][0] in read]
    weights = [layer.get("parameter", "") for layer in data["layers"]]
    gate_up = {"Phi3ForCausalLM": ".fc.weight", "Qwen2MoeForCausalLM": ".shared_expert.fc.weight"}

    def count(kinds, test=lambda fields: True):
        return sum(plugin["type"] in kinds.split() and bool(test(plugin["fields"])) for plugin in plugins)

    def named(ending):
        return len({name for name in weights if name.endswith(ending)})

    scaled = "WeightOnlyQuantMatmul WeightOnlyGroupwiseQuantMatmul SmoothQuantGemm Fp8RowwiseGemm GemmSwiglu"
    return {
        "qkv": named(".qkv.weight"),
        "attention": count("GPTAttention"),
        "context_fmha": count("GPTAttention", lambda fields: fields["context_fmha_type"]),
        "fp8_context_fmha": count("GPTAttention", lambda fields: fields["use_fp8_context_fmha"]),
        "qkv_bias": count("GPTAttention", lambda fields: fields["qkv_bias_enabled"]),
        "gate_up": named(gate_up.get(data["name"], ".fused_fc.weight")),
        "gemm_swiglu": count("GemmSwiglu"),
        "moe": count("MixtureOfExperts"),
        "reduce_fusion": count("AllReduce", lambda fields: fields["fusion_op"]),
        "user_buffer": count("AllReduce", lambda fields: fields["strategy"] == 3),
        "quantized_gemm": count(scaled) + count("Gemm", lambda fields: fields["use_fp8"]),
        "norm_quantize": count("RmsnormQuantization"),
        "lora": count("Lora", lambda fields: fields["num_lora_modules"] > 1),
    }


@needs_shared
@pytest.mark.parametrize("path", SHARED_RANKS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_applied_fusions_are_those_in_tensorrt_llms_own_network(path):
    expected = counted_in_file(json.loads(gzip.decompress(path.read_bytes())))
    assert applied(by_name(read_network(path))) == {name: count for name, count in expected.items() if count}


@needs_shared
@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("llama2-7b-reduce-fusion-tp1", "tp_size is 1, so there is no all-reduce to fuse"),
        ("llama2-7b-reduce-fusion-pp2", "it needs pp_size 1, and pp_size is 2"),
        ("qwen2-7b-reduce-fusion", "TensorRT-LLM has it for Llama, Gemma 2 and Medusa, not for Qwen2ForCausalLM"),
    ],
)
def test_an_overridden_reduce_fusion_is_explained_from_the_graph_alone(case, reason):
    fusion = by_name(read_network(SHARED / case / "rank0.json.gz"))["reduce_fusion"]
    assert (fusion.count, fusion.reason) == (0, reason)
