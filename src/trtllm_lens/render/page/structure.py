"""A network as the page reads it. Numbers that JavaScript would round are sent as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtllm_lens.analysis.breakdown import weight_breakdown, weight_homes
from trtllm_lens.analysis.precision import constant_tensors, precisions
from trtllm_lens.analysis.tensor_sizes import TensorSizes, largest_activation, logits_of
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.placeless import exact_bytes
from trtllm_lens.ops import operator_of, summary_of, word_of
from trtllm_lens.ops.sizes import Dims, format_dims
from trtllm_lens.printable import clip, format_bytes, printable
from trtllm_lens.render.margins import omissions
from trtllm_lens.render.page.cards import card_trees
from trtllm_lens.render.page.figures import Measure, Sheets, byte_scale, heaviest_layers, tree_rows
from trtllm_lens.render.page.terms import search_terms
from trtllm_lens.render.page.tree import run_key
from trtllm_lens.render.scope import Scope, select


def structure(facts: Facts, times: Sequence[Measure] = ()) -> dict[str, Any]:
    """Every layer and tensor, the runs of identical blocks, and the cards with and without shape arithmetic."""
    network = facts.network
    scope = select(facts, None)
    forms: dict[tuple[str, Dims], int] = {}
    tensor_forms = [
        forms.setdefault((tensor.dtype, dims), len(forms))
        for tensor, dims in zip(network.tensors, facts.dims, strict=True)
    ]
    sizes = TensorSizes(network)
    described = [_form(sizes, dtype, dims) for dtype, dims in forms]
    results = {tensor_forms[tensor] for index in facts.compute for tensor in network.layers[index].outputs}
    weights, homes = weight_breakdown(facts), weight_homes(facts)
    sheets = Sheets(facts, [Measure(weights), *times])
    layers = network.layers
    constants = constant_tensors(facts)
    types = precisions(facts, constants)
    descriptions, numbers = _descriptions(layers)
    return {
        "modules": {path: network.modules.get(path, "") for path in facts.modules},
        "moduleSheets": {path: sheets.of_module(path) for path in facts.modules},
        "layers": {
            "name": [printable(layer.name) for layer in layers],
            "description": numbers,
            "module": [layer.module for layer in layers],
            "inputs": [layer.inputs for layer in layers],
            "outputs": [layer.outputs for layer in layers],
            "role": facts.roles,
            "precision": [types.get(index) for index in range(len(layers))],
        },
        "descriptions": descriptions,
        "tensors": {"name": [printable(tensor.name) for tensor in network.tensors], "form": tensor_forms},
        "forms": described,
        "weights": [
            (x.tensor, printable(x.name), f"{x.parameters:,}", x.packed_type, homes[x.name, x.bytes].module)
            for x in facts.weights.values()
        ],
        "inputs": list(facts.inputs),
        "outputs": network.outputs,
        "runs": _runs(scope),
        "trees": card_trees(facts, scope, sheets),
        "sheets": sheets.as_data(),
        "terms": search_terms(facts, scope),
        "working": facts.working_layers(facts.compute),
        "weightRows": tree_rows(facts, sheets.measures[0]),
        "heaviest": heaviest_layers(weights),
        "scales": {
            "weights": byte_scale(max((entry.amount for entry in weights.entries), default=0)),
            "output": byte_scale(max((described[form]["bytes"] or 0 for form in results), default=0)),
        },
        "largestActivation": largest_activation(facts, constants),
        "logits": logits_of(facts),
        "omissions": omissions(facts, scope),
    }


def _descriptions(layers: Sequence[Layer]) -> tuple[list[dict[str, Any]], list[int]]:
    """What the layers do and how they are set, and the number of each layer's. Identical blocks share them."""
    keys = [exact_bytes((x.type, x.attrs, x.plugin, x.value, x.arguments)) for x in layers]
    distinct = dict(zip(keys, layers, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    described = [
        {"type": layer.type, "kind": operator_of(layer).kind.name, "op": word_of(layer), "settings": _settings(layer)}
        for layer in distinct.values()
    ]
    return described, [numbers[key] for key in keys]


def _runs(scope: Scope) -> list[dict[str, Any]]:
    """Each comes after those around it. `pattern` is the one whose first unit it lies in."""
    found = {}
    for path in scope.runs:
        pattern = scope.patterns.get(path)
        for run in filter(None, (pattern, scope.runs[path])):
            if len(run.units) > 1:
                found[run_key(run)] = {
                    "key": run_key(run),
                    "pattern": run_key(pattern) if pattern and run is not pattern else None,
                    "paths": [unit.paths for unit in run.units],
                    "layers": [unit.layers for unit in run.units],
                }
    return list(found.values())


def texts(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Names and values, printable and in their order."""
    return [(printable(name), str(value) if type(value) is int else _value(value)) for name, value in settings.items()]


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else printable(str(value))


def _with_axes(layer: Layer) -> dict[str, Any]:
    """TensorRT gives a layer's axes as the bits of one number."""
    mask = layer.attrs.get("axes")
    if type(mask) is not int or layer.arguments:
        return layer.attrs
    return layer.attrs | {"axes": [axis for axis in range(mask.bit_length()) if mask >> axis & 1]}


def _settings(layer: Layer) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if layer.attrs:
        settings["attrs"] = texts(_with_axes(layer))
    if layer.plugin:
        settings["fields"] = texts(layer.plugin.fields)
    if layer.plugin or (layer.arguments and summary_of(layer)):
        settings["summary"] = clip(summary_of(layer))
    if layer.value is not None:
        settings["value"] = _value(layer.value)
    return settings


def _form(sizes: TensorSizes, dtype: str, dims: Dims) -> dict[str, Any]:
    """A type and shape. `points` has the shapes at min, opt and max for each profile, where they can vary."""
    shapes, most = sizes.extent(dtype, dims)
    size = None if most is None else float(min(most, 2**1000))
    return {
        "dtype": dtype,
        "shape": printable(format_dims(dims)),
        "points": [list(map(format_dims, points)) for points in shapes],
        "bytes": size,
        "size": "not known" if size is None else format_bytes(size),
    }
