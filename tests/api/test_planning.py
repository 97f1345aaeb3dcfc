import json
import re
import xml.etree.ElementTree as ET

import pytest
from small_models import small_llama, write_model

from trtllm_lens import BuildConfig, InputError, check, diff, fusions, parallel_build, plan
from trtllm_lens.api.planning.deploying import Deployer
from trtllm_lens.cli.main import trtllm_lens

WORKLOAD = {"input_len": 900, "output_len": 100, "concurrency": 8}
WORDS = [word for name, value in WORKLOAD.items() for word in (f"--{name}", str(value))]
# 24 GiB of weights in two blocks, so that it is quick to build and too large for one small GPU.
LARGE = small_llama(
    num_hidden_layers=2, hidden_size=16384, intermediate_size=110592, num_attention_heads=128, num_key_value_heads=8
)


def test_what_fails_a_check_is_dropped_with_its_reason_and_the_rest_is_ranked(monkeypatch):
    built, prepare = [], Deployer._build
    monkeypatch.setattr(Deployer, "_build", lambda *args: built.append(args[1]) or prepare(*args))
    result = plan(LARGE, **WORKLOAD, gpu="L4,A100-80GB", tp_size=[1, 2, 3], quant_algo=["bf16", "FP8"])
    assert len(built) == len(set(built)) == 6
    reasons = {(entry.gpu, entry.tp_size, entry.quant_algo): entry.code for entry in result.dropped}
    assert reasons["L4", 1, None] == "does-not-fit" and reasons["L4", 3, "FP8"] == "heads-not-divisible"
    assert reasons["A100-80GB", 1, "FP8"] == "gpu-lacks-kernel"
    assert len(result.plans) + len(result.dropped) == 12
    rates = [entry.tokens_per_second_per_gpu for entry in result.plans]
    assert rates == sorted(rates, reverse=True) and result.best is result.plans[0]
    assert any("estimate" in note for note in result.notes)


def test_the_users_that_fit_are_those_that_check_counts_and_the_others_wait():
    [few, many] = plan(
        LARGE, **WORKLOAD | {"concurrency": [8, 2048]}, gpu="A100-40GB", tp_size=1, max_seq_len=1000
    ).plans
    limits = {"max_batch_size": 2048, "max_seq_len": 1000, "release": "1.3.0rc"}
    assert few.max_concurrency == check(LARGE, gpu="A100-40GB", **limits).fit.sequences
    assert (few.concurrency, many.concurrency) == (8, 2048) and many.max_concurrency < 2048
    assert many.ttft_ms > 100 * few.ttft_ms


def test_a_hugging_face_model_is_planned_with_the_options_that_it_needs():
    pytest.importorskip("transformers", minversion="5")
    sizes = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128}
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 384}
    config = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_hidden_layers": 2}
    config |= sizes | experts | {"dtype": "bfloat16", "max_position_embeddings": 4096}
    result = plan(config, **WORKLOAD, gpu="B200", tp_size=2, quant_algo="bf16,FP8,FP8_BLOCK_SCALES")
    plans = {(entry.quant_algo, entry.ep_size, entry.attention_dp): entry for entry in result.plans}
    assert [(x.quant_algo, x.ep_size, x.code) for x in result.dropped] == [("FP8_BLOCK_SCALES", 1, "quantized-shard")]
    [older] = plan(
        config, **WORKLOAD, gpu="B200", tp_size=2, ep_size=2, quant_algo="FP8_BLOCK_SCALES", release="1.3.0rc3"
    ).plans
    assert older.options == {"moe_config": {"backend": "TRTLLM"}}
    assert plans[None, 2, True].options == {"enable_attention_dp": True} and "#" not in plans[None, 1, False].command
    assert plans["FP8", 1, False].options == {"kv_cache_config": {"dtype": "fp8"}}

    unquantized = plans[None, 2, False].max_concurrency
    assert plans["FP8", 2, False].max_concurrency == pytest.approx(2 * unquantized, rel=0.02)
    assert plans[None, 2, True].max_concurrency == pytest.approx(unquantized, rel=0.02)
    [asked] = plan(
        config, **WORKLOAD, gpu="B200", tp_size=2, ep_size=2, quant_algo="FP8", kv_cache_quant_algo="none"
    ).plans
    assert asked.max_concurrency == pytest.approx(unquantized, rel=0.02)


def test_prices_rank_by_the_cost_of_a_token():
    def best(**price):
        return plan(LARGE, **WORKLOAD, gpu=["H100", "H200"], tp_size=2, price=price).best

    cheap = best(H100=1, H200=10)
    assert (cheap.gpu, best(H100=10, H200=1).gpu) == ("H100", "H200")
    assert cheap.dollars_per_million_tokens == pytest.approx(1e6 / 3600 / cheap.tokens_per_second_per_gpu, rel=0.001)


def test_the_command_prints_the_result_draws_it_and_names_the_nearest_miss(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = str(write_model(tmp_path / "model", **LARGE))
    words = ["plan", model, *WORDS, "--gpu", "H100", "--tp-size", "1", "2"]
    assert trtllm_lens([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == plan(model, **WORKLOAD, gpu="H100", tp_size="1,2").to_dict()
    assert not (tmp_path / "plan.svg").exists()
    assert trtllm_lens(words) == 0
    assert "trtllm-build --checkpoint_dir CHECKPOINT --max_batch_size 8" in capsys.readouterr().out
    assert "TP1: best" in "".join(ET.parse(tmp_path / "plan.svg").getroot().itertext())
    assert trtllm_lens([*words, "--tpot_ms", "0.01"]) == 1
    assert "The nearest miss is 2 × H100" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"input_len": 0}, "--input_len is 0"),
        ({"concurrency": "4,-1"}, "--concurrency is -1"),
        ({"output_len": None}, "--output_len is not given"),
        ({"input_len": 5000}, "come to 5,100 tokens"),
        ({"gpu": "48GB:sm89"}, "speed of 48 GiB SM 89 is not known"),
        ({"price": ["L4=1"]}, "--price names L4"),
        ({"price": "H100=free"}, "--price of H100 is free"),
        ({"tpot_ms": float("nan")}, "--tpot_ms is nan"),
        ({"ep_size": 2}, "has none"),
        ({"quant_algo": "FP9"}, "quant_algo"),
        ({"tp_size": range(1, 500)}, "The search has 499 deployments"),
    ],
)
def test_bad_input_is_refused_by_name(change, told):
    with pytest.raises(InputError, match=told):
        plan(small_llama(), **{**WORKLOAD, "gpu": "H100", **change})


def drawn(folder, **flags):
    return parallel_build(LARGE, BuildConfig(dry_run=True, visualize_network=True), folder, tp_size=2, **flags)


def test_a_dry_run_gives_each_modules_share_and_colours_both_steps(tmp_path):
    context, generation = (result := drawn(tmp_path, gpu="H100", **WORKLOAD)).times
    assert sum(entry.share for entry in generation.modules) == pytest.approx(1)
    assert context.modules[0].module == generation.modules[0].module == "transformer.layers.*.mlp.fused_fc"
    assert (context.modules[0].bound, generation.modules[0].bound) == ("compute", "memory")
    assert check(tmp_path, gpu="H100", **WORKLOAD).to_dict()["times"] == result.to_dict()["times"]
    for name, step in (("rank0.svg", context), ("rank0.generation.svg", generation)):
        text = " ".join("".join(ET.parse(tmp_path / name).getroot().itertext()).split())
        assert step.title in text and f"{step.modules[0].share:.1%}: {step.modules[0].bound}" in text
        between = sum(
            entry.share for entry in step.modules if entry.module in ("(sampling and gaps)", "(waiting for the host)")
        )
        assert sum(map(float, re.findall(r"([\d.]+)%: ", text))) == pytest.approx(100 * (1 - between), abs=1)
    view = ["view", str(tmp_path / "rank0.json"), *WORDS, "--gpu", "H100"]
    assert trtllm_lens([*view, "-o", str(tmp_path / "again.svg")]) == 0
    assert (tmp_path / "again.svg").read_text() == (tmp_path / "rank0.svg").read_text()


def test_a_fusions_gain_is_the_change_that_diff_gives(tmp_path):
    drawn(tmp_path / "a"), drawn(tmp_path / "b", reduce_fusion=True)
    change = diff(tmp_path / "a", tmp_path / "b", **WORKLOAD).time
    assert change.saving > 0 and fusions(tmp_path / "a", **WORKLOAD).trials["reduce_fusion"].gain == change
    assert diff(tmp_path / "a", tmp_path / "b").time is None
