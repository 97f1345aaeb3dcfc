"""A scatter plot with its frontier, as an SVG. Colour tells the series apart, and the outline a second quality."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from trtllm_lens.printable import printable
from trtllm_lens.render.theme import EDGE_FONT, FONTS, FRAME, INK, SOFT_INK, text_width

_WIDTH, _HEIGHT = 980, 620
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 790, 92, 528
# Okabe and Ito's colours, which stay apart with any colour vision.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_OUTLINES = (
    "m-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0 -11 0",
    "m-5 -5h10v10h-10z",
    "m0 -6.5l6.5 11.5h-13z",
    "m0 -7l7 7l-7 7l-7 -7z",
    "m0 6.5l6.5 -11.5h-13z",
)

_LIMIT_COLOUR, _BEYOND_LIMIT = "#b3261e", "#fbeeed"

_Rectangle = tuple[float, float, float, float]


@dataclass(frozen=True)
class Spot:
    """A faint spot is never on the frontier. In a crowd, those that come first keep their labels."""

    x: float
    y: float
    series: str
    shape: str
    label: str
    is_faint: bool = False
    is_chosen: bool = False


@dataclass(frozen=True)
class Limit:
    """The least x that will do."""

    x: float
    label: str


def frontier(spots: Sequence[Spot]) -> list[Spot]:
    """The spots that no other beats on both axes, from right to left."""
    found: list[Spot] = []
    for spot in sorted(spots, key=lambda spot: (-spot.x, -spot.y)):
        if not spot.is_faint and (not found or spot.y > found[-1].y):
            found.append(spot)
    return found


def scatter(
    title: str, about: str, axes: tuple[str, str], spots: Sequence[Spot], faint: str, limit: Limit | None
) -> str:
    """`faint` says what a hollow spot means."""
    colours = {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(sorted({spot.series for spot in spots}))}
    outlines = {name: _OUTLINES[n % len(_OUTLINES)] for n, name in enumerate(sorted({spot.shape for spot in spots}))}
    xs = _ticks(max([limit.x if limit else 0, *(spot.x for spot in spots)]))
    ys = _ticks(max((spot.y for spot in spots), default=1))

    def place(x: float, y: float) -> tuple[float, float]:
        return _LEFT + (_RIGHT - _LEFT) * x / xs[-1], _BOTTOM - (_BOTTOM - _TOP) * y / ys[-1]

    parts = [
        f"<title>{escape(printable(title))}</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#ffffff"/>',
        plot_text(_LEFT, 34, title, size=18, colour=INK),
        plot_text(_LEFT, 56, about),
        plot_text((_LEFT + _RIGHT) / 2, _BOTTOM + 44, axes[0], "middle"),
        f'<g transform="translate(24 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{plot_text(0, 0, axes[1], "middle")}</g>',
    ]
    taken: list[_Rectangle] = []
    if limit:
        x = place(limit.x, 0)[0]
        parts += [
            f'<path d="M{_LEFT} {_TOP}H{x:.1f}V{_BOTTOM}H{_LEFT}z" fill="{_BEYOND_LIMIT}"/>',
            _stroke(f"M{x:.1f} {_TOP}V{_BOTTOM}", _LIMIT_COLOUR, 1.2),
            plot_text(x, _TOP - 7, limit.label, "middle", colour=_LIMIT_COLOUR),
        ]
        taken.append((x - 2, _TOP, x + 2, _BOTTOM))
    for tick in xs:
        x = place(tick, 0)[0]
        parts += [_stroke(f"M{x:.1f} {_TOP}V{_BOTTOM}", FRAME, 0.6), plot_text(x, _BOTTOM + 20, f"{tick:,g}", "middle")]
    for tick in ys:
        y = place(0, tick)[1]
        parts += [_stroke(f"M{_LEFT} {y:.1f}H{_RIGHT}", FRAME, 0.6), plot_text(_LEFT - 8, y + 4, f"{tick:,g}", "end")]
    best = frontier(spots)
    corners = [place(spot.x, spot.y) for spot in best]
    if len(corners) > 1:
        parts.append(_stroke("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in corners), INK, 1.3))
    placed = [(spot, *place(spot.x, spot.y)) for spot in spots]
    named = [(spot, x, y) for spot, x, y in placed if spot.is_chosen or spot in best]
    for spot, x, y in [*(entry for entry in placed if entry not in named), *named]:
        if spot.is_chosen:
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="12" fill="none" stroke="{INK}" stroke-width="1.5"/>')
        tip = f"{spot.series}, {spot.shape}, {spot.label}"
        mark = _mark(x, y, outlines[spot.shape], colours[spot.series], spot.is_faint, tip)
        parts.append(mark if (spot, x, y) in named else f'<g opacity="0.4">{mark}</g>')
    taken += [(x - 6, y - 6, x + 6, y + 6) for _, x, y in placed]
    parts += _labels(named, [*taken, *_along(corners)])
    keys = [(name, _OUTLINES[0], colour) for name, colour in colours.items()]
    keys += [(name, outline, SOFT_INK) for name, outline in outlines.items()]
    for row, (name, outline, colour) in enumerate(keys):
        y = _TOP + 8 + 22 * row + (14 if row >= len(colours) else 0)
        parts += [_mark(_RIGHT + 30, y, outline, colour, False, name), plot_text(_RIGHT + 44, y + 4, name, colour=INK)]
    remarks = ["The line joins those that no other beats on both axes."] if len(corners) > 1 else []
    if any(spot.is_faint for spot in spots):
        remarks.append(f"Hollow: {faint}.")
    parts.append(plot_text(_LEFT, _BOTTOM + 72, " ".join(remarks)))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{FONTS}" xml:space="preserve">'
    return "\n".join([head, *parts, "</svg>\n"])


def _ticks(largest: float) -> list[float]:
    """Round numbers from 0 to a little past the largest."""
    wanted = max(largest, 1e-9) * 1.08 / 6
    decade = 10.0 ** math.floor(math.log10(wanted))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= wanted)
    return [step * number for number in range(math.ceil(6 * wanted / step) + 1)]


def _along(corners: Sequence[tuple[float, float]]) -> Iterator[_Rectangle]:
    """Small squares that cover a line."""
    for start, end in itertools.pairwise(corners):
        steps = math.ceil(math.dist(start, end) / 3)
        for step in range(steps):
            x, y = (a + (b - a) * step / steps for a, b in zip(start, end, strict=True))
            yield x - 2, y - 2, x + 2, y + 2


def _labels(placed: Sequence[tuple[Spot, float, float]], taken: list[_Rectangle]) -> Iterator[str]:
    """Each at the first free place around its spot, on a patch that hides the grid.

    Above and to the right of a frontier there is most room.
    """
    for spot, x, y in placed:
        label = f"{spot.label}: best" if spot.is_chosen else spot.label
        width, gap = text_width(label, EDGE_FONT), 15 if spot.is_chosen else 9
        places = [(left, y + down) for left in (x + gap, x - gap - width) for down in (-9, 0, -18, 12)]
        boxes = [(left, middle - 6, left + width, middle + 6) for left, middle in places]
        inside = [box for box in boxes if box[0] > _LEFT and box[2] < _RIGHT + 16] or boxes
        free = [box for box in inside if not any(_overlap(box, other) for other in taken)]
        if free or spot.is_chosen:
            box = (free or inside)[0]
            taken.append(box)
            yield f'<rect x="{box[0] - 1:.1f}" y="{box[1]:.1f}" width="{width + 2:.1f}" height="13" fill="#ffffff"/>'
            yield plot_text(box[0], box[3] - 2, label, size=11, colour=INK if spot.is_chosen else SOFT_INK)


def _overlap(a: _Rectangle, b: _Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _mark(x: float, y: float, outline: str, colour: str, is_hollow: bool, tip: str) -> str:
    paint = f'fill="{"#ffffff" if is_hollow else colour}" stroke="{colour}" stroke-width="1.4"'
    return f'<path d="M{x:.1f} {y:.1f}{outline}" {paint}><title>{escape(printable(tip))}</title></path>'


def _stroke(path: str, colour: str, width: float) -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def plot_text(x: float, y: float, text: str, anchor: str = "start", size: int = 12, colour: str = SOFT_INK) -> str:
    style = f'font-size="{size}" fill="{colour}" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(printable(text))}</text>'
