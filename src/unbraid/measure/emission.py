"""From a model's moments back to log rates, and to counts."""

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.measure.counting import at_least
from unbraid.measure.dispersion import TYPICAL

LARGEST_LOG_RATE = 40.0  # NumPy draws no Poisson count of a much larger mean


def without_counting(covariance: Floats, counting_variance: Floats) -> Floats:
    """That of the relative changes in rate. What chance leaves below 0 is raised."""
    if not counting_variance.any():
        return covariance
    rest = covariance - np.diag(counting_variance)
    return at_least(rest, np.diag(np.minimum(counting_variance, TYPICAL)))


def of_logs(covariance: Floats) -> Floats:
    """With the variances that log-normal rates would have, and the same correlations."""
    variances = np.maximum(covariance.diagonal(), np.finfo(float).tiny)
    scale = np.sqrt(np.log1p(variances) / variances)
    return covariance * scale * scale[:, None]


def counts_of(logs: Floats, variances: Floats, rng: np.random.Generator) -> Ints:
    """Poisson counts at the typical depth, from Gaussian `logs` about the logs of their means."""
    return rng.poisson(np.exp(np.minimum(logs - variances / 2, LARGEST_LOG_RATE)))
