"""Paths in a directed graph, in which row causes column."""

import numpy as np
from numpy.typing import ArrayLike

from unbraid.base.arrays import Bools
from unbraid.base.errors import InputError


def transitive_closure(edges: Bools) -> Bools:
    """Whether a directed path leads from the row to the column (Warshall)."""
    reach = edges.copy()
    for node in range(len(reach)):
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


def ancestry(adjacency: ArrayLike) -> Bools:
    """The transitive closure of a user's graph, which must be a DAG in which row causes column."""
    edges = np.asarray(adjacency) != 0
    if edges.ndim != 2 or edges.shape[0] != edges.shape[1]:
        raise InputError(f"An adjacency matrix must be square, not {edges.shape}.")
    ancestors = transitive_closure(edges)
    if ancestors.diagonal().any():
        raise InputError("The graph has a cycle or a loop, so no causal order. Give a DAG.")
    return ancestors
