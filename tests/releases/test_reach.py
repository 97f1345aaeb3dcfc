import ast
import re
from pathlib import Path

import pytest
from small_models import small_llama

import trtllm_lens
from trtllm_lens import BuildConfig, InputError, PluginConfig, PretrainedConfig
from trtllm_lens.backends.tensorrt.config.conversion import read_options, reconverted
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.backends.tensorrt.embedded import LLaMAForCausalLM, define
from trtllm_lens.releases import FIRST_RELEASE
from trtllm_lens.trt.walk import walk

PACKAGE = Path(trtllm_lens.__file__).parent
VERSION_IN_HAND = r"(?i)release\S*\.(number|since|series|version)\b|\bVersion\.parse"
MADE_UP = FIRST_RELEASE.changed(
    "7.7.0",
    quant_algos=(*FIRST_RELEASE.quant_algos, "FP3"),
    all_reduce_strategies=("NCCL", "AUTO", "UB"),
    plugin_defaults={**FIRST_RELEASE.plugin_defaults, "tokens_per_block": 16},
    reduce_fusion_architectures=(),
)


def made_up_config(**fields):
    return PretrainedConfig.from_fields(ConfigFields(small_llama(**fields), "config", release=MADE_UP))


def test_a_releases_data_decides_what_a_config_may_hold():
    assert made_up_config(quantization={"quant_algo": "fp3"}).quantization.quant_algo == "FP3"
    assert "in TensorRT-LLM 7.7," in made_up_config(colour=1).warnings[0]
    with pytest.raises(InputError, match="quant_algo"):
        PretrainedConfig.from_dict(small_llama(quantization={"quant_algo": "fp3"}))


def test_a_releases_data_reaches_the_overrides_and_the_network():
    config = reconverted(made_up_config(), read_options({"tp_size": 2}, release=MADE_UP))
    asked = BuildConfig(plugin_config=PluginConfig(reduce_fusion=True, **MADE_UP.plugin_defaults))
    resolved = resolve(config, asked)
    assert "reduce_fusion" in [note.setting for note in resolved.notes if note.kind == "overridden"]
    definition = define(LLaMAForCausalLM(config), resolved.build_config)
    network = walk(definition.network, definition.side_table)
    fields = {layer.op: layer.plugin.fields for layer in network.layers if layer.plugin}
    assert (network.frontend, network.release) == ("embedded", "7.7.0")
    assert (fields["AllReduce"]["strategy"], fields["GPTAttention"]["tokens_per_block"]) == (1, 16)


def release_numbers(source):
    """The lines that name a release in a string other than a docstring, or that get at a version to compare."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            if re.search(r"TensorRT-LLM v?\d|^0\.1\d\b", node.value):
                yield node.lineno
        elif isinstance(node, ast.Compare) and re.search(VERSION_IN_HAND, ast.unparse(node)):
            yield node.lineno


@pytest.mark.parametrize("line", ['say("TensorRT-LLM 0.17 fails")', "release.number > (0, 17)", 'x == "0.17.0"'])
def test_the_search_for_release_numbers_finds_them(line):
    assert list(release_numbers(line)) == [1]


def test_only_releases_and_ops_know_release_numbers():
    knowing = [PACKAGE / name for name in ("releases", "backends/pytorch/releases", "ops")]
    files = [path for path in PACKAGE.rglob("*.py") if not any(map(path.is_relative_to, knowing))]
    assert [f"{path}:{line}" for path in files for line in release_numbers(path.read_text())] == []
