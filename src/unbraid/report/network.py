"""What the picture of a graph shows, and what it leaves out to stay readable."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import networkx as nx
import numpy as np

from unbraid.base.errors import InputError, counted, listing
from unbraid.base.plaintext import some_names
from unbraid.model.base import CONTROL, Model
from unbraid.model.features import NOTABLE, spreads, strongest_first
from unbraid.model.kinds import (
    contexts_by_target,
    hidden_table,
    is_ancestry,
)
from unbraid.model.latent import LatentModel
from unbraid.report.layout import columns_crossed

MOST_EDGES = 160  # past this the eye can no longer follow a line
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
class Network:
    nodes: dict[int, Node]
    links: Sequence[Link]
    notes: Sequence[str]


def network(model: Model, highlight: Collection[str] = ()) -> Network:
    """The nodes and links to draw, and a note for each kind of thing that is not drawn."""
    nodes = _nodes(model, [highlight] if isinstance(highlight, str) else list(highlight))
    edges, notes = _edges(model)
    loadings = _loadings(model)
    if len(loadings) < model.loadings.size and loadings:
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
    notes += _boxless_contexts(model, {label for node in nodes for label in node.contexts})
    return Network({k: node for k, node in enumerate(nodes) if k not in loose}, links, notes)


def _nodes(model: Model, highlight: Sequence[str]) -> list[Node]:
    names = list(dict.fromkeys([*model.nodes, *model.loadings.columns]))
    if unknown := [name for name in highlight if name not in names]:
        raise InputError(f"Cannot highlight {listing(unknown)}: the nodes are {listing(names)}.")
    hits = contexts_by_target(model)
    settled = hidden_table(model)["identified"].to_dict()
    if isinstance(model, LatentModel):
        return [Node(k, "latent", hits[k], settled[k], k in highlight) for k in model.nodes]
    return [
        *(Node(name, "feature", hits[name], True, name in highlight) for name in model.nodes),
        *(Node(k, "confounder", (), settled[k], k in highlight) for k in model.loadings.columns),
    ]


def _edges(model: Model) -> tuple[list[Link], list[str]]:
    position = {name: k for k, name in enumerate(model.nodes)}
    links = [
        Link(
            position[edge["cause"]],
            position[edge["effect"]],
            "ancestry" if is_ancestry(model) else "edge",
            edge["weight"],
            edge["strength"],
            edge["identified"],
            edge.get("frequency"),
        )
        for edge in strongest_first(model, model.edges).to_dict("records")
    ]
    notes = []
    if is_ancestry(model) and _readable(links) < len(links):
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
    pairs = [(link.cause, link.effect) for link in links[:MOST_EDGES]]
    while columns_crossed(pairs) > MOST_COLUMNS_CROSSED:
        del pairs[-5:]
    return len(pairs)


def _loadings(model: Model) -> list[Link]:
    if isinstance(model, LatentModel):
        return []
    settled = hidden_table(model)["identified"].tolist()
    weights = model.loadings.to_numpy(float)
    strengths = weights / spreads(model).to_numpy()[:, None]
    return [
        Link(len(model.nodes) + j, int(i), "loading", weights[i, j], column[i], settled[j])
        for j, column in enumerate(strengths.T)
        for i in np.argsort(-np.abs(column), kind="stable")[:MOST_LOADINGS]
        if abs(column[i]) >= NOTABLE * np.abs(column).max()
    ]


def _boxless_contexts(model: Model, boxed: Collection[str]) -> list[str]:
    contexts = model.contexts
    rest = contexts[(contexts["status"] != CONTROL) & ~contexts.index.isin(boxed)]
    return [
        f"No box for {counted(len(group), 'context')} ({status}): {some_names(list(group.index))}."
        for status, group in rest.groupby("status", observed=True)
    ]
