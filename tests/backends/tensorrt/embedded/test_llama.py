import gc
import json
import subprocess
import sys
import weakref

import pytest
from embedded_models import TINY_LLAMA, definition_of, network_of, sharded

from trtllm_lens.backends.tensorrt.embedded import LLaMAForCausalLM, model_class
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.file import encode

PADDED = {"remove_input_padding": False}
NO_PLUGIN = {"kv_cache_type": "CONTINUOUS", "plugin_config": {"gpt_attention_plugin": None, **PADDED}}
LORA = {"lora_config": {"lora_target_modules": ["attn_q", "mlp_gate"]}, "plugin_config": {"lora_plugin": "auto"}}


def plugins(**settings):
    return {"plugin_config": settings}


def plugin_layers(network, plugin_type):
    return [layer for layer in network.layers if layer.plugin and layer.plugin.type == plugin_type]


def weights(network):
    return {layer.parameter: network.tensors[layer.outputs[0]].shape for layer in network.layers if layer.parameter}


def names(network, tensors):
    return [network.tensors[tensor].name for tensor in tensors]


def input_names(network):
    return names(network, [entry.tensor for entry in network.inputs])


BUILDS = {
    "default": ({}, {}),
    "biases": ({"attn_bias": True, "mlp_bias": True, **sharded(2)}, plugins(reduce_fusion=True)),
    "no cache": ({}, {"kv_cache_type": "DISABLED"}),
    "no attention plugin": (sharded(2), NO_PLUGIN),
    "no plugin, no cache": ({"dtype": "bfloat16"}, NO_PLUGIN | {"kv_cache_type": "DISABLED"}),
    "padded": (sharded(2), plugins(**PADDED)),
    "managed weights": ({}, plugins(manage_weights=True)),
    "lookahead": ({}, {"speculative_decoding_mode": 8, "max_draft_len": 7}),
    "padded drafts": (sharded(2), {"speculative_decoding_mode": 2, "max_draft_len": 3, **plugins(**PADDED)}),
    "context parallel": (sharded(2, cp_size=2), {}),
    "residual MLP": ({"residual_mlp": True, "hidden_act": "swiglu"}, {}),
    "GELU": ({"hidden_act": "gelu", "dtype": "float32"}, {}),
    "embedding by columns": ({"use_parallel_embedding": True, "embedding_sharding_dim": 1, **sharded(2)}, {}),
    "embedding by rows": ({"use_parallel_embedding": True, **sharded(4)}, plugins(**PADDED)),
    "prompt tuning": ({}, {"max_prompt_embedding_table_size": 64, **plugins(**PADDED)}),
    "LoRA": ({}, LORA | {"use_fused_mlp": False}),
    "profiles": ({}, plugins(multiple_profiles=True, streamingllm=True)),
}


@pytest.mark.parametrize(("config", "build"), BUILDS.values(), ids=BUILDS)
def test_tensorrt_accepts_the_network_and_it_ends_in_logits(config, build):
    definition = definition_of(TINY_LLAMA | config, build)
    definition.validate()
    logits = definition.network.get_output(0)
    assert (logits.name, logits.shape[-1]) == ("logits", 1000)


def test_too_few_kv_heads_are_repeated_on_several_ranks():
    network = network_of(TINY_LLAMA | sharded(8), rank=5)
    fields = plugin_layers(network, "GPTAttention")[0].plugin.fields
    assert (fields["num_heads"], fields["num_kv_heads"], fields["tp_rank"]) == (1, 1, 5)
    assert weights(network)["transformer.layers.0.attention.qkv.weight"] == (96, 256)


def test_a_middle_stage_receives_and_sends():
    network = network_of(TINY_LLAMA | sharded(2, 3) | {"num_hidden_layers": 4}, rank=3)
    assert plugin_layers(network, "Recv")[0].plugin.fields["src_rank"] == 1
    assert plugin_layers(network, "Send")[0].plugin.fields["tgt_rank"] == 5
    assert len(plugin_layers(network, "GPTAttention")) == 1
    assert names(network, network.outputs) == ["hidden_states_output"]


@pytest.mark.parametrize(("cache", "moved"), [("CONTINUOUS", 1), ("PAGED", 0)])
def test_the_qkv_bias_moves_into_the_plugin_only_with_a_continuous_cache(cache, moved):
    network = network_of(TINY_LLAMA | {"attn_bias": True}, {"kv_cache_type": cache})
    assert plugin_layers(network, "GPTAttention")[0].plugin.fields["qkv_bias_enabled"] == moved


def test_reduce_fusion_leaves_only_the_last_all_reduce_plain():
    network = network_of(TINY_LLAMA | sharded(2), plugins(reduce_fusion=True))
    assert [layer.plugin.fields["fusion_op"] for layer in plugin_layers(network, "AllReduce")] == [1, 1, 1, 0]


def test_the_head_is_tied_only_where_the_shapes_agree_and_no_prompt_is_tuned():
    tied = TINY_LLAMA | {"tie_word_embeddings": True}
    assert "lm_head.weight" not in weights(network_of(tied))
    assert "lm_head.weight" in weights(network_of(tied, {"max_prompt_embedding_table_size": 8}))
    assert weights(network_of(tied | sharded(2)))["lm_head.weight"] == (500, 256)


def test_managed_weights_are_inputs_and_transposed_for_tensorrts_own_gemm():
    network = network_of(TINY_LLAMA, plugins(manage_weights=True))
    managed = {entry.parameter: network.tensors[entry.tensor].shape for entry in network.inputs if entry.parameter}
    assert managed["lm_head.weight"] == (256, 1000)
    assert len(managed) == 9


def test_one_of_q_k_and_v_brings_adapters_for_all_three():
    assert "attn_v_lora_ranks_1" in input_names(network_of(TINY_LLAMA, LORA))


def test_layer_names_are_unique_readable_and_the_same_every_time():
    first, second = network_of(TINY_LLAMA), network_of(TINY_LLAMA)
    layer_names = [layer.name for layer in first.layers]
    assert len(set(layer_names)) == len(layer_names)
    assert "transformer.layers.1.attention.qkv/MATRIX_MULTIPLY_0" in layer_names
    assert encode(first) == encode(second)
    assert "embedded front end, following TensorRT-LLM 0.17" in first.source


def test_a_network_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        reference = weakref.ref(definition_of(TINY_LLAMA))
        assert reference() is None
    finally:
        gc.enable()


def test_heads_that_do_not_divide_get_the_sizes_that_work():
    config = TINY_LLAMA | {"hidden_size": 3584, "num_attention_heads": 28, "intermediate_size": 18944}
    with pytest.raises(BuildError) as caught:
        network_of(config | sharded(8))
    assert str(caught.value) == "28 attention heads do not divide by tp_size 8. Use tp_size 1, 2, 4 or 7."
    assert caught.value.module == "transformer.layers.0.attention"
    for size in (1, 2, 4, 7):
        assert network_of(config | sharded(size)).world_size == size


@pytest.mark.parametrize(
    ("config", "build", "message"),
    [
        (sharded(pp_size=4), {}, "too few for pp_size 4.* Use pp_size 1 or 2"),
        (sharded(4) | {"intermediate_size": 770}, {}, "770 does not divide by tp_size 4.* Use tp_size 1, 2 or 8"),
        ({"position_embedding_type": None}, {}, "Set position_embedding_type to rope_gpt_neox"),
        ({"max_position_embeddings": None}, {}, "no max_position_embeddings"),
        ({"rotary_scaling": {"type": "cubic"}}, {}, "no rotary_scaling of type cubic"),
        ({"hidden_act": "geglu"}, {}, "Use hidden_act gelu"),
        ({}, plugins(gpt_attention_plugin=None), "add --remove_input_padding disable --kv_cache_type continuous"),
        ({}, plugins(gemm_plugin="bfloat16"), "Use --gemm_plugin auto"),
        ({}, plugins(gemm_swiglu_plugin="fp8"), "needs FP8 weights"),
        ({}, plugins(use_fp8_context_fmha=True), "needs an FP8 model"),
        (sharded(2), plugins(reduce_fusion=True, user_buffer=True), "needs an FP8 model"),
        (sharded(pp_size=2, cp_size=2), {}, "cp_size 2 works only with one pipeline stage"),
    ],
)
def test_what_tensorrt_llm_cannot_build_fails_with_a_fix(config, build, message):
    with pytest.raises(BuildError, match=message):
        network_of(TINY_LLAMA | config, build)


@pytest.mark.parametrize(
    ("config", "build", "named"),
    [
        ({}, {"auto_parallel_config": {"world_size": 2}}, "--auto_parallel"),
        ({}, {"strongly_typed": False}, "strongly_typed"),
        ({}, {"speculative_decoding_mode": 32}, "eagle"),
        ({"fc_after_embed": True}, {}, "fc_after_embed"),
        ({"hidden_act": "gegelu"}, {}, "hidden_act gegelu"),
        ({"quantization": {"quant_algo": "W4A8_QSERVE_PER_GROUP"}}, {}, "W4A8_QSERVE_PER_GROUP"),
        ({"architecture": "MambaForCausalLM"}, {}, "MambaForCausalLM .*LlamaForCausalLM"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(config, build, named):
    with pytest.raises(InputError, match=f"{named}.*--trtllm_source"):
        network_of(TINY_LLAMA | config, build)


def test_a_model_is_read_from_a_checkpoints_config_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA | sharded(2)))
    assert model_class("MistralForCausalLM") is LLaMAForCausalLM
    assert LLaMAForCausalLM.from_checkpoint(tmp_path, rank=1).config.mapping.tp_rank == 1


def test_importing_the_front_end_does_not_import_tensorrt():
    code = "import sys, trtllm_lens.backends.tensorrt.embedded"
    code += "; print([m for m in sys.modules if m.startswith('tensorrt')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
