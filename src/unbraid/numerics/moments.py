"""Each context's row count, mean and covariance, as both estimators take them."""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints

# Exact moments count as this many rows: enough to resolve 1e-6, and few enough that rounding in
# ill-conditioned covariances stays below the sampling noise that the tests allow for.
EXACT_ROWS = 1e9


@dataclass(frozen=True)
class Moments:
    counts: Floats  # (K,)
    means: Floats  # (K, r)
    covariances: Floats  # (K, r, r), divided by the count

    @property
    def width(self) -> int:
        return self.means.shape[1]

    def __getitem__(self, contexts: Ints | Bools | list[int] | slice) -> "Moments":
        return Moments(self.counts[contexts], self.means[contexts], self.covariances[contexts])

    def mapped(self, matrix: Floats, origin: Floats) -> "Moments":
        """The moments of `matrix @ (x - origin)`."""
        return Moments(
            self.counts, (self.means - origin) @ matrix.T, matrix @ self.covariances @ matrix.T
        )

    def within(self) -> Floats:
        return np.tensordot(self.counts / self.counts.sum(), self.covariances, 1)

    def merged(self) -> "Moments":
        """All the contexts as one."""
        share = self.counts / self.counts.sum()
        mean = share @ self.means
        between = (self.means - mean).T * share @ (self.means - mean)
        return Moments(self.counts.sum(keepdims=True), mean[None], (self.within() + between)[None])


def joined(*parts: Moments) -> Moments:
    return Moments(
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.covariances for part in parts]),
    )
