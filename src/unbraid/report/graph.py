"""The picture of a graph, after Figure 3 of Squires et al.: boxes are contexts, pills are nodes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from unbraid.base.arrays import Floats
from unbraid.base.findings import Findings
from unbraid.report.drawing import Drawing, Point, flow, padded, paragraph, stack
from unbraid.report.glyphs import arrow, key, link_label, node_glyph
from unbraid.report.layout import Pair, columns, lay_out
from unbraid.report.network import DrawnGraph, Link, network
from unbraid.report.sentences import edge_name
from unbraid.report.svg import to_svg

LEAST_WIDTH = 880.0  # at which separate parts, the key and the notes start a new line
MOST_LABELLED = 24  # with more edges than this, their numbers run into each other
PAGE_WIDTH = 1000.0
LABELLED_GAP = (96.0, 20.0)
MARGIN = 14.0


def graph_svg(findings: Findings, highlight: Collection[str] = ()) -> str:
    """The graph as SVG. `highlight` names the nodes that are associated with survival."""
    return to_svg(
        graph_drawing(findings, highlight),
        findings.vocabulary.say(f"Causal graph. {findings.headline}"),
    )


def graph_drawing(
    findings: Findings, highlight: Collection[str] = (), least_width: float = LEAST_WIDTH
) -> Drawing:
    """The graph, with a key to what it uses and notes on what it leaves out."""
    shown = network(findings, highlight)
    if not shown.nodes:
        lines = [findings.vocabulary.say(findings.headline), *shown.notes]
        return padded(stack((paragraph(line, least_width) for line in lines), 2), MARGIN)
    parts = _parts(shown)
    width = max(least_width, *(part.width for part in parts))
    notes = stack((paragraph(note, width) for note in shown.notes), 2)
    caption = stack([flow(key(shown), width, (22, 4)), notes], 8)
    return padded(stack([flow(parts, width, (24, 24)), caption], 28), MARGIN)


def _parts(shown: DrawnGraph) -> list[Drawing]:
    """A drawing of each connected part, largest first, so that they can be packed in rows."""
    graph = nx.Graph([(link.cause, link.effect) for link in shown.links])
    graph.add_nodes_from(shown.nodes)
    hits = Counter(label for node in shown.nodes.values() for label in node.contexts)
    shared = {label for label, count in hits.items() if count > 1}
    labelled = sum(link.kind != "loading" for link in shown.links) <= MOST_LABELLED
    parts = []
    for members in sorted(nx.connected_components(graph), key=lambda k: (-len(k), min(k))):
        glyphs = {k: node_glyph(shown.nodes[k], shared, shown.vocabulary) for k in sorted(members)}
        links = [link for link in shown.links if link.cause in members]
        pairs = [(link.cause, link.effect) for link in links]
        layout = lay_out(
            {k: (glyph.width, glyph.height) for k, glyph in glyphs.items()},
            pairs,
            LABELLED_GAP if labelled else _tight_gap(glyphs.values(), pairs),
        )
        # The strongest links come first in the list, and must be painted last.
        drawn = list(zip(links, layout.curves, strict=True))[::-1]
        marks = [
            *(_about(link, arrow(link, curve), shown) for link, curve in drawn),
            *(_about(link, label, shown) for link, label in _labels(drawn if labelled else [])),
            *(replace(glyph, nodes=(k,)).at(*layout.corners[k]) for k, glyph in glyphs.items()),
        ]
        parts.append(Drawing(layout.width, layout.height, marks))
    return parts


def _tight_gap(glyphs: Collection[Drawing], pairs: Sequence[Pair]) -> Point:
    """Rows close together, and columns as far apart as the page allows if many edges pass."""
    n_columns = max(columns(pairs).values(), default=0) + 1
    spare = PAGE_WIDTH / n_columns - np.mean([glyph.width for glyph in glyphs])
    return float(np.clip(min(spare, len(pairs)), 40, 140)), 7.0


def _labels(drawn: Sequence[tuple[Link, Floats]]) -> list[tuple[Link, Drawing]]:
    """Put each label on its curve, as near the middle as leaves it clear of the others."""
    placed: list[tuple[Link, Drawing]] = []
    for link, curve in drawn:
        if label := link_label(link):
            spots = [
                label.at(*(_along(curve, share) - (label.width / 2, label.height / 2)))
                for share in (0.5, 0.4, 0.6, 0.3, 0.7)
            ]
            best = min(spots, key=lambda spot: sum(_overlap(spot, other) for _, other in placed))
            placed.append((link, best))
    return placed


def _along(curve: Floats, share: float) -> Floats:
    pieces = len(curve) // 3
    piece, t = divmod(share * pieces, 1)
    weights = np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return weights @ curve[3 * int(piece) :][:4]


def _overlap(a: Drawing, b: Drawing) -> float:
    across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
    down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
    return max(across, 0.0) * max(down, 0.0)


def _about(link: Link, drawing: Drawing, shown: DrawnGraph) -> Drawing:
    """Tie a drawing to its link, for the pointer."""
    facts = [
        "ancestry" if link.kind == "ancestry" else f"weight {link.weight:.3g}",
        "" if link.identified else "a lead",
        "" if link.frequency is None else f"in {link.frequency:.0%} of refits",
    ]
    cause, effect = shown.nodes[link.cause], shown.nodes[link.effect]
    ends = edge_name(cause.name, effect.name)
    subject = (cause.kind, cause.name) if link.kind == "loading" else (f"{cause.kind}-edge", ends)
    tip = f"{ends}: {', '.join(filter(None, facts))}"
    return replace(drawing, tip=tip, nodes=(link.cause, link.effect), subject=subject)
