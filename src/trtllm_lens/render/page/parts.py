"""One rank's share of the page. It is made where the rank's network is, and is small enough to send back."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.breakdown import TimedStep, timed_steps
from trtllm_lens.analysis.fusions.report import Trial
from trtllm_lens.forking import ForkedText, can_fork
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.graph.placeless import place_fields
from trtllm_lens.ops import summary_of
from trtllm_lens.printable import clip, printable
from trtllm_lens.render.faults import in_generation
from trtllm_lens.render.margins import deployment_text, figures_text
from trtllm_lens.render.marks import check_colours
from trtllm_lens.render.overlay import NO_OVERLAY, Overlay
from trtllm_lens.render.page.fusions import fusion_entries, tried_entries
from trtllm_lens.render.page.ranks import rank_place
from trtllm_lens.render.page.structure import structure, texts
from trtllm_lens.render.page.times import step_entry, time_measure
from trtllm_lens.render.recording import step_text
from trtllm_lens.results import Finding

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage

_KEPT_STRUCTURES = 4
_SUBJECTS = {
    "embedded": "TensorRT back end",
    "upstream": "TensorRT back end",
    "pytorch": "PyTorch back end",
    "transformers": "Transformers' model, not TensorRT-LLM's",
    "onnx": "ONNX model",
    "engine": "Built TensorRT engine",
}

_packed_structures: dict[object, str | ForkedText] = {}


class Known(Struct, frozen=True):
    """What is known of a rank besides its network: the findings at its own layers, a workload, and tried fusions."""

    findings: Sequence[Finding] = ()
    usage: Usage | None = None
    trials: Mapping[str, Trial] = {}


class PagePart(Struct, frozen=True):
    """`structure` is the same for identical ranks, which have the same `digest`. Both it and `own` are packed JSON.

    `generation` is the part of a recording's generation step, where that is stored.
    """

    rank: int
    name: str
    digest: str
    structure: str | ForkedText
    own: str
    is_timed: bool
    generation: PagePart | None = None


def page_part(
    network: Network | Facts, overlay: Overlay | None = None, known: Known | None = None, has_spare_core: bool = False
) -> PagePart:
    """The same part for the same network, whichever ranks this process has drawn before.

    A spare core makes the structure, which is most of the work, while the caller goes on.
    """
    check_colours(overlay or NO_OVERLAY)
    facts, known = Facts.of(network), known or Known()
    steps = cache(lambda: timed_steps(facts.network, known.usage) if known.usage else ())
    part = _part(facts, overlay or NO_OVERLAY, known, steps, has_spare_core and can_fork())
    if later := facts.network.generation:
        moved = replace(known, findings=in_generation(known.findings, facts.network))
        return replace(part, generation=_part(Facts.of(later), NO_OVERLAY, moved, steps, forks=False))
    return part


def _part(
    facts: Facts, overlay: Overlay, known: Known, steps: Callable[[], Sequence[TimedStep]], forks: bool
) -> PagePart:
    """The `steps` are timed only for the first of identical ranks."""
    placeless, placed, digest = facts.placeless
    key = (digest, _settings_text(facts.network), known.usage)

    def packed_structure() -> str:
        return pack(_shared(facts, placeless, steps()))

    packed = _packed_structures.get(key) or (ForkedText(packed_structure) if forks else packed_structure())
    if len(_packed_structures) >= _KEPT_STRUCTURES:
        _packed_structures.clear()
    _packed_structures[key] = packed
    own = pack(_own(facts, placed, overlay, known))
    name = clip(facts.network.name, 60) or "Network"
    return PagePart(facts.network.rank, name, digest, packed, own, bool(known.usage))


def _settings_text(network: Network) -> str:
    """What the reasons and the times rest on besides the layers. It is the same for the ranks of a build."""
    model = dict(network.model_config or {})
    if isinstance(model.get("mapping"), dict):
        model["mapping"] = {**model["mapping"], "rank": 0}
    step = network.step_name, network.generation is None
    return repr((model, network.build_config, network.source, network.release, step))


def _shared(facts: Facts, placeless: Network, steps: Sequence[TimedStep]) -> dict[str, Any]:
    """All that identical ranks have in common. A recording may leave one of the steps to another network."""
    network = facts.network
    if network.generation or network.step_name == "generation":
        steps = [step for step in steps if step.shares.step == network.step_name]
    return {
        **structure(facts.carried_to(placeless), list(map(time_measure, steps))),
        "fusions": [] if network.frontend == "engine" else fusion_entries(facts),
        "times": [step_entry(facts, step) for step in steps],
    }


def pack(value: Any) -> str:
    """Deflated JSON in base 64, which is small and which no name can break out of."""
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # Half of a surrogate pair in a name.
        data = json.dumps(msgspec.to_builtins(value)).encode()
    return base64.b64encode(zlib.compress(data, 3)).decode()


def _place_card(layer: Layer) -> dict[str, Any]:
    return {"fields": texts(place_fields(layer)), "summary": clip(summary_of(layer))}


def _own(facts: Facts, placed: list[int], overlay: Overlay, known: Known) -> dict[str, Any]:
    network = facts.network
    places = dict(zip(placed, facts.by_layer(_place_card, placed), strict=True))
    return {
        "rank": network.rank,
        "worldSize": network.world_size,
        **rank_place(facts, placed),
        "subject": _SUBJECTS.get(network.frontend or "", "TensorRT network"),
        "frontend": printable(network.source),
        "source": printable(". ".join(filter(None, (network.source, step_text(network))))),
        "deployment": deployment_text(network, overlay.gpu),
        "figures": figures_text(facts),
        "places": places,
        "faults": [(finding.code, finding.message, finding.layers) for finding in known.findings],
        "tried": tried_entries(facts, known.trials),
        "overlay": {
            "layers": list(overlay.layers.items()),
            "modules": list(overlay.modules.items()),
            "groups": [vars(group) | {"layers": list(group.layers)} for group in overlay.groups],
            "legend": list(overlay.legend),
            "notes": list(overlay.notes),
        },
    }
