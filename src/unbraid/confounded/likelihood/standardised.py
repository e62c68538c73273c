"""The moments that the likelihood sees: standardised, and grouped by their number of targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.detect.shifts import finite_counts

# At least enough to keep clamped and collinear columns invertible in double precision.
RIDGE_RANGE = (1e-11, 0.25)
GRID_MARGIN = 4
CONSTANT = 1e-12  # a variance below this, in standard units, is rounding error


@dataclass(frozen=True)
class Alike:
    """`k` contexts with `s` targets each."""

    contexts: Ints  # (k,) positions in `Standardised`
    targets: Ints  # (k, s)
    shares: Floats  # (k,) of all rows
    means: Floats  # (k, n)
    covariances: Floats  # (k, n, n)


@dataclass(frozen=True)
class Standardised:
    """Moments of `x / scale`, centred: with mean 0 overall and variance 1 within contexts."""

    scale: Floats  # (n,)
    rows: float
    ridge: float  # added to every variance
    shares: Floats  # (K,)
    means: Floats  # (K, n)
    covariances: Floats  # (K, n, n)
    pooled: Floats  # (n, n) second moments of all rows
    hit: Bools  # (K, n)
    groups: tuple[Alike, ...]
    indicators: int = 0  # trailing columns that only measure confounders, and join no edge

    @property
    def size(self) -> int:
        return len(self.scale)

    @property
    def control(self) -> int:
        """The one context with no target."""
        return int(self.hit.any(axis=1).argmin())

    @property
    def counts(self) -> Floats:
        return self.shares * self.rows

    @property
    def variances(self) -> Floats:
        return np.einsum("kii->ki", self.covariances)

    @property
    def clamped(self) -> Bools:
        """(K, n): whether the feature is constant in the context."""
        return self.variances < self.ridge + CONSTANT

    @cached_property
    def predictability(self) -> Floats:
        """(n,) the log of each feature's variance over its variance given the others."""
        return np.log(np.linalg.inv(self.pooled).diagonal() * self.pooled.diagonal())

    @property
    def real(self) -> Bools:
        return np.arange(self.size) < self.size - self.indicators


def standardised(counts: Floats, means: Floats, covariances: Floats, hit: Bools) -> Standardised:
    """`hit` (K, n) marks each context's targets."""
    size, counts = means.shape[1], finite_counts(counts)
    rows = float(counts.sum())
    shares = counts / rows
    centre = shares @ means
    variance = shares @ np.einsum("kii->ki", covariances)
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    means = (means - centre) / scale
    covariances = covariances / np.outer(scale, scale)
    # This ridge matters when rows are hardly more than features, and fades faster than any error.
    ridge = float(np.clip((size / rows) ** 2, *RIDGE_RANGE))
    # Equivalent graphs tie, and rounding error would choose among them. A grid far below the ridge
    # gives the search the same bits whatever the units and the order of the rows.
    grid = 2.0 ** np.floor(np.log2(ridge / size / GRID_MARGIN))
    means, covariances = (
        np.round(means / grid) * grid + 0.0,
        np.round(covariances / grid) * grid + 0.0,
    )
    covariances[:, range(size), range(size)] += ridge
    pooled = np.tensordot(shares, covariances, 1) + (means.T * shares) @ means

    widths, groups = hit.sum(axis=1), []
    for width in np.unique(widths[widths > 0]):
        k = np.flatnonzero(widths == width)
        targets = np.nonzero(hit[k])[1].reshape(-1, width)
        groups.append(Alike(k, targets, shares[k], means[k], covariances[k]))
    return Standardised(scale, rows, ridge, shares, means, covariances, pooled, hit, tuple(groups))
