"""How much counts vary beyond Poisson noise, and the test of two rates that follows from it.

A count of mean `m` has variance `m + dispersion * m^2`. The dispersion is the squared coefficient
of variation of the rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from unbraid.base.arrays import Floats
from unbraid.measure.regression import Regression
from unbraid.measure.terms import cached_runs

TYPICAL = 0.25  # a dispersion, used only to weigh estimates before any is known
UNLIKE = 0.5  # a context's dispersion may well differ from the gene's by this share
HEAVY_TAILS = 4.0  # times the variance that a Gaussian's variance has
ZERO = 1 / 6
LEAST = 1e-9  # of a sum's dispersion: the Poisson limit, with no division by zero


@dataclass(frozen=True, eq=False)
class Dispersions:
    own: Floats  # (K, p) each context's, unbiased and noisy; 0 if it has fewer than two counts
    pooled: Floats  # (p,)
    degrees: float  # of freedom behind `pooled`

    def moderated(self, contexts: slice, sums: Floats, rows: Floats) -> Floats:
        """Each context's, drawn towards the gene's as far as it is noisy. `rows` is (k, 1)."""
        counting = rows / np.maximum(sums - 1, LEAST)
        noise = HEAVY_TAILS * 2 * (self.pooled + counting) ** 2 / np.maximum(rows - 1, LEAST)
        prior = (UNLIKE * self.pooled) ** 2
        return np.maximum(
            self.pooled + prior / (prior + noise) * (self.own[contexts] - self.pooled), 0
        )


def dispersions(sums: Floats, pairs: Floats, regression: Regression, shares: Floats) -> Dispersions:
    """From each context's `sums` of counts and `pairs`, (K, p).

    `pairs` is `sum(x (x - 1) / m) * sum(m)` for means `m`. Given the sum `s`, Poisson counts
    have `s (s - 1)` of them. `shares` are those of `Rates`.
    """
    own, (above, below) = np.empty(sums.shape, np.float32), np.zeros((2, sums.shape[1]))
    rows, spent = np.maximum(regression.totals[:, :1], 1), regression.spent
    for at in cached_runs(len(sums), sums.shape[1]):
        total = sums[at]
        information = (
            np.maximum(total - 1, 0) * np.maximum(1 - shares[at] - spent, 0) * (rows[at] > 1)
        )
        excess = (
            pairs[at] / np.maximum(total, 1) - total + 1 + spent * np.minimum(rows[at], total - 1)
        )
        excess *= information > 0
        own[at] = excess / np.maximum(information, LEAST)
        weights = total / rows[at] / (1 + TYPICAL * total / rows[at]) ** 2
        above += (weights * excess).sum(axis=0)
        below += (weights * information).sum(axis=0)
    pooled = np.maximum(above / np.maximum(below, np.finfo(float).tiny), 0)
    return Dispersions(own, pooled, max(float((rows * (1 - spent) - 1).sum()), 1.0))


def signed_roots(
    first: tuple[Floats, Floats, Floats], second: tuple[Floats, Floats, Floats]
) -> Floats:
    """The signed root of the likelihood ratio for equal rates in two negative binomial sums.

    Each is its count, its exposure, and its dispersion as a sum.
    """
    (s, e, a), (t, f, b) = first, second
    # At a sum of zero the ratio overstates the evidence. This brings it near the mid-p value.
    s, t = np.maximum(s, np.minimum(t * e / f, ZERO)), np.maximum(t, np.minimum(s * f / e, ZERO))
    a, b = np.maximum(a, LEAST), np.maximum(b, LEAST)
    # The common rate solves a quadratic, here in the form that loses no digits.
    square, linear, total = e * f * (a + b), s * b * f + t * a * e - e - f, s + t
    root = np.sqrt(linear**2 + 4 * square * total) + np.abs(linear)
    rate = np.maximum(np.where(linear > 0, root / (2 * square), 2 * total / root), LEAST**2)
    deviance = np.maximum(_deviance(s, rate * e, a) + _deviance(t, rate * f, b), 0)
    # Bartlett's correction: with few counts, the ratio runs high.
    deviance /= 1 + 1 / np.maximum(rate * np.minimum(e, f), 2) / 6
    return np.copysign(np.sqrt(deviance), s * f - t * e)


def _deviance(count: Floats, mean: Floats, dispersion: Floats) -> Floats:
    spread = np.log1p(dispersion * (count - mean) / (1 + dispersion * mean))
    return 2 * (xlogy(count, count / mean) - (count + 1 / dispersion) * spread)
