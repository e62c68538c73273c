"""The features' covariance within contexts, as shared factors and each feature's own noise."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.limits import MAX_LATENTS
from unbraid.numerics.factors import factor_analysis

FEATURES_A_FACTOR = 8  # with fewer, factors come to stand for single features
FIRST_TRY = 32
STEPS = 1  # of factor analysis: these factors only weigh the features


@dataclass(frozen=True)
class Noise:
    """The covariance is `spread (factors factors' + diag(own)) spread`."""

    spread: Floats  # (p,)
    factors: Floats  # (p, m)

    @property
    def own(self) -> Floats:
        return 1 - np.sum(self.factors**2, axis=1)


def shared_noise(pooled: Floats, rows: float, most: int) -> Noise:
    """From the covariance of `rows` rows, with at most `most` factors."""
    size, spread = len(pooled), np.sqrt(np.diag(pooled))
    spread = np.where(spread > 0, spread, 1.0)
    correlation = pooled / spread / spread[:, None]
    np.fill_diagonal(correlation, 1)
    most = min(most, size // FEATURES_A_FACTOR, MAX_LATENTS)
    # The eigenvectors cost as many as are asked for, so that number grows until it is enough.
    tried = FIRST_TRY
    start: Floats = np.ones(size)
    while True:
        found = factor_analysis(correlation, start, rows, 0, min(tried, most), steps=STEPS)
        if found.complete or tried >= most:
            break
        tried, start = 2 * tried, found.noise
    factors = found.axes * np.sqrt(found.strengths)
    return Noise(spread, factors / np.sqrt(1 + np.sum(factors**2, axis=1))[:, None])


def solved(factors: Floats, own: Floats, rows: Floats) -> Floats:
    """`rows @ inverse(factors factors' + diag(own))`, by Woodbury's identity."""
    weighted = factors / own[:, None]
    inner = np.eye(factors.shape[1]) + factors.T @ weighted
    return rows / own - rows @ weighted @ np.linalg.solve(inner, weighted.T)
