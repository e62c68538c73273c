"""The moments that the likelihood sees: standardised, and grouped by their number of targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.arrays import Bools, Floats, Ints

# Exact moments count as this many rows: any weight above about 1e-3 is then an edge, and the
# charge for one still exceeds the rounding error of the likelihood.
EXACT_ROWS = 1e10
LEAST_RIDGE = 1e-11  # keeps clamped and collinear columns invertible in double precision


@dataclass(frozen=True)
class Group:
    """`k` contexts with `s` targets each."""

    contexts: Ints  # (k,) positions in `Moments`
    targets: Ints  # (k, s)
    shares: Floats  # (k,) of all rows
    means: Floats  # (k, n)
    covariances: Floats  # (k, n, n)


@dataclass(frozen=True)
class Moments:
    """Moments of `(x - centre) / scale`, which has mean 0 and variance 1 over all rows."""

    centre: Floats  # (n,)
    scale: Floats  # (n,)
    rows: float
    shares: Floats  # (K,)
    means: Floats  # (K, n)
    covariances: Floats  # (K, n, n)
    pooled: Floats  # (n, n) second moments of all rows
    hit: Bools  # (K, n)
    groups: tuple[Group, ...]

    @property
    def size(self) -> int:
        return len(self.scale)


def standardised(
    counts: Floats, means: Floats, covariances: Floats, targets: Sequence[Sequence[int]]
) -> Moments:
    """Contexts must come in ascending number of `targets`, so that a group is a view."""
    size = means.shape[1]
    counts = np.where(np.isinf(counts), EXACT_ROWS / len(counts), counts)
    rows = float(counts.sum())
    shares = counts / rows
    centre = shares @ means
    variance = shares @ (np.einsum("kii->ki", covariances) + (means - centre) ** 2)
    scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    means = (means - centre) / scale
    covariances = covariances / np.outer(scale, scale)
    # This ridge matters when rows are hardly more than features, and fades faster than any error.
    covariances[:, range(size), range(size)] += (size / rows) ** 2 + LEAST_RIDGE
    pooled = np.tensordot(shares, covariances, 1) + (means.T * shares) @ means

    hit = np.zeros(means.shape, dtype=bool)
    for k, features in enumerate(targets):
        hit[k, list(features)] = True
    widths, groups = hit.sum(axis=1), []
    for width in np.unique(widths[widths > 0]):
        members = np.flatnonzero(widths == width)
        run = slice(members[0], members[-1] + 1)
        columns = np.nonzero(hit[run])[1].reshape(-1, width)
        groups.append(Group(members, columns, shares[run], means[run], covariances[run]))
    return Moments(centre, scale, rows, shares, means, covariances, pooled, hit, tuple(groups))
