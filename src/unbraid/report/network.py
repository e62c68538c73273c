"""What the picture of a graph shows, and what it leaves out to stay readable."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.findings import Findings
from unbraid.base.plaintext import some_names
from unbraid.base.vocabulary import Vocabulary
from unbraid.report.layout import columns_crossed

MOST_DRAWN_EDGES = 160  # past this the eye can no longer follow a line
MOST_COLUMNS_CROSSED = 420  # past this long edges bury the nodes, and the layout grows slow
MOST_LOOSE_FEATURES = 40
MOST_LOADINGS = 3  # drawn for each confounder


@dataclass(frozen=True)
class Node:
    name: str
    kind: Literal["latent", "feature", "confounder"]
    contexts: Sequence[str] = ()  # that hit it, strongest first
    identified: bool = True
    highlighted: bool = False
    pushes: Sequence[int] = ()  # whether each context lowers (-1) or raises (1) it
    suffix: str = ""  # what tells a latent from the context that it is named after


@dataclass(frozen=True)
class Link:
    """`cause` and `effect` are positions in the list of nodes."""

    cause: int
    effect: int
    kind: Literal["edge", "ancestry", "loading"]
    weight: float
    strength: float  # the weight in standard deviations
    identified: bool = True
    frequency: float | None = None


@dataclass(frozen=True)
class DrawnGraph:
    nodes: dict[int, Node]
    links: Sequence[Link]
    notes: Sequence[str]
    vocabulary: Vocabulary


def network(findings: Findings, highlight: Collection[str] = ()) -> DrawnGraph:
    """The nodes and links to draw, and a note for each kind of thing that is not drawn."""
    nodes = _nodes(findings, [highlight] if isinstance(highlight, str) else list(highlight))
    edges, notes = _edges(findings)
    loadings = _loadings(findings)
    if len(loadings) < findings.total.size and loadings:
        notes.append(
            f"Each confounder is joined only to the features it moves most, up to {MOST_LOADINGS}."
        )
    links = [*edges, *loadings]

    joined = {end for link in links for end in (link.cause, link.effect)}
    loose = {
        k
        for k, node in enumerate(nodes)
        if k not in joined and node.kind == "feature" and not node.highlighted
    }
    if len(loose) > MOST_LOOSE_FEATURES:
        notes.append(f"Not drawn: {counted(len(loose), 'feature')} that none of these lines touch.")
    else:
        loose = set()
    unsettled = {
        k
        for k, node in enumerate(nodes)
        if node.kind == "confounder" and not (node.identified or node.highlighted)
    }
    if unsettled:
        notes.append(f"Not drawn: {counted(len(unsettled), 'unidentified confounder')}.")
    loose |= unsettled
    pushes = {
        (findings.push(nodes[k.cause].name), findings.push(nodes[k.effect].name)) for k in edges
    }
    if findings.joins_hidden and not findings.ancestry and pushes & {(1, -1), (-1, 1)}:
        notes.append(
            "Signs are those of the latents. Between a ↓ and a ↑, a line that raises means that "
            "the two contexts have opposite effects."
        )
    notes = [findings.vocabulary.say(note) for note in notes]
    notes += _boxless_contexts(findings, {label for node in nodes for label in node.contexts})
    return DrawnGraph(
        {k: node for k, node in enumerate(nodes) if k not in loose},
        links,
        notes,
        findings.vocabulary,
    )


def _nodes(findings: Findings, highlight: Sequence[str]) -> list[Node]:
    names = list(dict.fromkeys([*findings.nodes, *findings.total.columns]))
    if unknown := [name for name in highlight if name not in names]:
        raise InputError(f"Cannot highlight {listing(unknown)}: the nodes are {listing(names)}.")
    settled = findings.hidden["identified"].to_dict()

    def node(name: str, kind: Literal["latent", "feature"]) -> Node:
        labels = findings.hits[name]
        pushes = [findings.pushes.get((label, name), 0) for label in labels]
        identified = kind == "feature" or settled[name]
        return Node(name, kind, labels, identified, name in highlight, pushes, findings.suffix)

    if findings.joins_hidden:
        return [node(name, "latent") for name in findings.nodes]
    return [
        *(node(name, "feature") for name in findings.nodes),
        *(Node(k, "confounder", (), settled[k], k in highlight) for k in findings.hidden.index),
    ]


def _edges(findings: Findings) -> tuple[list[Link], list[str]]:
    position = {name: k for k, name in enumerate(findings.nodes)}
    links = [
        Link(
            position[edge["cause"]],
            position[edge["effect"]],
            "ancestry" if findings.ancestry else "edge",
            edge["weight"],
            edge["strength"],
            edge["identified"],
            edge.get("frequency"),
        )
        for edge in findings.edges.to_dict("records")
    ]
    notes = []
    if findings.ancestry and _readable(links) < len(links):
        needed = nx.transitive_reduction(nx.DiGraph([(k.cause, k.effect) for k in links])).edges
        implied = counted(len(links) - len(needed), "ancestry link")
        notes.append(f"Not drawn: {implied} that follow from a chain of others.")
        links = [link for link in links if (link.cause, link.effect) in needed]
    shown = _readable(links)
    if shown < len(links):
        notes.append(
            f"Only the {shown} strongest of {counted(len(links), 'edge')} are drawn, identified "
            "ones first. The edge table has the rest."
        )
    return links[:shown], notes


def _readable(links: Sequence[Link]) -> int:
    """How many of the first links one picture can hold."""
    pairs = [(link.cause, link.effect) for link in links[:MOST_DRAWN_EDGES]]
    while columns_crossed(pairs) > MOST_COLUMNS_CROSSED:
        del pairs[-5:]
    return len(pairs)


def _loadings(findings: Findings) -> list[Link]:
    if findings.joins_hidden:
        return []
    position = {name: k for k, name in enumerate(findings.nodes)}
    return [
        Link(len(position) + j, position[str(feature)], "loading", effect, effect)
        for j, (name, settled) in enumerate(findings.hidden["identified"].items())
        if settled  # any rotation of the others fits as well, so their features mean little
        for feature, effect in findings.notable_features(str(name), MOST_LOADINGS).items()
    ]


def _boxless_contexts(findings: Findings, boxed: Collection[str]) -> list[str]:
    contexts = findings.contexts
    rest = contexts[~contexts.index.isin([findings.control, *boxed])]
    return [
        findings.vocabulary.say(f"No box for {counted(len(group), 'context')} ({status}): ")
        + f"{some_names(list(group.index))}."
        for status, group in rest.groupby("status", observed=True)
    ]
