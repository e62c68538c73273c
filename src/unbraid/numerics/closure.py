"""Ancestry in a directed graph."""

from unbraid.arrays import Bools


def transitive_closure(edges: Bools) -> Bools:
    """Whether a directed path leads from the row to the column (Warshall)."""
    reach = edges.copy()
    for node in range(len(reach)):
        reach[reach[:, node]] |= reach[node]
    return reach
