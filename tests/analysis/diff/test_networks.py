import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from references import SHARED, needs_shared
from small_models import small_llama

from trtllm_lens import BuildConfig, PretrainedConfig, build, load
from trtllm_lens.analysis.diff.networks import compare_networks
from trtllm_lens.analysis.diff.report import change_text
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Input, Layer, Network, Tensor


def network(plugins=None, rank=0, **model):
    config = PretrainedConfig.from_dict(small_llama(**model)).for_rank(rank)
    return build(config, BuildConfig.from_dict({"dry_run": True, "plugin_config": plugins})).graph.network


def texts(old, new, shapes=False):
    return [change_text(repeated) for repeated in compare_networks(old, new, shapes).changes]


def scrambled(original, seed):
    """The same network with its layers in another order, and with other names for them and their tensors."""
    layers = list(original.layers)
    random.Random(seed).shuffle(layers)
    named = {entry.tensor for entry in original.inputs} | set(original.outputs)
    return replace(
        original,
        layers=tuple(replace(layer, name=f"layer {i}") for i, layer in enumerate(layers)),
        tensors=tuple(t if i in named else replace(t, name=f"t{i}") for i, t in enumerate(original.tensors)),
    )


def with_layer(original, index, **changes):
    layers = list(original.layers)
    layers[index] = replace(layers[index], **changes)
    return replace(original, layers=tuple(layers))


def with_tensor(original, index, **changes):
    tensors = list(original.tensors)
    tensors[index] = replace(tensors[index], **changes)
    return replace(original, tensors=tuple(tensors))


def insert_after(original, index, _):
    layer = original.layers[index]
    extra = len(original.tensors)
    added = Layer("extra", "UNARY", layer.module, (extra,), layer.outputs[:1], {"op": "NEG"})
    edited = with_layer(original, index, outputs=(extra, *layer.outputs[1:]))
    copy = replace(original.tensors[layer.outputs[0]], name="extra")
    return replace(edited, layers=(*edited.layers, added), tensors=(*edited.tensors, copy))


def change_setting(original, index, draw):
    layer = original.layers[index]
    if layer.plugin:
        name = draw.choice(sorted(layer.plugin.fields))
        return with_layer(original, index, plugin=replace(layer.plugin, fields={**layer.plugin.fields, name: 777}))
    return with_layer(original, index, attrs={**layer.attrs, draw.choice(sorted(layer.attrs) or ["axis"]): 777})


def change_type(original, index, _):
    return with_layer(original, index, type="EINSUM", plugin=None)


def change_dtype(original, index, _):
    return with_tensor(original, original.layers[index].outputs[0], dtype="uint8")


def change_shape(original, index, _):
    tensor = original.layers[index].outputs[0]
    return with_tensor(original, tensor, shape=(*original.tensors[tensor].shape[:-1], 777))


def add_input(original, index, _):
    return with_layer(original, index, inputs=(*original.layers[index].inputs, original.inputs[0].tensor))


def rewire(original, index, draw):
    """Feed the layer from another that runs before it. What it read stays alive, as an output."""
    facts, inputs = Facts(original), original.layers[index].inputs
    earlier = [original.layers[i].outputs[0] for i in facts.compute[: facts.compute.index(index)]]
    others = [t for t in earlier if t != facts.origins[inputs[0]] and original.tensors[t].dtype != "int32"]
    if not others:
        return add_input(original, index, draw)
    edited = with_layer(original, index, inputs=(draw.choice(others), *inputs[1:]))
    return replace(edited, outputs=(*edited.outputs, inputs[0]))


EDITS = [insert_after, change_setting, change_type, change_dtype, change_shape, add_input, rewire]


@pytest.fixture(scope="module")
def models():
    return [
        network(),
        network({"gemm_plugin": "auto", "reduce_fusion": True}, tp_size=2),
        network({"remove_input_padding": False}, tp_size=2, pp_size=2, rank=3),
    ]


@settings(max_examples=100)
@given(model=st.integers(0, 2), edit=st.sampled_from(EDITS), seed=st.integers(0, 10**6))
def test_one_random_edit_is_found_in_its_module(models, model, edit, seed):
    draw = random.Random(seed)
    original = models[model]
    index = draw.choice(Facts(original).compute)
    edited = scrambled(edit(original, index, draw), seed)
    for old, new in ((original, edited), (edited, original)):
        found = [repeated.first for repeated in compare_networks(old, new).changes]
        assert original.layers[index].module in [change.module for change in found if change.subject == "layer"]
        if edit in (insert_after, change_setting):
            assert len(found) == 1


@pytest.mark.parametrize("shapes", [False, True])
def test_names_and_order_are_no_change(models, shapes):
    for original in models:
        assert texts(original, original, shapes) == texts(original, scrambled(original, 1), shapes) == []


def test_the_same_change_in_every_block_is_one_line():
    (line,) = texts(network(tp_size=2), network(tp_size=2, rank=1))
    assert line.startswith("transformer.layers.{0-3}.attention: GPTAttention: tp_rank 0 → 1")


def test_reduce_fusion_names_the_all_reduces_and_the_norms():
    model = {"tp_size": 2, "num_hidden_layers": 12}
    lines = texts(network(**model), network({"reduce_fusion": True}, **model))
    assert len(lines) <= 8
    assert "transformer.layers.{0-11}.post_layernorm: RmsNorm (8 layers)" in lines
    assert any(line.startswith("transformer.layers.{0-10}.mlp.proj: AllReduce: fusion_op 0 → 1") for line in lines)
    assert not any("qkv" in line for line in lines)


def test_a_plugin_is_paired_with_the_product_that_it_replaces():
    lines = texts(network(), network({"gemm_plugin": "auto"}))
    assert any("attention.qkv: type MATRIX_MULTIPLY → Gemm" in line for line in lines)


def test_a_constant_that_differs_is_found():
    lines = texts(network(norm_epsilon=1e-5), network(norm_epsilon=1.001e-5))
    assert [line.split(":")[0].rpartition(".")[2] for line in lines] == ["input_layernorm", "post_layernorm", "ln_f"]


def test_shape_arithmetic_counts_only_when_asked_for(models):
    original = models[0]
    index = next(i for i in Facts(original).order if original.layers[i].type == "SHAPE")
    edited = with_layer(original, index, attrs={"axis": 1})
    assert texts(original, edited) == []
    assert len(texts(original, edited, shapes=True)) == 1


def chain(operations):
    tensors = tuple(Tensor(f"(Unnamed Layer* {i})_output", "float32", (4,)) for i in range(len(operations) + 1))
    layers = tuple(Layer(f"l{i}", "UNARY", "", (i,), (i + 1,), {"op": op}) for i, op in enumerate(operations))
    common = {"name": "chain", "source": "hand", "rank": 0, "world_size": 1, "modules": {}}
    return Network(**common, tensors=tensors, inputs=(Input(0, (None,), ()),), outputs=(len(layers),), layers=layers)


def test_a_layer_among_thousands_like_it_is_one_change():
    assert texts(chain(["ABS"] * 3000), chain(["ABS"] * 1000 + ["NEG"] + ["ABS"] * 2000)) == ["(root): neg"]


def test_two_layers_that_swap_places_are_a_change():
    assert texts(chain(["ABS", "NEG", "EXP"]), chain(["NEG", "ABS", "EXP"]))


@pytest.mark.parametrize("odd", [[], {"a": [1]}, None, 10**30, "text"])
def test_values_of_any_type_are_compared(models, odd):
    layers = (
        replace(layer, attrs=dict.fromkeys(layer.attrs, odd), value=layer.value and (odd,))
        for layer in models[0].layers
    )
    edited = replace(models[0], layers=tuple(layers))
    assert texts(models[0], edited)
    assert texts(edited, scrambled(edited, 1)) == []


def test_an_input_that_becomes_dynamic_is_a_change_whatever_built_it():
    old = chain(["ABS"])
    new = replace(with_tensor(old, 0, shape=(-1,)), source="another")
    assert [line.partition(":")[0] for line in texts(old, new)] == ["input (Unnamed Layer* 0)_output"]


def test_a_dimension_with_another_name_is_a_change(models):
    first, *rest = models[0].inputs
    edited = replace(models[0], inputs=(replace(first, dim_names=("other",)), *rest))
    assert texts(models[0], edited) == ["input input_ids: dim_names [num_tokens] → [other]"]


def test_constants_that_differ_in_the_seventh_digit_are_shown_in_full():
    lines = texts(network(norm_epsilon=1e-5), network(norm_epsilon=1.000002e-5))
    assert lines and all("1.000002" in line or "1.0000019" in line for line in lines)


@pytest.mark.parametrize("stem", ["blocks.", ""])
def test_blocks_that_all_read_one_blocks_weight_are_one_line(stem):
    def reading(dtype):
        base = chain(["ABS"] * 5)
        table = Layer("table", "CONSTANT", "", (), (6,), parameter=f"{stem}0.table")
        layers = [replace(layer, module=f"{stem}{i}.mlp", inputs=(i, 6)) for i, layer in enumerate(base.layers)]
        return replace(base, layers=(table, *layers), tensors=(*base.tensors, Tensor("table", dtype, (4,))))

    assert texts(reading("float32"), reading("float16")) == [
        f"{stem}{{0-4}}.mlp: abs: reads {stem}0.table float32 [4] → {stem}0.table float16 [4]"
    ]


@needs_shared
def test_a_cast_of_a_scale_is_not_taken_for_the_cast_of_the_hidden_state():
    cases = ("llama2-7b-gemm-plugin", "llama2-7b-smoothquant")
    lines = texts(*(load(SHARED / case / "rank0.json.gz").network for case in cases))
    assert not any("cast to float32: reads" in line for line in lines)


@needs_shared
@pytest.mark.parametrize("case", ["llama2-7b-lora", "mixtral-8x7b-tp2", "llama3-8b-fp8", "gemma2-9b-tp2"])
def test_tensorrt_llms_own_networks_survive_scrambling(case):
    original = load(next((SHARED / case).glob("rank*.gz"))).network
    assert texts(original, scrambled(original, 2), shapes=True) == []
