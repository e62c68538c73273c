"""Choose links by stepwise search on a quadratic model of the likelihood."""

import numpy as np

from unbraid.arrays import Bools, Floats, Ints
from unbraid.numerics.closure import transitive_closure

COLLINEAR = 1e-9  # share of a link's information that must be its own


def stepwise(
    information: Floats,
    pull: Floats,
    chosen: Bools,
    charges: Floats,
    ends: tuple[Ints, Ints],
    n_nodes: int,
) -> tuple[Bools, Floats, list[int]]:
    """Minimise `x' F x - 2 pull' x + charges` over which links are not 0, from `chosen`.

    `ends` gives the cause and effect of the first links, which must stay acyclic. Returns the
    choice, the links' values, and the links changed, in order.
    """
    size, (cause, effect) = len(pull), ends
    own = np.maximum(np.diag(information), np.finfo(float).tiny)
    scale = np.sqrt(own)
    matrix = information / scale / scale[:, None] + COLLINEAR * np.eye(size)
    table = _swept(np.block([[matrix, (pull / scale)[:, None]], [pull / scale, 0.0]]), chosen)
    chosen, changed, allowed = chosen.copy(), [], np.ones(size, bool)
    for _ in range(3 * size):
        pivots = np.diag(table)[:-1]
        statistic = table[-1, :-1] ** 2 / np.maximum(np.abs(pivots), np.finfo(float).tiny)
        profit = np.where(chosen, charges - statistic, statistic - charges)
        profit[~chosen & (pivots < 10 * COLLINEAR)] = 0
        if (profit[~chosen] > 0).any():
            graph = np.zeros((n_nodes, n_nodes), bool)
            graph[cause[chosen[: len(cause)]], effect[chosen[: len(cause)]]] = True
            allowed[: len(cause)] = ~transitive_closure(graph)[effect, cause]
        best = int(np.argmax(profit * allowed))
        if profit[best] * allowed[best] <= 0:
            break
        _sweep(table, best, chosen[best])
        chosen[best] ^= True
        changed.append(best)
    return chosen, np.where(chosen, table[-1, :-1] / scale, 0.0), changed


def _swept(table: Floats, chosen: Bools) -> Floats:
    """Sweep all the chosen pivots at once."""
    inside = np.flatnonzero(chosen)
    inverse = np.linalg.inv(table[np.ix_(inside, inside)])
    slopes = inverse @ table[inside]
    table = table - table[:, inside] @ slopes
    table[inside], table[:, inside] = slopes, slopes.T
    table[np.ix_(inside, inside)] = -inverse
    return table


def _sweep(table: Floats, pivot: int, undo: bool) -> None:
    """The sweep operator (Goodnight, 1979), which adds or removes one regressor, in place."""
    column, centre = table[pivot].copy(), table[pivot, pivot]
    table -= np.outer(column, column / centre)
    table[pivot] = table[:, pivot] = column / (-centre if undo else centre)
    table[pivot, pivot] = -1 / centre
