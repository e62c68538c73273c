"""A picture as plain marks, so that one piece of code serves both SVG and matplotlib.

Lengths are in points, from the top left corner.
"""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

# Red against blue survives colour blindness; in grey print, shapes repeat what colours say.
INK = "#1f2a33"
MUTED = "#66717a"
FAINT = "#9aa3aa"
RULE = "#dde1e4"
WASH = "#f3f4f5"
PAPER = "#ffffff"
POSITIVE = "#bf4b35"
NEGATIVE = "#2f6ba3"
ACCENT = "#23695f"
ACCENT_WASH = "#e4f1ee"
HIGHLIGHT = "#f7c948"

FONT_SIZE = 11.0
SMALL_FONT_SIZE = 10.0
LINE_HEIGHT = 14.0
DASHES = (4.0, 3.0)
BASELINE = 0.35  # from a line's middle down to its baseline, in font sizes

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    fill: str = "none"
    stroke: str = "none"
    radius: float = 0.0
    dashed: bool = False


@dataclass(frozen=True)
class Line:
    """If `curved`, the points are a start and then three for each cubic Bézier piece."""

    points: Sequence[Point]
    colour: str
    width: float = 1.0
    curved: bool = False
    dashed: bool = False
    filled: bool = False


@dataclass(frozen=True)
class Text:
    """One line, with its middle at height `y`. Upright text reads from bottom to top."""

    x: float
    y: float
    text: str
    colour: str = INK
    align: Literal["left", "center", "right"] = "left"
    size: float = FONT_SIZE
    bold: bool = False
    upright: bool = False


@dataclass(frozen=True)
class Drawing:
    """Marks, later ones on top, with their origin at `x`, `y` of the drawing that holds them."""

    width: float
    height: float
    marks: Sequence["Box | Line | Text | Drawing"]
    x: float = 0.0
    y: float = 0.0
    tip: str = ""  # shown under the pointer
    nodes: tuple[int, ...] = ()  # in a graph, the node that this is or the two that it joins
    subject: tuple[str, str] | None = None  # the kind and name of the view that a click opens

    def at(self, x: float, y: float) -> "Drawing":
        return replace(self, x=x, y=y)


Mark = Box | Line | Text | Drawing


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """A width that the common sans-serif fonts stay within, since the reader's is unknown."""
    return size * sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    if letter in " .,:;'|!/()-fijlrtIJ":
        return 0.38
    if letter in "mwMW@%…" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.62 if letter.islower() or letter.isdigit() else 0.72


def flow(drawings: Iterable[Drawing], width: float, gap: Point) -> Drawing:
    """Set drawings on a line like words, starting a new line where `width` would be passed."""
    lines: list[list[Drawing]] = []
    x = right = 0.0
    for drawing in drawings:
        if not lines or x + drawing.width > width:
            lines.append([])
            x = 0.0
        lines[-1].append(drawing.at(x, 0))
        right = max(right, x + drawing.width)
        x += drawing.width + gap[0]
    placed, bottom = [], -gap[1]
    for line in lines:
        bottom += gap[1] + max(drawing.height for drawing in line)
        placed += [drawing.at(drawing.x, bottom - drawing.height) for drawing in line]
    return Drawing(right, max(bottom, 0.0), placed)


def stack(drawings: Iterable[Drawing], gap: float) -> Drawing:
    """Set drawings one above another, without the empty ones."""
    return flow((drawing for drawing in drawings if drawing.height), 0.0, (0.0, gap))


def padded(drawing: Drawing, margin: float) -> Drawing:
    size = drawing.width + 2 * margin, drawing.height + 2 * margin
    return Drawing(*size, [drawing.at(margin, margin)])


def paragraph(text: str, width: float = 480.0) -> Drawing:
    """A note in grey, wrapped to about `width`."""
    size = SMALL_FONT_SIZE
    letters = int(len(text) * width / text_width(text, size)) if text else 1
    lines = textwrap.wrap(text, letters)
    marks = [Text(0, (k + 0.5) * LINE_HEIGHT, row, MUTED, size=size) for k, row in enumerate(lines)]
    widest = max((text_width(line, size) for line in lines), default=0.0)
    return Drawing(widest, len(lines) * LINE_HEIGHT, marks)


def blend(start: str, end: str, share: float) -> str:
    """The colour that lies `share` of the way from `start` to `end`."""
    pairs = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(a + share * (b - a)) for a, b in pairs).hex()


def signed(number: float, form: str = ".2f") -> str:
    """A number with a real minus sign, which is as wide as a plus."""
    return format(number, f"+{form}").replace("-", "\N{MINUS SIGN}")
