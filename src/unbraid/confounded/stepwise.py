"""Stepwise selection on a quadratic, by the sweep operator (Goodnight, 1979)."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.blas import dger

from unbraid.arrays import Bools, Floats
from unbraid.confounded.algebra import positive_inverse


def stepwise(
    curvature: Floats,
    pull: Floats,
    chosen: Bools,
    charges: Floats,
    allowed: Callable[[int, Bools], bool] = lambda index, chosen: True,
) -> Iterator[tuple[Bools, Floats]]:
    """Lower `w' curvature w - 2 pull' w + charges' (w != 0)`, adding or dropping one entry at a
    time. Entries past the last charge always stay. Yields those in use, and `w`, after each change.
    """
    optional = len(charges)
    chosen, table = chosen.copy(), _swept(curvature, pull, chosen)
    blocked = np.zeros(optional, dtype=bool)
    for _ in range(4 * optional):  # each change lowers the objective; rounding might still cycle
        worth = table[:optional, -1] ** 2 / np.abs(table.diagonal()[:optional]) / charges
        costs = np.where(chosen[:optional], worth, np.inf)
        gains = np.where(chosen[:optional] | blocked, 0.0, worth)
        if costs[index := int(costs.argmin())] < 1:
            blocked[:] = False
        else:
            while gains[index := int(gains.argmax())] > 1 and not allowed(index, chosen):
                blocked[index], gains[index] = True, 0.0
            if gains[index] <= 1:
                return
        _sweep(table, index, chosen[index])
        chosen[index] = ~chosen[index]
        yield chosen.copy(), np.where(chosen, table[:-1, -1], 0.0)


def _swept(curvature: Floats, pull: Floats, chosen: Bools) -> Floats:
    """The bordered matrix swept on `chosen`: its last column has their weights, others' scores."""
    table = np.empty((len(pull) + 1, len(pull) + 1))
    table[:-1, :-1], table[:-1, -1], table[-1, :-1], table[-1, -1] = curvature, pull, pull, 0.0
    if len(used := np.flatnonzero(chosen)):
        inverse = positive_inverse(table[used][:, used])
        weights = inverse @ table[used]
        table -= table[used].T @ weights
        table[used], table[:, used] = weights, weights.T
        table[np.ix_(used, used)] = -inverse
    return table


def _sweep(table: Floats, index: int, reverse: bool) -> None:
    row, pivot = table[index].copy(), table[index, index]
    dger(-1 / pivot, row, row, a=table.T, overwrite_a=1)
    table[index] = table[:, index] = row / (-pivot if reverse else pivot)
    table[index, index] = -1 / pivot
