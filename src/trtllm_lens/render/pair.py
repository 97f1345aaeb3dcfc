"""A prefill and decode pair as a report, a picture and a page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from trtllm_lens.analysis.fit import fit_lines
from trtllm_lens.printable import clip, counted, format_bytes, time_text
from trtllm_lens.render import theme
from trtllm_lens.render.geometry import Rect
from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.sections import Line, Section
from trtllm_lens.render.svg import svg_document, svg_rect, svg_text
from trtllm_lens.results import Link, Memory, Verdict
from trtllm_lens.spec.deployment import Deployment

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.pairs import PairTime

_CARD, _GAP, _PAD = 400, 250, 20
_SQUARE, _IN_A_ROW, _MOST_DRAWN = 16, 16, 64
_LINE = 19
_WEIGHTS, _OTHER, _CACHE, _WIRE = (theme.LOOKS[x] for x in (Kind.GEMM, Kind.OTHER, Kind.ATTENTION, Kind.COMMUNICATION))
_FAULT = "#c62828"


class Side(Struct, frozen=True):
    """The workers of one role, which are all alike."""

    role: str
    count: int
    deployment: Deployment
    verdict: Verdict

    @property
    def gpus(self) -> int:
        return self.count * self.deployment.parallelism.world_size

    @property
    def fullest(self) -> Memory | None:
        return max(self.verdict.memory, key=lambda rank: rank.needed_bytes, default=None)


class Pair(NamedTuple):
    """`link` is None where a worker has no network, and `time` where no workload is given."""

    sides: Sequence[Side]
    link: Link | None
    is_linked: bool
    time: PairTime | None = None


def pair_sections(pair: Pair) -> list[Section]:
    columns = ("count", "layout", "GPUs", "weights of a rank", "KV a token")
    fits = [Line(f"{x.role.capitalize()}: {line}") for x in pair.sides if x.fullest for line in fit_lines(x.verdict)]
    table = Section("worker", columns, [_row(side) for side in pair.sides], fits, ("count", *columns[2:]))
    return [table, Section("", lines=[*map(Line, _transfer_lines(pair))])]


def _row(side: Side) -> tuple[str, ...]:
    memory = side.fullest
    figures = (format_bytes(memory.weights_bytes), f"{memory.kv_bytes_per_token or 0:,} B") if memory else ("", "")
    return side.role, str(side.count), str(side.deployment.parallelism), str(side.gpus), *figures


def _transfer_lines(pair: Pair) -> Iterator[str]:
    if link := pair.link:
        state = f", and {format_bytes(link.bytes_per_request)} of state for each request"
        moved = f"{link.bytes_per_token:,} B for each token of a prompt{state if link.bytes_per_request else ''}"
        yield f"The transfer moves {moved}: {link.transceiver}, {_cache_words(link)}."
    if time := pair.time:
        yield (
            f"About {time_text(time.ttft_ms)} to the first token, {time_text(time.transfer_ms)} of it in the transfer, "
            f"and {time_text(time.tpot_ms)} for each later one. "
            f"{time.prefill_per_decode:.2g} prefill workers keep one decode worker busy."
        )


def _cache_words(link: Link) -> str:
    return f"{link.cache_type} in pages of {link.tokens_per_block}"


def pair_svg(title: str, pair: Pair) -> str:
    """Each role's workers with their GPUs and one rank's memory, and the link between them."""
    cards = [list(_card(side, _CARD * place + _GAP * place)) for place, side in enumerate(pair.sides)]
    height = 250 + (_SQUARE + 4) * max(_rows(side) for side in pair.sides)
    paint = f'fill="{theme.FRAME_FILLS[0]}" stroke="{theme.FRAME}"'
    frames = [
        svg_rect(Rect(x + offset, 44 + offset, _CARD, height), 8, paint)
        for x, side in zip((0, _CARD + _GAP), pair.sides, strict=True)
        for offset in (8, 4, 0)[max(3 - side.count, 0) :]
    ]
    parts = [svg_text(clip(title, 100), 0, 18, theme.TITLE_FONT, theme.INK), *frames, *cards[0], *cards[1]]
    return svg_document(title, 2 * _CARD + _GAP + 8, height + 56, [*parts, *_arrow(pair, 44 + height / 2)])


def _rows(side: Side) -> int:
    return -(-min(side.deployment.parallelism.world_size, _MOST_DRAWN) // _IN_A_ROW)


def _card(side: Side, left: float) -> Iterator[str]:
    deployment, x, y = side.deployment, left + _PAD, 78
    limits, ranks, gpu = deployment.limits, deployment.parallelism.world_size, deployment.gpu
    yield svg_text(f"{side.role.capitalize()} × {side.count}", x, y, theme.TITLE_FONT, theme.INK)
    drafts = f", {counted(limits.max_draft_len, 'draft token')}" if limits.max_draft_len else ""
    lines = [
        f"{deployment.parallelism}, on {ranks} × {gpu.name if gpu else 'GPU'}",
        f"A step: {counted(limits.max_batch_size, 'request')}, {counted(limits.max_num_tokens, 'token')}{drafts}",
    ]
    for number, (line, font) in enumerate(zip(lines, (theme.BOX_FONT, theme.SMALL_FONT), strict=True)):
        yield svg_text(line, x, y + 26 + _LINE * number, font, theme.INK)
    for rank in range(min(ranks, _MOST_DRAWN)):
        row, column = divmod(rank, _IN_A_ROW)
        nodes = column // deployment.parallelism.gpus_per_node  # A gap parts the machines.
        place = Rect(x + (_SQUARE + 3) * column + 4 * nodes, y + 60 + (_SQUARE + 4) * row, _SQUARE, _SQUARE)
        yield svg_rect(place, 3, f'fill="{theme.REPEAT}"')
    yield from _memory_bar(side, x, y + 88 + (_SQUARE + 4) * _rows(side))


def _memory_bar(side: Side, x: float, y: float) -> Iterator[str]:
    memory, fit, width = side.fullest, side.verdict.fit, _CARD - 2 * _PAD
    if errors := side.verdict.errors:
        text = f"{counted(len(errors), 'error')}: {', '.join(dict.fromkeys(error.code for error in errors))}"
        yield svg_text(clip(text, 50), x, y + 108, theme.BOX_FONT, _FAULT)
    if memory is None:
        return
    tokens = (fit.kv_tokens_left or 0) if fit else 0
    parts = [
        ("weights", memory.weights_bytes, _WEIGHTS),
        ("activations, state and buffers", memory.needed_bytes - memory.weights_bytes, _OTHER),
        (f"KV cache, for {tokens:,} tokens", tokens * (memory.kv_bytes_per_token or 0), _CACHE),
    ]
    whole = max(fit.gpu.memory_bytes if fit else 0, sum(size for _, size, _ in parts))
    heading = f"Each GPU's {format_bytes(fit.gpu.memory_bytes)}" if fit else "Each GPU, before any KV cache"
    yield svg_text(heading, x, y, theme.BOX_FONT, theme.INK)
    yield svg_rect(Rect(x, y + 8, width, 18), 0, f'fill="#ffffff" stroke="{theme.FRAME}"')
    start = x
    for number, (name, size, look) in enumerate(part for part in parts if part[1]):
        paint, baseline = f'fill="{look.fill}" stroke="{look.stroke}"', y + 46 + _LINE * number
        yield svg_rect(Rect(start, y + 8, width * size / whole, 18), 0, paint)
        yield svg_rect(Rect(x, baseline - 10, 11, 11), 0, paint)
        yield svg_text(f"{format_bytes(size)} of {name}", x + 18, baseline, theme.SMALL_FONT, theme.INK)
        start += width * size / whole


def _arrow(pair: Pair, y: float) -> Iterator[str]:
    start, end, link = _CARD + 24, _CARD + _GAP - 14, pair.link
    paint = f'fill="{_WIRE.fill}" stroke="{_WIRE.stroke}"' if pair.is_linked else f'fill="#fde0de" stroke="{_FAULT}"'
    yield f'<path d="M{start} {y - 17}H{end - 26}v-11L{end} {y}l-26 28v-11H{start}z" {paint}/>'
    middle, centred = (start + end) / 2 - 6, ' text-anchor="middle"'
    label = f"{format_bytes(link.bytes_per_token)} a token" if link else "KV cache"
    yield svg_text(label if pair.is_linked else "No transfer", middle, y + 5, theme.BOX_FONT, theme.INK, centred)
    below = [link.transceiver, _cache_words(link)] if link else []
    if link and link.bytes_per_request:
        below.append(f"{format_bytes(link.bytes_per_request)} of state a request")
    if pair.time:
        below.append(f"about {time_text(pair.time.transfer_ms)} a prompt")
    for number, line in enumerate(below):
        yield svg_text(clip(line, 36), middle, y + 50 + _LINE * number, theme.SMALL_FONT, theme.SOFT_INK, centred)


def workers_html(pages: Mapping[str, str], pictures: Mapping[str, str]) -> str:
    """Side by side, each role's first rank, under a link to its own page. Both are keyed by the role."""
    columns = [
        f'<div style="flex: 1; min-width: 0"><h2><a href="{escape(pages[role])}">Explore the {role} worker</a></h2>'
        f"{svg}</div>"
        for role, svg in pictures.items()
    ]
    return f'<div style="display: flex; gap: 24px">{"".join(columns)}</div>'
