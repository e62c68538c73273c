"""A drawing as SVG. It has no ids, so any number can share a page, and its text stays text."""

import re
from html import escape
from urllib.parse import quote

import numpy as np

from unbraid.report.drawing import BASELINE, DASHES, PAPER, Box, Drawing, Line, Mark, Text

FONTS = "'Helvetica Neue', Helvetica, Arial, 'Liberation Sans', sans-serif"
_ANCHORS = {"left": "start", "center": "middle", "right": "end"}
_DASHED = f' stroke-dasharray="{DASHES[0]:g} {DASHES[1]:g}"'
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def xml_text(text: str) -> str:
    """Spell out the characters that XML 1.0 cannot hold in any form."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def view_address(kind: str, name: str) -> str:
    """The fragment at which the report shows one context, feature, hidden variable or edge."""
    return f"#{kind}/{quote(name, safe='')}"


def to_svg(drawing: Drawing, description: str) -> str:
    """An `svg` element that stands alone as a file or inside HTML."""
    width, height = np.ceil([drawing.width, drawing.height])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="{FONTS}" role="img" '
        f'aria-label="{escape(xml_text(description))}">\n'
        f"{_element(Box(0, 0, width, height, PAPER))}{_element(drawing)}</svg>\n"
    )


def _element(mark: Mark) -> str:
    match mark:
        case Box():
            corners = f' rx="{mark.radius:g}"' if mark.radius else ""
            stroke = f' stroke="{mark.stroke}"' if mark.stroke != "none" else ""
            return (
                f'<rect x="{mark.x:.1f}" y="{mark.y:.1f}" width="{mark.width:.1f}" '
                f'height="{mark.height:.1f}" fill="{mark.fill}"{corners}{stroke}'
                f"{_DASHED * mark.dashed}/>"
            )
        case Line():
            start, *rest = (f"{x:.1f},{y:.1f}" for x, y in mark.points)
            return (
                f'<path d="M{start}{"C" if mark.curved else "L"}{" ".join(rest)}'
                f'{"Z" * mark.filled}" fill="{mark.colour if mark.filled else "none"}" '
                f'stroke="{mark.colour}" stroke-width="{mark.width:.2f}"{_DASHED * mark.dashed}/>'
            )
        case Text():
            return _text(mark)
        case Drawing():
            moved = f' transform="translate({mark.x:.1f} {mark.y:.1f})"' if mark.x or mark.y else ""
            nodes = f' data-nodes="{" ".join(map(str, mark.nodes))}"' if mark.nodes else ""
            tip = f"<title>{escape(xml_text(mark.tip))}</title>" if mark.tip else ""
            view = f' data-view="{view_address(*mark.subject)}"' if mark.subject else ""
            return f"<g{moved}{nodes}{view}>{tip}{''.join(map(_element, mark.marks))}</g>\n"


def _text(mark: Text) -> str:
    turned = f' transform="rotate(-90 {mark.x:.1f} {mark.y:.1f})"' * mark.upright
    weight = ' font-weight="600"' * mark.bold
    return (
        f'<text x="{mark.x:.1f}" y="{mark.y + BASELINE * mark.size:.1f}" fill="{mark.colour}" '
        f'font-size="{mark.size:g}" text-anchor="{_ANCHORS[mark.align]}"{weight}{turned}>'
        f"{escape(xml_text(mark.text))}</text>"
    )
