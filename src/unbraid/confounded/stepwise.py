"""Stepwise selection on a quadratic."""

from collections.abc import Callable, Iterator

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.algebra import positive_inverse
from unbraid.numerics.sweep import sweep, swept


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
    chosen, table = chosen.copy(), swept(curvature, pull, chosen, positive_inverse)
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
        sweep(table, index, chosen[index])
        chosen[index] = ~chosen[index]
        yield chosen.copy(), np.where(chosen, table[:-1, -1], 0.0)
