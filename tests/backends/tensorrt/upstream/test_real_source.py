"""Tests against TensorRT-LLM's real Python. TRTLLM_SOURCE names a checkout or an unpacked wheel of 0.10 to 1.3.0rc."""

import collections
import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hugging_face_models import hf_config
from references import SHARED, needs_shared
from small_models import run_command, small_llama
from upstream_models import LAST_MODELS, MODELS

from trtllm_lens import BuildConfig, PluginConfig, fusions
from trtllm_lens.analysis.fusions.survey import survey
from trtllm_lens.analysis.review import review
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.backends.tensorrt.upstream.frontend import UpstreamFrontend
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.graph.file import encode, read_network
from trtllm_lens.headless.installation import from_source

SOURCE = os.environ.get("TRTLLM_SOURCE")
RELEASE = from_source(SOURCE).release if SOURCE else None

pytestmark = pytest.mark.skipif(not SOURCE, reason="TRTLLM_SOURCE does not name a TensorRT-LLM checkout")
needs_0_17 = pytest.mark.skipif(not RELEASE or RELEASE.series != "0.17", reason="the expectations are 0.17's")
needs_1_3 = pytest.mark.skipif(not RELEASE or RELEASE.series != "1.3", reason="the expectations are 1.3.0rc's")
needs_converters = pytest.mark.skipif(not RELEASE or RELEASE.series not in ("0.17", "1.3"), reason="it was not tried")

MODEL_CLASS = """
from tensorrt_llm.functional import tanh
from tensorrt_llm.layers import ColumnLinear
from tensorrt_llm.models import LLaMAForCausalLM
from tensorrt_llm.module import Module


class Adapter(Module):
    def __init__(self, inner, width):
        super().__init__()
        self.inner = inner
        self.down = ColumnLinear(width, 16, bias=False, dtype="float16")
        self.up = ColumnLinear(BOTTLENECK, width, bias=False, dtype="float16")

    def forward(self, x):
        return self.inner(x + self.up(tanh(self.down(x))))


class Adapted(LLaMAForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.transformer.ln_f = Adapter(self.transformer.ln_f, config.hidden_size)
"""


def draw(folder, config, *flags):
    (folder / "config.json").write_text(json.dumps(config))
    words = ["--model_config", "config.json", "--trtllm_source", os.path.abspath(SOURCE), "--output_dir", "out"]
    return run_command("trtllm-build", *words, "--dry-run", "--visualize-network", *flags, cwd=folder)


def drawn(folder, config, *flags, rank=0):
    done = draw(folder, config, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert RELEASE.version in (folder / "out" / f"rank{rank}.svg").read_text()
    return read_network(folder / "out" / f"rank{rank}.json")


def weights(network):
    return {layer.parameter: network.tensors[layer.outputs[0]].shape for layer in network.layers if layer.parameter}


def test_a_sharded_llama_has_its_modules_weights_and_collectives(tmp_path):
    network = drawn(tmp_path, small_llama(tp_size=2), "--gemm_plugin", "float16", "--workers", 1, rank=1)
    plugins = collections.Counter(layer.op for layer in network.layers if layer.plugin)
    assert (plugins["GPTAttention"], plugins["AllReduce"], plugins["AllGather"]) == (4, 8, 1)
    assert weights(network)["transformer.layers.3.attention.qkv.weight"] == (512, 512)
    assert weights(network)["lm_head.weight"] == (512, 512)
    assert {layer.module for layer in network.layers if layer.op == "GPTAttention"} == {
        f"transformer.layers.{index}.attention" for index in range(4)
    }
    assert all(entry.profiles for entry in network.inputs)


@pytest.mark.parametrize(
    "changes",
    [
        {"tp_size": 2, "pp_size": 2, "num_hidden_layers": 8},
        {"tp_size": 4, "use_parallel_embedding": True, "quantization": {"quant_algo": "FP8"}},
    ],
)
def test_ranks_that_are_learnt_from_a_few_blocks_equal_whole_ones(changes):
    request = build_request(small_llama(**changes), {"trtllm_source": SOURCE, "gemm_plugin": "auto"})
    quick, whole = (list(dataclasses.replace(request, shortcuts=x).prepare().build(range(4))) for x in (True, False))
    assert quick == whole
    assert [encode(built.network) for built in quick] == [encode(built.network) for built in whole]
    assert quick[1].network.tensors is quick[0].network.tensors
    assert whole[1].network.tensors is not whole[0].network.tensors


def test_an_fp8_model_is_built_without_its_weights(tmp_path):
    quantization = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    network = drawn(tmp_path, small_llama(quantization=quantization))
    assert {"QUANTIZE", "DEQUANTIZE"} <= {layer.type for layer in network.layers}


@pytest.mark.parametrize(
    ("architecture", "position_type", "activation"),
    [("GPTJForCausalLM", 1, "TANH"), ("OPTForCausalLM", 0, "RELU"), ("BloomForCausalLM", 4, "TANH")],
)
def test_architectures_that_the_embedded_front_end_lacks_are_drawn(tmp_path, architecture, position_type, activation):
    network = drawn(tmp_path, MODELS[architecture][0])
    attention = [layer.plugin.fields for layer in network.layers if layer.op == "GPTAttention"]
    is_alibi = position_type == 4  # Its number moved when long RoPE came.
    assert attention[0]["position_embedding_type"] in ((3, 4) if is_alibi else (position_type,))
    assert {layer.attrs["activation"] for layer in network.layers if layer.type == "ACTIVATION"} == {activation}
    assert weights(network)["transformer.layers.1.mlp.fc.weight"][1] == 512


def with_model_class(folder, bottleneck):
    (folder / "mine.py").write_text(MODEL_CLASS.replace("BOTTLENECK", str(bottleneck)))
    return ["--model_cls_file", "mine.py", "--model_cls_name", "Adapted"]


def test_a_users_model_class_is_drawn(tmp_path):
    network = drawn(tmp_path, small_llama(), *with_model_class(tmp_path, 16))
    assert network.modules["transformer.ln_f"] == "Adapter"
    assert weights(network)["transformer.ln_f.up.weight"] == (512, 16)


def test_a_fault_in_a_users_model_class_has_their_frames_and_tensorrts_reason(tmp_path):
    done = draw(tmp_path, small_llama(), *with_model_class(tmp_path, 17))
    said = done.stdout + done.stderr
    assert done.returncode == 1
    assert all(part in said for part in ('mine.py", line 16, in forward', "transformer.ln_f.up", "TensorRT says"))


@needs_0_17
def test_the_releases_traps_are_reported(tmp_path):
    done = draw(tmp_path, small_llama(), "--use_fused_mlp", "disable", "--reduce_fusion", "enable")
    said = " ".join(done.stdout.split())
    assert "use_fused_mlp enable, not disable" in said
    assert "reduce_fusion disable, not enable" in said
    assert {"transformer.layers.0.mlp.fused_fc.weight", "lm_head.weight"} <= weights(
        read_network(tmp_path / "out" / "rank0.json")
    ).keys()


def test_a_lora_adapter_gives_its_targets_and_is_never_unpickled(tmp_path):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"target_modules": ["o_proj"], "modules_to_save": None}))
    (adapter / "adapter_model.bin").write_bytes(b"not to be opened")
    flags = ["--lora_plugin", "float16", "--lora_dir", "adapter"]
    assert "adapter_model.bin is a pickle" in draw(tmp_path, small_llama(), *flags).stderr

    (adapter / "adapter_model.bin").unlink()
    names = [f"base_model.model.model.layers.0.self_attn.o_proj.lora_{half}.weight" for half in "AB"]
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({name: np.zeros((8, 512), np.float16) for name in names}, adapter / "adapter_model.safetensors")
    network = drawn(tmp_path, small_llama(), *flags)
    assert network.build_config["lora_config"]["lora_target_modules"] == ["attn_dense"]
    assert sum(layer.op == "Lora" for layer in network.layers) == 4


@needs_0_17
def test_t5s_table_of_relative_positions_is_drawn_but_not_computed(tmp_path):
    config, flags = MODELS["DecoderModel"]
    relative = {"relative_attention": True, "max_distance": 128, "num_buckets": 32, "has_position_embedding": False}
    network = drawn(tmp_path, {**config, **relative}, *flags, "--max_seq_len", 63)
    assert (8, 64, 64) in weights(network).values()


@needs_0_17
def test_managed_weights_are_inputs_that_name_their_parameters(tmp_path):
    network = drawn(tmp_path, small_llama(), "--fast_build")
    assert "transformer.layers.0.attention.qkv.weight" in {entry.parameter for entry in network.inputs}


@needs_0_17
@pytest.mark.parametrize("architecture", MODELS)
def test_every_architecture_of_the_model_map_is_drawn(tmp_path, architecture):
    config, flags = MODELS[architecture]
    network = drawn(tmp_path, config, *flags)
    assert network.outputs
    assert weights(network)


@needs_0_17
@needs_shared
def test_the_networks_are_the_references():
    flags = ["--frontend", "upstream", "--trtllm_source", SOURCE]
    command = [sys.executable, SHARED.parent / "tools" / "parity.py", "--issue", "all", "--", *flags]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path})
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def built():
    """Builds rank 0 in one process, which imports the release once."""
    frontend = UpstreamFrontend(from_source(SOURCE))
    return lambda source, **flags: next(frontend.prepare(build_request(source, flags)).build([0]))


def attention_fields(network, name):
    return {layer.plugin.fields[name] for layer in network.layers if layer.op == "GPTAttention"}


def quantized(algo, tp_size=2):
    return small_llama(tp_size=tp_size, quantization={"quant_algo": algo, "kv_cache_quant_algo": "FP8"})


@needs_1_3
@pytest.mark.parametrize("architecture", LAST_MODELS)
def test_every_architecture_of_the_last_model_map_is_drawn_or_fails_in_the_release(built, architecture):
    config, words = LAST_MODELS[architecture]
    flags = dict(word.removeprefix("--").split("=") for word in words)
    if architecture == "DeepseekV2ForCausalLM":
        with pytest.raises(BuildError, match="has no attribute 'fused_q_proj'"):
            built(config, **flags)
        return
    network = built(config, **flags).network
    assert network.outputs
    assert weights(network)
    assert not [text for text in review(network).not_checked if "not known" in text or "missing" in text]


@needs_1_3
def test_the_user_buffer_is_read_by_the_releases_own_numbers(built):
    def user_buffers(network):
        return next(fusion.count for fusion in survey(network) if fusion.name == "user_buffer")

    assert user_buffers(built(small_llama(tp_size=2)).network) == 0
    assert user_buffers(built(quantized("FP8"), reduce_fusion=True, user_buffer=True).network) == 8


@needs_1_3
def test_the_flags_of_the_new_fusions_are_verified_on_the_release():
    trials = fusions(quantized("NVFP4"), trtllm_source=SOURCE).trials
    assert {trials[name].outcome for name in ("attention_fp4", "norm_quantize", "gemm_allreduce")} == {"verified"}


@needs_1_3
def test_plugin_settings_from_python_count_even_at_our_own_defaults(built):
    plugins = PluginConfig(gemm_plugin="float16", tokens_per_block=64)
    network = built(small_llama(), build_config=BuildConfig(plugin_config=plugins, use_fused_mlp=False)).network
    assert attention_fields(network, "tokens_per_block") == {64}
    assert "Gemm" in {layer.op for layer in network.layers}
    assert "transformer.layers.0.mlp.gate.weight" in weights(network)
    assert attention_fields(built(small_llama(), build_config=BuildConfig()).network, "tokens_per_block") == {32}


@needs_1_3
def test_plugin_settings_that_the_command_drops_from_a_file_are_reported(built, tmp_path):
    (tmp_path / "build.json").write_text(json.dumps({"plugin_config": {"gemm_plugin": "float16"}}))
    result = built(small_llama(), build_config=tmp_path / "build.json")
    assert "Gemm" not in {layer.op for layer in result.network.layers}
    assert any("give this one as a flag" in note.message for note in result.notes)


@needs_1_3
@pytest.mark.parametrize("algo", ["FP8_BLOCK_SCALES", "W4A8_MXFP4_FP8"])
def test_an_algorithm_that_the_release_leaves_unquantized_is_refused(built, algo):
    with pytest.raises(Unsupported, match=f"takes quant_algo {algo}, and then builds this model unquantized"):
        built(quantized(algo))


COHERE = {"model_type": "cohere", "hidden_act": "silu", "layer_norm_eps": 1e-5, "logit_scale": 0.5}
COHERE |= {"attention_bias": False, "use_qk_norm": False}


@needs_converters
@pytest.mark.parametrize("fields", [{}, {"architectures": ["CohereForCausalLM"], **COHERE}], ids=["Llama", "Cohere"])
@pytest.mark.parametrize(
    "rope", [{"rope_theta": 5e5}, {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}], ids=["4", "5"]
)
def test_the_rope_base_reaches_the_releases_converter_from_either_transformers(built, fields, rope):
    assert attention_fields(built(hf_config(**fields, **rope)).network, "rotary_embedding_base") == {5e5}


@needs_converters
def test_the_rope_base_of_a_transformers_object_is_kept(built):
    config = pytest.importorskip("transformers").PhiConfig(**hf_config("PhiForCausalLM"), rope_theta=5e5)
    assert attention_fields(built(config).network, "rotary_embedding_base") == {5e5}


@needs_converters
def test_a_model_with_code_in_its_repository_is_converted_without_running_it(built, tmp_path):
    plain = {"no_op": False, "replace_with_linear": False}
    blocks = [
        {"attention": {**plain, "n_heads_in_group": 2}, "ffn": {**plain, "ffn_mult": 3}},
        {"attention": {**plain, "no_op": True}, "ffn": {**plain, "ffn_mult": 1.5}},
    ]
    fields = {"model_type": "nemotron-nas", "hidden_act": "silu", "rms_norm_eps": 1e-5, "block_configs": blocks}
    config = hf_config("DeciLMForCausalLM", auto_map={"AutoConfig": "theirs.Config"}, **fields)
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "theirs.py").write_text("raise SystemExit")
    network = built(tmp_path, tp_size=2).network
    assert [layer.module for layer in network.layers if layer.op == "GPTAttention"] == [
        "transformer.layers.0.attention"
    ]
    assert (network.world_size, attention_fields(network, "num_kv_heads")) == (2, {2})


@needs_converters
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (hf_config("OPTForCausalLM"), "no from_hugging_face for OPTForCausalLM.*converted config.json"),
        (hf_config("DeepseekV3ForCausalLM"), "No release of trtllm-build had it.*PyTorch back end"),
        (hf_config("DeciLMForCausalLM", model_type="deci"), "hidden_act is missing"),
    ],
)
def test_a_config_that_the_release_cannot_convert_is_refused_with_the_way_forward(built, config, message):
    with pytest.raises(InputError, match=message):
        built(config)
