"""One entry in `ops.OPERATORS` is all that a new operator takes."""

import pytest
from msgspec.structs import replace
from sketches import Sketch

from trtllm_lens.analysis.fusions.survey import survey
from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Plugin, Profile
from trtllm_lens.ops import OPERATORS, Dialect, OperandRole, Operator, OpKind
from trtllm_lens.ops.cost import Workload
from trtllm_lens.ops.description import Alignment, LeastGpu, like_first_input, plugin
from trtllm_lens.ops.fields import Fields, TypedFields, count
from trtllm_lens.ops.plugins.gemms import gemm_by_rows
from trtllm_lens.ops.sizes import format_dims
from trtllm_lens.render.picture import draw
from trtllm_lens.spec.gpus import GPUS
from trtllm_lens.trt.definition import Definition
from trtllm_lens.trt.runtime import tensorrt
from trtllm_lens.trt.walk import walk

TOKENS = ("tokens", 1, 8, 64)


class MagicFields(TypedFields):
    splits = count()

    def scratch(self, load):
        return self.splits * load.tokens * load.width * load.item


MAGIC = plugin(
    "Abracadabra",
    OpKind.GEMM,
    MagicFields,
    gemm_by_rows,
    operands=(OperandRole.DATA, OperandRole.WEIGHT),
    reads_own_type=True,
    alignment=Alignment("magic", 16, 64),
    least_gpu=LeastGpu("Magic", 100, "do without"),
)


@pytest.fixture
def network(monkeypatch):
    """A QKV projection and what follows it, through the stand-in."""
    monkeypatch.setitem(OPERATORS, MAGIC.name, MAGIC)
    definition = Definition("n", "TensorRT-LLM, by hand")
    x = definition.add_input("x", "float16", (-1, 32), ["tokens"], [Profile((1, 32), (8, 32), (64, 32))])
    for module, shape in (("attention.qkv", (96, 32)), ("attention.dense", (64, 96))):
        with definition.inside(module):
            weight = definition.add_parameter(f"{module}.weight", "float16", shape)
            (x,) = definition.add_plugin(MAGIC.name, {"type_id": 1, "splits": 3}, [x, weight])
    definition.mark_output(x, "y")
    return walk(definition.network, definition.side_table)


def test_memory_counts_a_new_gemms_result_and_scratch(network):
    assert format_dims(Facts(network).dims[network.outputs[0]]) == "[tokens, 64]"
    result, scratch = 64 * 96 * 2, 3 * 64 * 96 * 2
    assert review(network).memory.activation_bytes == result + scratch


def test_the_checks_hold_a_new_gemm_to_its_limits(network):
    found = review(network)
    assert [(finding.code, finding.module) for finding in found.findings] == [("kernel-alignment", "attention.qkv")]
    assert [(need.feature, need.sm) for need in found.needs] == [("Magic", 100)]
    assert MAGIC.name not in " ".join(found.not_checked)


def test_the_fusions_find_q_k_and_v_in_a_new_gemm(network):
    assert {fusion.name: fusion.where for fusion in survey(network) if fusion.count} == {"qkv": ("attention.qkv",)}


def test_the_picture_draws_a_new_gemm_as_it_does_the_others(network):
    def picture(name):
        layers = [replace(x, plugin=Plugin(name, x.plugin.fields)) if x.plugin else x for x in network.layers]
        return draw(replace(network, layers=tuple(layers))).dot.replace(name, MAGIC.name)

    assert picture(MAGIC.name) == picture("Fp8RowwiseGemm")
    assert picture(MAGIC.name) != picture("Hocuspocus")


def test_without_its_entry_the_same_plugin_is_not_checked(network, monkeypatch):
    monkeypatch.delitem(OPERATORS, MAGIC.name)
    found = review(network)
    assert not found.findings and MAGIC.name in " ".join(found.not_checked)


def test_a_gemms_flops_follow_for_any_workload(network):
    times = StepTimer(network).layers(GPUS["H100"], Workload.context(1, 1000))
    assert times[len(network.layers) - 1].flops == 2 * 1000 * 96 * 64


class WidthFields(Fields):
    width = count()


def test_a_pytorch_operator_has_its_arguments_as_fields_and_may_write_in_place(monkeypatch):
    def widened(fields, inputs):
        return [inputs[0].with_width(fields.width)]

    for operator in (
        Operator("trtllm.widen", Dialect.PYTORCH, OpKind.OTHER, WidthFields, widened),
        Operator("aten.relu_", Dialect.PYTORCH, OpKind.ELEMENTWISE, outputs=like_first_input, in_place=(0,)),
        Operator("aten.relu", Dialect.PYTORCH, OpKind.ELEMENTWISE, outputs=like_first_input),
    ):
        monkeypatch.setitem(OPERATORS, operator.name, operator)

    def activation_bytes(relu):
        sketch = Sketch()
        wide = sketch.add("trtllm.widen", sketch.input("x", TOKENS, 8), shape=[-1, 100], width=100)
        return review(
            sketch.done(sketch.add("trtllm.widen", sketch.add(relu, wide), width=100))
        ).memory.activation_bytes

    assert (activation_bytes("aten.relu"), activation_bytes("aten.relu_")) == (2 * 64 * 100 * 2, 64 * 100 * 2)


def test_every_layer_type_of_this_tensorrt_is_described():
    types = {name for name in tensorrt().LayerType.__members__ if not name.startswith("PLUGIN")}
    assert types <= {name for name, operator in OPERATORS.items() if operator.dialect is Dialect.TENSORRT}
