"""The size of the equations' misfit, while some of their terms may still be missing."""

from bisect import bisect_left

import numpy as np
from scipy.special import chdtri, ndtri

from unbraid.base.arrays import Floats

SAMPLED = 50_000  # residuals that are enough to size a misfit


def least_misfit(left: Floats, variances: Floats, beyond: float, level: float) -> float:
    """The least `tau` at which residuals `left` could have `variances + tau^2`, at this `level`.

    A sum of squares would count each edge not yet found as misfit. This counts how many residuals
    lie where a share `beyond` of them should, each by how much it can tell about `tau`.
    """
    step = 1 + len(left) // SAMPLED
    variances = variances[::step].astype(float)
    needed = left[::step] ** 2 / chdtri(1, beyond) - variances
    margin = ndtri(1 - level) * np.sqrt(beyond * (1 - beyond))

    def is_enough(square: float) -> bool:
        weights = (variances + square) ** -2
        return bool(weights @ ((needed > square) - beyond) <= margin * np.linalg.norm(weights))

    squares = [0.0, *np.sort(needed[needed > 0])]
    return (
        0.0 if is_enough(0.0) else float(squares[bisect_left(squares, True, key=is_enough)] ** 0.5)
    )
