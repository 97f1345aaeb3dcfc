"""What a definition spells out over all pairs of tokens, or over all experts, as the step that a server runs."""

from __future__ import annotations

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import Dataflow, argument
from trtllm_lens.backends.pytorch.definition.pruning import pruned
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import parent_of
from trtllm_lens.graph.network import DYNAMIC, DynamicSize, Layer, Network, Tensor
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.torch import definitions

_ONE_FOR_EACH_REQUEST = (DynamicSize("batch_size", 1, 1),)


def raised(network: Network) -> Network:
    flow = Dataflow(network)
    layers, tensors = list(network.layers), list(network.tensors)
    scores = _scores(flow)
    for index, layer in enumerate(network.layers):
        if layer.type == definitions.ATTENTION and "indices" in layer.arguments:
            _raise_selection(flow, index, scores, layers, tensors)
        elif layer.type == definitions.EXPERTS and "top_k" not in layer.attrs:
            _raise_dense_experts(flow, index, layers)
        elif operator_of(layer).kind is OpKind.CONCATENATION and len(layer.inputs) == 1:
            layers[index] = replace(layer, view=True)
    for layer in reversed(layers):  # Only each request's last token gets logits.
        if any(tensors[tensor].extents for tensor in layer.outputs):
            break
        for tensor in layer.outputs:
            if (value := tensors[tensor]).shape[:2] == (1, 1):
                tensors[tensor] = Tensor(value.name, value.dtype, (1, DYNAMIC, *value.shape[2:]), _ONE_FOR_EACH_REQUEST)
    tensors[network.outputs[0]] = replace(tensors[network.outputs[0]], name="logits")
    return pruned(replace(network, layers=tuple(layers), tensors=tuple(tensors)))


def _raise_selection(flow: Dataflow, index: int, scores: set[int], layers: list[Layer], tensors: list[Tensor]) -> None:
    """A mask that no weight decides is the kernel's own business. One that is learned becomes a choice of tokens."""
    layer = layers[index]
    chosen = argument(layer, "indices")
    if chosen not in flow.weighted:
        layers[index] = replace(layer, inputs=layer.inputs[:-1], arguments=layer.arguments[:-1])
        return
    if "top_k" not in layer.attrs:
        raise Unsupported(f"{layer.module} learns its attention's mask or bias, in a way that cannot be drawn.")
    assert chosen is not None
    if layers[flow.producers[chosen]].type == definitions.TOKEN_SELECTION:  # An earlier block's choice.
        return
    modules = {flow.layers[flow.producers[tensor]].module for tensor in _behind(flow, chosen, scores)[0]}
    own = {t for x in flow.layers if x.module in modules and x.inputs for t in x.outputs}
    inside, sources = _behind(flow, chosen, own)
    attrs = {"num_heads": layer.attrs["index_heads"], "head_size": layer.attrs.get("index_width", 0)}
    attrs |= {name: layer.attrs[name] for name in ("top_k", "compression") if name in layer.attrs}
    choosers = (flow.layers[flow.producers[tensor]] for tensor in sorted(inside))
    module = next((x.module for x in choosers if "k" in x.attrs), layer.module)
    name = f"{module}/{definitions.TOKEN_SELECTION}_0"
    tensors[chosen] = Tensor(f"{name}_output_0", "int32", (DYNAMIC, attrs["top_k"]), tensors[layer.outputs[0]].extents)
    inputs = tuple(sorted(sources))
    layers[flow.producers[chosen]] = Layer(
        name, definitions.TOKEN_SELECTION, module, inputs, (chosen,), attrs, arguments=("input",) * len(inputs)
    )


def _scores(flow: Dataflow) -> set[int]:
    """The learned values with an entry for each pair of tokens, and what is made of them before an attention."""
    found: set[int] = set()
    for layer in flow.layers:
        follows = layer.type != definitions.ATTENTION and not found.isdisjoint(layer.inputs)
        found.update(
            t for t in layer.outputs if follows or (len(flow.network.tensors[t].extents) > 1 and t in flow.weighted)
        )
    return found


def _behind(flow: Dataflow, last: int, within: set[int]) -> tuple[set[int], set[int]]:
    """The tensors among `within` that lead to the last one, and the other learned ones that they are made from."""
    inside, sources, pending = {last}, set(), [last]
    while pending:
        for tensor in flow.layers[flow.producers[pending.pop()]].inputs:
            if tensor in within and tensor not in inside:
                inside.add(tensor)
                pending.append(tensor)
            elif tensor is not None and tensor not in within and tensor in flow.weighted:
                sources.add(tensor)
    return inside, sources


def _raise_dense_experts(flow: Dataflow, index: int, layers: list[Layer]) -> None:
    """Every token is repeated for every expert, weighted mostly by zero, and the results are summed."""
    layer = layers[index]
    weighting = flow.producer(layer.inputs[0])
    repeat = weighting and weighting.type in definitions.PRODUCTS and flow.producer(weighting.inputs[0])
    total = index
    while (total == index or layers[total].view) and len(flow.readers.get(layers[total].outputs[0], ())) == 1:
        total = flow.readers[layers[total].outputs[0]][0]
    router = (x for x in reversed(layers[:index]) if x.module.startswith(f"{parent_of(layer.module)}."))
    top_k = next((x.attrs["k"] for x in router if "k" in x.attrs), None)
    if not (weighting and repeat and "repeats" in repeat.attrs and top_k) or (
        operator_of(layers[total]).kind is not OpKind.REDUCTION
    ):
        raise Unsupported(f"{layer.module} holds experts, but how tokens are routed to them cannot be told.")
    scores = weighting.inputs[1]
    while (source := flow.producer(scores)) and source.module == weighting.module and source.inputs:
        scores = source.inputs[0]
    layers[total] = replace(
        layer,
        inputs=(repeat.inputs[0], scores, *layer.inputs[1:]),
        arguments=(layer.arguments[0], "topk_weights", *layer.arguments[1:]),
        outputs=layers[total].outputs,
        attrs=layer.attrs | {"top_k": top_k},
    )
