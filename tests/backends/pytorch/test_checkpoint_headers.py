"""A Hugging Face checkpoint is judged by its headers, in a folder and on a hub."""

import http.server
import os
import threading

import pytest
from published_checkpoints import DENSE, EXPERT, FP8, UP, exported, nvfp4, saved, stored_as, tensors_of
from sparse_checkpoints import write_shard

from trtllm_lens import check
from trtllm_lens.results import NO_WEIGHTS

pytest.importorskip("transformers")


def judged(source, **flags):
    result = check(source, gpu="H100", **{"frontend": "transformers"} | flags)
    return result, [found for found in result.verdict.findings if found.code.startswith("checkpoint-")]


@pytest.mark.parametrize("config", [DENSE, EXPERT])
@pytest.mark.parametrize(("dtype", "modelopt"), [("bfloat16", None), ("fp8", FP8)])
def test_a_sound_checkpoint_passes_with_every_tensor_accounted_for(tmp_path, config, dtype, modelopt):
    result, found = judged(saved(tmp_path, config, dtype=dtype, modelopt=modelopt))
    assert (found, result.shards_checked) == ([], 1)
    assert not any("ensors" in text for text in result.verdict.not_checked)


@pytest.mark.parametrize(
    ("config", "name", "tensor", "code"),
    [
        (DENSE, f"{UP}.weight", None, "checkpoint-missing-tensor"),
        (DENSE, "lm_head.weight", None, "checkpoint-missing-tensor"),
        (DENSE, "model.norm.weight", None, "checkpoint-missing-tensor"),
        (DENSE, f"{UP}.weight", ("bfloat16", (256, 512)), "checkpoint-shape"),
        (DENSE, "model.embed_tokens.weight", ("bfloat16", (1000, 256)), "checkpoint-shape"),
        (DENSE, "model.layers.0.input_layernorm.weight", ("int32", (256,)), "checkpoint-dtype"),
        (EXPERT, "model.layers.1.block_sparse_moe.experts.3.w2.weight", None, "checkpoint-missing-tensor"),
        (EXPERT, "model.layers.0.block_sparse_moe.experts.1.w1.weight", ("bfloat16", (64, 256)), "checkpoint-shape"),
    ],
)
def test_a_faulty_tensor_is_named(tmp_path, config, name, tensor, code):
    [found] = judged(saved(tmp_path, config, {name: tensor}))[1]
    assert (found.code, found.severity) == (code, "error") and name in found.message


def test_a_quantized_weight_needs_its_scale(tmp_path):
    [found] = judged(saved(tmp_path, changes={f"{UP}.weight_scale": None}, dtype="fp8", modelopt=FP8))[1]
    assert f"{UP}.weight_scale is missing" in found.message


def test_an_nvfp4_weight_needs_both_of_its_scales(tmp_path):
    only_up = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": {UP: {"quant_algo": "NVFP4"}}}}
    stored = {f"{UP}.weight": ("uint8", (512, 128)), f"{UP}.weight_scale": ("fp8", (512, 16))}
    [found] = judged(saved(tmp_path, changes=stored, modelopt=only_up))[1]
    assert f"{UP}.weight_scale_2 is missing" in found.message
    stored[f"{UP}.weight_scale_2"] = ("float32", ())
    assert judged(saved(tmp_path, changes=stored, modelopt=only_up))[1] == []


@pytest.mark.parametrize(
    ("down", "said"),
    [
        (("bfloat16", (4, 512, 256)), []),
        (("uint8", (4, 256, 16, 16)), []),
        (("bfloat16", (4, 256, 500)), ["checkpoint-shape"]),
        (None, ["checkpoint-missing-tensor"]),
    ],
)
def test_experts_that_are_stored_as_stacks_are_judged_too(tmp_path, down, said):
    name = "model.layers.1.block_sparse_moe.experts"
    changes = dict.fromkeys(tensor for tensor in tensors_of(EXPERT) if tensor.startswith(name))
    changes |= {f"{name}.gate_up_proj": ("bfloat16", (4, 1024, 256)), f"{name}.down_proj": down}
    found = judged(saved(tmp_path, EXPERT, changes))[1]
    assert [finding.code for finding in found] == said and all(f"{name}.down_proj" in x.message for x in found)


def test_a_stack_of_experts_is_packed_as_its_algorithm_says(tmp_path):
    def codes(width):
        name = "model.layers.1.block_sparse_moe.experts"
        changes = stored_as(nvfp4, EXPERT)
        changes |= dict.fromkeys(tensor for tensor in changes if tensor.startswith(name))
        changes |= {f"{name}.gate_up_proj": ("uint8", (4, 1024, 128)), f"{name}.down_proj": ("uint8", (4, 256, width))}
        return [found.code for found in judged(saved(tmp_path, EXPERT, changes, modelopt=exported("NVFP4")))[1]]

    assert (codes(256), codes(512)) == ([], ["checkpoint-shape"])


def scaled(dtype, shape, scale):
    return {"weight": (dtype, shape), "weight_scale": ("float32", scale)}


def fp8(scale):
    return lambda rows, columns: scaled("fp8", (rows, columns), scale(rows, columns))


def int4(rows, columns):
    return scaled("uint8", (rows // 2, columns), (rows, columns // 128))


@pytest.mark.parametrize(
    ("config", "algo", "sound", "leaf", "faulty"),
    [
        (DENSE, "NVFP4", nvfp4, "weight", ("uint8", (512, 256))),
        (DENSE, "NVFP4", nvfp4, "weight", ("uint8", (256, 256))),
        (EXPERT, "NVFP4", nvfp4, "weight", ("uint8", (512, 256))),
        (DENSE, "NVFP4", nvfp4, "weight_scale", ("fp8", (512, 8))),
        (DENSE, "W4A16_AWQ", int4, "weight", ("uint8", (512, 256))),
        (DENSE, "W8A16", lambda *shape: scaled("int8", shape, shape[:1]), "weight", ("int8", (256, 256))),
        (DENSE, "FP8", fp8(lambda *_: (1,)), "weight_scale", ("float32", (512, 1))),
        (EXPERT, "FP8", fp8(lambda *_: ()), "weight_scale", ("float32", (4, 2))),
        (DENSE, "FP8_PER_CHANNEL_PER_TOKEN", fp8(lambda rows, _: (rows, 1)), "weight_scale", ("float32", (4, 2))),
        (DENSE, "fp8_pb_wo", fp8(lambda r, c: (r // 128, 1, c // 128, 1)), "weight_scale", ("float32", (512,))),
    ],
)
def test_a_weight_and_its_scale_have_the_shapes_of_their_algorithm(tmp_path, config, algo, sound, leaf, faulty):
    changes = stored_as(sound, config)
    assert judged(saved(tmp_path, config, changes, modelopt=exported(algo)))[1] == []
    name = f"{UP if config is DENSE else 'model.layers.1.block_sparse_moe.experts.2.w3'}.{leaf}"
    [found] = judged(saved(tmp_path, config, changes | {name: faulty}, modelopt=exported(algo)))[1]
    assert (found.code, found.severity) == ("checkpoint-shape", "error") and f"{name} is" in found.message


def gptq(rows, columns):
    zeros, scales = ("int32", (columns // 128, rows // 8)), ("float16", (columns // 128, rows))
    return {"qweight": ("int32", (columns // 8, rows)), "qzeros": zeros, "scales": scales}


def compressed(rows, columns):
    return {"weight_packed": ("int32", (rows, columns // 8)), "weight_scale": ("bfloat16", (rows, columns // 128))}


@pytest.mark.parametrize(
    ("config", "tensors", "modelopt", "word"),
    [
        (DENSE, gptq, None, "q_proj.qweight"),
        (EXPERT, gptq, None, "q_proj.qweight"),
        (DENSE, gptq, exported("W4A16_AWQ"), "q_proj.qweight"),
        (DENSE, compressed, None, "q_proj.weight_packed"),
        (DENSE | {"quantization_config": {"quant_method": "gptq", "bits": 4}}, gptq, None, "config is gptq"),
    ],
)
def test_another_tools_packing_is_one_error_whatever_the_config_says(tmp_path, config, tensors, modelopt, word):
    [found] = judged(saved(tmp_path, config, stored_as(tensors, config), modelopt=modelopt))[1]
    assert (found.code, found.severity) == ("checkpoint-format", "error") and word in found.message


def test_unstated_gptq_is_sized_as_the_stated(tmp_path):
    def weights(config):
        return judged(saved(tmp_path, config, stored_as(gptq)))[0].verdict.memory[0].weights_bytes

    assert weights(DENSE) == weights(DENSE | {"quantization_config": {"quant_method": "gptq", "bits": 4}})


def renamed(folder, rename, config=DENSE):
    tensors = tensors_of(config)
    return saved(folder, config, dict.fromkeys(tensors) | {rename(name): tensor for name, tensor in tensors.items()})


@pytest.mark.parametrize("config", [DENSE, EXPERT])
@pytest.mark.parametrize("prefix", ["", "_orig_mod.model.", "base_model.model.model."])
def test_blocks_under_another_prefix_are_an_error(tmp_path, config, prefix):
    [found] = judged(renamed(tmp_path, lambda name: name.replace("model.", prefix), config))[1]
    assert found.code == "checkpoint-missing-tensor" and f"stored as {prefix}layers.0." in found.message


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("model.", "model.language_model."),
        lambda name: name.replace("model.", "backbone."),
        lambda name: name.removeprefix("model.").replace("self_attn.q_proj", "attention.wq"),
        lambda name: name.replace("model.layers.", "block."),
    ],
)
def test_names_that_a_loader_may_know_are_no_error(tmp_path, rename):
    assert judged(renamed(tmp_path, rename))[1] == []


def test_an_adapter_is_an_error_only_without_its_model(tmp_path):
    adapter = {f"base_model.model.{UP}.lora_A.weight": ("bfloat16", (8, 256))}
    write_shard(saved(tmp_path) / "adapter_model.safetensors", adapter)
    assert judged(tmp_path)[1] == []
    (tmp_path / "model.safetensors").unlink()
    [found] = judged(tmp_path)[1]
    assert found.code == "checkpoint-missing-tensor" and "lora_A" in found.message and "merge" in found.fix


def test_a_link_to_a_shard_must_lead_to_it(tmp_path):
    shard = saved(tmp_path) / "model.safetensors"
    shard.symlink_to(shard.rename(tmp_path / "blob"))
    assert judged(tmp_path)[1] == []
    (tmp_path / "blob").unlink()
    [found] = judged(tmp_path)[1]
    assert found.code == "checkpoint-missing-shard" and "model.safetensors is a link" in found.message


def test_a_download_of_the_json_files_alone_passes_and_is_told_so(tmp_path):
    (saved(tmp_path) / "model.safetensors").unlink()
    assert NO_WEIGHTS in judged(tmp_path)[0].verdict.not_checked
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "model.safetensors"}}')
    result, found = judged(tmp_path)
    assert not found and any("none of its shards" in text for text in result.verdict.not_checked)


def test_an_mtp_block_must_be_whole(tmp_path):
    config = DENSE | {"num_nextn_predict_layers": 1}
    block = {name.replace(".1.", ".2."): tensor for name, tensor in tensors_of(DENSE).items() if ".1." in name}
    mtp = {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 1}}
    assert judged(saved(tmp_path, config, block), config=mtp)[1] == []
    del block["model.layers.2.self_attn.k_proj.weight"]
    [found] = judged(saved(tmp_path, config, block), config=mtp)[1]
    assert "lacks model.layers.2.self_attn.k_proj.weight" in found.message


def test_a_download_that_was_cut_short_is_named(tmp_path):
    shard = saved(tmp_path) / "model.safetensors"
    os.truncate(shard, shard.stat().st_size - 10)
    assert [found.code for found in judged(tmp_path)[1]] == ["checkpoint-truncated-shard"]
    write_shard(shard, tensors_of(DENSE)).rename(tmp_path / "model-00001-of-00002.safetensors")
    [found] = judged(tmp_path)[1]
    assert "model-00002-of-00002.safetensors" in found.message


def test_the_headers_decide_the_bytes(tmp_path):
    def weights(name, **how):
        result, found = judged(saved(tmp_path / name, **how))
        return result.verdict.memory[0].weights_bytes, [finding.severity for finding in found]

    (plain, _), (quantized, _) = weights("plain"), weights("quantized", dtype="fp8", modelopt=FP8)
    assert weights("unstated", dtype="fp8") == (quantized, ["error"])
    assert weights("overstated", modelopt=FP8) == (plain, ["error"])
    spared = {f"{UP}.weight": ("bfloat16", (512, 256)), f"{UP}.weight_scale": None, f"{UP}.input_scale": None}
    assert weights("one", dtype="fp8", modelopt=FP8, changes=spared) == (quantized + 512 * 256 - 8, ["warning"])


def test_what_is_not_read_is_said(tmp_path):
    for source, flags in ((saved(tmp_path), {"quant_algo": "FP8"}), (DENSE, {})):
        result, found = judged(source, **flags)
        assert not found and any(text.startswith("The checkpoint's tensors") for text in result.verdict.not_checked)


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_model_on_the_hub_is_judged_without_its_weights(tmp_path, monkeypatch, serves_ranges):
    from huggingface_hub import constants

    from trtllm_lens.backends.pytorch.checkpoint.hub_files import read_hub_header

    data = (saved(tmp_path, changes={f"{UP}.weight": None}) / "model.safetensors").read_bytes()
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self, size=None):
            self.send_response(200 if size is None else 206)
            self.send_header("Content-Length", str(size or len(data)))
            self.end_headers()

        def do_GET(self):
            asked.append(int(self.headers["Range"].partition("-")[2]) + 1)
            self.do_HEAD(asked[-1] if serves_ranges else None)
            self.wfile.write(data[: asked[-1]])  # Whoever read on would find the connection closed.

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        header = read_hub_header("owner/model", "main", "model.safetensors")
        server.shutdown()
    assert set(header.tensors) == set(tensors_of(DENSE)) - {f"{UP}.weight"}
    assert header.missing_bytes == 0 and sum(asked) < len(data) / 20
