"""A Hugging Face checkpoint is judged by its headers, in a folder and on a hub."""

import http.server
import os
import threading

import pytest
from published_checkpoints import DENSE, EXPERT, FP8, UP, saved, tensors_of
from sparse_checkpoints import write_shard

from trtllm_lens import check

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
