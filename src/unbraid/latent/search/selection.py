"""Choose links by stepwise search on a quadratic model of the likelihood."""

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.likelihood.curvature import COLLINEAR, LEAST_INFORMATION
from unbraid.numerics.closure import transitive_closure
from unbraid.numerics.sweep import sweep, swept

MOST_EXCHANGES = 20
WORTH_EXCHANGING = 0.5  # a smaller gain is within the error of the quadratic model


def stepwise(
    information: Floats,
    pull: Floats,
    chosen: Bools,
    charges: Floats,
    ends: tuple[Ints, Ints],
    n_nodes: int,
) -> tuple[Bools, Floats, list[list[int]]]:
    """Minimise `x' F x - 2 pull' x + charges` over which links are not 0, from `chosen`.

    `ends` gives the cause and effect of the first links, which must stay acyclic. Returns the
    choice, the links' values, and the links that each move changed.
    """
    size, (cause, effect) = len(pull), ends
    if not size:
        return chosen, pull, []
    own = np.maximum(np.diag(information), LEAST_INFORMATION)
    scale = np.sqrt(own)
    matrix = information / scale / scale[:, None] + COLLINEAR * np.eye(size)
    table = swept(matrix, pull / scale, chosen, np.linalg.inv)
    chosen, moves, allowed = chosen.copy(), [], np.ones(size, bool)
    exchanges = 0
    for _ in range(2 * size):
        graph = np.zeros((n_nodes, n_nodes), bool)
        graph[cause[chosen[: len(cause)]], effect[chosen[: len(cause)]]] = True
        allowed[: len(cause)] = ~transitive_closure(graph)[effect, cause]
        move = _best_toggle(table, chosen, allowed, charges)
        if not move and (exchanges := exchanges + 1) <= MOST_EXCHANGES:
            move = _best_exchange(table, chosen, allowed, charges)
        if not move:
            break
        for link in move:
            sweep(table, link, chosen[link])
            chosen[link] ^= True
        moves.append(move)
    return chosen, np.where(chosen, table[-1, :-1] / scale, 0.0), moves


def _best_toggle(table: Floats, chosen: Bools, allowed: Bools, charges: Floats) -> list[int]:
    pivots = np.diag(table)[:-1]
    statistic = table[-1, :-1] ** 2 / np.maximum(np.abs(pivots), COLLINEAR)
    profit = np.where(
        chosen, charges - statistic, (statistic - charges) * (pivots > 10 * COLLINEAR)
    )
    best = int(np.argmax(profit * allowed))
    return [best] if profit[best] * allowed[best] > 0 else []


def _best_exchange(table: Floats, chosen: Bools, allowed: Bools, charges: Floats) -> list[int]:
    """Trade one link for another, as when a parent was mistaken for one that resembles it."""
    inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen & allowed)
    if not len(inside) or not len(outside):
        return []
    pivots, scores, shared = np.diag(table), table[-1], table[np.ix_(inside, outside)]
    slopes = shared / pivots[inside, None]
    gained = (scores[outside] - slopes * scores[inside, None]) ** 2 / np.maximum(
        pivots[outside] - slopes * shared, 10 * COLLINEAR
    )
    profit = (
        gained
        - charges[outside]
        + (scores[inside] ** 2 / pivots[inside] + charges[inside])[:, None]
    )
    old, new = np.unravel_index(profit.argmax(), profit.shape)
    return [int(inside[old]), int(outside[new])] if profit[old, new] > WORTH_EXCHANGING else []
