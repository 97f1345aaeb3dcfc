import xml.etree.ElementTree as ET

import pytest

import trtllm_lens
from trtllm_lens.trt.runtime import tensorrt

PUBLIC = """BuildConfig BuildError Engine Graph InputError LLaMAForCausalLM LensError LoraConfig PluginConfig
PretrainedConfig SideTable __version__ build load model_class parallel_build visualize walk
FalconForCausalLM GemmaForCausalLM GPTForCausalLM Phi3ForCausalLM QWenForCausalLM
PairResult
migrate MigrateResult check diff dry_serve fusions plan PlanResult CheckResult DiffResult FusionsResult"""


def test_the_public_names_are_the_listed_ones():
    assert sorted(trtllm_lens.__all__) == sorted(PUBLIC.split())
    assert all(getattr(trtllm_lens, name) for name in trtllm_lens.__all__)


@pytest.fixture
def network():
    trt = tensorrt()
    builder = trt.Builder(trt.Logger(trt.Logger.INTERNAL_ERROR))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    layer = network.add_activation(network.add_input('x"<&', trt.float32, (2, 3)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    return network


def test_a_network_built_by_hand_is_drawn_to_a_file(network, tmp_path):
    graph = trtllm_lens.visualize(network, tmp_path / "new" / "relu.svg")
    assert 'x"<&' in "".join(ET.parse(tmp_path / "new" / "relu.svg").getroot().itertext())
    assert graph.network == trtllm_lens.walk(network).network


def test_a_folder_gets_all_three_files(network, tmp_path):
    graph = trtllm_lens.visualize(network, tmp_path / "relu")
    assert sorted(path.name for path in (tmp_path / "relu").iterdir()) == ["rank0.dot", "rank0.json", "rank0.svg"]
    assert trtllm_lens.load(tmp_path / "relu" / "rank0.json").network == graph.network
