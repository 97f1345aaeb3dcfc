import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import WIDTH, encoder, model_of, saved, value, weight

from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.totals import totals
from trtllm_lens.onnx_models import read_onnx
from trtllm_lens.onnx_models.file import read_model
from trtllm_lens.render.picture import draw

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def folds(network):
    return [(box.title, box.repeats) for box in draw(network).view.boxes if box.repeats > 1]


def test_blocks_fold_and_initializers_are_weights(tmp_path):
    network = read_onnx(saved(encoder(), tmp_path))
    assert folds(network) == [("encoder.layer.0 … 2", 3)]
    assert totals(network).parameters == 3 * (WIDTH * WIDTH + WIDTH)
    assert "layer.1.fc.bias" in {weight.name for weight in Facts.of(network).weights.values()}
    assert all(layer.module.startswith("encoder.layer.") for layer in network.layers)


def test_the_external_weights_need_not_be_there(tmp_path):
    whole = read_onnx(saved(encoder(), tmp_path))
    path = saved(encoder(), tmp_path, size_threshold=0, **EXTERNAL)
    (tmp_path / "weights.bin").unlink()
    assert read_onnx(path) == whole


def test_weights_in_the_file_are_not_loaded(tmp_path):
    path = saved(encoder(), tmp_path)
    assert read_model(path).ByteSize() < 4096 < 3 * 4 * WIDTH * WIDTH < path.stat().st_size


def test_values_that_decide_a_shape_are_read_or_asked_for_and_never_made_up(tmp_path):
    target = numpy_helper.from_array(np.array([0, 4, 32]), "target")
    model = model_of([helper.make_node("Reshape", ["x", "target"], ["y"])], [target])
    path = saved(model, tmp_path, size_threshold=0, **EXTERNAL)
    network = read_onnx(path)
    assert network.tensors[network.outputs[0]].shape == (-1, 4, 32)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"initializer target may decide a shape.*weights.bin"):
        read_onnx(path)


def test_absent_quantization_scales_do_not_stop_the_parser(tmp_path):
    zero = numpy_helper.from_array(np.zeros(WIDTH, np.int8), "zero")
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    path = saved(model_of(nodes, [weight("scale", WIDTH), zero]), tmp_path, size_threshold=0, **EXTERNAL)
    (tmp_path / "weights.bin").unlink()
    assert {"QUANTIZE", "DEQUANTIZE"} <= {layer.type for layer in read_onnx(path).layers}


def test_large_tensors_in_branches_and_constant_nodes_are_weights_too(tmp_path):
    def branch(name, inner):
        nodes = [helper.make_node("MatMul", ["x", "w"], [f"{name}_t"]), helper.make_node("Relu", [f"{name}_t"], [name])]
        return helper.make_graph(nodes, name, [], [value(name, None)], [weight("w", WIDTH, inner)])

    nodes = [
        helper.make_node("If", ["flag"], ["chosen"], then_branch=branch("a", WIDTH), else_branch=branch("b", WIDTH)),
        helper.make_node("Constant", [], ["table"], value=weight("", WIDTH, 64)),
        helper.make_node("MatMul", ["chosen", "table"], ["y"]),
    ]
    model = model_of(nodes, inputs=[value("x"), value("flag", (), TensorProto.BOOL)])
    assert totals(read_onnx(saved(model, tmp_path))).parameters == 2 * WIDTH * WIDTH + WIDTH * 64


def test_weights_that_the_exporter_stored_once_do_not_keep_blocks_apart(tmp_path):
    model = encoder()
    del model.graph.initializer[3]
    model.graph.node.insert(0, helper.make_node("Identity", ["layer.0.fc.bias"], ["layer.1.fc.bias"], "Identity_0"))
    assert folds(read_onnx(saved(model, tmp_path))) == [("encoder.layer.0 … 2", 3)]


def test_modules_come_from_the_metadata_of_pytorchs_newer_exporter(tmp_path):
    model = encoder()
    for position, node in enumerate(model.graph.node):
        node.name = f"node_{node.op_type}_{position}"
        scopes, classes = ["", f"blocks.{position // 4}", "add"], ["my.Model", "my.Block", "aten.add.Tensor"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
        node.metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value=repr(classes))
    network = read_onnx(saved(model, tmp_path))
    assert folds(network) == [("blocks.0 … 2", 3)]
    assert network.modules["blocks.1"] == "Block"


def test_every_unknown_operator_is_named_with_its_node(tmp_path):
    model = encoder()
    for position in (2, 6):
        model.graph.node[position].op_type, model.graph.node[position].domain = "FancyGelu", "com.example"
    model.graph.node[10].op_type = "Oddity"
    with pytest.raises(InputError) as caught:
        read_onnx(saved(model, tmp_path))
    assert "com.example.FancyGelu is not known, in node /encoder/layer.0/Softmax and 1 more" in str(caught.value)
    assert "Oddity is not known, in node /encoder/layer.2/Softmax." in str(caught.value)


def test_shapes_that_do_not_fit_are_blamed_on_their_node(tmp_path):
    model = model_of([helper.make_node("MatMul", ["x", "w"], ["y"], "/head/MatMul")], [weight("w", 3, 3)])
    with pytest.raises(InputError, match="MatMul, in node /head/MatMul") as caught:
        read_onnx(saved(model, tmp_path))
    assert "cuda" not in str(caught.value).lower()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: b"", "holds no ONNX graph"),
        (lambda data: b"<html>Sign in</html>", "not an ONNX model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data.replace(b"layer.0/fc", b"layer.0/\xff\xfe"), "not UTF-8"),
    ],
)
def test_a_file_that_is_no_model_gets_one_message(tmp_path, damage, message):
    path = saved(encoder(), tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"model.onnx.*{message}"):
        read_onnx(path)
