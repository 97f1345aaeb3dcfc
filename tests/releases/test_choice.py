"""Which release a run follows, and what that changes."""

import copy
import json
import pickle

import pytest
from embedded_models import config_of
from small_models import small_llama, write_model

from trtllm_lens import BuildConfig, InputError, PluginConfig, build, check
from trtllm_lens.backends.tensorrt.frontends import build_request, choose_installation
from trtllm_lens.cli.handover import require_installed_release
from trtllm_lens.cli.main import trtllm_build, trtllm_lens
from trtllm_lens.errors import Unsupported
from trtllm_lens.releases import FIRST_RELEASE, FOLLOWED, named_release

MODEL = small_llama(num_hidden_layers=1)
FMHA = ("tokens_per_block", "use_paged_context_fmha", "use_fp8_context_fmha")


def prepared(model=MODEL, **flags):
    request = build_request(model, flags)
    return request.prepare()


def fmha(**flags):
    plugins = prepared(**flags).build_config.plugin_config
    return tuple(getattr(plugins, name) for name in FMHA)


def said(build, setting):
    return " ".join(note.message for note in build.notes if note.setting == setting)


@pytest.mark.parametrize("record", FOLLOWED, ids=lambda record: record.name)
def test_each_listed_name_finds_its_record(record):
    assert named_release(record.name).since == record.since


@pytest.mark.parametrize("given", ["0.16", "0.22", "1.3", "2.0", "latest", "1.2x", ""])
def test_an_unknown_release_lists_the_known_ones(given):
    with pytest.raises(InputError, match=r"0\.17\.0\.dev, 0\.17\.0, 0\.18, .*1\.2, 1\.3\.0rc"):
        check(MODEL, release=given)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (32, True, False)),
        ({"release": "0.17.0.dev"}, (64, False, False)),
        ({"release": "0.18.2"}, (64, False, False)),
        ({"release": 1.2}, (32, True, False)),
        ({"release": "1.2", "quant_algo": "FP8"}, (32, True, False)),
        ({"release": "1.2", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}, (32, True, True)),
        ({"release": "1.2", "quant_algo": "FP8", "use_paged_context_fmha": False}, (32, False, True)),
        ({"release": "1.2", "kv_cache_quant_algo": "INT8"}, (32, False, False)),
        ({"release": "1.2", "kv_cache_quant_algo": "FP8"}, (32, False, False)),
        ({"release": "1.2", "context_fmha": False}, (32, False, False)),
    ],
)
def test_a_release_has_its_own_defaults_and_overrides(flags, expected):
    assert fmha(**flags) == expected


def test_a_build_config_takes_the_releases_defaults_only_for_what_was_left_alone():
    assigned = BuildConfig()
    assigned.plugin_config.use_paged_context_fmha = False
    stated = BuildConfig(plugin_config=PluginConfig(tokens_per_block=64))
    assert fmha(build_config=BuildConfig(), release="0.17.0.dev") == (64, False, False)
    assert fmha(build_config=BuildConfig(), release="0.17.0.dev", tokens_per_block=32) == (32, False, False)
    assert fmha(build_config=BuildConfig()) == (32, True, False)
    assert fmha(build_config=BuildConfig(), release="1.2") == (32, True, False)
    assert fmha(build_config=BuildConfig(), release="1.2", tokens_per_block=64) == (64, True, False)
    assert fmha(build_config=copy.deepcopy(assigned), release="1.2") == (32, False, False)
    assert fmha(build_config=pickle.loads(pickle.dumps(stated)), release="1.2") == (64, True, False)


@pytest.mark.parametrize(
    ("changes", "flags", "why"),
    [
        ({}, {"qformat": "nvfp4"}, "NVFP4 came in TensorRT-LLM 0.17.0"),
        ({}, {"norm_quant_fusion": False}, "--norm_quant_fusion came in TensorRT-LLM 0.19"),
        ({"architecture": "Qwen3ForCausalLM"}, {}, "Qwen3ForCausalLM came in TensorRT-LLM 1.0"),
    ],
)
def test_what_came_after_the_named_release_is_refused_with_the_one_that_has_it(changes, flags, why):
    found = prepared(MODEL | changes, **flags)
    assert found.model_config.release.version == "1.2"
    with pytest.raises(Unsupported, match=f"{why}, after 0.17.0.dev. Use --release"):
        prepared(MODEL | changes, **flags, release="0.17.0.dev")


@pytest.mark.parametrize(
    ("flags", "network"),
    [
        ({"release": "0.18"}, "0.17.0.dev"),
        ({"release": "0.18", "qformat": "nvfp4"}, "1.3.0rc3"),
        ({"release": "0.20"}, "1.3.0rc3"),
        ({"release": "1.3.0rc3"}, None),
        ({"release": "0.17.0.dev"}, None),
        ({}, "1.3.0rc3"),
    ],
)
def test_a_release_between_says_whose_network_is_drawn(flags, network):
    found = prepared(**flags)
    assert f"network of {network}:" in said(found, "release") if network else not said(found, "release")
    assert found.model_config.release.has_last_network == ("1.3.0rc3" in (network, flags.get("release")))


def test_nvfp4_takes_its_plugin_unless_that_is_disabled():
    for given in ({}, {"build_config": BuildConfig()}):
        plugins = [prepared(qformat="nvfp4", gemm_plugin=word, **given) for word in (None, "disable")]
        assert [each.build_config.plugin_config.gemm_plugin for each in plugins] == ["nvfp4", None]


def test_a_flag_that_went_is_named_with_its_successor(tmp_path, capsys):
    assert trtllm_build(["--model_config", str(write_model(tmp_path)), "--dry-run", "--max-output-len=9"]) == 2
    assert "--max_output_len was removed in TensorRT-LLM 0.12. Use --max_seq_len" in capsys.readouterr().err
    with pytest.raises(InputError, match="max_output_len was removed"):
        build(MODEL, BuildConfig(dry_run=True), max_output_len=9)
    with pytest.raises(InputError, match=r"--gpus_per_node was removed in TensorRT-LLM 1\.2"):
        prepared(release="1.2", gpus_per_node=4)
    assert prepared(release="1.1", gpus_per_node=4).model_config.mapping.gpus_per_node == 4


@pytest.mark.parametrize("release", [None, "0.18", "1.2"])
@pytest.mark.parametrize("algo", ["FP8_BLOCK_SCALES", "W4A16_MXFP4"])
def test_an_algorithm_that_would_stay_unquantized_is_refused_with_the_way_forward(algo, release):
    for model, flags in ((MODEL | {"quantization": {"quant_algo": algo}}, {}), (MODEL, {"quant_algo": algo})):
        with pytest.raises(Unsupported, match=f"never had the algorithm {algo}.*--backend pytorch"):
            check(model, release=release, **flags)


def test_the_summary_names_the_release_and_a_saved_network_keeps_it(tmp_path, capsys):
    words = ["--model_config", str(write_model(tmp_path, num_hidden_layers=1))]
    out = str(tmp_path / "out")
    assert trtllm_lens(["check", *words]) == 0
    assert "Back end: TensorRT. Release: 1.2. Front end: trtllm-lens embedded" in capsys.readouterr().out
    assert trtllm_build([*words, "--release", "1.2.1", "--dry-run", "--visualize-network", "--output_dir", out]) == 0
    assert "Release: 1.2.1." in capsys.readouterr().out
    assert check(out, release="1.2").source.endswith("1.2.1")
    with pytest.raises(InputError, match="--release cannot change a saved network"):
        check(out, release="0.20")


def test_a_named_release_is_held_against_the_tensorrt_llm_at_hand(tmp_path, monkeypatch):
    package = tmp_path / "tensorrt_llm"
    (package / "commands").mkdir(parents=True)
    for name, text in (("__init__.py", ""), ("commands/build.py", ""), ("version.py", '__version__ = "1.1.0"')):
        (package / name).write_text(text)
    with pytest.raises(InputError, match=r"--release 1\.2 is not TensorRT-LLM 1\.1\.0"):
        choose_installation("auto", tmp_path, "1.2")
    monkeypatch.syspath_prepend(tmp_path)
    assert choose_installation("auto", None, "1.1").root == tmp_path
    assert choose_installation("auto", None, "1.2") is None
    with pytest.raises(InputError, match="would build the engine"):
        require_installed_release("1.2")


LATER_FIELDS = {
    "mapping": {"attn_tp_size": 1, "attn_cp_size": 1, "moe_cluster_size": 1, "cp_config": {}, "auto_parallel": False},
    "quantization": {"mamba_ssm_cache_dtype": None},
    "residual_multiplier": 1.0,
}


@pytest.mark.parametrize("release", ["0.17.0.dev", "1.2"])
def test_a_later_checkpoints_fields_are_no_misspellings(release):
    found = prepared(MODEL | LATER_FIELDS, release=release)
    assert not said(found, "model_config")
    assert (found.model_config.release == FIRST_RELEASE) == (release == "0.17.0.dev")


def test_a_later_field_that_asks_for_something_is_named():
    config = config_of(MODEL | {"residual_multiplier": 0.2, "mapping": {"enable_attention_dp": True}}, "0.17.0.dev")
    multiplier, parallelism = config.warnings
    assert "Use --release 0.17.0" in multiplier and "enable_attention_dp is set" in parallelism


def test_the_plugin_settings_of_a_file_count_as_in_its_release(tmp_path):
    file = tmp_path / "build.json"
    plugins = {"gemm_plugin": "auto", "dora_plugin": False}
    file.write_text(
        json.dumps({"visualize_network": None, "lora_config": {"max_loras": None}, "plugin_config": plugins})
    )
    early, last, unnamed = (prepared(build_config=file, release=release) for release in ("0.18", "1.2", None))
    assert [each.build_config.plugin_config.gemm_plugin for each in (early, last, unnamed)] == ["auto", None, None]
    assert "would drop gemm_plugin. They are not drawn" in said(last, "build_config")
    assert "They are not drawn" in said(unnamed, "build_config") and unnamed.model_config.release.version == "1.2"
