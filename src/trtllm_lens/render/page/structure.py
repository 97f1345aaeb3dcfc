"""A network as the page reads it. Numbers that JavaScript would round are sent as text."""

from __future__ import annotations

from typing import Any

from trtllm_lens.analysis.precision import constant_tensors, precisions
from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer
from trtllm_lens.graph.roles import Role
from trtllm_lens.graph.weights import held_weights
from trtllm_lens.ops import operator_of, summary_of, word_of
from trtllm_lens.ops.sizes import POINTS, Dims, format_dims, shape_at, size_at
from trtllm_lens.printable import clip, printable
from trtllm_lens.render.margins import omissions
from trtllm_lens.render.page.cards import card_trees
from trtllm_lens.render.page.memory import largest_activation, logits_of, weight_rows
from trtllm_lens.render.scope import select


def structure(facts: Facts) -> dict[str, Any]:
    """Every layer and tensor, the runs of identical blocks, and the cards with and without shape arithmetic."""
    network = facts.network
    scope = select(facts, None)
    profiles = max((len(entry.profiles) for entry in network.inputs), default=0)
    forms: dict[tuple[str, Dims], int] = {}
    tensor_forms = [
        forms.setdefault((tensor.dtype, dims), len(forms))
        for tensor, dims in zip(network.tensors, facts.dims, strict=True)
    ]
    runs = {run.paths[0]: run for run in scope.runs.values() if len(run.units) > 1}
    layers = network.layers
    constants = constant_tensors(facts)
    types = precisions(facts, constants)
    return {
        "modules": {path: network.modules.get(path, "") for path in facts.modules},
        "layers": {
            "name": [printable(layer.name) for layer in layers],
            "type": [layer.type for layer in layers],
            "kind": [operator_of(layer).kind.name for layer in layers],
            "op": [word_of(layer) for layer in layers],
            "module": [layer.module for layer in layers],
            "inputs": [layer.inputs for layer in layers],
            "outputs": [layer.outputs for layer in layers],
            "role": facts.roles,
            "precision": [types.get(index) for index in range(len(layers))],
            "settings": [
                role is not Role.DEAD and _settings(layer) for layer, role in zip(layers, facts.roles, strict=True)
            ],
        },
        "tensors": {"name": [printable(tensor.name) for tensor in network.tensors], "form": tensor_forms},
        "forms": [_form(dtype, dims, profiles) for dtype, dims in forms],
        "weights": [
            (weight.tensor, printable(weight.name), weight.bytes, weight.parameters, weight.packed_type)
            for weight in facts.weights.values()
        ],
        "inputs": list(facts.inputs),
        "outputs": network.outputs,
        "runs": [
            {"key": key, "paths": [u.paths for u in run.units], "layers": [u.layers for u in run.units]}
            for key, run in runs.items()
        ],
        "trees": card_trees(facts, scope),
        "working": facts.working_layers(facts.compute),
        "weightRows": weight_rows(facts),
        "largestActivation": largest_activation(facts, constants),
        "logits": logits_of(facts),
        "omissions": omissions(facts, scope),
    }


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
        if held := held_weights(layer):
            settings["heldBytes"] = sum(byte_size(dtype, (count,)) for _, dtype, count in held)
    if layer.plugin:
        settings["fields"] = texts(layer.plugin.fields)
    if layer.plugin or (layer.arguments and summary_of(layer)):
        settings["summary"] = clip(summary_of(layer))
    if layer.value is not None:
        settings["value"] = _value(layer.value)
    return settings


def _form(dtype: str, dims: Dims, profiles: int) -> dict[str, Any]:
    """A type and shape. `points` has the shapes at min, opt and max for each profile, where they can vary."""
    dynamic = not all(isinstance(size, int) for size in dims)
    points = [
        [format_dims(tuple(size_at(size, profile, point) for size in dims)) for point in POINTS]
        for profile in range(profiles if dynamic else 0)
    ]
    largest = [shape_at(dims, profile, "max") for profile in range(max(profiles, 1))]
    sizes = [byte_size(dtype, shape) for shape in largest if shape is not None]
    most = float(min(max(sizes), 2**1000)) if len(sizes) == len(largest) and dtype != "unknown" else None
    return {"dtype": dtype, "shape": printable(format_dims(dims)), "points": points, "bytes": most}
