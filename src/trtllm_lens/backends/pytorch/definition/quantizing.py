"""A rank's weights in the checkpoint's types, with their scales."""

from __future__ import annotations

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import argument
from trtllm_lens.backends.pytorch.definition.draft import DraftNetwork
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.sharding import resize_experts
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import LATENT_COPIES, MXFP4_PADDING
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import block_of
from trtllm_lens.graph.parts import Part, outermost_part
from trtllm_lens.ops.torch import definitions
from trtllm_lens.ops.torch.definitions import WEIGHT_FORMATS
from trtllm_lens.spec.quantization import MXFP4, Scheme


def quantize(model: DefinedModel, deployment: Serving, draft: DraftNetwork) -> None:
    """Routers, gates of one column and tied tables are never quantized."""
    if not deployment.quantization.stated.algo:
        return
    flow, facts = model.flow, model.facts

    def scheme_of(path: str, is_experts: bool = False) -> Scheme:
        scheme = deployment.quantization.scheme_of(
            {path, facts.stored_names.get(path, path)}, is_experts, bool(block_of(path))
        )
        scheme = scheme._replace(algo=deployment.mxfp4_algo) if scheme.algo == MXFP4 else scheme
        if scheme.algo and scheme.algo not in WEIGHT_FORMATS:
            known = ", ".join(WEIGHT_FORMATS)
            raise Unsupported(f"The types and scales of {scheme.algo[:40]} are not known here. These are: {known}.")
        return scheme

    for index in model.layers_of(definitions.EXPERTS):
        if (scheme := scheme_of(flow.layers[index].module, True)).algo:
            _quantize_experts(draft, index, scheme, facts.dtype, deployment.expert_backend)
    weights = {f"{path}.weight" for path in facts.matrices}
    for layer in flow.layers:
        if layer.parameter not in weights or model.parts.get(outermost_part(model.parts, layer.module)) == Part.ROUTER:
            continue
        weight = layer.outputs[0]
        if min(flow.shape(weight)) > 1 and (scheme := scheme_of(layer.module)).algo:
            for index in flow.readers.get(weight, ())[:1]:
                _quantize_matrix(draft, index, weight, scheme, facts.dtype)


def _quantize_matrix(draft: DraftNetwork, index: int, weight: int, scheme: Scheme, dtype: str) -> None:
    """A product that the definition spells out itself is given the weight in its own type again."""
    plain = draft.tensors[weight]
    scales = _store(draft, index, weight, scheme, dtype, "weight")
    layer = draft.layers[index]
    if layer.type == definitions.LINEAR:
        name = layer.name.replace(layer.type, definitions.QUANTIZED_LINEAR)
        draft.layers[index] = replace(layer, type=definitions.QUANTIZED_LINEAR, name=name)
        _give(draft, index, scales, scheme)
    else:
        place = [layer.inputs.index(weight)]
        draft.precede(index, definitions.DEQUANTIZE, layer.module, place, [plain], scales, quant_algo=scheme.algo)


def _quantize_experts(draft: DraftNetwork, index: int, scheme: Scheme, dtype: str, backend: str) -> None:
    layer = draft.layers[index]
    if MXFP4 in scheme.algo and backend in MXFP4_PADDING:
        sizes = zip(
            map(layer.attrs.__getitem__, ("hidden_size", "intermediate_size", "hidden_size")),
            MXFP4_PADDING[backend],
            strict=True,
        )
        resize_experts(draft, index, *(-(-size // multiple) * multiple for size, multiple in sizes))
    for name in ("up_weight", "down_weight"):
        weight = argument(layer, name)
        assert weight is not None
        _give(draft, index, _store(draft, index, weight, scheme, dtype, name, layer.attrs["transposed"]), scheme)


def _give(draft: DraftNetwork, index: int, scales: dict[str, int], scheme: Scheme) -> None:
    layer = draft.layers[index]
    draft.layers[index] = replace(
        layer, inputs=(*layer.inputs, *scales.values()), arguments=(*layer.arguments, *scales)
    )
    draft.set(index, quant_algo=scheme.algo)


def _store(
    draft: DraftNetwork, index: int, weight: int, scheme: Scheme, dtype: str, name: str, transposed: bool = False
) -> dict[str, int]:
    """Change the weight's type, and make its scales. They are returned by the names of their arguments."""
    form, source = WEIGHT_FORMATS[scheme.algo], draft.flow.producer(weight)
    assert source and source.parameter
    draft.tensors[weight] = replace(draft.tensors[weight], dtype=form.dtype)
    *stack, rows, columns = draft.shape(weight)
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
    return {prefix + own: draft.parameter(index, stem + own, *scale) for own, scale in scales.items()}


def add_latent_copies(model: DefinedModel, draft: DraftNetwork) -> None:
    """For generation, TensorRT-LLM keeps the weight that expands a latent a second time, arranged by head."""
    for index in model.layers_of(definitions.ATTENTION):
        layer = draft.layers[index]
        if rank := layer.attrs.get("kv_lora_rank"):
            heads, key_size = layer.attrs["num_heads"], layer.attrs["head_size"] - layer.attrs["qk_rope_head_dim"]
            sizes = key_size, layer.attrs["v_head_size"]
            earlier = (x for x in reversed(draft.layers[max(index - 400, 0) : index]) if "weight" in x.arguments)
            weights = (draft.tensors[argument(x, "weight") or 0] for x in earlier)
            stored = next((x.dtype for x in weights if x.shape == (heads * sum(sizes), rank)), "")
            for name, size in zip(LATENT_COPIES, sizes, strict=True):
                dtype = stored if stored == "fp8" else model.facts.dtype
                draft.parameter(index, f"{layer.module}.{name}", dtype, (heads, size, rank))
