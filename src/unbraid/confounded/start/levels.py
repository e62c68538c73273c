"""The level that counts as no change, in a context that moves most genes of a count screen.

Counts are shares, so each context's effects were centred on the change that most genes have. If its
target moves most of them, that is off by one amount for all, which looks like an edge to each. The
genes that the target reaches only through others show the true level, once those edges are known.
"""

import numpy as np

from unbraid.base.arrays import Floats

# Share of a context's residuals that must stand out. With fewer, no other level can suit more.
CROWDED = 1 / 3
TRIED = np.linspace(0, 1, 21)  # quantiles of the levels that single genes suggest


def levels_of(
    left: Floats, carried: Floats, weights: Floats, unit: Floats, charge: float
) -> Floats:
    """(K,) the shift of all effects that saves more edges than the confounders' part does, or 0.

    `left` (K, n) are the residuals without the edges out of each context's own targets, `carried`
    is that part of them, and `unit` (n,) is what the equations leave of a shift by 1.
    """
    levels, costs = np.zeros(len(left), left.dtype), (left - carried) ** 2 * weights
    for k in np.flatnonzero(np.mean(costs > charge, axis=1) > CROWDED):
        telling = weights[k] * unit != 0
        tried = np.quantile(left[k, telling] / unit[telling], TRIED, method="nearest")
        squares = (left[k] - np.outer(tried, unit)) ** 2 * weights[k]
        totals = np.minimum(squares, charge).sum(axis=1)
        if totals.min() + charge < np.minimum(costs[k], charge).sum():
            levels[k] = tried[totals.argmin()]
    return levels
