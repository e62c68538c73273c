"""The confounders that a graph's residuals show, by factor analysis of their covariance."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats
from unbraid.confounded.detect.shifts import Shifts
from unbraid.limits import MAX_CONFOUNDERS
from unbraid.numerics.factors import factor_analysis, leading
from unbraid.numerics.inverses import FLATTEST
from unbraid.numerics.misfit import effective_rows

FACTOR_STEPS = 4  # enough to tell a confounder's moves, and for a start of the likelihood
LEAST_NOISE = 1e-3  # of a residual's variance, so that a start is interior
# Relative error of loadings from a pooled covariance. That of counts is linear only to first order,
# and that of any data includes the rows in which a residual was overwritten.
LOADINGS_DOUBT = 0.1
FEWEST_ROWS = 10.0  # that any misfit leaves; the BIC means nothing with fewer
ROWS_A_FACTOR = 3  # with fewer, the rank of the covariance would pass for factors
INVERTED = 400  # with more features, confounders stand out even if all variance starts as noise
FAINT = 0.01  # the strength against the noise with which a factor that is asked for starts
STEEP = 1.65  # a ratio of neighbouring eigenvalues that sparse edges alone seldom make


@dataclass(frozen=True)
class Confounding:
    """The residuals' covariance is `A A' + diag(noise)`."""

    A: Floats  # (n, m)
    noise: Floats  # (n,)
    doubt: Floats  # (n, m) the variances of the loadings

    @classmethod
    def independent(cls, variances: Floats) -> "Confounding":
        none = np.zeros((len(variances), 0))
        return cls(none, variances, none)


def residuals_of(shifts: Shifts, B: Floats, count: int | None, misfit: float | None) -> Confounding:
    """With `count` confounders, or as many as show through the means' `misfit`.

    That is None until there are edges. Each missing one then looks like a weak confounder, so only
    those count that stand clear of the next.
    """
    size = shifts.size
    W = sparse.eye_array(size, format="csr") - sparse.csr_array(B)
    # Counting noise causes nothing, so it stays on the diagonal.
    passed = (W @ sparse.diags_array(shifts.counting) @ W.T).tocoo()
    covariance = W @ np.ascontiguousarray((W @ shifts.covariance).T)
    covariance[passed.coords] -= passed.data
    own = np.maximum(covariance.diagonal(), LEAST_NOISE**2 * shifts.spread) + shifts.counting
    covariance.flat[:: size + 1] = own
    stray = (misfit or 0.0) ** 2 / np.median(shifts.spread)
    # Errors in the strong confounders' part would otherwise count as weak ones.
    squares = max(covariance**2 @ (1 / own) @ (1 / own) - size, 0) / size**2
    stray += (2 * LOADINGS_DOUBT) ** 2 * squares
    count = count and min(count, most_confounders(size))
    A, noise = factored(covariance, count, shifts.rows, None if misfit is None else np.sqrt(stray))
    noise = noise if shifts.has_moments else shifts.spread
    doubt = noise / shifts.rows + LOADINGS_DOUBT**2 * np.vecdot(A, A)
    return Confounding(A, noise, np.broadcast_to(doubt[:, None], A.shape))


def factored(
    covariance: Floats, count: int | None, rows: float, stray: float | None = 0.0
) -> tuple[Floats, Floats]:
    """Loadings and noise variances, for `count` confounders or as many as pay the BIC's charge.

    Correlations may `stray` from them by this much. With None, only the dominant ones count.
    """
    size, sd = len(covariance), np.sqrt(covariance.diagonal())
    correlation = covariance / sd / sd[:, None]
    start = np.ones(size)
    if size <= min(INVERTED, rows):
        start = 1 / np.linalg.inv(correlation + FLATTEST * np.eye(size)).diagonal().clip(1)
    if count is None:  # `start` overstates the noise, so this never counts too many
        most = min(most_confounders(size), int(rows / ROWS_A_FACTOR))
        values = leading(correlation / np.sqrt(np.outer(start, start)), most + 1)[0]
        plain = values[: _paying(values[:most], size, rows) + 1]
        if stray is None:
            count = steep_count(plain)
        else:  # however large the misfit, those before the steepest fall are real
            falls = plain[:-1] / plain[1:].clip(FLATTEST)
            steepest = int(falls.argmax()) + 1 if falls.max(initial=0) > STEEP else 0
            worth = max(float(effective_rows(np.asarray(rows), stray)), FEWEST_ROWS)
            count = max(_paying(plain[:-1], size, worth), steepest)
    if not count:
        return np.zeros((size, 0)), sd**2
    found = factor_analysis(correlation, start, rows, count, count, FACTOR_STEPS)
    root = sd * np.sqrt(np.maximum(found.noise, LEAST_NOISE * start))
    return root[:, None] * found.axes * np.sqrt(np.maximum(found.strengths, FAINT)), root**2


def _paying(values: Floats, size: int, rows: float) -> int:
    """How many of these descending eigenvalues, over a noise of 1, pay the BIC's charge."""
    excess, charges = np.maximum(values - 1, 0), (size - np.arange(len(values))) * np.log(rows)
    return int(np.cumprod(rows * (excess - np.log1p(excess)) > charges).sum())


def steep_count(values: Floats) -> int:
    """How many of these descending eigenvalues come before the last steep fall."""
    return int(np.max(np.flatnonzero(values[:-1] > STEEP * values[1:]) + 1, initial=0))


def most_confounders(size: int) -> int:
    """Ledermann's bound: with more, covariances cannot tell the confounders from the noise."""
    return max(m for m in range(min(size, MAX_CONFOUNDERS + 1)) if (size - m) ** 2 >= size + m)
