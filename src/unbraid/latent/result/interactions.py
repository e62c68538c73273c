"""How far a combination's effect departs from what is expected of its parts."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Bools, Floats
from unbraid.numerics.contrasts import Contrasts


@dataclass(frozen=True)
class Interaction:
    """Distances are shares of the length of the combination's own effect, net of sampling."""

    from_prediction: float
    from_sum: float
    p_value: float  # for the effect being the sum of the parts'


def interaction(
    contrasts: Contrasts,
    context: int,
    parts: list[int],
    predicted: Floats,
    used: Bools,
    redundancy: float,
) -> Interaction:
    """Compare on the features `used`, each in units of its standard error.

    `redundancy` is the mean over features of the sum of their squared correlations with all.
    """
    variance, shared = contrasts.variance, contrasts.variance[contrasts.control]
    of_sum = variance[[context, *parts]].sum(axis=0) + (len(parts) - 1) ** 2 * shared
    exact = not of_sum.any()
    used = used & np.isfinite(of_sum) & ((of_sum > 0) | exact)
    weights = np.ones(used.sum()) if exact else 1 / of_sum[used]
    effect, own = contrasts.estimate[context], variance[context] + shared
    beyond_sum = effect - contrasts.estimate[parts].sum(axis=0)

    def length(vector: Floats, noise: Floats) -> float:
        return float(np.sqrt(max(weights @ (vector[used] ** 2 - noise[used]), 0)))

    size = length(effect, own) or np.nan
    statistic = weights @ beyond_sum[used] ** 2
    p_value = np.nan if exact else chdtrc(used.sum() / redundancy, statistic / redundancy)
    return Interaction(
        length(effect - predicted, own) / size, length(beyond_sum, of_sum) / size, float(p_value)
    )


def redundancy_of(covariance: Floats, rows: float) -> float:
    """From the features' covariance, less what sampling adds to their correlations."""
    inverse = np.divide(
        1, covariance.diagonal(), where=covariance.diagonal() > 0, out=0 * covariance[0]
    )
    size = max(int(np.count_nonzero(inverse)), 1)
    squares = np.einsum("ij,ij,j->i", covariance, covariance, inverse) @ inverse
    return max(float(squares) / size - (size - 1) / rows, 1.0)
