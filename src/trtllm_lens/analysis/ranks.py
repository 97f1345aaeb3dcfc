"""What the ranks must agree on. Ranks that disagree on a collective wait for each other for ever."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block, stack_number
from trtllm_lens.graph.network import Layer, Network
from trtllm_lens.ops import FieldError, OpKind, fields_of, operator_named, operator_of
from trtllm_lens.ops.sizes import Dim
from trtllm_lens.results import REBUILD_ADVICE, Exchange, Finding, Review, Traffic
from trtllm_lens.spec.parallelism import Parallelism

_TRANSFERS = (OpKind.SEND, OpKind.RECEIVE)


class Collectives(NamedTuple):
    """`exchanges` are in the order of issue. `unread` are the operators whose ranks are not known."""

    exchanges: tuple[Exchange, ...]
    traffic: tuple[Traffic, ...]
    unread: tuple[str, ...]

    @property
    def not_checked(self) -> tuple[str, ...]:
        if not self.unread:
            return ()
        return (f"Whether the ranks agree on collectives that do not name them: {', '.join(self.unread)}.",)


def find_collectives(facts: Facts, parallelism: Parallelism) -> Collectives:
    network = facts.network
    exchanges, unread = [], []
    counts: Counter[tuple[str, str, tuple[int, ...], int]] = Counter()
    for index, named in zip(facts.collectives, facts.by_layer(_named_group, facts.collectives), strict=True):
        layer = network.layers[index]
        operator = operator_of(layer)
        if operator.data >= len(layer.inputs):
            continue
        if (data := layer.inputs[operator.data]) is None:
            continue
        tensor, group = network.tensors[data], named or _peers(layer, network, parallelism)
        if group:
            paired = operator.kind in _TRANSFERS
            exchanges.append(Exchange(layer.op, group, tensor.dtype, tensor.shape, layer.module, index, paired))
        else:
            unread.append(layer.op)
        values = math.prod(size.factor if isinstance(size, Dim) else size or 1 for size in facts.dims[data])
        counts[layer.op, any_block(layer.module), group, values * DTYPE_BITS[tensor.dtype] // 8] += 1
    traffic = (Traffic(name, module, count, group, size) for (name, module, group, size), count in counts.items())
    return Collectives(tuple(exchanges), tuple(traffic), tuple(dict.fromkeys(unread)))


def _named_group(layer: Layer) -> tuple[int, ...]:
    """The ranks of a collective that names them all, and so has the same on whichever rank it is issued."""
    if operator_of(layer).kind not in _TRANSFERS:
        with suppress(FieldError):
            return fields_of(layer).peers(0)
    return ()


def _peers(layer: Layer, network: Network, parallelism: Parallelism) -> tuple[int, ...]:
    """The ranks of a collective, or none where they are not known. A transfer that names none joins two stages."""
    rank, world_size, step = network.rank, network.world_size, parallelism.stage_size
    with suppress(FieldError):
        return fields_of(layer).peers(rank)
    pairs = {OpKind.SEND: (rank, (rank + step) % world_size), OpKind.RECEIVE: ((rank - step) % world_size, rank)}
    return pairs.get(operator_of(layer).kind, ()) if parallelism.pp_size > 1 else ()


def count_blocks(facts: Facts) -> int:
    paths = {facts.network.layers[index].module for index in facts.compute}
    return len(set(map(stack_number, paths)) - {None})


def check_ranks(reviews: Sequence[Review]) -> Iterator[Finding]:
    """Ranks that are not among the reviews are taken to agree, and so are all on an operator that one cannot read."""
    present = {review.memory.rank for review in reviews}
    unread = {name for review in reviews for name in review.unread_collectives}
    if any(operator_named(name).kind in _TRANSFERS for name in unread):  # The other end would stand alone.
        unread |= {x.op for review in reviews for x in review.exchanges if x.paired}
    groups: dict[tuple[bool, tuple[int, ...]], dict[int, list[Exchange]]] = {}
    for review in reviews:
        for exchange in (x for x in review.exchanges if x.op not in unread):
            issued = groups.setdefault((exchange.paired, exchange.group), {})
            issued.setdefault(review.memory.rank, []).append(exchange)
    for (paired, group), issued in groups.items():
        if stray := _stray(group, issued, reviews[0].world_size):
            yield stray
            continue
        members = [rank for rank in group if rank in present]
        mismatches = (_mismatch(paired, group, members[0], other, issued) for other in members[1:])
        yield from itertools.islice(filter(None, mismatches), 1)


def _stray(group: tuple[int, ...], issued: Mapping[int, list[Exchange]], world_size: int) -> Finding | None:
    for rank, (first, *_) in issued.items():
        if rank not in group or len(set(group)) < len(group) or not all(0 <= member < world_size for member in group):
            message = (
                f"Rank {rank} of {world_size} issues {first.op} with ranks {list(group)}. They must be distinct "
                "ranks that exist, and it must be one of them."
            )
            return _finding(first.paired, first, message, rank)
    return None


def _mismatch(
    paired: bool, group: tuple[int, ...], one: int, other: int, issued: Mapping[int, list[Exchange]]
) -> Finding | None:
    for step, (left, right) in enumerate(itertools.zip_longest(issued.get(one, ()), issued.get(other, ())), 1):
        if (
            left
            and right
            and (left.dtype, left.shape) == (right.dtype, right.shape)
            and (paired or left.op == right.op)
        ):
            continue
        where = f"transfer {step} from rank {one} to {other}" if paired else f"collective {step} of ranks {list(group)}"
        message = f"At {where}, rank {one} issues {_shown(left)} and rank {other} {_shown(right)}. The run would hang."
        return _finding(paired, right or left, message, other if right else one)
    return None


def _shown(exchange: Exchange | None) -> str:
    return f"{exchange.op} of {exchange.dtype} {list(exchange.shape)}" if exchange else "nothing"


def _finding(paired: bool, exchange: Exchange, message: str, rank: int) -> Finding:
    code = "send-mismatch" if paired else "collective-mismatch"
    return Finding(code, "error", exchange.module, message, REBUILD_ADVICE, (exchange.layer,), (rank,))
