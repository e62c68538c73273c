"""Does a context differ from the control? Tests that hold their level on heavy-tailed rows.

The mean and the covariance are each compared by the squared distance between context and control,
less the terms in which a row meets itself (Chen and Qin, 2010; Li and Chen, 2012). What remains
has mean 0 whatever the distribution, and no single row can move it. Its spread is measured on the
control's rows. For the covariance, outlying rows are first pulled in to a fixed radius.

The first context is the control throughout.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import TINY, dots
from unbraid.numerics.fourth import pairs, product_scatter
from unbraid.numerics.moments import Moments

TRIMMED_SHARE = 0.01  # of Gaussian rows that lie beyond the radius
# Up to this width the covariance of all products of two coordinates is measured. Beyond it, the few
# directions in which it departs from a rescaled Gaussian's no longer move its sum of squares.
MEASURED_WIDTH = 40
LUMPS = 3.0  # holds the level for 30 rows of features that are 0 in 97% of them


@dataclass(frozen=True)
class Tails:
    """Sums over each context's centred rows `x`, and over the trimmed rows `y`."""

    fourth: Floats  # (K,) |x|^4
    trimmed_fourth: Floats  # (K,) |y|^4
    trimmed_scatter: Floats  # (K, r, r) y y'
    control_products: Floats  # scatter of the entries of y y', or empty if not measured

    def __getitem__(self, kept: Bools | Ints | list[int] | slice) -> "Tails":
        each = self.fourth[kept], self.trimmed_fourth[kept], self.trimmed_scatter[kept]
        return Tails(*each, self.control_products)

    def __add__(self, other: "Tails") -> "Tails":
        return Tails(
            np.append(self.fourth, other.fourth),
            np.append(self.trimmed_fourth, other.trimmed_fourth),
            np.concatenate([self.trimmed_scatter, other.trimmed_scatter]),
            self.control_products,
        )


def tail_sums(rows: Floats, contexts: Ints, *, wanted: Ints, counts: Floats) -> tuple[Floats, ...]:
    """For one block of whitened rows, sorted by context: the fields of `Tails` for the contexts
    `wanted`, but with the scatter that trimming takes away, which only outlying rows add to."""
    width, size = rows.shape[1], len(wanted)
    starts, stops = (np.searchsorted(contexts, wanted, side) for side in ("left", "right"))
    place = np.full(max(contexts.max(initial=0), wanted.max()) + 1, size)
    place[wanted] = np.arange(size)
    place, length = place[contexts], dots(rows, rows).astype(float)
    radius = np.append(chdtri(width, TRIMMED_SHARE) * (1 - 1 / counts), np.inf)[place]
    pulled = np.minimum(length, radius)
    kept = pulled / np.where(length > 0, length, 1)
    scatter, outlying = np.zeros((size, width, width)), length > radius
    for k in np.unique(place[outlying]):
        own = starts[k] + np.flatnonzero(outlying[starts[k] : stops[k]])
        scatter[k] = rows[own].T * (1 - kept[own]) @ rows[own]
    control = slice(starts[0], stops[0])
    measured = rows[control, : width if width <= MEASURED_WIDTH else 0]
    products = product_scatter(measured * np.sqrt(kept[control, None]))
    fourth, trimmed = (np.bincount(place, part**2, size + 1)[:size] for part in (length, pulled))
    return fourth.astype(float), trimmed.astype(float), scatter, products


def gaussian_tails(moments: Moments) -> Tails:
    """What Gaussian rows with these moments would give, for when there are no rows."""
    n, spread = moments.counts, moments.covariances
    fourth = n * (n - 1) / (n + 1) * (_traces(spread) ** 2 + 2 * _squares(spread))
    return Tails(fourth, fourth, n[:, None, None] * spread, np.zeros((0, 0)))


def kurtosis_factors(moments: Moments, tails: Tails) -> Floats:
    """How much noisier than a Gaussian's each context's covariance is, (K,), at least 1."""
    n, spread = moments.counts, moments.covariances
    own = n * _squares(spread)
    gaussian = np.maximum(gaussian_tails(moments).fourth - own, np.finfo(float).tiny)
    return np.maximum((tails.fourth - own) / gaussian, 1.0)


def mean_p_values(moments: Moments, lumps: Floats) -> Floats:
    n = moments.counts
    own = _traces(moments.covariances) / (n - 1)
    shifts = moments.means - moments.means[0]
    variance = 1 / n + 1 / n[0]
    spectrum = np.linalg.eigvalsh(moments.covariances[0]) * n[0] / (n[0] - 1)
    statistic = (dots(shifts, shifts) - own - own[0]) / variance
    return _tail(statistic, float(spectrum @ spectrum), spectrum[-1] * lumps)


def covariance_p_values(
    counts: Floats, tails: Tails, lumps: Floats, leverage: Floats | float = 0.0
) -> Floats:
    """`leverage` is what the design adds to 1 / rows in each covariance's sampling variance."""
    n = counts
    spread = tails.trimmed_scatter / (n - 1)[:, None, None]
    # Himeno and Yamada's (2014) unbiased estimate of a covariance's sum of squares.
    square = (
        (n - 1) * (n - 2) * _squares(spread)
        + _traces(spread) ** 2
        - n * tails.trimmed_fourth / (n - 1)
    ) * ((n - 1) / (n * (n - 2) * (n - 3)))
    distance = square + square[0] - 2 * np.tensordot(spread, spread[0])
    distance -= leverage * (tails.trimmed_fourth[0] / n[0] - square[0])
    statistic = distance / (1 / (n - 1) + 1 / (n[0] - 1) + leverage)
    total, largest = _product_spectrum(n[0], tails)
    # With fewer rows than dimensions, single pairs of rows weigh most in the sum.
    return _tail(statistic, total, largest * lumps + np.sqrt(2 * total) / (np.minimum(n, n[0]) - 1))


def lumpiness(counts: Floats, tails: Tails) -> Floats:
    """(K,) by what factor few rows lengthen the statistics' upper tails.

    Two outlying rows that share a rare feature add a lump, as large as that feature's kurtosis over
    the number of rows. The limit of many rows misses it.
    """
    spread = np.linalg.eigvalsh(tails.trimmed_scatter[0])[-1] / counts[0]
    kurtosis = _product_spectrum(counts[0], tails)[1] / max(spread**2, TINY)
    return 1 + LUMPS * kurtosis / np.minimum(counts, counts[0])


def _product_spectrum(n: float, tails: Tails) -> tuple[float, float]:
    """The sum of squares and the largest of the eigenvalues of Cov(y y') in the control."""
    spread = tails.trimmed_scatter[0] / n
    square, trace = float(np.vdot(spread, spread)), float(np.trace(spread))
    if tails.control_products.size:
        first, second, weight, _ = pairs(len(spread))
        mean = spread[first, second] * weight
        products = tails.control_products / n - np.outer(mean, mean)
        return float(np.vdot(products, products)), float(np.linalg.eigvalsh(products)[-1])
    fourth = tails.trimmed_fourth[0] / n
    heavier = max((fourth - square) / max(trace**2 + square, TINY), 1.0)
    spectrum = np.linalg.eigvalsh(spread)
    overall_scale = (fourth - trace**2) / len(spread)
    total = 2 * heavier**2 * (square**2 + float((spectrum**4).sum()))
    total += max(overall_scale**2 - (2 * heavier * square / len(spread)) ** 2, 0)
    return total, max(2 * heavier * spectrum[-1] ** 2, overall_scale)


def _tail(statistic: Floats, sum_of_squares: float, largest: Floats) -> Floats:
    """P(sum_j l_j (chi2_1 - 1) > statistic), given as much skew as the weights `l` allow."""
    largest = np.maximum(largest, TINY)
    degrees = max(sum_of_squares, TINY**2) / largest**2
    return chdtrc(degrees, np.maximum(statistic / largest + degrees, 0))


def _traces(matrices: Floats) -> Floats:
    return np.einsum("kii->k", matrices)


def _squares(matrices: Floats) -> Floats:
    return np.einsum("kij,kij->k", matrices, matrices)
