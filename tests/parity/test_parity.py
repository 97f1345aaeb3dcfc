"""The embedded front end against networks that TensorRT-LLM built."""

import copy
import gzip
import json
from pathlib import Path

import pytest
from command_lines import prepared
from computation import first_difference
from references import LISTED, SHARED_RANKS, needs_shared

from trtllm_lens.backends.tensorrt import embedded
from trtllm_lens.graph.file import encode

CASES = Path(__file__).parent / "cases"


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


OWN = sorted(CASES.glob("*/rank*.json.gz"))
OTHERS = [path for path in SHARED_RANKS if not (CASES / path.parent.name).exists()]
RANKS = [*OWN, *(pytest.param(path, marks=needs_shared) for path in OTHERS)]


@pytest.mark.parametrize("path", RANKS, ids=lambda path: f"{path.parent.name}-{path.name.partition('.')[0]}")
def test_the_network_computes_what_tensorrt_llms_does(path):
    reference = load(path)
    flags = ["--model_config", str(path.with_name("config.json")), *load(path.with_name("case.json"))["flags"]]
    (built,) = prepared(flags).build([reference["rank"]])
    network = built.network
    assert first_difference(reference, json.loads(encode(network))) is None
    assert network.modules.items() <= reference["modules"].items()


def test_every_family_has_a_case_in_the_project():
    families = {path.stem for path in Path(embedded.__file__).parent.glob("families/[a-z]*.py")}
    classes = [embedded.model_class(load(path.with_name("config.json"))["architecture"]) for path in OWN]
    assert {cls.__module__.rpartition(".")[2] for cls in classes} == families


@needs_shared
def test_the_list_of_references_is_up_to_date():
    assert sorted(LISTED) == SHARED_RANKS


def first_layer(network, wanted):
    return next(layer for layer in network["layers"] if wanted(layer))


def change_a_plugin_field(network):
    first_layer(network, lambda layer: "plugin" in layer)["plugin"]["fields"]["num_heads"] += 1


def change_a_weight(network):
    first_layer(network, lambda layer: layer.get("parameter", "").endswith("qkv.weight"))["parameter"] += "s"


def change_an_operation(network):
    first_layer(network, lambda layer: layer.get("attrs", {}).get("op") == "POW")["attrs"]["op"] = "PROD"


def swap_operands(network):
    first_layer(network, lambda layer: layer.get("attrs", {}).get("op") == "DIV")["inputs"].reverse()


def change_a_profile(network):
    network["inputs"][0]["profiles"][0]["max"][0] += 1


def change_a_shape(network):
    network["tensors"][network["outputs"][0]]["shape"][-1] += 1


def rename_the_output(network):
    network["tensors"][network["outputs"][0]]["name"] = "scores"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (change_a_plugin_field, "num_heads"),
        (change_a_weight, "attention.qkv"),
        (change_an_operation, "input_layernorm"),
        (swap_operands, "input_layernorm"),
        (change_a_profile, "input_ids"),
        (change_a_shape, "want shapes"),
        (rename_the_output, "scores"),
    ],
)
def test_the_comparison_names_what_was_changed(change, named):
    reference = load(CASES / "llama2-7b" / "rank0.json.gz")
    changed = copy.deepcopy(reference)
    change(changed)
    assert named in first_difference(reference, changed)
