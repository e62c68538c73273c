"""Paths in a directed graph, in which row causes column."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from unbraid.base.arrays import Bools, Floats
from unbraid.base.errors import InputError


def transitive_closure(edges: Bools) -> Bools:
    """Whether a directed path leads from the row to the column (Warshall)."""
    reach = edges.copy()
    for node in np.flatnonzero(edges.any(axis=0) & edges.any(axis=1)):
        reach[reach[:, node]] |= reach[node]
    return reach


def descendants(edges: Bools, node: int) -> Bools:
    """`node`, and all that a directed path from it leads to."""
    reached = frontier = np.arange(len(edges)) == node
    while frontier.any():
        frontier = edges[frontier].any(axis=0) & ~reached
        reached = reached | frontier
    return reached


def closes_cycle(edges: Bools, cause: int, effect: int) -> bool:
    """Whether one more edge would."""
    return bool(descendants(edges, effect)[cause])


def acyclic(strengths: Floats) -> Bools:
    """The edges of nonzero strength, taken strongest first, that close no cycle."""
    kept = strengths != 0
    _, part = connected_components(sparse.csr_array(kept), connection="strong")
    looped = np.argwhere(kept & (part[:, None] == part))  # no other edge lies on a cycle
    if not len(looped):
        return kept
    nodes, ends = np.unique(looped, return_inverse=True)
    reach = np.eye(len(nodes), dtype=bool)
    for edge in np.argsort(-strengths[tuple(looped.T)], kind="stable"):
        cause, effect = ends.reshape(-1, 2)[edge]
        if reach[effect, cause]:
            kept[tuple(looped[edge])] = False
        elif not reach[cause, effect]:
            reach[reach[:, cause]] |= reach[effect]
    return kept


def total_effects(B: Floats) -> Floats:
    """The inverse of `I - B`, in which column causes row. Only the causes cost time."""
    causes, G = np.flatnonzero(B.any(axis=0)), np.eye(len(B))
    among = np.eye(len(causes)) - B[np.ix_(causes, causes)]
    try:
        inverse = np.linalg.inv(among)
    except np.linalg.LinAlgError:  # a loop whose weights multiply to exactly 1
        inverse = np.linalg.pinv(among)
    G[:, causes] += sparse.csr_array(B[:, causes]) @ inverse
    return G


def ancestry(adjacency: ArrayLike) -> Bools:
    """The transitive closure of a user's graph, which must be a DAG in which row causes column."""
    edges = np.asarray(adjacency) != 0
    if edges.ndim != 2 or edges.shape[0] != edges.shape[1]:
        raise InputError(f"An adjacency matrix must be square, not {edges.shape}.")
    ancestors = transitive_closure(edges)
    if ancestors.diagonal().any():
        raise InputError("The graph has a cycle or a loop, so no causal order. Give a DAG.")
    return ancestors
