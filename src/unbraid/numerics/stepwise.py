"""Stepwise selection on a quadratic, which is how both models choose their edges."""

from collections.abc import Callable, Iterator

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.numerics.inverses import positive_inverse
from unbraid.numerics.sweep import sweep, swept

COLLINEAR = 1e-9  # share of an entry's curvature that must be its own, and not rounding error
WORTH_EXCHANGING = 0.5  # a smaller gain is within the error of a quadratic model of a likelihood

Allowed = Callable[[int, Bools], bool]


def stepwise(
    curvature: Floats,
    pull: Floats,
    chosen: Bools,
    charges: Floats,
    allowed: Allowed = lambda entry, chosen: True,
    *,
    exchanges: int = 0,
) -> Iterator[tuple[Bools, Floats]]:
    """Lower `w' curvature w - 2 pull' w + charges' (w != 0)`, starting from the entries `chosen`.

    A move drops an entry, or else adds one that is `allowed` beside those chosen. Up to `exchanges`
    times, where neither pays, it trades one for another. Entries past the last charge always stay.
    Yields the entries in use, and `w`, after each move.
    """
    optional, chosen = len(charges), chosen.copy()
    if not optional:
        return
    scale = np.sqrt(np.maximum(curvature.diagonal(), np.finfo(float).tiny ** 0.5))
    unit = curvature / scale / scale[:, None]
    unit.flat[:: len(unit) + 1] += np.finfo(float).eps
    table = swept(unit, pull / scale, chosen, positive_inverse)
    barred = np.zeros(optional, bool)  # until an entry leaves, what was not allowed stays so
    for _ in range(4 * optional):  # each move lowers the objective, but rounding might cycle
        move = _best_toggle(table, chosen, charges, allowed, barred)
        if not move and (exchanges := exchanges - 1) >= 0:
            move = _best_exchange(table, chosen, charges, allowed)
        if not move:
            return
        for entry in move:
            barred &= ~chosen[entry]
            sweep(table, entry, chosen[entry])
            chosen[entry] ^= True
        yield chosen.copy(), np.where(chosen, table[-1, :-1] / scale, 0.0)


def _best_toggle(
    table: Floats, chosen: Bools, charges: Floats, allowed: Allowed, barred: Bools
) -> list[int]:
    """Marks in `barred` the entries that it finds not to be allowed."""
    inside, pivots = chosen[: len(charges)], table.diagonal()[: len(charges)]
    worth = table[-1, : len(charges)] ** 2 / np.maximum(np.abs(pivots), COLLINEAR) / charges
    costs = np.where(inside, worth, np.inf)
    if costs[entry := int(costs.argmin())] < 1:
        return [entry]
    gains = np.where(inside | barred | (pivots < COLLINEAR), 0.0, worth)
    while gains[entry := int(gains.argmax())] > 1:
        if allowed(entry, chosen):
            return [entry]
        barred[entry], gains[entry] = True, 0.0
    return []


def _best_exchange(table: Floats, chosen: Bools, charges: Floats, allowed: Allowed) -> list[int]:
    """Trade one entry for another, as when a parent was mistaken for one that resembles it."""
    inside, outside = (np.flatnonzero(chosen[: len(charges)] == side) for side in (True, False))
    pivots, scores, shared = table.diagonal(), table[-1], table[np.ix_(inside, outside)]
    slopes = shared / pivots[inside, None]
    gained = (scores[outside] - slopes * scores[inside, None]) ** 2
    gained /= np.maximum(pivots[outside] - slopes * shared, COLLINEAR)
    lost = -(scores[inside] ** 2) / pivots[inside]
    profit = gained - charges[outside] - (lost - charges[inside])[:, None]
    while profit.max(initial=0) > WORTH_EXCHANGING:
        old, new = np.unravel_index(profit.argmax(), profit.shape)
        if allowed(int(outside[new]), chosen):
            return [int(inside[old]), int(outside[new])]
        profit[:, new] = 0
    return []
