"""How a node and a link look, and the key that explains them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.plaintext import shortened, some_names
from unbraid.base.vocabulary import Vocabulary
from unbraid.report.drawing import (
    ACCENT,
    ACCENT_WASH,
    FAINT,
    HIGHLIGHT,
    INK,
    LINE_HEIGHT,
    MUTED,
    NEGATIVE,
    PAPER,
    POSITIVE,
    SMALL_FONT_SIZE,
    WASH,
    Box,
    Drawing,
    Line,
    Mark,
    Text,
    blend,
    signed,
    text_width,
)
from unbraid.report.layout import NODE_HEIGHT
from unbraid.report.network import DrawnGraph, Link, Node

MOST_IN_A_BOX = 5
STEM = 11.0  # the arrow from a box down to its node
THINNEST, THICKEST = 0.7, 3.4  # lines of strength 0, and of 1 or more
PUSHES = {-1: "↓", 0: "", 1: "↑"}
ARROW_WIDTH = 10.0
SAMPLE_WIDTH, SAMPLE_HEIGHT = 28.0, 12.0


def node_glyph(node: Node, shared: Collection[str], vocabulary: Vocabulary) -> Drawing:
    """A pill, under a box of the contexts that hit it. `shared` ones hit other nodes too."""
    name = shortened(node.name)
    lines = [shortened(label) + " †" * (label in shared) for label in node.contexts]
    arrows = [PUSHES[push] for push in node.pushes]
    if len(lines) > MOST_IN_A_BOX:
        lines[MOST_IN_A_BOX - 1 :] = [f"and {len(lines) - MOST_IN_A_BOX + 1} more"]
        arrows[MOST_IN_A_BOX - 1 :] = [""]
    gutter = ARROW_WIDTH * any(arrows)
    box_width = max(
        (text_width(line, SMALL_FONT_SIZE) + 10 + gutter for line in lines), default=0.0
    )
    after = text_width(node.suffix, SMALL_FONT_SIZE) + 4 if node.suffix else 0.0
    width = max(text_width(name) + after + 22, box_width, 40.0)
    middle, box_height = width / 2, len(lines) * (LINE_HEIGHT - 1) + 4
    top = box_height + STEM if lines else 0.0

    marks: list[Mark] = [
        _pill(node, width, NODE_HEIGHT).at(0, top),
    ]
    y = top + NODE_HEIGHT / 2
    if node.suffix:
        joint = middle + (text_width(name) - after) / 2
        marks.append(Text(joint, y, name, align="right", bold=True))
        marks.append(Text(joint + 4, y, node.suffix, ACCENT, size=SMALL_FONT_SIZE))
    else:
        marks.append(Text(middle, y, name, align="center", bold=node.kind != "confounder"))
    if lines:
        marks += [
            Box(middle - box_width / 2, 0, box_width, box_height, PAPER, FAINT),
            Line([(middle, box_height), (middle, top - 5)], MUTED),
            Line(
                [(middle - 3, top - 6), (middle + 3, top - 6), (middle, top - 1)],
                MUTED,
                0.5,
                filled=True,
            ),
        ]
    for k, (line, push) in enumerate(zip(lines, arrows, strict=True)):
        y = 2 + (k + 0.5) * (LINE_HEIGHT - 1)
        marks.append(Text(middle - gutter / 2, y, line, MUTED, "center", SMALL_FONT_SIZE))
        if push:
            colour = POSITIVE if push == PUSHES[1] else NEGATIVE
            marks.append(Text(middle + box_width / 2 - 4, y, push, colour, "right", bold=True))
    hit = f", hit by {some_names(node.contexts, 50)}" if lines else ""
    tip = f"{node.name}: {vocabulary.say(_node_meaning(node))}{hit}"
    return Drawing(width, top + NODE_HEIGHT, marks, tip=tip, subject=(node.kind, node.name))


def arrow(link: Link, curve: Floats) -> Drawing:
    """A line that ends in a point if the link raises its effect, and in a bar if it lowers it."""
    colour, width = _stroke(link)
    tip = curve[-1]
    heading = next(tip - point for point in curve[::-1] if (point != tip).any())
    heading /= np.hypot(*heading)
    across = heading[::-1] * (1, -1)
    if link.weight < 0 and link.kind != "ancestry":
        base, reach = tip - 3 * heading, 3.5 + width / 2
        head = Line([base - reach * across, base + reach * across], colour, 1 + width / 2)
    else:
        base, reach = tip - (6 + width) * heading, 2.2 + width / 2
        corners = [base - reach * across, base + reach * across, tip - heading]
        head = Line(corners, colour, 0.5, filled=True)
    shaft = curve.copy()
    shaft[-2:] += base - tip
    line = Line(shaft.tolist(), colour, width, curved=True, dashed=not link.identified)
    return Drawing(0, 0, [line, head])


def link_label(link: Link) -> Drawing | None:
    """The weight, unless the data leave it open, and how often refits found the link."""
    weighed = link.kind == "edge" and link.identified
    form = ".2f" if 0.1 <= abs(link.weight) < 10 else ".2g"
    parts = [
        signed(link.weight, form) if weighed else "",
        "" if link.frequency is None else f"{link.frequency:.0%}",
    ]
    if not (text := " · ".join(filter(None, parts))):
        return None
    width, height = text_width(text, SMALL_FONT_SIZE), LINE_HEIGHT - 1
    words = Text(width / 2, height / 2, text, INK if weighed else MUTED, "center", SMALL_FONT_SIZE)
    return Drawing(width, height, [Box(0, 0, width, height, PAPER, radius=4), words])


def key(shown: DrawnGraph) -> list[Drawing]:
    """A sample of each kind of mark that the picture uses, beside its meaning."""
    samples: dict[str, Mark] = {}
    nodes = shown.nodes.values()
    labels = [label for node in nodes for label in node.contexts]
    if labels:
        several = " († more than one)" * (len(set(labels)) < len(labels))
        box = Box(0, 0, SAMPLE_WIDTH, SAMPLE_HEIGHT, PAPER, FAINT)
        pushes = ": ↓ lowers it, ↑ raises it" * any(any(node.pushes) for node in nodes)
        samples[f"contexts, over their target{pushes}{several}"] = box
    for node in nodes:
        plain = replace(node, highlighted=False)
        samples[_node_meaning(plain)] = _pill(plain, SAMPLE_WIDTH, SAMPLE_HEIGHT)
    for node in (node for node in nodes if node.highlighted):
        samples["associated with survival"] = _pill(node, SAMPLE_WIDTH, SAMPLE_HEIGHT)
    straight = np.linspace((0, SAMPLE_HEIGHT / 2), (SAMPLE_WIDTH, SAMPLE_HEIGHT / 2), 4)
    for link in sorted(shown.links, key=lambda k: (k.kind, not k.identified, k.weight < 0)):
        weight = link.weight if link.kind == "edge" and link.identified else 1.0
        sample = replace(link, weight=weight, strength=0.4, frequency=None)
        samples[_link_meaning(link)] = arrow(sample, straight)

    entries = [_entry(shown.vocabulary.say(meaning), sample) for meaning, sample in samples.items()]
    if any(link.kind == "edge" and link.identified for link in shown.links):
        entries.append(_entry("thicker is stronger; numbers are direct effects"))
    if any(link.frequency is not None for link in shown.links):
        entries.append(_entry("paler, or a lower %: found in fewer refits"))
    return entries


def _entry(meaning: str, sample: Mark | None = None) -> Drawing:
    left = SAMPLE_WIDTH + 6 if sample else 0.0
    words = Text(left, SAMPLE_HEIGHT / 2, meaning, MUTED, size=SMALL_FONT_SIZE)
    width = left + text_width(meaning, SMALL_FONT_SIZE)
    return Drawing(width, LINE_HEIGHT, [sample, words] if sample else [words])


def _pill(node: Node, width: float, height: float) -> Drawing:
    unhit = node.kind == "latent" and not node.contexts
    if node.kind == "confounder" or unhit:
        fill, stroke = WASH, FAINT
    else:
        fill, stroke = ACCENT_WASH if node.kind == "latent" else PAPER, ACCENT
    fill = HIGHLIGHT if node.highlighted else fill
    pill = Box(0, 0, width, height, fill, stroke, height / 2, unhit or not node.identified)
    return Drawing(width, height, [pill])


def _node_meaning(node: Node) -> str:
    if node.kind == "latent" and not node.contexts:
        return "latent that no context hits"
    return node.kind if node.identified else f"{node.kind}, not fully identified"


def _stroke(link: Link) -> tuple[str, float]:
    """Only what the interventions settle earns a colour and a thickness."""
    if not link.identified:
        return FAINT, 1.0
    if link.kind == "loading":
        return blend(PAPER, FAINT, 0.7), 1.0
    if link.kind == "ancestry":
        colour, width = INK, 1.2
    else:
        colour = POSITIVE if link.weight > 0 else NEGATIVE
        width = THINNEST + (THICKEST - THINNEST) * min(abs(link.strength), 1.0)
    found = 1.0 if link.frequency is None or np.isnan(link.frequency) else link.frequency
    return blend(PAPER, colour, 0.25 + 0.75 * found), width


def _link_meaning(link: Link) -> str:
    if not link.identified:
        return "a lead: not a finding"
    if link.kind == "edge":
        return "raises" if link.weight > 0 else "lowers"
    return "confounds" if link.kind == "loading" else "ancestry: upstream of, perhaps not directly"
