"""A plan's line is the deployment that was judged."""

import json
import os
import random
import shlex
import xml.etree.ElementTree as ET

import pytest
import yaml
from small_models import small_llama

from trtllm_lens import InputError, check, plan
from trtllm_lens.cli.main import trtllm_lens

pytest.importorskip("transformers", minversion="5")

LOAD = {"input_len": 1024, "output_len": 256, "concurrency": 48}
DENSE = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 2, "dtype": "bfloat16"}
DENSE |= {"hidden_size": 8192, "intermediate_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 64}
DENSE |= {"head_dim": 128, "vocab_size": 1024, "max_position_embeddings": 32768}
EXPERTS = DENSE | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
EXPERTS |= {"num_local_experts": 8, "num_experts_per_tok": 2}
SETTINGS = {
    "tensor_parallel_size": (2, 4),
    "pipeline_parallel_size": (1, 2),
    "max_batch_size": (8, 40),
    "max_seq_len": (4096, 20000),
    "max_num_tokens": (512, 4096),
    "enable_attention_dp": (True, False),
    "cuda_graph_config": (None, {"max_batch_size": 16}),
    "disable_overlap_scheduler": (True,),
    "kv_cache_config": ({"free_gpu_memory_fraction": 0.05},),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(tmp_path, config, options):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "user.yaml").write_text(yaml.safe_dump(options))
    return "model/config.json"


def words(flags):
    return [str(word) for name, value in flags.items() for word in (f"--{name}", value)]


@pytest.mark.parametrize("seed", range(10))
def test_each_printed_line_passes_and_gives_its_plans_figures(seed, tmp_path, capsys):
    draw = random.Random(seed)
    options = {name: draw.choice(SETTINGS[name]) for name in draw.sample(sorted(SETTINGS), 3)}
    model = written(tmp_path, (DENSE, EXPERTS)[seed % 2], options)
    load = LOAD | {"concurrency": draw.choice((4, 48, 3000)), "gpu": draw.choice(("H100", "B200", "L40S"))}
    sizes = [] if "tensor_parallel_size" in options else ["--tp_size", "2"]
    strict = ["--strict"] if seed % 3 else []
    assert trtllm_lens(["plan", model, *words(load), "--config", "user.yaml", *sizes, *strict, "--json"]) == 0
    for entry in json.loads(capsys.readouterr().out)["plans"]:
        command, folder, *flags = shlex.split(entry["command"], comments=True)
        assert (command, folder) == ("trtllm-serve", "model")
        assert trtllm_lens(["check", folder, *flags, *words(load), *strict, "--json"]) == 0
        checked = json.loads(capsys.readouterr().out)
        serving = checked["serving"]
        assert len(checked["memory"]) == entry["gpus"]
        assert serving["running"] == min(entry["concurrency"], entry["max_concurrency"])
        assert (serving["ttft_ms"], serving["tpot_ms"]) == pytest.approx((entry["ttft_ms"], entry["tpot_ms"]), abs=0.01)
        assert serving["tokens_per_second"] / entry["gpus"] == pytest.approx(
            entry["tokens_per_second_per_gpu"], abs=0.01
        )


def test_what_the_file_sets_is_kept_and_the_rest_is_searched():
    options = {"tensor_parallel_size": 4, "max_batch_size": 8, "enable_attention_dp": True}
    plans = plan(EXPERTS, **LOAD, gpu="H100", config=options).plans
    assert {(x.tp_size, x.gpus, x.attention_dp, x.max_concurrency) for x in plans} == {(4, 4, True, 32)}
    assert sorted(x.ep_size for x in plans) == [1, 2, 4]
    assert not any("--tp_size" in x.command or "--max_batch_size" in x.command for x in plans)


def test_a_step_too_small_for_a_prompt_gets_chunked_prefill_unless_the_user_forbids_it():
    asked = {**LOAD, "gpu": "H100", "tp_size": 1, "max_num_tokens": 512}
    assert "--enable_chunked_prefill" in plan(DENSE, **asked).best.command
    refused = plan(DENSE, **asked, config={"enable_chunked_prefill": False})
    assert (refused.plans, [x.code for x in refused.dropped]) == ((), ["prompt-limit"])


@pytest.mark.parametrize(("tokens", "needs_chunks"), [(512, True), (2048, False)])
def test_an_engines_line_says_where_its_prompts_need_chunked_context(tokens, needs_chunks):
    best = plan(DENSE, **LOAD, gpu="H100", tp_size=1, backend="tensorrt", max_num_tokens=tokens).best
    assert best.command.endswith("to be served with chunked context") is needs_chunks


def test_a_line_asks_for_the_kernels_that_it_needs_and_a_warning_that_is_left_is_told():
    asked = {**LOAD, "gpu": "H100", "tp_size": 1, "quant_algo": "NVFP4"}
    best = plan(DENSE, **asked).best
    assert (best.options["nvfp4_gemm_config"], best.warnings) == ({"allowed_backends": ["marlin"]}, ())
    [warning] = plan(DENSE, **asked, config={"nvfp4_gemm_config": {"allowed_backends": ["cutlass"]}}).best.warnings
    assert warning.endswith("[gpu-lacks-kernel]")


def test_the_line_has_only_flags_of_trtllm_serve():
    best = plan(EXPERTS, **LOAD, gpu="H100", tp_size=4, moe_ep_size=2, moe_tp_size=2, kv_cache_quant_algo="FP8").best
    assert "--ep_size 2" in best.command and "moe_" not in best.command and "quant_algo" not in best.command
    assert best.options["moe_tensor_parallel_size"] == 2


def test_a_file_that_the_user_has_edited_is_not_replaced():
    result = plan(DENSE, **LOAD, gpu="H100", tp_size=1)
    [path] = result.save_options()
    assert yaml.safe_load(path.read_text()) == result.best.options and result.save_options() == [path]
    path.write_text("max_batch_size: 3\n")
    with pytest.raises(InputError, match="was changed"):
        result.save_options()
    assert path.read_text() == "max_batch_size: 3\n"


@pytest.mark.parametrize(
    ("model", "flags", "told"),
    [
        (DENSE, {"config": {"tensor_parallel_size": 8}, "tp_size": "1,2"}, "--tp_size is 1,2, and the YAML file"),
        (DENSE, {"config": {"max_seq_len": 100}}, "max_seq_len is 100"),
        (DENSE, {"config": {"backend": "tensorrt"}}, "names the TensorRT back end"),
        (DENSE, {"config": os.devnull}, "is no plain file"),
        (DENSE, {"config": {}, "backend": "tensorrt"}, "no --config"),
        (DENSE, {"acceptance_length": 0.5}, "--acceptance_length is 0.5"),
        (DENSE, {"tp_size": 2, "tensor_parallel_size": 4}, "given twice"),
        (small_llama(), {"disaggregated": True}, "--disaggregated is not planned for the TensorRT"),
    ],
)
def test_settings_that_cannot_hold_together_are_refused(model, flags, told):
    with pytest.raises(InputError, match=told):
        plan(model, **LOAD, gpu="H100", **flags)


def test_pairs_are_ranked_beside_single_servers_and_check_gives_their_times(tmp_path):
    model = written(tmp_path, DENSE, {})
    load = {"input_len": 8192, "output_len": 256, "concurrency": 64, "gpu": "H100"}
    result = plan(model, **load, tp_size=1, disaggregated=True)
    [paired], [single] = ([x for x in result.plans if bool(x.pair) is wanted] for wanted in (True, False))
    pair = paired.pair
    assert paired.gpus == pair.prefill_workers + pair.decode_workers
    assert paired.tpot_ms < single.tpot_ms and paired.ttft_ms > pair.transfer_ms > 0
    assert pair.prefill_workers == pytest.approx(pair.decode_workers * pair.prefill_per_decode, abs=1)
    workers = {}
    lines = {"prefill": pair.prefill_command, "decode": paired.command}
    for (role, line), path in zip(lines.items(), result.save_options([paired]), strict=True):
        given = shlex.split(line)[2:]
        flags = dict(zip(given[::2], given[1::2], strict=True))
        assert flags.pop("--config") == str(path) and flags.pop("--tp_size") == "1"
        workers[f"{role}_config"] = yaml.safe_load(path.read_text()) | {x[2:]: int(flags[x]) for x in flags}
    counts = {"prefill_count": pair.prefill_workers, "decode_count": pair.decode_workers}
    checked = check(model, **workers, **counts, **load, strict=True)
    assert checked.ok
    assert (checked.pair.time.ttft_ms, checked.pair.time.tpot_ms) == pytest.approx(
        (paired.ttft_ms, paired.tpot_ms), abs=0.01
    )


def test_the_chart_draws_the_limit_and_names_only_the_frontier():
    result = plan(DENSE, **LOAD | {"concurrency": "1,16"}, gpu="H100,L4", tp_size=1, tpot_ms=50)
    texts = [node.text for node in ET.fromstring(result.to_svg()).iter("{http://www.w3.org/2000/svg}text")]
    assert len(result.plans) == 4 and "at most 50 ms a token" in texts
    assert sorted(text for text in texts if text.startswith("TP1")) == ["TP1, 1 user", "TP1, 16 users: best"]
