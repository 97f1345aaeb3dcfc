"""A rank's weights in the checkpoint's types, with their scales."""

from __future__ import annotations

from collections.abc import Callable, Collection

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import argument
from trtllm_lens.backends.pytorch.definition.editing import EditedNetwork
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.sharding import resize_experts
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import LATENT_COPIES, MXFP4_PADDING
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import block_of
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.parts import Part, outermost_part
from trtllm_lens.ops.torch import definitions
from trtllm_lens.ops.torch.definitions import WEIGHT_FORMATS
from trtllm_lens.spec.quantization import MXFP4, Scheme

_CACHE_TYPES = {"FP8": "fp8", "NVFP4": "fp4", "INT8": "int8"}
# From a module's path, the names under which the checkpoint may list it.
StoredNames = Callable[[str], Collection[str]]


def store_weights(
    model: DefinedModel, deployment: Serving, edited: EditedNetwork, names: StoredNames = lambda path: [path]
) -> Network:
    """The sharded network, finished with the types in which a rank keeps its weights and its cache."""
    _quantize(model, deployment, edited, names)
    _add_latent_copies(model, edited)
    for index in model.layers_of(definitions.ATTENTION):
        edited.set(index, cache_dtype=_CACHE_TYPES.get(deployment.kv_cache_algo, model.facts.dtype))
    return replace(edited.finished(), parts=model.parts)


def _quantize(model: DefinedModel, deployment: Serving, edited: EditedNetwork, names: StoredNames) -> None:
    """Routers, gates of one column and tied tables are never quantized."""
    if not deployment.quantization.stated.algo:
        return
    flow, facts = model.flow, model.facts

    def scheme_of(path: str, is_experts: bool = False) -> Scheme:
        scheme = deployment.quantization.scheme_of(
            {*names(path), *names(facts.stored_names.get(path, path))}, is_experts, bool(block_of(path))
        )
        scheme = scheme._replace(algo=deployment.mxfp4_algo) if scheme.algo == MXFP4 else scheme
        if scheme.algo and scheme.algo not in WEIGHT_FORMATS:
            known = ", ".join(WEIGHT_FORMATS)
            raise Unsupported(f"The types and scales of {scheme.algo[:40]} are not known here. These are: {known}.")
        return scheme

    for index in model.layers_of(definitions.EXPERTS):
        if (scheme := scheme_of(flow.layers[index].module, True)).algo:
            _quantize_experts(edited, index, scheme, facts.dtype, deployment.expert_backend)
    weights = {f"{path}.weight" for path in facts.matrices}
    for layer in flow.layers:
        if layer.parameter not in weights or model.parts.get(outermost_part(model.parts, layer.module)) == Part.ROUTER:
            continue
        weight = layer.outputs[0]
        if min(flow.shape(weight)) > 1 and (scheme := scheme_of(layer.module)).algo:
            for index in flow.readers.get(weight, ())[:1]:
                _quantize_matrix(edited, index, weight, scheme, facts.dtype)


def _quantize_matrix(edited: EditedNetwork, index: int, weight: int, scheme: Scheme, dtype: str) -> None:
    """A product that the definition spells out itself is given the weight in its own type again."""
    plain = edited.tensors[weight]
    scales = _store(edited, index, weight, scheme, dtype, "weight")
    layer = edited.layers[index]
    if layer.type == definitions.LINEAR:
        name = layer.name.replace(layer.type, definitions.QUANTIZED_LINEAR)
        edited.layers[index] = replace(layer, type=definitions.QUANTIZED_LINEAR, name=name)
        _give(edited, index, scales, scheme)
    else:
        place = [layer.inputs.index(weight)]
        edited.precede(index, definitions.DEQUANTIZE, layer.module, place, [plain], scales, quant_algo=scheme.algo)


def _quantize_experts(edited: EditedNetwork, index: int, scheme: Scheme, dtype: str, backend: str) -> None:
    layer = edited.layers[index]
    if MXFP4 in scheme.algo and backend in MXFP4_PADDING:
        sizes = zip(
            map(layer.attrs.__getitem__, ("hidden_size", "intermediate_size", "hidden_size")),
            MXFP4_PADDING[backend],
            strict=True,
        )
        resize_experts(edited, index, *(-(-size // multiple) * multiple for size, multiple in sizes))
    for name in ("up_weight", "down_weight"):
        weight = argument(layer, name)
        assert weight is not None
        _give(edited, index, _store(edited, index, weight, scheme, dtype, name, layer.attrs["transposed"]), scheme)


def _give(edited: EditedNetwork, index: int, scales: dict[str, int], scheme: Scheme) -> None:
    layer = edited.layers[index]
    edited.layers[index] = replace(
        layer, inputs=(*layer.inputs, *scales.values()), arguments=(*layer.arguments, *scales)
    )
    edited.set(index, quant_algo=scheme.algo)


def _store(
    edited: EditedNetwork, index: int, weight: int, scheme: Scheme, dtype: str, name: str, transposed: bool = False
) -> dict[str, int]:
    """Change the weight's type, and make its scales. They are returned by the names of their arguments."""
    form, source = WEIGHT_FORMATS[scheme.algo], edited.flow.producer(weight)
    assert source and source.parameter
    edited.tensors[weight] = replace(edited.tensors[weight], dtype=form.dtype)
    *stack, rows, columns = edited.shape(weight)
    rows, columns = (columns, rows) if transposed else (rows, columns)
    scales: dict[str, tuple[str, tuple[int, ...]]] = {x: ("float32", tuple(stack)) for x in form.scalars}
    if form.rows:
        group = (form.columns and not form.scale and scheme.group_size) or form.columns or columns
        scales = {
            "weight_scale": (form.scale or dtype, (*stack, -(-rows // form.rows), -(-columns // group))),
            **scales,
        }
    stem, prefix = source.parameter.removesuffix("weight"), name.removesuffix("weight")
    stem += "" if stem.endswith(".") else "_"
    return {prefix + own: edited.parameter(index, stem + own, *scale) for own, scale in scales.items()}


def _add_latent_copies(model: DefinedModel, edited: EditedNetwork) -> None:
    """For generation, TensorRT-LLM keeps the weight that expands a latent a second time, arranged by head."""
    for index in model.layers_of(definitions.ATTENTION):
        layer = edited.layers[index]
        if rank := layer.attrs.get("kv_lora_rank"):
            heads, key_size = layer.attrs["num_heads"], layer.attrs["head_size"] - layer.attrs["qk_rope_head_dim"]
            sizes = key_size, layer.attrs["v_head_size"]
            earlier = (x for x in reversed(edited.layers[max(index - 400, 0) : index]) if "weight" in x.arguments)
            weights = (edited.tensors[argument(x, "weight") or 0] for x in earlier)
            stored = next((x.dtype for x in weights if x.shape == (heads * sum(sizes), rank)), "")
            for name, size in zip(LATENT_COPIES, sizes, strict=True):
                dtype = stored if stored == "fp8" else model.facts.dtype
                edited.parameter(index, f"{layer.module}.{name}", dtype, (heads, size, rank))
