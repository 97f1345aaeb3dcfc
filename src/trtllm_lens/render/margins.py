"""What stands above and below the graph: whose picture it is, and what it leaves out."""

from __future__ import annotations

from collections import Counter

from trtllm_lens.backends.choice import backend_of
from trtllm_lens.graph.blocks import Block
from trtllm_lens.graph.contrast import first_difference
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.graph.roles import Role
from trtllm_lens.graph.totals import totals
from trtllm_lens.printable import clip, counted, format_bytes, format_count
from trtllm_lens.render.overlay import Mark, Overlay
from trtllm_lens.render.recording import recording_notes, step_text
from trtllm_lens.render.scope import Scope
from trtllm_lens.render.view import View

_MAX_CONTRASTS = 6


def write_margins(facts: Facts, scope: Scope, view: View, detail: str, overlay: Overlay, coarsened: bool) -> None:
    """Fill in the view's title, header, footer and legend."""
    network = facts.network
    view.title = clip(network.name, 60) or "Network"
    # An ONNX model or a network made by hand has no ranks.
    if network.world_size > 1 or network.model_config is not None or any(layer.plugin for layer in network.layers):
        view.title += f", rank {network.rank} of {network.world_size}"
    if network.generation or network.step_name == "generation":  # Else it stands for both.
        view.title += f", {clip(network.step_name, 20)} step"
    focus = scope.label and f"Focus: {scope.label}, {counted(len(scope.layers), 'layer')}"
    deployment = deployment_text(network, overlay.gpu)
    texts = (deployment, figures_text(facts), focus, network.source, step_text(network), *overlay.notes)
    view.header = [clip(text, 400) for text in texts if text]
    view.footer = [f"Detail: {detail}. {_hidden(facts, scope, detail)}"]
    if coarsened:
        view.footer.append("Too large to draw at this detail. Give a closed node's path or @range to --focus.")
    view.footer += omissions(facts, scope)
    view.legend = [Mark(mark.colour, clip(mark.note), fill=mark.fill) for mark in overlay.legend]


def deployment_text(network: Network, judged_on: str) -> str:
    """The layout, the types, the drafts and the GPU. It is empty for a network that does not say how it was made."""
    if network.model_config is None:
        return ""
    deployment = backend_of(network).deployment_of(network)
    if deployment.unread:
        return ""
    algo, gpu = deployment.quantization.algo, deployment.gpu.name if deployment.gpu else judged_on
    types = f"{deployment.model.dtype}, {f'quantized to {algo}' if algo else 'not quantized'}"
    drafts = deployment.limits.max_draft_len
    speculation = f"{counted(drafts, 'draft token')} a step" if drafts else ""
    return " · ".join(filter(None, (str(deployment.parallelism), types, speculation, gpu and f"for {gpu}")))


def layers_text(facts: Facts, count: int, computing: int) -> str:
    """`12, 5 of which compute`."""
    return f"{count:,}, {_computing_text(facts, computing)}"


def _computing_text(facts: Facts, count: int) -> str:
    if facts.network.conventions.is_fine_grained:
        return f"of which {counted(count, 'operator')} {'computes' if count == 1 else 'compute'}"
    return f"{count:,} of which compute"


def figures_text(facts: Facts) -> str:
    """The rank's layers, parameters and bytes."""
    figures = totals(facts)
    layers = f"{counted(figures.layers, 'layer')}, {_computing_text(facts, figures.compute_layers)}"
    if not figures.weight_bytes:
        return layers
    return f"{layers} · {format_count(figures.parameters)} parameters · {format_bytes(figures.weight_bytes)} of weights"


def omissions(facts: Facts, scope: Scope) -> list[str]:
    """What no level of detail shows: why blocks did not fold, other token counts, dead layers and unread inputs."""
    network = facts.network
    found = recording_notes(facts) if network.conventions.is_eager else _contrasts(facts, scope)
    if dead := len(network.layers) - len(facts.order):
        found.append(f"Not drawn or counted: {counted(dead, 'layer')} that no output depends on.")
    unread = [network.tensors[t].name for t in facts.inputs if not facts.consumers[t] and t not in facts.outputs]
    if unread and not scope.label:
        more = f" and {len(unread) - 6:,} more" if len(unread) > 6 else ""
        found.append(f"Inputs that nothing reads: {', '.join(unread[:6])}{more}.")
    return [clip(text, 400) for text in found]


def _contrasts(facts: Facts, scope: Scope) -> list[str]:
    """For the first few runs of a list of blocks, how each differs from the run before it."""
    found = []
    previous: dict[str, Block] = {}
    for path, run in scope.runs.items():
        block = run.units[0]
        before = previous.get(stem := path.rstrip("0123456789"))
        previous[stem] = block
        if before and path not in scope.patterns and not block.same_layers(before) and _are_alike(facts, block, before):
            names = [".".join(unit.paths[0].split(".")[-2:]) for unit in (block, before)]
            found.append(f"{names[0]} differs from {names[1]} in {first_difference(facts, block, before)}.")
            if len(found) == _MAX_CONTRASTS:
                break
    return found


def _are_alike(facts: Facts, block: Block, other: Block) -> bool:
    """Whether a reader would expect two blocks to fold. Nobody does of a linear layer and the activation after it."""
    first, second = block.paths[0], other.paths[0]
    classes = facts.network.modules
    return classes.get(first) == classes.get(second) and all(facts.modules[path].children for path in (first, second))


def _hidden(facts: Facts, scope: Scope, detail: str) -> str:
    if detail == "full":
        return "Nothing is hidden. A constant is a line on the layer that reads it."
    counts = Counter(map(facts.roles.__getitem__, scope.layers))
    nouns = {
        Role.SHAPE: facts.network.conventions.index_word,
        Role.RESHAPE: facts.network.conventions.view_word,
        Role.ALLOCATION: "allocation",
        Role.NO_OP: "no-op cast",
        Role.CONSTANT: "constant",
    }
    weights = {facts.producers[tensor] for tensor in facts.weights}
    counts[Role.CONSTANT] -= len(weights.intersection(scope.layers))
    parts = [counted(counts[role], noun) for role, noun in nouns.items() if counts[role]]
    return f"Hidden: {', '.join(parts)}." if parts else "Nothing is hidden."
