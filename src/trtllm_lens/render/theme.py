"""Colours, type sizes and text widths."""

from __future__ import annotations

import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.view import Node, Style

FONTS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
INK = "#1b2330"
SOFT_INK = "#566070"
WIRE = "#6b7585"
FRAME = "#c5ccd6"
FRAME_FILLS = ("#f8f9fb", "#f1f3f7")
REPEAT = "#34445e"


class Look(NamedTuple):
    """Kinds differ in lightness and in outline too, so that a print in greyscale still tells them apart."""

    fill: str
    stroke: str
    outline: Literal["square", "round", "pointed", "pill"]
    dashed: bool = False
    ink: str = INK
    soft_ink: str = "#364152"


LOOKS = {
    Kind.GEMM: Look("#a3c6f2", "#2f64ab", "square"),
    Kind.ATTENTION: Look("#54409e", "#382a73", "square", ink="#ffffff", soft_ink="#e6e0fb"),
    Kind.MIXER: Look("#0d6b6b", "#084a4a", "round", ink="#ffffff", soft_ink="#d9f2f0"),
    Kind.NORM: Look("#d2eed9", "#3b8a55", "round"),
    Kind.COMMUNICATION: Look("#fdd49a", "#b8690a", "pointed"),
    Kind.ELEMENTWISE: Look("#ffffff", "#6b7585", "round"),
    Kind.OTHER: Look("#e4e7ec", "#7d8796", "square"),
    Kind.SHAPE: Look("#ffffff", "#9aa3b0", "square", dashed=True, ink=SOFT_INK, soft_ink=SOFT_INK),
    Kind.MODULE: Look("#eef0f5", REPEAT, "square", dashed=True),
    Kind.CARRY: Look("#ffffff", REPEAT, "pill", dashed=True),
    Kind.PORT: Look("#27303f", "#27303f", "pill", ink="#ffffff", soft_ink="#dfe3ea"),
}


class Font(NamedTuple):
    """`leading` is the height of a line."""

    size: float
    leading: int
    bold: bool = False
    italic: bool = False


LINE_FONTS: dict[Style, Font] = {
    "title": Font(14, 18, bold=True),
    "detail": Font(11, 14),
    "fused": Font(11, 15, bold=True),
    "weight": Font(11, 14),
    "input": Font(11, 14, italic=True),
    "note": Font(11, 14, bold=True),
}
EDGE_FONT = Font(11, 14)
BOX_FONT = Font(13, 18, bold=True)
SMALL_FONT = Font(12, 17)
TITLE_FONT = Font(20, 28, bold=True)

# Helvetica's widths in thousandths of the size, which Arial and Liberation Sans share. Measuring with these and not
# with the machine's fonts gives the same picture everywhere, also where no font is installed.
_WIDTHS = {
    character: width
    for characters, width in {
        "'ijl": 222,
        " !,./:;I[\\]ft|·": 278,
        '"()-`r{}*': 350,
        "Jcksvxyz^": 500,
        "#$0123456789?L_abdeghnopqu–": 556,
        "+<=>~×FTZ": 600,
        "&ABEKPSVXY": 667,
        "CDHNRUw": 722,
        "GOQ": 778,
        "Mm%": 850,
        "@W…←": 1000,
    }.items()
    for character in characters
}
_BOLD_FACTOR = 1.09


@lru_cache(maxsize=4096)
def text_width(text: str, font: Font) -> float:
    """In pixels."""
    total = sum(_WIDTHS.get(c) or (1000 if unicodedata.east_asian_width(c) in "WF" else 700) for c in text)
    return total * font.size / 1000 * (_BOLD_FACTOR if font.bold else 1)


def look_of(node: Node) -> Look:
    """The look of a node's kind, under its mark."""
    look = LOOKS[node.kind]
    if node.mark is None or not node.mark.fill:
        return look
    ink = ink_on(node.mark.colour)
    return look._replace(fill=node.mark.colour, ink=ink, soft_ink=ink)


def ink_on(colour: str) -> str:
    """A text colour that can be read on this one."""
    red, green, blue = bytes.fromhex(colour[1:])
    return INK if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#ffffff"
