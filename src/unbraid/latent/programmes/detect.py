"""What each context moves: its own feature, a few others, or a programme.

Everything here works on z-scores, contexts x features, in which NaN marks an entry that is left
out. Their errors have correlation `F F' + diagonal`, since a context's rows share hidden states.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr

from unbraid.base.arrays import Bools, Floats, runs
from unbraid.numerics.fdr import simes

NEIGHBOURS = 2  # features that a guide may move only because they lie beside its own
LEAST_FEATURES = NEIGHBOURS + 1  # of a programme
RANKS = 50  # of the largest scores; a programme with more shows in the shared factors
CONTEXTS_AT_ONCE = 500  # contexts that are worked on at once: a table of them all is large
BOUND = 3.0  # standard errors: no one feature may count for more in a test of many


@dataclass(frozen=True)
class Movement:
    """p-values, one for each context."""

    own: Floats  # that it leaves the features it aims at alone; 1 if it has none
    others: Floats  # that it leaves every other feature alone
    programme: Floats  # that it moves fewer than `LEAST_FEATURES` of those

    def at_least(self, floor: Floats | float) -> "Movement":
        return Movement(self.own, np.maximum(self.others, floor), np.maximum(self.programme, floor))

    @property
    def beyond_own(self) -> Floats:
        return np.minimum(2 * np.minimum(self.others, self.programme), 1)

    @property
    def anything(self) -> Floats:
        return np.minimum(2 * np.minimum(self.own, self.beyond_own), 1)


def movement(scores: Floats, aimed: Bools, factors: Floats) -> Movement:
    """`aimed` marks each context's own features, and `factors` is `F`, (p, m)."""
    found = np.empty((3, len(scores)))
    for run in runs(len(scores), CONTEXTS_AT_ONCE):
        largest = np.max(np.abs(scores[run]), axis=1, where=aimed[run], initial=0)
        own = np.minimum(2 * ndtr(-largest) * np.maximum(aimed[run].sum(axis=1), 1), 1)
        rest = np.where(aimed[run], np.nan, scores[run])
        found[:, run] = own, by_rank(rest, 1), programme_p_values(rest, factors)
    return Movement(*found)


def programme_p_values(scores: Floats, factors: Floats) -> Floats:
    """A programme shows as a few large scores, or as many small ones along the shared factors."""
    few_large = by_rank(scores, LEAST_FEATURES)
    if not factors.size:
        return few_large
    return np.minimum(2 * np.minimum(few_large, _along_factors(scores, factors)), 1)


def by_rank(scores: Floats, first: int) -> Floats:
    """Simes' test from the `first` largest score on."""
    size = np.nan_to_num(np.abs(scores), posinf=np.finfo(float).max)
    width = size.shape[-1]
    count = min(RANKS + first, width)
    top = -np.sort(np.partition(-size, count - 1, axis=-1)[..., :count], axis=-1)
    return simes(2 * ndtr(-top), width, first)


def own_noise(factors: Floats) -> Floats:
    """The diagonal of the errors' correlation."""
    return 1 - np.sum(factors**2, axis=1)


def _along_factors(scores: Floats, factors: Floats) -> Floats:
    noise = own_noise(factors)
    weights = factors / noise[:, None]
    seen = factors.T @ weights
    root = np.linalg.cholesky(seen + seen @ seen)
    bounded = np.nan_to_num(np.clip(scores, -BOUND, BOUND))
    largest = np.argpartition(-np.nan_to_num(np.abs(scores)), NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    np.put_along_axis(bounded, largest, 0, axis=1)
    whitened = np.linalg.solve(root, (bounded @ weights).T)
    return chdtrc(factors.shape[1], np.sum(whitened**2, axis=0))
