"""The confounders that a graph's residuals show, by factor analysis of their covariance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.detect.shifts import Shifts
from unbraid.confounded.start.equations import as_factor
from unbraid.limits import MAX_CONFOUNDERS
from unbraid.numerics.factors import factor_analysis, leading
from unbraid.numerics.inverses import FLATTEST
from unbraid.numerics.misfit import effective_rows

FACTOR_STEPS = 4  # enough to tell a confounder's moves, and for a start of the likelihood
LEAST_NOISE = 1e-3  # of a residual's first noise, so that a start is interior
LEAST_RESIDUAL = 1e-6  # of a feature's variance, so that one that its causes fix has correlations
# Relative error of loadings from a pooled covariance. That of counts is linear only to first order,
# and that of any data includes the rows in which a residual was overwritten.
LOADINGS_DOUBT = 0.1
ROWS_A_FACTOR = 3  # with fewer, the rank of the covariance would pass for factors
INVERTED = 400  # with more features, confounders stand out even if all variance starts as noise
FAINT = 0.01  # the strength against the noise with which a factor that is asked for starts

# From loadings to the misfit of the means that no move of those confounders could explain.
MisfitBeside = Callable[[Floats], float]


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


def residuals_of(
    shifts: Shifts, B: Floats, count: int | None, misfit: MisfitBeside | None
) -> Confounding:
    """With `count` confounders, or as many as show through the means' `misfit`.

    That is None until there are edges. Each missing one then looks like a weak confounder, so only
    those count that stand clear of the next.
    """
    size = shifts.size
    # Counting noise causes nothing, so it stays on the diagonal.
    W = as_factor(np.eye(size) - B, size)
    covariance = shifts.covariance.copy()
    covariance.flat[:: size + 1] -= shifts.counting
    covariance = W @ covariance
    covariance = W @ np.ascontiguousarray(covariance.T)
    own = np.maximum(covariance.diagonal(), LEAST_RESIDUAL * shifts.spread) + shifts.counting
    covariance.flat[:: size + 1] = own
    if count is None:
        count = (
            dominant_count(covariance, shifts.rows)
            if misfit is None
            else _shown(covariance, shifts.rows, misfit)
        )
    A, noise = factored(covariance, min(count, most_confounders(size)), shifts.rows)
    noise = noise if shifts.has_moments else shifts.spread
    doubt = noise / shifts.rows + LOADINGS_DOUBT**2 * np.vecdot(A, A)
    return Confounding(A, noise, np.broadcast_to(doubt[:, None], A.shape))


def dominant_count(covariance: Floats, rows: float) -> int:
    """How many of the correlations' eigenvalues come before their steepest fall."""
    size, sd = len(covariance), np.sqrt(covariance.diagonal())
    values = leading(covariance / sd / sd[:, None], _most(size, rows) + 1)[0]
    plain = values[: _paying(values[:-1], size, rows) + 1]
    falls = plain[:-1] / plain[1:].clip(FLATTEST)
    return int(falls.argmax()) + 1 if len(falls) else 0


def _shown(covariance: Floats, rows: float, misfit: MisfitBeside) -> int:
    """A confounder must pay the BIC's charge, and account for more variance than the misfit does.

    A weaker one could be the misfit itself: a curved response, or edges that it hides.
    """
    size, own = len(covariance), covariance.diagonal()
    values, loadings = _spectrum(covariance, rows)
    # Errors in the strong confounders' part would otherwise count as weak ones.
    squares = max(float(covariance**2 @ (1 / own) @ (1 / own)) - size, 0) / size**2
    worth = float(effective_rows(np.asarray(rows), 2 * LOADINGS_DOUBT * np.sqrt(squares)))
    A = loadings[:, : _paying(values[:-1], size, worth)]
    least = misfit(A * np.sqrt(own)[:, None]) ** 2 / np.median(own)
    return int(np.sum(np.linalg.eigvalsh(A.T @ A) / size > least))


def factored(covariance: Floats, count: int | None, rows: float) -> tuple[Floats, Floats]:
    """Loadings and noise variances, for `count` confounders or as many as pay the BIC's charge."""
    size, sd = len(covariance), np.sqrt(covariance.diagonal())
    if count is None:
        count = _paying(_spectrum(covariance, rows)[0][:-1], size, rows)
    if not count:
        return np.zeros((size, 0)), sd**2
    correlation, start = _first_noise(covariance, rows)
    found = factor_analysis(correlation, start, rows, count, count, FACTOR_STEPS)
    root = sd * np.sqrt(np.maximum(found.noise, LEAST_NOISE * start))
    return root[:, None] * found.axes * np.sqrt(np.maximum(found.strengths, FAINT)), root**2


def _first_noise(covariance: Floats, rows: float) -> tuple[Floats, Floats]:
    """The correlations, and the share of each variance that the other features do not predict."""
    size, sd = len(covariance), np.sqrt(covariance.diagonal())
    correlation = covariance / sd / sd[:, None]
    if size > min(INVERTED, rows / ROWS_A_FACTOR):
        return correlation, np.ones(size)
    return correlation, 1 / np.linalg.inv(correlation + FLATTEST * np.eye(size)).diagonal().clip(1)


def _spectrum(covariance: Floats, rows: float) -> tuple[Floats, Floats]:
    """Descending eigenvalues against the first noise, one more than there may be confounders, and
    their loadings in standard deviations. That noise is too large, so none is overstated.
    """
    correlation, noise = _first_noise(covariance, rows)
    most, root = _most(len(noise), rows), np.sqrt(noise)
    values, axes = leading(correlation / np.outer(root, root), most + 1)
    return values, root[:, None] * axes * np.sqrt(np.maximum(values - 1, 0))


def _most(size: int, rows: float) -> int:
    return min(most_confounders(size), int(rows / ROWS_A_FACTOR))


def _paying(values: Floats, size: int, rows: float) -> int:
    """How many of these descending eigenvalues, over a noise of 1, pay the BIC's charge."""
    excess, charges = np.maximum(values - 1, 0), (size - np.arange(len(values))) * np.log(rows)
    return int(np.cumprod(rows * (excess - np.log1p(excess)) > charges).sum())


def most_confounders(size: int) -> int:
    """Ledermann's bound: with more, covariances cannot tell the confounders from the noise."""
    return max(m for m in range(min(size, MAX_CONFOUNDERS + 1)) if (size - m) ** 2 >= size + m)
