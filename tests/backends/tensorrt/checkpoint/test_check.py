import gzip
import json
import os

import pytest
from hugging_face_models import converted, hf_config, write_hf_model
from references import SHARED, needs_shared
from small_models import small_llama, write_model
from sparse_checkpoints import write_checkpoint, write_shard

from trtllm_lens.backends.tensorrt.checkpoint.check import check_shards, needed_tensors
from trtllm_lens.cli.main import trtllm_build
from trtllm_lens.releases import FIRST_RELEASE

QKV = "transformer.layers.0.attention.qkv"


def model(fields=None, **options):
    return converted(small_llama(**fields or {}), **options)


def problems(folder, config, edit=None, stored=None):
    return check_shards(write_checkpoint(folder, stored or config, edit), config).problems


def codes(found):
    return [(problem.code.removeprefix("checkpoint-"), problem.severity) for problem in found]


def test_a_matching_checkpoint_has_no_problem(tmp_path):
    config = model(tp_size=2, pp_size=2)
    result = check_shards(write_checkpoint(tmp_path, config), config)
    assert (result.problems, result.not_checked, result.checked) == ((), (), 4)


@needs_shared
def test_the_tensors_that_tensorrt_llm_requires_pass(tmp_path):
    listings = sorted(SHARED.glob("*/checkpoint_tensors.json.gz"))
    assert listings
    for listing in listings:
        folder = tmp_path / listing.parent.name
        folder.mkdir()
        ranks = json.loads(gzip.decompress(listing.read_bytes()))
        for rank, tensors in ranks.items():
            write_shard(folder / f"rank{rank}.safetensors", {n: (t["dtype"], t["shape"]) for n, t in tensors.items()})
        result = check_shards(folder, converted(listing.with_name("config.json"), FIRST_RELEASE))
        assert result.checked == len(ranks)
        assert {problem.code for problem in result.problems} <= {"checkpoint-missing-shard"}


@pytest.mark.parametrize(
    ("name", "tensor", "expected"),
    [
        (f"{QKV}.weight", None, [("missing-tensor", "error")]),
        (f"{QKV}.weight", ("float16", (1000, 512)), [("shape", "error")]),
        (f"{QKV}.weight", ("float32", (1024, 512)), [("dtype", "error")]),
        (f"{QKV}.bias", ("float16", (1024,)), [("unexpected-tensor", "warning")]),
        ("transformer.layers.0.attention.kv_cache_scaling_factor", ("float16", (1,)), [("dtype", "warning")]),
        ("transformer.layers.0.attention.kv_cache_scaling_factor", ("float32", ()), []),
        ("lm_head.weight", None, []),
        ("rotary_inv_freq", ("float32", (32,)), []),
    ],
)
def test_one_changed_tensor_is_judged_as_the_loader_would(tmp_path, name, tensor, expected):
    edit = (lambda tensors: tensors.update({name: tensor})) if tensor else (lambda tensors: tensors.pop(name))
    found = problems(tmp_path, model(kv_cache_quant_algo="INT8"), edit)
    assert codes(found) == expected
    assert all(name in problem.message and "converted for" not in problem.message for problem in found)


def test_the_last_stage_needs_its_own_output_projection(tmp_path):
    (problem,) = problems(tmp_path, model(pp_size=2), lambda tensors: tensors.pop("lm_head.weight", None))
    assert (problem.module, problem.ranks) == ("lm_head", (1,))


def test_a_fault_in_every_block_and_rank_is_one_problem(tmp_path):
    def edit(tensors):
        for block in range(4):
            del tensors[f"transformer.layers.{block}.mlp.gate.weight"]

    (problem,) = problems(tmp_path, model(tp_size=4), edit)
    assert problem.ranks == (0, 1, 2, 3) and "blocks 0-3" in problem.message


@pytest.mark.parametrize("algo", ["W8A16", "W4A16"])
@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "MixtralForCausalLM"])
def test_weight_only_models_load_unquantized_weights(tmp_path, algo, architecture):
    plain = converted(hf_config(architecture))
    assert problems(tmp_path, converted(plain, quant_algo=algo), stored=plain) == ()


def test_fp8_weights_may_be_stored_as_int8(tmp_path):
    def edit(tensors):
        tensors.update({name: ("int8", shape) for name, (dtype, shape) in tensors.items() if dtype == "fp8"})
        tensors["lm_head.weights_scaling_factor"] = ("float32", (1,))

    assert problems(tmp_path, model(quant_algo="FP8"), edit) == ()


@pytest.mark.parametrize(
    ("algo", "group_size", "fits"), [("W4A16_AWQ", 128, True), ("W4A16_AWQ", 64, False), ("W4A8_AWQ", 128, True)]
)
def test_awq_weights_may_be_stored_as_modelopt_lays_them_out(tmp_path, algo, group_size, fits):
    def edit(tensors):
        tensors.clear()
        for name, (dtype, shape) in needed_tensors(model()).items():
            tensors[name] = (dtype, shape)
            if ".layers." in name and len(shape) == 2:
                module, (outputs, inputs) = name.removesuffix(".weight"), shape
                tensors[name] = ("int8", (outputs // 2, inputs))
                tensors[f"{module}.weights_scaling_factor"] = ("float32", (outputs, inputs // group_size))
                tensors[f"{module}.prequant_scaling_factor"] = ("float16", (inputs,))
                if algo == "W4A8_AWQ":
                    tensors[f"{module}.weights_scaling_factor_2"] = ("float32", (1,))
                    tensors[f"{module}.activation_scaling_factor"] = ("float32", (1,))

    found = problems(tmp_path, model(quant_algo=algo), edit)
    assert ["group_size 64, not 128" in problem.message for problem in found] == ([] if fits else [True])


def test_a_pruned_checkpoint_may_hold_empty_tensors(tmp_path):
    empty = {f"{QKV}.weight": ("float16", (0,))}
    assert problems(tmp_path, model({"is_pruned": True}), lambda tensors: tensors.update(empty)) == ()


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({}, {"tp_size": 4}, "another TP size: tp_size 4, not 2."),
        ({}, {"tp_size": 1}, "another TP size: tp_size 1, not 2."),
        ({}, {"tp_size": 1, "pp_size": 2}, "tp_size 1, not 2; pp_size 2, not 1."),
        ({"vocab_size": 1040}, {}, "another vocabulary: vocab_size 1040, not 1024."),
        ({"num_hidden_layers": 6}, {}, "num_hidden_layers 6, not 4."),
        ({"use_parallel_embedding": True}, {}, "use_parallel_embedding true, not false."),
        ({}, {"dtype": "bfloat16"}, "dtype bfloat16, not float16."),
        ({}, {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}, "quant_algo FP8, not none; kv_cache_quant_algo FP8"),
        ({}, {"quant_algo": "W4A16_GPTQ", "tp_size": 4}, "quant_algo W4A16_GPTQ, not none; tp_size 4, not 2."),
    ],
)
def test_the_pattern_says_what_the_checkpoint_was_converted_for(tmp_path, fields, options, words):
    found = problems(tmp_path, model(tp_size=2), stored=model(fields, **{"tp_size": 2, **options}))
    assert words in found[0].message


def test_missing_truncated_and_leftover_shards_are_named(tmp_path):
    config = model(tp_size=4)
    write_checkpoint(tmp_path, config)
    (tmp_path / "rank1.safetensors").rename(tmp_path / "rank7.safetensors")
    os.truncate(tmp_path / "rank2.safetensors", 100_000)
    os.truncate(tmp_path / "rank3.safetensors", 0)
    found = check_shards(tmp_path, config).problems
    assert codes(found) == [("missing-shard", "error"), ("extra-shard", "warning"), ("truncated-shard", "error")]
    assert [problem.ranks for problem in found] == [(1,), (), (2, 3)]
    assert "rank2.safetensors is truncated: it has 100,000 bytes" in found[2].message


def test_context_parallel_ranks_share_shards(tmp_path):
    config = model({"mapping": {"world_size": 4, "pp_size": 2, "cp_size": 2}})
    result = check_shards(write_checkpoint(tmp_path, model(pp_size=2)), config)
    assert (result.problems, result.checked) == ((), 2)


def test_what_is_not_checked_is_said(tmp_path):
    bare = write_model(tmp_path / "bare").parent
    unconverted = write_hf_model(tmp_path / "hf")
    other = write_checkpoint(tmp_path / "other", model())
    cases = [(bare, model(), "no rank0"), (unconverted, model(), "Hugging Face")]
    for folder, config, words in [*cases, (other, model({"architecture": "OPTForCausalLM"}), "OPTForCausalLM")]:
        result = check_shards(folder, config)
        assert (result.problems, result.checked) == ((), 0) and words in result.not_checked[0]


def test_a_dry_run_fails_on_a_shard_that_does_not_fit_and_refuses_one_that_lies(tmp_path, capsys):
    folder, out = write_checkpoint(tmp_path / "model", model(tp_size=2)), tmp_path / "out"
    words = ["--checkpoint_dir", str(folder), "--dry-run", "--workers", "1", "--output_dir", str(out)]
    assert trtllm_build(words) == 0
    assert trtllm_build([*words, "--tp_size", "1"]) == 1
    assert "checkpoint-shape" in "".join(capsys.readouterr())
    (folder / "rank1.safetensors").write_bytes(b"\xff" * 16)
    assert trtllm_build(words) == 2
    assert "rank1.safetensors is not a valid safetensors file" in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["none", "FP8", "W4A16", "W4A16_GPTQ", "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN"])
@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "GemmaForCausalLM", "Starcoder2ForCausalLM"])
def test_the_ranks_of_a_stage_need_the_same_tensors(algo, architecture):
    uneven = hf_config(architecture, vocab_size=1001, intermediate_size=1376, num_key_value_heads=2)
    config = converted(uneven, tp_size=4, quant_algo=algo)
    assert needed_tensors(config.for_rank(0)) == needed_tensors(config.for_rank(3))


@pytest.mark.parametrize("has_head", [True, False])
def test_a_checkpoint_without_an_output_projection_is_drawn_tied(tmp_path, has_head):
    folder = write_checkpoint(tmp_path / "model", model(), lambda tensors: has_head or tensors.pop("lm_head.weight"))
    words = ["--checkpoint_dir", str(folder), "--output_dir", str(tmp_path), "--dry-run", "--visualize-network"]
    assert trtllm_build([*words, "--workers", "1", "--strict"]) == 0
    assert ('"lm_head.weight"' in (tmp_path / "rank0.json").read_text()) == has_head


def test_a_fault_is_marked_in_the_picture_of_the_rank_that_has_it(tmp_path):
    config = model(pp_size=2)
    folder = write_checkpoint(tmp_path / "model", config, lambda tensors: tensors.pop("lm_head.weight", None))
    words = ["--checkpoint_dir", str(folder), "--output_dir", str(tmp_path), "--dry-run", "--visualize-network"]
    assert trtllm_build([*words, "--workers", "1"]) == 1
    marked = ["checkpoint-missing-tensor" in (tmp_path / f"rank{rank}.svg").read_text() for rank in (0, 1)]
    assert marked == [False, True]
