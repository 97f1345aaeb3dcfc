"""The error against depth, as an SVG."""

from __future__ import annotations

import math
from html import escape

from trtllm_lens.debug.comparing.report import decades, shown_step
from trtllm_lens.debug.comparing.result import Comparison, Row
from trtllm_lens.graph.modules import block_of
from trtllm_lens.printable import printable
from trtllm_lens.render.scatter import plot_text
from trtllm_lens.render.theme import FONTS, FRAME, INK

_WIDTH, _HEIGHT = 960, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 930, 76, 360
_ZERO_GAP = 26  # A log scale has no zero: exact tensors get a line of their own below it.
_LINE, _DOT, _FAULT = "#2f64ab", "#9db8dd", "#c62828"
_MAX_TICKS = 20


def plot(result: Comparison) -> str:
    """A dot for each module's output, and a line through the blocks' outputs."""
    first = result.first_divergence
    seen_at = first.seen_at if first else None
    rows = [row for row in shown_step(result) if row.side == "output" or row is seen_at]
    if result.isolated:
        rows.sort(key=lambda row: (len(row.graph_module), row.graph_module))
    low, high = decades(rows)

    def height(error: float) -> float:
        share = min(1, (math.log10(error) - low) / (high - low)) if error > 0 else None
        return _BOTTOM if share is None else _BOTTOM - _ZERO_GAP - share * (_BOTTOM - _ZERO_GAP - _TOP)

    spots = [
        (_LEFT + (_RIGHT - _LEFT) * (i + 0.5) / len(rows), height(row.relative_error)) for i, row in enumerate(rows)
    ]
    ends = {block: index for index, row in enumerate(rows) if (block := block_of(row.graph_module))}
    title = f"The traces part at {first.module or 'the model'}" if first else "The traces agree within rounding"
    if result.isolated:
        title = f"{result.layers[0].module} adds the most error"
    subtitle = f"{result.candidate} ({result.precision[1]}) against {result.reference} ({result.precision[0]})"
    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#ffffff"/>',
        plot_text(_LEFT, 30, title, size=17, colour=INK),
        plot_text(_LEFT, 52, f"Relative error of {subtitle}"),
        plot_text(
            (_LEFT + _RIGHT) / 2, _BOTTOM + 46, "block" if ends else "module, in the order of execution", "middle"
        ),
    ]
    stride = math.ceil((high - low) / 10)
    for label, error in [("0", 0.0), *((f"1e{power}", 10.0**power) for power in range(low, high + 1, stride))]:
        parts.append(f'<path d="M{_LEFT} {height(error):.1f}H{_RIGHT}" stroke="{FRAME}" stroke-width="0.6"/>')
        parts.append(plot_text(_LEFT - 10, height(error) + 4, label, "end"))
    for block, index in list(ends.items())[:: math.ceil(len(ends) / _MAX_TICKS) or 1]:
        parts.append(plot_text(spots[index][0], _BOTTOM + 22, block.rpartition(".")[2], "middle"))
    parts += [_dot(spot, row, 2.2, _DOT) for spot, row in zip(spots, rows, strict=True)]
    joined = sorted(ends.values()) or range(len(rows))
    points = " ".join(f"{spots[index][0]:.1f},{spots[index][1]:.1f}" for index in joined)
    parts.append(f'<polyline points="{points}" fill="none" stroke="{_LINE}" stroke-width="1.8"/>')
    parts += [_dot(spots[index], rows[index], 3.2, _LINE) for index in joined]
    for spot, row in zip(spots, rows, strict=True):
        if row is seen_at or (result.isolated and row.parted):
            parts.append(_dot(spot, row, 5.5, _FAULT))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{FONTS}">', *parts, "</svg>\n"])


def _dot(spot: tuple[float, float], row: Row, radius: float, colour: str) -> str:
    tip = escape(printable(f"{row.module or '(model)'}: {row.relative_error:.2e}"))
    return f'<circle cx="{spot[0]:.1f}" cy="{spot[1]:.1f}" r="{radius}" fill="{colour}"><title>{tip}</title></circle>'
