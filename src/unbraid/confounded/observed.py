"""What the estimator is given: each context's effects and, where they exist, its moments."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.numerics.fourth import Summarize
from unbraid.numerics.measured import BlockSums, Measured


@dataclass(frozen=True, kw_only=True)
class Observed:
    """Some contexts of an experiment, the control among them, with its features in a set order.

    It is a view, so choosing contexts reads no row again.
    """

    whole: Measured
    contexts: Ints  # (K,) their places in `whole`, ascending
    features: Ints  # (n,) the same, in any order
    hit: Bools  # (K, n) each context's targets
    depth_given: bool = False  # and not taken from the counts themselves

    @property
    def control(self) -> int:
        return int(np.searchsorted(self.contexts, self.whole.contrasts.control))

    @property
    def counts(self) -> Floats:
        return self.whole.counts[self.contexts]

    @property
    def means(self) -> Floats:
        return self.picked(self.whole.means)

    @property
    def variances(self) -> Floats:
        return self.picked(self.whole.variances)

    @property
    def summarize(self) -> Summarize | None:
        return self._summarize if self.whole.has_rows else None

    @property
    def cumulants(self) -> Floats | None:
        given = self.whole.cumulants
        return None if given is None else given[np.ix_(self.contexts, *[self.features] * 4)]

    def picked(self, table: Floats) -> Floats:
        """From an array of all contexts x features."""
        return table[np.ix_(self.contexts, self.features)]

    def of_contexts(self, kept: Bools) -> "Observed":
        return replace(self, contexts=self.contexts[kept], hit=self.hit[kept])

    def covariances(self, basis: Floats | None = None) -> Floats:
        """(K, r, r): of `x @ basis`, or of all the features."""
        if basis is not None:
            return self.whole.covariances(basis[np.argsort(self.features)], self.contexts)
        each = self.whole.covariances(None, self.contexts)
        return each[:, self.features[:, None], self.features]

    def _summarize(self, function: BlockSums) -> tuple[Floats, ...]:
        places = np.full(len(self.whole.counts), -1)
        places[self.contexts] = np.arange(len(self.contexts))
        return self.whole.summarize(partial(_on_view, function, places, self.features))


def _on_view(
    function: BlockSums, places: Ints, features: Ints, rows: Floats, contexts: Ints
) -> tuple[Floats, ...]:
    if not (kept := places[contexts] >= 0).all():
        rows, contexts = rows[kept], contexts[kept]
    return function(rows.take(features, axis=1), places[contexts])
