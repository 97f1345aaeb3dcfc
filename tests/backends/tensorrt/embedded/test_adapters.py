import json
import math

import pytest
from embedded_models import TINY_LLAMA, network_of, sharded
from model_draws import EXPERTS

from trtllm_lens.errors import BuildError, InputError

BLOCK = "base_model.model.model.layers.0"
TABLES = {"base_model.model.lm_head.weight": [1501, 256], "base_model.model.model.embed_tokens.weight": [1501, 256]}


def write_adapter(folder, modules, tables=None, **config):
    shapes = {f"{BLOCK}.{module}.lora_{side}.weight": [2, 2] for module in modules for side in "AB"} | (tables or {})
    header, size = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [size, size := size + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    (folder / "adapter_model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(size))
    (folder / "adapter_config.json").write_text(json.dumps({"modules_to_save": None, **config}))


def adapted(path, config=None, **lora):
    build = {"plugin_config": {"lora_plugin": "auto"}, "lora_config": {"lora_dir": [str(path)], **lora}}
    return network_of(TINY_LLAMA | (config or {}), build)


def targets(network):
    names = [network.tensors[entry.tensor].name for entry in network.inputs]
    return {name.removesuffix("_lora_ranks_0") for name in names if name.endswith("_lora_ranks_0")}


def test_the_targets_are_the_modules_that_the_adapter_has_weights_for(tmp_path):
    write_adapter(tmp_path, ["self_attn.q_proj", "mlp.down_proj"])
    assert targets(adapted(tmp_path)) == {"attn_q", "attn_k", "attn_v", "mlp_4h_to_h"}
    assert targets(adapted(tmp_path, lora_target_modules=["attn_dense"])) == {"attn_dense"}


def test_an_experts_adapter_is_known_whatever_its_number(tmp_path):
    write_adapter(tmp_path, [f"block_sparse_moe.experts.3.w{index}" for index in (1, 2, 3)])
    assert targets(adapted(tmp_path, EXPERTS)) == {"moe_h_to_4h", "moe_4h_to_h", "moe_gate"}


def test_an_adapters_own_tables_set_the_vocabulary(tmp_path):
    write_adapter(tmp_path, ["self_attn.o_proj"], TABLES, modules_to_save=["lm_head", "embed_tokens"])
    network = adapted(tmp_path, sharded(2))
    shapes = {layer.parameter: network.tensors[layer.outputs[0]].shape for layer in network.layers}
    assert (shapes["transformer.vocab_embedding.weight"], shapes["lm_head.weight"]) == ((1501, 256), (751, 256))


def test_a_pickled_adapter_is_known_by_its_config_alone(tmp_path):
    (tmp_path / "adapter_model.bin").write_bytes(b"not a pickle")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"target_modules": ["o_proj", "up_proj"]}))
    assert targets(adapted(tmp_path)) == {"attn_dense", "mlp_gate"}


def test_a_nemo_adapter_is_for_the_qkv_gemm(tmp_path):
    (tmp_path / "a.nemo").touch()
    assert targets(adapted(tmp_path / "a.nemo", lora_ckpt_source="nemo")) == {"attn_qkv"}


def test_bad_adapters_are_named(tmp_path):
    with pytest.raises(InputError, match="is not a PEFT adapter"):
        adapted(tmp_path)
    write_adapter(tmp_path, ["attn.c_attn"])
    with pytest.raises(InputError, match=r"adapts attn\.c_attn, and this model has LoRA only for q_proj"):
        adapted(tmp_path)
    write_adapter(tmp_path, ["self_attn.o_proj"], modules_to_save=["lm_head"])
    with pytest.raises(InputError, match="modules_to_save has lm_head"):
        adapted(tmp_path)
    write_adapter(tmp_path, [])
    with pytest.raises(BuildError, match="no module takes an adapter"):
        adapted(tmp_path)
