"""Mean shifts beyond the shared factors, where the features are close to independent noise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import TINY, dots
from unbraid.numerics.factors import Factors


@dataclass(frozen=True)
class OutsideShifts:
    vectors: Floats  # (K, p) from the control, in units of their own sampling noise
    expected: Floats  # (K,) their squared lengths by chance
    unit: Floats  # (K,) by chance a squared length varies as this times a chi-square
    degrees: float

    def p_values(self, vectors: Floats, share: float = 1.0) -> Floats:
        """For the shifts, or for what is left of them in a `share` of the dimensions."""
        excess = (dots(vectors, vectors) - share * self.expected) / self.unit
        return chdtrc(share * self.degrees, np.maximum(excess + share * self.degrees, 0))


def outside_shifts(
    factors: Factors, counts: Floats, means: Floats, variances: Floats, within: Floats, control: int
) -> OutsideShifts:
    """The features are standardised."""
    noise_sd, axes, rows = np.sqrt(factors.noise), factors.axes, float(counts.sum()) - len(counts)
    residual = within * (counts.sum() / rows) / noise_sd / noise_sd[:, None]
    residual -= axes @ (axes.T @ residual)
    residual -= residual @ axes @ axes.T
    trace = max(float(np.trace(residual)), TINY)
    square = max(float(np.vdot(residual, residual)) - trace**2 / rows, trace**2 / len(within))
    # Each context answers for its own variances: one stray count in a rare gene is then no shift.
    # A feature counts by its share of noise, as the rest of its variance lies with the factors.
    unbiased = variances * (counts / (counts - 1))[:, None] - np.diag(within) * counts.sum() / rows
    own = (trace + unbiased @ factors.noise) / counts
    variance = 1 / counts + 1 / counts[control]
    expected = (own + own[control]) / variance
    vectors = (means - means[control]) / noise_sd / np.sqrt(variance)[:, None]
    # A context with more spread than the pool has a wider null as well as a higher one.
    unit = square / trace * np.maximum(expected / trace, 1)
    return OutsideShifts(vectors - vectors @ axes @ axes.T, expected, unit, trace**2 / square)
