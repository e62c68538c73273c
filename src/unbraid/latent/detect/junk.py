"""Junk rows: a few that lie so far from their context that they would pass for a latent.

A row is junk if it is far out both for the pooled covariance and for that of the rest of its own
context, which an intervention may have widened.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.latent.algebra import TINY, dots

# Junk is twice as far out as one Gaussian row in a million.
RARE, TIMES = 1e-6, 2.0
# The share by which junk must add to the squared error of some context's covariance. Less is left
# to the allowance for heavy tails, which spares measuring everything again.
HARMFUL = 0.5


@dataclass(frozen=True)
class JunkRule:
    """It takes rows that are centred by context and whitened by the pooled covariance."""

    spreads: Mapping[int, tuple[float, Floats]]  # by context: its rows and covariance

    def __call__(self, rows: Floats, contexts: Ints) -> Bools:
        return self.distances(rows, contexts) > 0

    def distances(self, rows: Floats, contexts: Ints) -> Floats:
        """Each junk row's squared distance from the rest of its context, and 0 for other rows."""
        width, found = rows.shape[1], np.zeros(len(rows))
        bar = TIMES**2 * chdtri(width, RARE)
        far = np.flatnonzero(dots(rows, rows) > bar)
        for k in set(contexts[far].tolist()) & set(self.spreads):
            (size, covariance), own = self.spreads[k], far[contexts[far] == k]
            # A row's worth of the pool for each dimension keeps a small context invertible.
            within = np.linalg.solve(covariance + width / size * np.eye(width), rows[own].T).T
            square = dots(rows[own], within)
            found[own] = square / np.maximum(1 - square / (size - 1), TINY)
        return np.where(found > bar, found, 0.0)


def harm(distances: Floats, counts: Floats, width: int) -> Floats:
    """What junk adds to the squared errors of covariances, over what Gaussian rows give them.

    `distances` (K,) sums the squares of those that `JunkRule` gives.
    """
    return distances / counts / max(width * (width + 1), 1)
