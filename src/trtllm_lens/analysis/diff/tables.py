"""What the tables of positions are made from. A network file holds their shapes, and not their values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from trtllm_lens.analysis.diff.change import Detail, NetworkChange
from trtllm_lens.graph.network import Network

_OF_POSITIONS = re.compile(r"rotary|rope|mscale|alibi|original_max_position")


def table_changes(old: Network, new: Network, others: Sequence[NetworkChange]) -> list[NetworkChange]:
    """A value that the `others` already show, as a plugin's field, is not said again."""
    if not (old.model_config and new.model_config):
        return []
    shown = [(detail.before, detail.after) for change in others for detail in change.details]
    # Each front end fills in defaults of its own, so a field that one config lacks says nothing.
    names = [name for name in old.model_config if name in new.model_config and _OF_POSITIONS.search(name)]
    details = [
        detail
        for name in names
        for detail in _details(name, old.model_config[name], new.model_config[name], old.source == new.source)
        if (detail.before, detail.after) not in shown
    ]
    return [NetworkChange("changed", "table", "", "RoPE", tuple(details))] if details else []


def _details(name: str, before: Any, after: Any, same_source: bool) -> Iterator[Detail]:
    if isinstance(before, dict) or isinstance(after, dict):
        sides = [_by_one_name(side) if isinstance(side, dict) else {} for side in (before, after)]
        for key in {**sides[0], **sides[1]}:
            yield from _details(f"{name}.{key}", sides[0].get(key), sides[1].get(key), True)
    elif before != after and (same_source or None not in (before, after)):
        yield Detail(name, before, after)


def _by_one_name(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type" if name == "rope_type" else name: value for name, value in fields.items()}
