"""A test that a context differs from the control by one target, which the paper leaves open.

One target means that, for some direction `q`, the law of everything orthogonal to `q` is the
control's. The statistic is the two-sample likelihood ratio for that law, at the best `q`. It has
r (r - 1) / 2 degrees of freedom, and is corrected for small samples and heavy tails. If the
mean has not moved, its noise would choose between the two equally good `q`, so it is left out, and
r - 1 degrees with it.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, digamma

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import power, unit
from unbraid.latent.directions import starting_directions
from unbraid.numerics.lbfgs import minimize
from unbraid.numerics.moments import Moments

SHIFT_LEVEL = 1e-3
TOLERANCE = 1e-5  # of the statistic
SINGULAR = 1e-12  # a smaller ratio of variances means that a direction does not vary at all


def single_target_p_value(pair: Moments, kurtosis: float) -> float:
    """`pair` is the control, then the context. NaN if either has too few rows for a covariance.

    The covariances' sampling variance is `kurtosis` times a Gaussian's.
    """
    width = pair.width
    if width < 2:
        return 1.0
    if pair.counts.min() <= width + 2:
        return np.nan
    shift = pair.means[1] - pair.means[0]
    blur = np.tensordot(1 / pair.counts, pair.covariances, 1)
    moved = chdtrc(width, shift @ power(blur, -1) @ shift) < SHIFT_LEVEL
    if not moved:
        pair = replace(pair, means=np.zeros_like(pair.means))
    degrees = max((width - 1) * (width if moved else width - 2) / 2, 1)
    statistic = _likelihood_ratio(pair) / _bartlett(pair.counts, width - 1) / kurtosis
    return float(chdtrc(degrees, max(statistic, 0)))


def _likelihood_ratio(pair: Moments) -> float:
    n_control, n_context = pair.counts
    share = n_context / (n_control + n_context)
    pair = pair.mapped(power(pair.covariances[0], -0.5), pair.means[0])
    values, vectors = np.linalg.eigh(pair.covariances[1])
    values, shift = np.maximum(values, SINGULAR), pair.means[1] @ vectors
    within = 1 - share + share * values
    between = np.sqrt(share * (1 - share)) * shift
    # The pooled covariance is diagonal plus rank one, so its inverse is too.
    lever = between / within
    lift = 1 + lever @ between
    whole = (np.log(within).sum() + np.log(lift)) / share - np.log(values).sum()

    def left(q: Floats) -> tuple[float, Floats]:
        by_pool, by_context = q / within - lever * (lever @ q) / lift, q / values
        pool, context = q @ by_pool, q @ by_context
        gradient = by_pool / pool / share - by_context / context - (1 / share - 1) * q
        return float(whole + np.log(pool) / share - np.log(context)), 2 * gradient

    return float(n_context) * min(
        minimize(
            left,
            start,
            move=lambda q, step: unit(q + step),
            longest=0.5,
            preconditioner=lambda _: np.copy,
            tolerance=TOLERANCE / n_context,
        ).value
        for start in starting_directions(values[None], shift[None])[0]
    )


def _bartlett(counts: Floats, width: int) -> float:
    """The exact mean of the Gaussian two-sample likelihood ratio, over its degrees of freedom."""
    if counts.min() > 1e6:
        return 1.0  # the sum below would lose more to rounding than it corrects

    def mean_log_determinant(rows: float) -> float:
        return float(rows * (digamma((rows - 1 - np.arange(width)) / 2) - np.log(rows / 2)).sum())

    mean = mean_log_determinant(float(counts.sum())) - sum(map(mean_log_determinant, counts))
    return mean / (width * (width + 3) / 2)
