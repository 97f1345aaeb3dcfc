import pytest
from onnx_models import as_trtllm_writes, saved
from references import ROOT

from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.file import read_network
from trtllm_lens.graph.totals import totals
from trtllm_lens.onnx_models import read_onnx
from trtllm_lens.render.picture import draw

CASES = ROOT / "tests" / "parity" / "cases"


def computation(network):
    layers = [network.layers[index] for index in Facts.of(network).compute]
    return [
        (
            layer.module,
            layer.op,
            layer.attrs.get("op"),
            layer.attrs.get("activation"),
            network.tensors[layer.outputs[0]],
        )
        for layer in layers
    ]


@pytest.mark.parametrize("case", ["llama2-7b", "llama2-7b-padded"])  # The second has a graph rewrite's layers.
def test_the_export_gives_the_network_that_it_was_written_from(tmp_path, case):
    original = read_network(CASES / case / "rank0.json.gz")
    network = read_onnx(saved(as_trtllm_writes(original), tmp_path))
    assert computation(network) == computation(original)
    assert totals(network).parameters == totals(original).parameters
    values = [[value for layer in each.layers for value in layer.value or ()] for each in (network, original)]
    assert values[0] == pytest.approx(values[1])
    assert [box.repeats for box in draw(network).view.boxes] == [box.repeats for box in draw(original).view.boxes]


def test_a_tensor_with_no_type_is_named(tmp_path):
    model = as_trtllm_writes(read_network(CASES / "llama2-7b" / "rank0.json.gz"))
    name = model.graph.value_info.pop().name
    with pytest.raises(InputError, match=f"model.onnx gives no type for the tensor {name}"):
        read_onnx(saved(model, tmp_path))
