import json
import os

import pytest
from definitions import DELTA_RULE, DENSE, LATENT, defined, needs_transformers, of_type, parameters
from references import SHARED

import trtllm_lens
from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.analysis.review import review
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import release_at
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.graph.file import decode, encode
from trtllm_lens.headless.installation import from_source
from trtllm_lens.headless.shortcut import shortened
from trtllm_lens.spec.gpus import GPUS
from trtllm_lens.spec.hub import read_model_files

WITH_MTP = LATENT | {"num_nextn_predict_layers": 1}
MTP = {"decoding_type": "MTP", "max_draft_len": 3}
SOURCE, MODELS = os.environ.get("TRTLLM_SOURCE"), SHARED.with_name("models")


def draft_model(folder, kind, config=DENSE, **changes):
    own = {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": 128} if kind == "Eagle3" else {}
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1} | own | changes))
    return {"decoding_type": kind, "max_draft_len": 3, "speculative_model": str(folder)}


def checked(model, speculation, **flags):
    return trtllm_lens.check(
        model, gpu="H100", config={"speculative_config": speculation} if speculation else {}, **flags
    )


def draft_shapes(network):
    held = parameters(network).items()
    return {path.removeprefix("draft_model."): shape for path, (_, shape) in held if path.startswith("draft_model.")}


@pytest.mark.parametrize(
    ("stated", "release", "tokens"),
    [
        (MTP, "1.3.0rc24", 3),
        (MTP, "1.3.0rc3", 1),
        ({"decoding_type": "MTP", "num_nextn_predict_layers": 2}, "1.3.0rc3", 2),
        ({"decoding_type": "MTP"}, "1.3.0rc24", 1),
        (MTP | {"use_mtp_vanilla": True}, "1.3.0rc24", 1),
        ({"decoding_type": "NGram", "max_draft_len": 4}, "1.3.0rc3", 4),
        ({"decoding_type": "AUTO"}, "1.3.0rc3", 3),
        ({"decoding_type": "PARD", "max_draft_len": 4}, "1.3.0rc24", 7),
        ({"decoding_type": "Eagle3", "max_draft_len": 2, "eagle_choices": [[0], [1], [0, 0]]}, "1.3.0rc3", 3),
        ({"decoding_type": "Eagle3", "max_draft_len": 2, "eagle_choices": "[[0], [1], [0, 0]]"}, "1.3.0rc3", 3),
    ],
)
def test_a_step_has_the_draft_tokens_of_its_kind_and_release(stated, release, tokens):
    deployment = Serving.read(WITH_MTP, {"speculative_config": stated}, GPUS["H100"], release=release_at(release))
    assert deployment.limits.max_draft_len == tokens


@needs_transformers
def test_mtp_adds_one_block_like_the_last_and_shares_both_tables():
    plain, network = defined(WITH_MTP, tp_size=2), defined(WITH_MTP, tp_size=2, config={"speculative_config": MTP})
    last = {path[6:].replace(".3.", ".4."): x[1] for path, x in parameters(plain).items() if ".layers.3." in path}
    around = {"enorm.weight": (256,), "hnorm.weight": (256,), "eh_proj.weight": (256, 256), "norm.weight": (256,)}
    assert draft_shapes(network) == last | around
    assert [cache.block for cache in network.caches] == [0, 1, 2, 3, 4]
    assert network.modules["draft_model"] == "MTP, run 3 times a step"


@needs_transformers
def test_a_hybrid_models_mtp_block_attends_and_keeps_no_state():
    network = defined(DELTA_RULE, config={"speculative_config": MTP})
    assert [cache.kind for cache in network.caches if cache.block == 4] == ["kv"]


@needs_transformers
def test_several_stored_blocks_are_each_built():
    network = defined(LATENT | {"num_nextn_predict_layers": 2}, config={"speculative_config": MTP})
    assert [path for path in draft_shapes(network) if "eh_proj" in path] == [f"mtp{x}.eh_proj.weight" for x in (0, 1)]


@needs_transformers
@pytest.mark.parametrize(
    ("excluded", "dtype"), [("model.layers.4*", "bfloat16"), ("mtp*", "bfloat16"), ("model.layers.0*", "fp8")]
)
def test_mtp_is_quantized_by_its_name_in_the_checkpoint(excluded, dtype):
    model = WITH_MTP | {"hf_quant_config": {"quantization": {"quant_algo": "FP8", "exclude_modules": [excluded]}}}
    held = parameters(defined(model, config={"speculative_config": MTP}))
    assert held["draft_model.layers.4.mlp.experts.down_proj"][0] == dtype


@needs_transformers
def test_eagle3_reads_three_blocks_and_has_a_small_head(tmp_path):
    shapes = draft_shapes(defined(DENSE, tp_size=2, config={"speculative_config": draft_model(tmp_path, "Eagle3")}))
    assert (shapes["fc.weight"], shapes["lm_head.weight"]) == ((256, 768), (64, 256))
    assert shapes["layers.4.self_attn.q_proj.weight"] == (256, 512)
    assert "embed_tokens.weight" not in shapes
    whole = draft_model(tmp_path, "Eagle3", draft_vocab_size=None)
    assert "lm_head.weight" not in draft_shapes(defined(DENSE, config={"speculative_config": whole}))


@needs_transformers
def test_a_whole_draft_model_is_counted_as_it_would_be_alone_and_needs_no_file_later(tmp_path):
    speculation = draft_model(tmp_path, "DraftTarget")
    parts = [review(defined(model, tp_size=2)).memory for model in (DENSE, tmp_path)]
    saved = encode(defined(DENSE, tp_size=2, config={"speculative_config": speculation}))
    (tmp_path / "config.json").unlink()
    found = review(decode(saved, "saved"))
    assert found.memory.weights_bytes == sum(part.weights_bytes for part in parts)
    assert found.memory.kv_bytes_per_token == sum(part.kv_bytes_per_token for part in parts)
    assert found.deployment.speculation.model_config["num_hidden_layers"] == 1


@needs_transformers
def test_the_draft_runs_in_the_last_stage_and_the_ranks_agree():
    result, plain = checked(WITH_MTP, MTP, tp_size=2, pp_size=2), checked(WITH_MTP, None, tp_size=2, pp_size=2)
    assert result.ok
    grown = [ours.weights_bytes > its.weights_bytes for ours, its in zip(result.memory, plain.memory, strict=True)]
    assert grown == [False, False, True, True]


@needs_transformers
def test_the_ranks_of_a_node_share_the_drafts_head():
    config = {"speculative_config": MTP, "enable_attention_dp": True, "enable_lm_head_tp_in_adp": True}
    network = defined(WITH_MTP, rank=5, gpu="GB200", tp_size=8, ep_size=8, config=config)
    assert [layer.attrs["group"] for layer in of_type(network, "allgather")] == [[4, 5, 6, 7]]
    assert [network.tensors[tensor].shape[-1] for tensor in network.outputs] == [512, 128]
    assert parameters(network)["lm_head.weight"][1] == (512, 256)


@needs_transformers
def test_ngram_has_no_weights_and_its_tokens_must_fit_a_step():
    ngram = {"decoding_type": "NGram", "max_draft_len": 4, "max_matching_ngram_size": 2}
    codes = []
    for tokens in (320, 319):
        result = checked(DENSE, ngram, max_batch_size=64, max_num_tokens=tokens)
        codes.append([found.severity for found in result.findings if found.code == "batch-limit"])
    assert codes == [[], ["warning"]]
    assert result.memory[0].weights_bytes == checked(DENSE, None).memory[0].weights_bytes
    assert not result.fit.uncounted


@needs_transformers
@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("Eagle3", {"hidden_size": 128}, "hidden states of 128, and the model has 256"),
        ("Eagle3", {"vocab_size": 640}, "a vocabulary of 640, and the model has 512"),
        ("DraftTarget", {"vocab_size": 640}, "a vocabulary of 640, and the model has 512"),
    ],
)
def test_a_draft_model_for_another_target_is_one_error(tmp_path, kind, changes, words):
    [error] = checked(DENSE, draft_model(tmp_path, kind, **changes)).verdict.errors
    assert error.code == "draft-model" and words in error.message and "speculative_model" in error.fix


@pytest.mark.parametrize(
    ("content", "words"),
    [("{}", "is no model's config"), ('{"hidden_size": "wide"}', "hidden_size"), ("{", "valid JSON")],
)
def test_a_draft_models_bad_config_is_named(tmp_path, content, words):
    speculation = draft_model(tmp_path, "Eagle3")
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(trtllm_lens.InputError, match=f"config.json.*{words}"):
        checked(DENSE, speculation)


@needs_transformers
@pytest.mark.parametrize("model", [DENSE, LATENT | {"num_nextn_predict_layers": 0}])
def test_mtp_without_its_block_is_one_error(model):
    [error] = checked(model, MTP).verdict.errors
    assert error.code == "mtp-missing" and "NGram" in error.fix


@needs_transformers
def test_a_draft_model_that_this_machine_lacks_is_not_checked(tmp_path):
    absent = {"decoding_type": "Eagle3", "max_draft_len": 3, "speculative_model": str(tmp_path / "absent")}
    result = checked(DENSE, absent)
    assert result.ok and any("absent is not on this machine" in text for text in result.not_checked)
    assert "leaves out the draft model's weights" in fit_lines(result.verdict)[0]


@needs_transformers
@pytest.mark.skipif(
    not (SOURCE and MODELS.is_dir() and from_source(SOURCE).release.series == "1.3"),
    reason="needs ../shared and TRTLLM_SOURCE at 1.3.0rc3",
)
@pytest.mark.parametrize(
    ("name", "gpu", "kind", "options"),
    [
        ("deepseek-ai--DeepSeek-V3", "H200", "MTP", {"tensor_parallel_size": 8}),
        (
            "nvidia--DeepSeek-V3.1-NVFP4",
            "B200",
            "MTP",
            {"tensor_parallel_size": 8, "moe_expert_parallel_size": 8, "enable_attention_dp": True},
        ),
        ("meta-llama--Meta-Llama-3.1-8B", "H200", "Eagle3", {"tensor_parallel_size": 2}),
    ],
)
def test_weights_and_cache_are_those_of_tensorrt_llms_own_code(tmp_path, name, gpu, kind, options):
    config = shortened(read_model_files(MODELS / name)[0], 8)
    speculation = {"decoding_type": "MTP", "num_nextn_predict_layers": 2}
    if kind == "Eagle3":
        speculation = draft_model(tmp_path, kind, config, draft_vocab_size=32000)
    memory = []
    for frontend in ("transformers", "upstream"):
        flags = {"frontend": frontend, "trtllm_source": SOURCE, "config": options | {"speculative_config": speculation}}
        [built] = serve_request(config, flags, GPUS[gpu]).prepare().build([0])
        memory.append(review(built.network).memory)
    ours, recorded = memory
    assert ours.weights_bytes == pytest.approx(recorded.weights_bytes, rel=0.02)
    assert ours.kv_bytes_per_token == recorded.kv_bytes_per_token
