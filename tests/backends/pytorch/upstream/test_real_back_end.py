"""Tests against the real PyTorch back end. TRTLLM_SOURCE names a checkout or an unpacked wheel of 1.3.0rc3.

TRANSFORMERS_PIN may name a folder into which the transformers that it pins was installed with `pip install --target`.
"""

import json
import os
from collections import Counter

import pytest
from msgspec.structs import replace
from recordings import NAMES, RECORDED, recording
from references import SHARED

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.named_files import with_draft_config
from trtllm_lens.backends.pytorch.request import ServeRequest
from trtllm_lens.backends.pytorch.upstream.frontend import PytorchFrontend
from trtllm_lens.dtypes import DTYPES, byte_size
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.graph.network import DYNAMIC
from trtllm_lens.headless.installation import from_source
from trtllm_lens.headless.recording.dynamic_sizes import computation
from trtllm_lens.headless.shortcut import shortened
from trtllm_lens.spec.gpus import find_gpu
from trtllm_lens.spec.hub import read_model_files

SOURCE, PIN = os.environ.get("TRTLLM_SOURCE"), os.environ.get("TRANSFORMERS_PIN")
MODELS, REFERENCES = SHARED.with_name("models"), SHARED.with_name("reference-pytorch")

pytestmark = pytest.mark.skipif(
    not SOURCE or from_source(SOURCE).release.series != "1.3", reason="TRTLLM_SOURCE does not name a 1.3.0rc checkout"
)
needs_models = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is not beside the checkout")

TP, PP, EP = "tensor_parallel_size", "pipeline_parallel_size", "moe_expert_parallel_size"
FLAGS = {"--tp_size": TP, "--pp_size": PP, "--ep_size": EP}
LLAMA, DEEPSEEK, NVFP4 = "meta-llama--Meta-Llama-3.1-8B", "deepseek-ai--DeepSeek-V3", "nvidia--DeepSeek-V3.1-NVFP4"
SCOUT, NANO = "meta-llama--Llama-4-Scout-17B-16E-Instruct", "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
# The reference guesses a flat tensor of scales. fp8Quantize.cpp makes one of heads × tokens × groups.
CORRECTIONS = {"[16, 12, 128], float32[192]": "[16, 12, 128], float32[16, 12, 1]"}


def request_for(model, gpu, settings=None, trial=True, shortcuts=True, num_hidden_layers=None):
    config, origin = read_model_files(MODELS / model)
    config = shortened(config, num_hidden_layers) if num_hidden_layers else config
    deployment = Serving.read(with_draft_config(config, settings or {}, []), settings or {}, find_gpu(gpu))
    return ServeRequest(deployment=deployment, origin=origin, is_trial=trial, shortcuts=shortcuts)


@pytest.fixture(scope="module")
def build():
    frontends = {}

    def built(model, gpu="H200", settings=None, ranks=(0,), **flags):
        frontend = frontends.setdefault(gpu, PytorchFrontend(from_source(SOURCE)))
        return [entry.network for entry in frontend.prepare(request_for(model, gpu, settings, **flags)).build(ranks)]

    return built


def calls(network):
    return [x for x in network.layers if not x.view and x.type != "CONSTANT" and "empty" not in x.type]


def line(network, layer):
    def spelled(tensor):
        extents = iter(tensor.extents)
        return f"{DTYPES[tensor.dtype].array}{[next(extents).recorded if x == DYNAMIC else x for x in tensor.shape]}"

    return f"{layer.module} {layer.type} -> {', '.join(spelled(network.tensors[x]) for x in layer.outputs)}"


def corrected(text):
    for wrong, right in CORRECTIONS.items():
        text = text.replace(wrong, right)
    return text


@needs_models
@pytest.mark.parametrize("case", [path.stem for path in sorted(REFERENCES.glob("*.json"))] or ["any"])
def test_it_agrees_with_the_reference(build, case):
    reference = json.loads(corrected((REFERENCES / f"{case}.json").read_text()))
    sizes = {FLAGS[flag]: int(size) for flag, size in zip(*[iter(reference["flags"])] * 2, strict=True)}
    (network,) = build(reference["model"], reference["gpu"], sizes | reference["options"], [reference["rank"]])
    weights = [network.tensors[layer.outputs[0]] for layer in network.layers if layer.parameter]
    assert sum(byte_size(tensor.dtype, tensor.shape) for tensor in weights) == reference["weights_bytes"]
    for name, step in (("context", network), ("generation", network.generation or network)):
        assert Counter(layer.type for layer in calls(step)) == reference[name]["operators"]
        expected = reference[name]["block"]
        block = ".".join(expected[0].split()[0].split(".")[:3])
        found = [line(step, layer) for layer in calls(step) if f"{layer.module}.".startswith(f"{block}.")]
        if step.step.name != name:  # The one graph serves both steps, at the sizes of the context step.
            found, expected = ([text.partition(" ->")[0] for text in lines] for lines in (found, expected))
        assert found == expected


@pytest.mark.parametrize("name", NAMES)
def test_the_stored_recordings_are_what_it_records(build, name):
    stored = recording(name)
    (network,) = build(RECORDED / name, "B200", stored.build_config["given"], trial=False)
    assert (network.layers, network.tensors, network.step) == (stored.layers, stored.tensors, stored.step)


@needs_models
@pytest.mark.parametrize(
    ("model", "settings", "operator"),
    [
        ("deepseek-ai--DeepSeek-V3.2", {TP: 8, EP: 8}, "flash_mla.flash_mla_sparse_fwd"),
        (SCOUT, {TP: 8}, "trtllm.fused_moe"),
        (NANO, {}, "flashinfer.selective_state_update"),
        ("openai--gpt-oss-120b", {TP: 4, EP: 4}, "triton_kernels.matmul_ogs"),
    ],
)
def test_todays_models_are_drawn_on_an_h200_with_named_token_sizes(build, model, settings, operator):
    (network,) = build(model, "H200", settings, num_hidden_layers=6)
    assert operator in {layer.type for layer in (network.generation or network).layers}
    for step in filter(None, (network, network.generation)):
        (ids,) = (entry for entry in step.inputs if step.tensors[entry.tensor].name == "input_ids")
        assert ids.dim_names == ("num_tokens",)


@needs_models
@pytest.mark.parametrize(
    ("model", "backend", "operator"),
    [
        (DEEPSEEK, "TRTLLM", "trtllm.fp8_block_scale_moe_runner"),
        (DEEPSEEK, "DEEPGEMM", "deep_gemm.fp8_m_grouped_gemm_nt_masked"),
        (NVFP4, "TRTLLM", "trtllm.fp4_block_scale_moe_runner"),
        (NVFP4, "CUTEDSL", "trtllm.cute_dsl_nvfp4_gather_grouped_gemm_swiglu_blackwell"),
        (NVFP4, "WIDEEP", "trtllm.fused_moe"),
        ("openai--gpt-oss-20b", "CUTLASS", "trtllm.fused_moe"),
    ],
)
def test_each_expert_back_end_runs_its_own_kernel(build, model, backend, operator):
    settings = {TP: 4, EP: 4, "enable_attention_dp": True, "moe_config": {"backend": backend}}
    (network,) = build(model, "B200", settings, num_hidden_layers=4)
    assert operator in {layer.type for layer in network.layers}


@needs_models
def test_mtp_drafts_with_a_block_of_its_own(build):
    speculation = {"decoding_type": "MTP", "num_nextn_predict_layers": 2}
    (network,) = build(DEEPSEEK, "H200", {TP: 8, "speculative_config": speculation}, num_hidden_layers=4)
    assert computation(network).count(("draft_model.mtp_layers.0.eh_proj", "aten.mm")) == 2
    assert network.generation.step.sizes == {"num_tokens": 36, "batch_size": 12}


@needs_models
def test_eagle_3_drafts_with_the_model_that_it_names(build, tmp_path):
    draft = json.loads((MODELS / LLAMA / "config.json").read_text()) | {"num_hidden_layers": 1, "draft_vocab_size": 512}
    (tmp_path / "config.json").write_text(json.dumps(draft))
    speculation = {"decoding_type": "Eagle3", "max_draft_len": 3, "speculative_model": str(tmp_path)}
    (network,) = build(LLAMA, "H200", {"speculative_config": speculation}, num_hidden_layers=8)
    assert Counter(layer.type for layer in network.layers)["thop.attention"] == 8 + 3


@needs_models
@pytest.mark.parametrize(
    ("model", "settings", "kind", "words"),
    [
        (LLAMA, {TP: 3}, BuildError, "num_heads is 32, tp_size is 3"),
        (LLAMA, {"kv_cache_config": {"dtyp": "fp8"}}, InputError, r"kv_cache_config.dtyp .* Did you mean dtype\?"),
        (LLAMA, {"attn_backend": "FLASHINFER"}, Unsupported, "attn_backend FLASHINFER is not recorded"),
        (DEEPSEEK, {"moe_config": {"backend": "VANILLA"}}, Unsupported, "needs a tensor's value .*fused_moe_vanilla"),
        ("zai-org--GLM-5", {}, Unsupported, "Unknown architecture for AutoModelForCausalLM: GlmMoeDsaForCausalLM"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(build, model, settings, kind, words):
    with pytest.raises(kind, match=words):
        build(model, "H200", settings, num_hidden_layers=4)


@needs_models
@pytest.mark.parametrize(
    ("model", "settings", "blocks"),
    [
        (DEEPSEEK, {TP: 4, EP: 4}, 8),
        (DEEPSEEK, {TP: 2, EP: 2, PP: 2, "enable_attention_dp": True}, 12),
        ("openai--gpt-oss-20b", {TP: 4, EP: 2}, 8),
        (LLAMA, {TP: 2, PP: 2}, 9),
    ],
)
def test_the_shortcuts_give_the_full_recording(build, model, settings, blocks):
    quick, full = (
        build(model, "H200", settings, range(4), trial=False, shortcuts=shortcuts, num_hidden_layers=blocks)
        for shortcuts in (True, False)
    )
    assert [ours == theirs for ours, theirs in zip(quick, full, strict=True)] == [True] * 4
    assert quick[1] != replace(quick[0], rank=1)


@needs_models
def test_a_stage_names_the_rank_that_it_sends_to_or_receives_from(build):
    networks = build(LLAMA, "H200", {TP: 2, PP: 2}, range(4), trial=False, num_hidden_layers=4)
    peers = [[layer.attrs["peer"] for layer in network.layers if "peer" in layer.attrs] for network in networks]
    assert peers == [[2], [3], [0], [1]]


@needs_models
def test_deepseeks_small_batch_kernels_end_at_their_token_counts(build):
    (network,) = build(NVFP4, "B200", {TP: 8, "moe_config": {"backend": "TRTLLM"}}, trial=False, num_hidden_layers=5)
    gone = {entry.above: " ".join(entry.removed) for entry in network.step.thresholds if entry.step == "generation"}
    assert "dsv3_fused_a_gemm_op" in gone[16] and "moe_finalize_allreduce" in gone[128]


@needs_models
@pytest.mark.skipif(not PIN, reason="TRANSFORMERS_PIN does not name a folder with transformers 4.57.1")
def test_transformers_5_gives_the_graph_of_the_pinned_release(build, monkeypatch):
    models = [LLAMA, DEEPSEEK, SCOUT, NANO, "Qwen--Qwen3-30B-A3B-FP8", "openai--gpt-oss-20b"]
    ours = [build(model, num_hidden_layers=6)[0] for model in models]
    bases = {layer.attrs["rotary_embedding_base"] for layer in ours[0].layers if layer.type == "thop.attention"}
    assert bases == {500000.0}
    monkeypatch.syspath_prepend(PIN)
    pinned = PytorchFrontend(from_source(SOURCE))
    for model, network in zip(models, ours, strict=True):
        request = request_for(model, "H200", num_hidden_layers=6)
        assert next(pinned.prepare(request).build([0])).network == network, model
