"""Paths in a graph whose entry `[i, j]` is an edge from `j` to `i`, as in `B`."""

import numpy as np

from unbraid.base.arrays import Bools


def descendants(graph: Bools, node: int) -> Bools:
    """`node` and all that it reaches."""
    reached = frontier = np.arange(len(graph)) == node
    while frontier.any():
        frontier = graph[:, frontier].any(axis=1) & ~reached
        reached = reached | frontier
    return reached


def closes_cycle(graph: Bools, effect: int, cause: int) -> bool:
    return bool(descendants(graph, effect)[cause])
