import json

import pytest
from command_lines import prepared
from embedded_models import config_of
from references import SHARED, SHARED_CASES, needs_shared
from small_models import FIRST, small_llama

from trtllm_lens import BuildConfig, BuildError, InputError, PluginConfig
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.releases import FIRST_RELEASE


def resolved(model=None, **settings):
    return resolve(config_of(small_llama(**model or {}), FIRST), BuildConfig.from_dict(settings))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("visualize", [True, "pictures"])
def test_a_config_survives_its_json_round_trip(tmp_path, encoding, visualize):
    config = BuildConfig(dry_run=True, visualize_network=visualize, plugin_config=PluginConfig(gemm_plugin="auto"))
    (tmp_path / "build.json").write_text(json.dumps(config.to_dict()), encoding=encoding)
    assert BuildConfig.from_json_file(tmp_path / "build.json") == config


def test_values_may_be_spelled_as_on_the_command_line():
    plugins = {"reduce_fusion": "enable", "moe_plugin": "disable", "gemm_plugin": "Float16"}
    config = BuildConfig.from_dict({"max_batch_size": "8", "kv_cache_type": "paged", "plugin_config": plugins})
    assert (config.max_batch_size, config.kv_cache_type) == (8, "PAGED")
    assert config.plugin_config == PluginConfig(reduce_fusion=True, moe_plugin=None, gemm_plugin="float16")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_batchsize": 1}, "Did you mean max_batch_size"),
        ({"max_batch_size": 1.5}, "max_batch_size is 1.5"),
        ({"max_batch_size": -1}, "from 1 to"),
        ({"plugin_config": {"gemm_plugin": "int8"}}, 'plugin_config.gemm_plugin is "int8"'),
        ({"use_refit": None}, "use_refit is missing. Set it to true or false"),
        ({"lora_config": {"lora_dir": "one"}}, 'lora_config.lora_dir is "one". Set it to a list of names'),
        ({"auto_parallel_config": {"same_spec_io": {"a": 1}}}, "same_spec_io.a is 1"),
        ({"plugin_config": 3}, "plugin_config is 3"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, settings, message):
    (tmp_path / "build.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match=f"build.json: .*{message}"):
        BuildConfig.from_json_file(tmp_path / "build.json")


@pytest.mark.parametrize(("kind", "length"), [("linear", 8192), ("dynamic", 8192)])
def test_rope_scaling_stretches_the_default_length(kind, length):
    assert resolved({"rotary_scaling": {"type": kind, "factor": 4.0}}).build_config.max_seq_len == length


def test_token_counts_are_capped_by_a_full_batch():
    build = resolved(max_batch_size=2, max_seq_len=100, opt_num_tokens=500).build_config
    assert (build.max_input_len, build.max_num_tokens, build.opt_num_tokens) == (100, 200, 200)


def test_user_buffers_fall_with_reduce_fusion():
    result = resolved({"tp_size": 2, "pp_size": 2}, plugin_config={"reduce_fusion": True, "user_buffer": True})
    assert [note.setting for note in result.notes if note.kind == "overridden"] == ["reduce_fusion", "user_buffer"]
    assert not result.build_config.plugin_config.user_buffer


def test_contradicting_cache_settings_fail_the_build():
    with pytest.raises(BuildError, match="contradicts paged_kv_cache"):
        resolved(kv_cache_type="continuous", plugin_config={"paged_kv_cache": True})


@needs_shared
@pytest.mark.parametrize(
    "case",
    [SHARED / case / "case.json" for case in SHARED_CASES if case != "gemma2-9b-tp2"],  # It has no engine config.
    ids=lambda path: path.parent.name,
)
def test_the_settings_are_those_that_tensorrt_llm_wrote(case):
    flags = json.loads(case.read_text())["flags"]
    got = prepared(["--model_config", str(case.with_name("config.json")), *flags]).build_config.engine_settings(
        FIRST_RELEASE
    )
    want = json.loads(case.with_name("engine_config.json").read_text())["build_config"]
    want["auto_parallel_config"]["cluster_key"] = None  # TensorRT-LLM reads it from the GPU.
    want["lora_config"]["trtllm_modules_to_hf_modules"] = {}  # Its model classes fill that in.
    assert got == want
