"""The review of a change to a deployment. The PyTorch back end's networks are sketched, so no PyTorch is needed."""

import json
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
import yaml
from deployments import DENSE, EXPERT, HYBRID, SketchingFrontend
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import RECORDED
from small_models import small_llama

from trtllm_lens import BuildConfig, InputError, check, diff, dry_serve, parallel_build
from trtllm_lens.backends.pytorch.options import with_options
from trtllm_lens.backends.pytorch.releases import chosen_release
from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.render.side_by_side import COLOURS

FRACTION = "kv_cache_config.free_gpu_memory_fraction"
THROTTLED = {
    "max_batch_size": 8,
    FRACTION: 0.1,
    "cuda_graph_config": None,
    "disable_overlap_scheduler": True,
    "kv_cache_config.enable_block_reuse": False,
}
WORKLOAD = ("--input_len", 512, "--output_len", 128, "--concurrency", 64)
SMALL = small_llama(2, num_hidden_layers=2)
# Each is the value before and after. The YAML file leaves out a key whose value is None.
OPTIONS = {
    "tensor_parallel_size": (2, 4),
    "pipeline_parallel_size": (None, 2),
    "moe_expert_parallel_size": (None, 2),
    "enable_attention_dp": (None, True),
    "max_batch_size": (None, 16),
    "max_num_tokens": (4096, 2048),
    "max_seq_len": (None, 1024),
    "enable_chunked_prefill": (None, True),
    FRACTION: (0.8, 0.7),
    "kv_cache_config.dtype": (None, "fp8"),
    "kv_cache_config.tokens_per_block": (None, 64),
    "kv_cache_config.host_cache_size": (None, 1 << 30),
    "kv_cache_config.enable_partial_reuse": (None, False),
    "cuda_graph_config.enable_padding": (None, True),
    "cuda_graph_config.batch_sizes": ([1, 2], [1, 2, 4]),
    "moe_config.max_num_tokens": (None, 1024),
    "scheduler_config.capacity_scheduler_policy": (None, "MAX_UTILIZATION"),
    "torch_compile_config": (None, {}),
    "disable_overlap_scheduler": (None, True),
    "enable_autotuner": (None, False),
    "attn_backend": (None, "FLASHINFER"),
    "allreduce_strategy": (None, "NCCL"),
    "stream_interval": (None, 10),
    "num_postprocess_workers": (2, 4),
    "env_overrides.TLLM_LOG_LEVEL": ("INFO", "DEBUG"),
}
BUILD_FLAGS = {
    "max_batch_size": 16,
    "max_num_tokens": 512,
    "max_seq_len": 1024,
    "max_beam_width": 2,
    "opt_num_tokens": 64,
    "tokens_per_block": 64,
    "pp_size": 2,
    "quant_algo": "FP8",
    "kv_cache_quant_algo": "FP8",
    "gemm_plugin": "auto",
    "reduce_fusion": True,
    "use_fused_mlp": False,
    "multiple_profiles": True,
    "use_paged_context_fmha": False,
    "weight_sparsity": True,
    "gather_context_logits": True,
    "profiling_verbosity": "detailed",
    "logits_dtype": "float16",
    "use_parallel_embedding": True,
    "kv_cache_free_gpu_memory_fraction": 0.5,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    def sketching(flags, *_):
        frontend = SketchingFrontend()
        frontend.version = chosen_release(flags).version
        return frontend

    for module in ("request", "backend"):
        monkeypatch.setattr(f"trtllm_lens.backends.pytorch.{module}.recording_frontend", sketching)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(DENSE))
    (tmp_path / "old.yaml").write_text("max_batch_size: 2048\nkv_cache_config: {free_gpu_memory_fraction: 0.9}")
    throttled = with_options({}, THROTTLED) | {"cuda_graph_config": None}
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(throttled))
    return tmp_path


def names(result):
    return [change.name for change in result.settings]


def test_a_throttled_server_shows_in_the_first_screen_and_fails_the_gate(lens):
    line = ("diff", "model", "--config", "old.yaml", "--to_config", "new.yaml", *WORKLOAD)
    status, text = lens(*line, "--max_throughput_drop", 5, "--max-kv-cache-drop", "10%", "--fail_on", "new_error")
    screen = "\n".join(text.splitlines()[:24])
    assert status == 1 and all(re.search(rf"^{name} ", screen, re.MULTILINE) for name in THROTTLED)
    assert re.search(r"tokens of KV cache .* -8\d\.\d%", screen) and re.search(r"tokens a second .* -\d\d", screen)
    assert re.search(r"enable_block_reuse .* effect not modelled", screen)
    assert text.count("FAILED") == 2 and re.search("no new error +passed", text)
    assert lens(*line, "--fail_on", "new_error")[0] == 0
    assert lens(*line, "--fail_on", "not_modelled")[0] == lens(*line)[0] == 1


def test_the_figures_are_those_of_check():
    result = diff("model", config="old.yaml", to_config="new.yaml", gpu="H200")
    fits = [check("model", config=file, gpu="H200").fit for file in ("old.yaml", "new.yaml")]
    assert (result.figures["kv_tokens"].before, result.figures["kv_tokens"].after) == tuple(
        x.kv_tokens_left for x in fits
    )


def test_with_attention_dp_the_cache_is_that_of_all_ranks():
    result = diff("model", tp_size=4, to_config={"enable_attention_dp": True}, gpu="H100")
    of_one_rank = check("model", tp_size=4, config={"enable_attention_dp": True}, gpu="H100").fit.kv_tokens_left
    assert result.figures["kv_tokens"].after == 4 * of_one_rank


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"tp_size": 2, "max_batch_size": 8}, {"max_batch_size": 8, "tensor_parallel_size": 2}),
        ({"free_gpu_memory_fraction": 0.5}, {"kv_cache_config": {"free_gpu_memory_fraction": 0.5}}),
        ({"tp_size": 2, "ep_size": 1}, {"tensor_parallel_size": 2, "moe_expert_parallel_size": -1}),
        ({"reasoning_parser": "qwen3"}, {"reasoning_parser": "qwen3"}),
        ({}, {"max_batch_size": 2048, "max_seq_len": 4096, "moe_config": {}, "kv_cache_config": {"dtype": "auto"}}),
        ({}, {"cuda_graph_config": {"enable_padding": False}, "disable_overlap_scheduler": False}),
        ({}, {"attn_backend": "trtllm", "stream_interval": 1}),
    ],
)
def test_flags_keys_and_defaults_that_say_the_same_are_the_same(flags, options):
    dry_serve(EXPERT, "flagged", **flags)
    result = diff("flagged", EXPERT, config=options)
    assert names(result) == [] and result.same and result.ok


def test_an_expert_size_of_one_is_no_change_to_a_dense_model():
    assert diff("model", tp_size=2, to_ep_size=1).same


def test_two_spellings_of_a_build_are_the_same(lens):
    parallel_build(SMALL, BuildConfig(dry_run=True, visualize_network=True), "a", gemm_plugin="auto", qformat="fp8")
    build = {"dry_run": True, "visualize_network": True, "plugin_config": {"gemm_plugin": "float16"}}
    parallel_build(SMALL, BuildConfig.from_dict(build), "b", quant_algo="FP8", kv_cache_type="paged")
    assert lens("diff", "a", "b")[0] == 0


@pytest.mark.parametrize("changed", OPTIONS)
def test_any_one_changed_option_is_named(changed):
    @settings(max_examples=2)
    @given(st.sets(st.sampled_from(sorted(OPTIONS)), max_size=4))
    def among_others(others):
        old = {name: OPTIONS[name][name in others - {changed}] for name in ("tensor_parallel_size", *others, changed)}
        new = old | {changed: OPTIONS[changed][1]}
        result = diff(EXPERT, config=with_options({}, old), to_config=with_options({}, new))
        assert changed in [change.name for change in result.settings if change.cause == "given"] and not result.ok

    among_others()


@pytest.mark.parametrize("flag", BUILD_FLAGS)
def test_any_one_changed_build_flag_is_named(flag):
    assert flag in names(diff(small_llama(2, num_hidden_layers=2), **{f"to_{flag}": BUILD_FLAGS[flag]}))


def test_stored_runs_give_the_review_that_the_one_command_gives():
    for name in ("old", "new"):
        dry_serve("model", name, config=f"{name}.yaml")
    stored, live = diff("old", "new"), diff("model", config="old.yaml", to_config="new.yaml")
    assert sorted(names(stored)) == sorted(THROTTLED)
    assert (stored.settings, stored.figures) == (live.settings, live.figures)


def test_a_setting_that_an_older_file_lacks_is_no_difference(folder):
    parallel_build(SMALL, BuildConfig(dry_run=True, visualize_network=True), "out", weight_sparsity=True)
    saved = json.loads((folder / "out/rank0.json").read_text())
    del saved["build_config"]["weight_sparsity"]
    (folder / "older.json").write_text(json.dumps(saved))
    del saved["build_config"], saved["model_config"]
    (folder / "oldest.json").write_text(json.dumps(saved))
    assert diff("older.json", "out").same and diff("out", "oldest.json").same
    with pytest.raises(InputError, match="max_kv_cache_drop cannot be judged: A has no figure"):
        diff("oldest.json", "out", max_kv_cache_drop=5)
    # That recording is from before the server's own options were stored.
    assert "stream_interval" not in names(diff(RECORDED / "dense", "model", config={"stream_interval": 9}))


def test_an_upgrade_tells_the_defaults_that_changed_from_the_users_changes():
    result = diff(SMALL, release="0.17", to_release="1.2", to_max_batch_size=16)
    causes = {change.name: change.cause for change in result.settings}
    assert (causes["max_batch_size"], causes["tokens_per_block"]) == ("given", "release")
    assert causes["opt_num_tokens"] == "derived" and names(result)[0] == "max_batch_size"


def test_an_upgrade_of_the_server_names_a_default_that_changed_and_the_error_that_went():
    result = diff(HYBRID, release="1.3.0rc3", to_release="1.4.0rc1")
    reuse = next(change for change in result.settings if change.name == "kv_cache_config.enable_block_reuse")
    assert (reuse.before, reuse.after, reuse.cause) == (True, False, "release")
    assert ("went", "block-reuse") in [(change.kind, change.finding.code) for change in result.findings]


def test_findings_come_and_go_and_a_side_that_fails_is_an_answer(lens):
    status, text = lens("diff", "model", "--to_tp_size", 3, "--max_kv_cache_drop", 50, "-o", "diff.svg")
    assert status == 1 and "New error" in text and "B would not start" in text and "is not written" in text
    assert re.search("tensor_parallel_size +1 +3", text)
    mended = diff("model", tp_size=3, to_tp_size=2, fail_on="new_error")
    assert mended.ok and ("went", "heads-not-divisible") in [(x.kind, x.finding.code) for x in mended.findings]
    assert diff("model", tp_size=3, to_max_batch_size=8, fail_on="new_error").ok


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"to_max_seq_len": 256}, "max_seq_len is 256"), ({"to_max_num_tokens": 256}, "no chunked prefill")],
)
def test_a_side_that_would_refuse_the_workload_has_no_throughput(change, reason):
    result = diff("model", input_len=512, output_len=8, concurrency=4, max_ttft_rise=50, **change)
    assert result.figures["tokens_per_second"].change == -1 and not result.ok
    assert any(reason in note for note in result.to_dict()["notes"])


def test_a_limit_that_the_workload_runs_into_is_a_new_warning():
    def holds(input_len):
        workload = {"input_len": input_len, "output_len": 8, "concurrency": 4}
        return diff("model", to_max_num_tokens=256, max_batch_size=8, fail_on="new_warning", **workload).ok

    assert holds(128) and not holds(512)


def test_a_second_mistyped_key_is_a_new_warning():
    one, two = {"max_batch_sze": 4}, {"max_batch_sze": 4, "max_num_tokns": 64}
    assert diff("model", config=two, to_config=one, fail_on="new_warning").ok
    assert not diff("model", config=one, to_config=two, fail_on="new_warning").ok


def test_a_value_in_quotes_is_the_same_value():
    plain = {"disable_overlap_scheduler": False, "stream_interval": 4, "kv_cache_config": {"use_uvm": False}}
    quoted = {"disable_overlap_scheduler": "false", "stream_interval": "4", "kv_cache_config": {"use_uvm": "False"}}
    result = diff("model", config=plain, to_config=quoted, input_len=64, output_len=8, concurrency=4)
    assert result.same and result.figures["tokens_per_second"].change == 0


def test_a_model_is_judged_on_the_gpu_of_the_stored_run_beside_it():
    dry_serve("model", "stored", gpu="L40S")
    for sides in (("stored", "model"), ("model", "stored")):
        result = diff(*sides)
        assert [gpu.name for gpu in result.comparison.gpus] == ["L40S", "L40S"] and result.same


def test_long_values_show_the_place_where_they_differ():
    sizes = list(range(1, 200, 4))
    old, new = ({"cuda_graph_config": {"batch_sizes": [*sizes, own]}} for own in (102, 103))
    text = diff("model", config=old, to_config=new).to_markdown()
    assert "101, 102, " in text and "101, 103, " in text


def test_an_engines_share_of_the_cache_bounds_its_throughput():
    result = diff(SMALL, input_len=900, output_len=9, concurrency=64, to_kv_cache_free_gpu_memory_fraction=0.0001)
    assert result.figures["running"].before == 64 > result.figures["running"].after > 0


def test_another_gpu_is_a_setting():
    result = diff(SMALL, gpu="H100", to_gpu="H200")
    assert names(result) == ["gpu"] and result.figures["kv_tokens"].change > 0.5


def test_upstreams_own_network_is_the_same_deployment_as_ours():
    case = Path(__file__).parents[1] / "parity/cases/falcon-tp4"
    flags = json.loads((case / "case.json").read_text())["flags"]
    assert (
        trtllm_lens(["diff", str(case / "rank0.json.gz"), str(case / "config.json"), *flags, "--release", "0.17.0.dev"])
        == 0
    )


def test_a_lost_fusion_is_named_with_its_reason():
    result = diff(SMALL, reduce_fusion=True, to_reduce_fusion=False, fail_on="lost_fusion")
    (lost,) = result.fusions
    assert (lost.name, lost.before, lost.after) == ("reduce_fusion", 3, 0) and lost.reason and not result.ok


def test_a_flag_of_one_back_end_on_the_second_side_puts_both_on_it():
    result = diff("model", tp_size=2, to_gemm_plugin="auto")
    assert names(result) == ["gemm_plugin"]


def test_a_set_for_the_second_side_adds_to_those_of_both(lens):
    text = lens("diff", "model", "--set", "max_batch_size=4", "--to_set", "max_seq_len=4000", "--json")[1]
    assert [change["name"] for change in json.loads(text)["settings"]] == ["max_seq_len"]


def test_a_built_engines_folder_keeps_its_settings(folder):
    for batch in (8, 16):
        (folder / str(batch)).mkdir()
        config = {"version": "1.2.0", "pretrained_config": SMALL, "build_config": {"max_batch_size": batch}}
        (folder / str(batch) / "config.json").write_text(json.dumps(config))
    assert names(diff("8", "16"))[0] == "max_batch_size"


def test_across_back_ends_modules_are_paired_by_what_they_do():
    result = diff(RECORDED / "dense/config.json", RECORDED / "dense", backend="tensorrt", tp_size=2)
    parts = {pair.name: pair for pair in result.comparison.parts}
    assert result.changes == [] and "backend" in names(result)
    for name in ("attention", "MLP", "norm"):
        assert parts[name].before.weight_bytes == parts[name].after.weight_bytes > 0
        assert parts[name].before.collectives == parts[name].after.collectives
    assert ("reduce_fusion", 0) in [(fusion.name, fusion.before) for fusion in result.fusions]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "Only one side"),
        (("--to_tp_size", 2, "--max_throughput_drop", 5), "needs a workload"),
        (("--to_tp_size", 2, "--max_kv_cache_drop", "lots"), "Use a percentage"),
        (("--to_tp_size", 2, "--fail_on", "errors"), "Use new_error"),
        (("--to_config", "absent.yaml"), "absent.yaml: no such file"),
    ],
)
def test_bad_input_is_one_error(lens, words, said):
    status, text = lens("diff", "model", *words)
    assert status == 2 and said in text


def test_markdown_keeps_a_users_text_as_text_and_a_token_to_itself(folder, lens):
    variables = {"A|B": "@someone <img src=x> [a](http://b) `c`\n# d", "HF_TOKEN": "hf_secret"}
    (folder / "@team #1.yaml").write_text(yaml.safe_dump({"env_overrides": variables}))
    for form in ((), ("--json",), ("--markdown",)):
        status, text = lens("diff", "model", "--to_config", "@team #1.yaml", *form)
        assert status == 1 and "HF_TOKEN" in text and "hf_secret" not in text
    outside_code = re.sub(r"(`+)(?!`).+?(?<!`)\1(?!`)", "", text.removeprefix("###"))
    assert "someone" in text and not set(outside_code) & set("@<[#`")
    (row,) = [line for line in text.splitlines() if "someone" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 5


def test_a_secret_is_stored_in_no_file_and_a_change_to_it_is_still_named(folder):
    for name in ("one", "two"):
        secrets = {"internal_request_auth_key": f"s3cret-{name}", "env_overrides": {"HF_TOKEN": f"s3cret-{name}"}}
        dry_serve("model", name, config=secrets, otlp_traces_endpoint="http://me:s3cret@collector")
    assert not any("s3cret" in path.read_text() for path in (folder / "one").iterdir())
    assert sorted(names(diff("one", "two"))) == ["env_overrides.HF_TOKEN", "internal_request_auth_key"]


def test_check_writes_markdown(lens):
    status, text = lens("check", "model", "--tp_size", 3, "--markdown")
    assert status == 1 and re.match(r"### \d errors", text) and "`[heads-not-divisible]`" in text
    assert "| weights |" in lens("check", "model", "--markdown")[1]


def test_the_picture_marks_a_change_of_size_faintly_and_a_removed_layer_strongly(folder):
    result = diff("model", tp_size=2, to_config={"enable_attention_dp": True})
    old = ET.parse(result.save("diff.svg")).getroot().find("{*}g")
    cards = [node for node in old.iter() if node.get("class") == "node"]
    strokes = {"".join(card.itertext()): {shape.get("stroke") for shape in card} for card in cards}
    strong = [text for text, colours in strokes.items() if colours & {COLOURS["removed"], COLOURS["changed"]}]
    assert strong and all("all-reduce" in text for text in strong)
    assert sum(COLOURS["resized"] in colours for colours in strokes.values()) >= 4
