"""The size of the equations' misfit, while some of their terms may still be missing."""

from bisect import bisect_left

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Floats

SAMPLED = 50_000  # residuals that are enough to size a misfit


def misfit_of(left: Floats, variances: Floats, beyond: float) -> float:
    """The `tau` at which residuals `left` have `variances + tau^2`.

    A sum of squares would count each edge not yet found as misfit. This counts how many residuals
    lie where a share `beyond` of them should, each by how much it can tell about `tau`. A lower
    bound will not do: the terms that it lets in would lower the next one.
    """
    step = 1 + len(left) // SAMPLED
    variances = variances[::step].astype(float)
    needed = left[::step] ** 2 / chdtri(1, beyond) - variances

    def is_enough(square: float) -> bool:
        return bool((variances + square) ** -2 @ ((needed > square) - beyond) <= 0)

    squares = [0.0, *np.sort(needed[needed > 0])]
    return float(squares[bisect_left(squares, True, key=is_enough)] ** 0.5)
