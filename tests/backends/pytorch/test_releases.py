"""Each difference between the releases of trtllm-serve, at a release before it and at one after it."""

import dataclasses
import json

import pytest
from deployments import (
    BLOCK_FP8,
    DENSE,
    EXPERT,
    HYBRID,
    LATENT,
    MXFP4,
    SketchingFrontend,
    deployment,
    modelopt,
    sketched,
)

import trtllm_lens
from trtllm_lens.backends.pytorch import releases
from trtllm_lens.backends.pytorch.backend import BACKEND
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.line import read_line
from trtllm_lens.backends.pytorch.memory import cache_pools, predicted_state_bytes
from trtllm_lens.backends.pytorch.releases import NEWEST, ServeRelease, release_at
from trtllm_lens.backends.pytorch.releases.history import HISTORY
from trtllm_lens.backends.pytorch.rules import check_deployment
from trtllm_lens.cli.main import trtllm_lens as main
from trtllm_lens.errors import InputError
from trtllm_lens.releases import Version, release_of
from trtllm_lens.spec.deployment import Change

NVFP4 = modelopt("NVFP4")
MARLIN = {"moe_config": {"backend": "MARLIN"}, "nvfp4_gemm_config": {"allowed_backends": ["marlin"]}}
GRAPHS = {"cuda_graph_config": {"batch_sizes": [1, 3, 64], "max_batch_size": 64}}


@pytest.fixture(autouse=True)
def frontend(monkeypatch):
    for module in ("request", "backend"):
        monkeypatch.setattr(f"trtllm_lens.backends.pytorch.{module}.recording_frontend", lambda *_: SketchingFrontend())


def severities(code, deployed):
    return [found.severity for found in check_deployment(deployed) if found.code == code]


def warnings_of(line):
    return [note.message for note in line.notes if note.is_warning]


def test_the_history_is_in_order_and_names_only_fields_of_the_record():
    numbers = [Version.parse(entry.since) for entry in HISTORY]
    assert numbers == sorted(numbers)
    assert all(Version.parse(entry.maybe_since) <= Version.parse(entry.since) for entry in HISTORY)
    fields = {field.name for field in dataclasses.fields(ServeRelease)}
    assert {name for entry in HISTORY for name in entry.fields} <= fields


@pytest.mark.parametrize(
    ("code", "config", "gpu", "options", "before", "in_doubt", "after"),
    [
        ("expert-backend", EXPERT | BLOCK_FP8, "B200", {}, "1.3.0rc14", "1.3.0rc16", "1.3.0rc18"),
        ("gpu-lacks-kernel", EXPERT | BLOCK_FP8, "RTX-PRO-6000", {}, "1.3.0rc6", "1.3.0rc7", "1.3.0rc8"),
        ("gpu-lacks-kernel", EXPERT | NVFP4, "H200", MARLIN, "1.3.0rc12", "1.3.0rc15", "1.3.0rc22"),
        ("gpu-lacks-kernel", EXPERT | NVFP4, "L40S", MARLIN, "1.3.0rc22", "1.3.0rc23", "1.3.0rc24"),
        ("gpu-lacks-kernel", HYBRID | NVFP4, "H200", {}, "1.3.0rc12", "1.3.0rc17", "1.3.0rc18"),
        ("gpu-lacks-kernel", DENSE, "B300", {}, "1.0", "1.1.0rc1", "1.1"),
        ("block-reuse", HYBRID, "H100", {}, "1.3.0rc3", "1.3.0rc5", "1.3.0rc7"),
        (
            *("block-reuse", HYBRID, "H100", {"kv_cache_config": {"enable_block_reuse": True}}),
            *("1.3.0rc7", "1.3.0rc12", "1.3.0rc22"),
        ),
        (
            *("kv-cache-type", DENSE | modelopt("NVFP4", kv_cache_quant_algo="FP8"), "B200"),
            *({"kv_cache_config": {"dtype": "nvfp4"}}, "1.3.0rc3", "1.3.0rc6", "1.3.0rc7"),
        ),
        (
            *("kv-cache-type", LATENT | {"architectures": ["GlmMoeDsaForCausalLM"]}, "B200"),
            *({"kv_cache_config": {"dtype": "nvfp4"}}, "1.3.0rc24", "1.3.0rc25", "1.3.0rc26"),
        ),
    ],
)
def test_an_error_becomes_a_warning_in_doubt_and_is_then_gone(code, config, gpu, options, before, in_doubt, after):
    old, doubtful, new = (deployment(config, gpu, release=name, **options) for name in (before, in_doubt, after))
    assert (severities(code, old), severities(code, doubtful)) == (["error"], ["warning"])
    assert set(severities(code, new)) <= {"note"}
    [error] = [found for found in check_deployment(old) if found.code == code]
    assert f"changed between {before} and 1." in error.message and "release" in error.changes[-1]


def test_nvfp4_on_hopper_names_the_options_that_choose_marlin():
    [found] = check_deployment(deployment(EXPERT | NVFP4, "H200", release=NEWEST.version, max_seq_len=99))
    assert found.severity == "warning" and "moe_config.backend: MARLIN and nvfp4_gemm_config" in found.fix


def test_a_later_release_is_a_fix_that_is_tried():
    result = trtllm_lens.check(EXPERT | BLOCK_FP8, gpu="RTX-PRO-6000", release="1.3.0rc3", max_batch_size=8)
    [error] = result.verdict.errors
    assert result.release == "1.3.0rc3" and error.fix.startswith("--release 1.3.0rc8 would ")


def test_a_later_release_is_offered_beside_another_fix():
    [error] = trtllm_lens.check(EXPERT | BLOCK_FP8, gpu="B200", release="1.3.0rc3").verdict.errors
    assert error.fix.startswith("moe_config.backend: TRTLLM") and "--release 1.3.0rc18 clears it too" in error.fix


def test_a_limit_in_doubt_has_a_fix_too():
    found = trtllm_lens.check(DENSE, gpu="H100", config={"kv_cache_config": {"sink_token_length": 4}}).findings
    [warning] = [finding for finding in found if finding.code == "start-up-check"]
    assert warning.severity == "warning" and "no kv_cache_config.sink_token_length" in warning.fix


def test_shared_memory_is_spoken_of():
    assert any("shares its memory" in found.message for found in trtllm_lens.check(DENSE, gpu="GB10").findings)


def test_a_later_release_that_refuses_the_options_is_no_fix():
    with pytest.raises(InputError, match="WIDEEP"):
        deployment(EXPERT, moe_config={"backend": "WIDEEP"}).changed(Change(release=NEWEST.version))


def test_a_network_keeps_its_release_and_an_older_file_is_of_rc3():
    network = sketched(deployment(DENSE, release="1.3.0rc18"))
    assert Serving.of(network).release.version == "1.3.0rc18"
    del network.build_config["release"]
    assert Serving.of(network).release.version == "1.3.0rc3"


@pytest.mark.parametrize("given", ["0.21", "1.3.0rc", "latest", "1"])
def test_what_is_no_release_of_this_back_end_is_refused(given):
    with pytest.raises(InputError, match=f"--release {given} .*such as 1.2 or 1.3.0rc18"):
        read_line({"release": given})


@pytest.mark.parametrize(("release", "ranks", "is_warned"), [("1.3.0rc15", 1, True), ("1.3.0rc19", 4, False)])
def test_a_typed_flag_beats_the_file_where_the_release_says_so(release, ranks, is_warned):
    line = read_line({"config": {"tensor_parallel_size": 1}, "tp_size": 4, "release": release})
    assert line.options == {"tensor_parallel_size": ranks} and bool(warnings_of(line)) == is_warned
    assert ("tensor_parallel_size" in line.in_file) == (ranks == 1)


@pytest.mark.parametrize(("release", "blocks"), [("1.3.0rc3", 2), ("1.4.0rc1", 4)])
def test_a_model_in_the_file_is_warned_of(tmp_path, release, blocks):
    (tmp_path / "config.json").write_text(json.dumps(DENSE | {"num_hidden_layers": 2}))
    request = BACKEND.read_request(DENSE, {"config": {"model": str(tmp_path)}, "release": release}, None, False)
    assert request.deployment.model.blocks == blocks
    assert any(note.is_warning and "sets model to" in note.message for note in request.notes)


def test_set_beats_the_flags_and_the_file():
    written = {"kv_cache_config": {"dtype": "auto", "max_tokens": 5}, "cuda_graph_config": {}}
    assignments = ["kv_cache_config.dtype=nvfp4", "cuda_graph_config=null", "pp_partition=[1, 3]"]
    line = read_line({"config": written, "kv_cache_dtype": "fp8", "set": assignments})
    cache = {"dtype": "nvfp4", "max_tokens": 5}
    assert line.options == {"kv_cache_config": cache, "cuda_graph_config": None, "pp_partition": [1, 3]}
    assert [note.setting for note in line.notes if note.kind == "overridden"] == ["kv_cache_dtype"]
    assert not read_line({"max_batch_size": 8, "set": ["max_batch_size=8"]}).notes


@pytest.mark.parametrize(
    ("assignments", "named"),
    [
        (["max_seq_len"], "is not KEY=VALUE"),
        (["env_overrides.HF_TOKEN=secret"], r"cannot set env_overrides.HF_TOKEN\. "),
        (["model=x"], "cannot set model"),
        (["max_seq_len=[1"], "--set max_seq_len is not valid YAML"),
        (["max_seq_len=long"], "--set: max_seq_len is .long"),
        (["moe_config={}", "moe_config.backend=AUTO"], "Set only one"),
    ],
)
def test_a_bad_assignment_is_named(assignments, named):
    with pytest.raises(InputError, match=named):
        read_line({"set": assignments})


def test_todays_flags_are_taken_on_the_command_line(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(EXPERT))
    flags = "--tp_size 2 --enable_attention_dp --kv_cache_dtype fp8 --served_model_name x --hf_revision main"
    flags += " --no-telemetry --generation-config auto --set max_batch_size=4 --set max_seq_len=64 --gpu H200 --json"
    assert main(["trtllm-serve", str(tmp_path), "--output_dir", str(tmp_path / "out"), *flags.split()]) == 0
    assert not [found for found in json.loads(capsys.readouterr().out)["findings"] if found["severity"] != "note"]
    given = json.loads((tmp_path / "out/rank0.json").read_text())["build_config"]["given"]
    assert given["enable_attention_dp"] and given["kv_cache_config"] == {"dtype": "fp8"} and given["max_seq_len"] == 64


def test_the_cache_type_chooses_no_back_end():
    assert trtllm_lens.check(DENSE, kv_cache_dtype="fp8").backend == "pytorch"
    with pytest.raises(InputError, match="with no --backend tensorrt"):
        trtllm_lens.check(DENSE, kv_cache_dtype="int8")


def test_a_fix_is_spelled_with_the_flags_that_the_release_has():
    change = Change({"kv_cache_config.dtype": "fp8"})
    assert BACKEND.spell(deployment(DENSE, release="1.3.0rc3"), change).flags == ()
    assert BACKEND.spell(deployment(DENSE, release="1.3.0rc7"), change).flags == ("--kv_cache_dtype", "fp8")


@pytest.mark.parametrize(
    ("arguments", "lacking", "having", "said"),
    [
        ({"kv_cache_dtype": "fp8"}, "1.3.0rc3", "1.3.0rc7", "came by 1.3.0rc7. Set kv_cache_config.dtype"),
        ({"set": ["max_seq_len=9"]}, "1.3.0rc24", "1.4.0rc1", "--set is not a flag .* came by 1.4.0rc1"),
        ({"config": {"kv_cache_config": {"avg_seq_len": 9}}}, "1.3.0rc3", "1.3.0rc22", r"came by 1.3.0rc22\. Remove"),
        ({"config": {"moe_config": {"backend": "MARLIN"}}}, "1.2.1", "1.3.0rc22", "came by 1.3.0rc22"),
        ({"config": {"moe_config": {"backend": "WIDEEP"}}}, None, "1.3.0rc18", "went by 1.3.0rc29"),
        ({"config": {"sampler_type": "TorchSampler"}}, "1.4.0rc1", "1.2.1", "went by 1.3.0rc29"),
        ({"config": GRAPHS}, "1.3.0rc3", "1.3.0rc22", "batch_sizes and a max_batch_size that disagree"),
    ],
)
def test_what_a_release_lacks_is_an_error_that_says_when_it_came_or_went(arguments, lacking, having, said):
    assert not warnings_of(read_line({**arguments, "release": having}))
    with pytest.raises(InputError, match=said):
        read_line({**arguments, "release": lacking})


def test_a_key_in_doubt_is_a_warning():
    [warning] = warnings_of(read_line({"config": {"kv_cache_config": {"avg_seq_len": 9}}, "release": "1.3.0rc12"}))
    assert "not known whether TensorRT-LLM 1.3.0rc12 takes kv_cache_config.avg_seq_len" in warning


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cache_transceiver_config": {"backend": "NIXLL"}}, "NIXLL is not a value.*NIXL, MOONCAKE"),
        ({"scheduler_config": {"capacity_scheduler_policy": "MAX_UTIL"}}, "MAX_UTIL is not a value.*MAX_UTILIZATION"),
        ({"kv_cache_config": {"dtype": "bfloat16"}}, "bfloat16 is not a value.*auto, fp8"),
        ({"enable_attention_db": True}, "Did you mean enable_attention_dp"),
        ({"min_seq_len": 1}, "min_seq_len is not an option(?!.*Did you mean)"),
    ],
)
def test_what_was_never_seen_is_an_error_only_where_a_release_is_named(options, said):
    with pytest.raises(InputError, match=said):
        read_line({"config": options, "release": NEWEST.version})
    for later in (None, "9.0"):
        [warning] = warnings_of(read_line({"config": options, "release": later}))
        assert "the run goes on" in warning


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"kv_cache_config": {"host_cache_size": "10GB"}}, "10GB.*a whole number of bytes"),
        ({"cuda_graph_config": {"batch_sizes": [1, 2], "max_batch_size": 64}}, "the largest of them must be 64"),
        ({"speculative_config": {"decoding_type": "NGram", "relaxed_topk": 2}}, "for another decoding_type"),
        ({"speculative_config": {"decoding_type": "Eagle3", "max_draft_len": 3}}, "needs .*speculative_model"),
    ],
)
def test_what_no_release_takes_is_an_error_with_none_named(options, said):
    with pytest.raises(InputError, match=said):
        read_line({"config": options})


def test_an_unknown_attention_back_end_is_warned_of_as_the_default_runs():
    assert severities("flag-overridden", deployment(DENSE, attn_backend="FOO")) == ["warning"]


def test_the_recurrent_state_has_the_type_in_the_config_once_the_release_reads_it():
    config = HYBRID | {"mamba_ssm_cache_dtype": "float32"}
    before, after = (predicted_state_bytes(deployment(config, release=name)) for name in ("1.3.0rc3", "1.3.0rc6"))
    assert before == predicted_state_bytes(deployment(HYBRID)) and after == pytest.approx(2 * before, rel=0.02)
    halved = deployment(config, release="1.3.0rc6", kv_cache_config={"mamba_ssm_cache_dtype": "float16"})
    assert predicted_state_bytes(halved) == before


@pytest.mark.parametrize(
    ("config", "release", "cache", "windows"),
    [
        (MXFP4, "1.3.0rc24", {}, [4096]),
        (MXFP4, "1.3.0rc29", {}, [128, 4096]),
        (MXFP4, "1.3.0rc29", {"use_kv_cache_manager_v2": False}, [4096]),
        ({}, "1.3.0rc29", {}, [4096]),
        ({}, "1.3.0rc29", {"use_kv_cache_manager_v2": True}, [128, 4096]),
        ({"architectures": ["Gemma4ForCausalLM"]}, "1.3.0rc10", {}, [128, 4096]),
        ({"architectures": ["Gemma4ForCausalLM"]}, "1.3.0rc16", {"max_attention_window": [512]}, [512]),
    ],
)
def test_the_cache_keeps_only_the_models_windows_where_the_release_follows_them(config, release, cache, windows):
    deployed = deployment(DENSE | config | {"sliding_window": 128}, release=release, kv_cache_config=cache)
    assert [pool.window for pool in cache_pools(sketched(deployed), deployed)] == windows


def test_one_more_entry_in_the_history_is_a_release(monkeypatch):
    entry = type(HISTORY[0])("7.0", options={"new_option": int}, linear_kernels={"FP8": (80,)})
    monkeypatch.setattr(releases, "HISTORY", (*HISTORY, entry))
    assert not read_line({"config": {"new_option": 1}, "release": "7.0"}).notes
    assert release_at("7.0").linear_kernels["NVFP4"] == NEWEST.linear_kernels["NVFP4"]
    [error] = check_deployment(deployment(DENSE | modelopt("FP8"), "A100-80GB", release=NEWEST.version))
    assert error.changes == (Change(release="7.0"),)


def test_streaming_llm_is_refused_from_1_0():
    assert release_of("0.21.0").has_streaming_llm and not release_of("1.0.0").has_streaming_llm
