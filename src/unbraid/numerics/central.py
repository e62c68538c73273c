"""The context that stands in for a control that was not named."""

import numpy as np

from unbraid.base.arrays import Bools, Floats


def most_central(means: Floats, variances: Floats, among: Bools | None = None) -> int:
    """The row of `means` (K, p) nearest to their median, in units of the `variances` (p,).

    Most contexts leave most features alone, so the median is about where the control lies.
    """
    weights = 1 / np.where(variances > 0, variances, np.inf)
    distances = (means - np.median(means, axis=0)) ** 2 @ weights
    return int(np.argmin(distances if among is None else np.where(among, distances, np.inf)))
