"""How far each context moves the confounders, as by a change in cell cycle or cell-type mix.

What the equations leave of a context's effects is `A s + noise`, and a few outliers: the edges out
of its targets. Sampling alone gives every context a small `s`, which is removed as well, since it
is often most of the error.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Bools, Floats, runs

OUTLYING = 3.0  # standard errors past which a residual is left out, since it may be an edge
REWEIGHTINGS = 3
MOST_STEPS = 8  # of conjugate gradients, which need no more than there are confounders
TINY = 1e-30  # keeps a row that is solved already from dividing 0 by 0
HINTED = 0.5  # share of its charge that a move must earn in a rough test, to be fitted
TYPICAL = 200  # entries of a row that are enough for its median
CACHED = 200_000  # entries that are worked on at once
CONVERGED = 0.1  # squared standard errors that a further step may still gain


@dataclass(frozen=True)
class Drift:
    means: Floats  # (K, m) of the confounders in each context, against the control
    variances: Floats  # (K, m) of their errors
    moved: Bools  # (K,) by more than sampling allows

    @classmethod
    def none(cls, n_contexts: int) -> "Drift":
        empty = np.zeros((n_contexts, 0))
        return cls(empty, empty, np.zeros(n_contexts, dtype=bool))

    def without(self, contexts: Bools) -> "Drift":
        return Drift(self.means * ~contexts[:, None], self.variances, self.moved & ~contexts)


def drift_of(
    left: Floats, weights: Floats, A: Floats, sampling: Floats, charge: float | None
) -> Drift:
    """`left` (K, n) are the residuals without the edges out of each context's own targets, and
    their `weights` are 0 at those targets. `sampling` (K,) is the variance of `s` by chance.

    A move competes with those edges, at the same `charge` for each term; with None, no context
    moves.
    """
    if not A.size:
        return Drift.none(len(left))
    A, sampling = A.astype(left.dtype), sampling.astype(left.dtype)
    parts = [
        _drift_of(left[run], weights[run], A, sampling[run], charge)
        for run in runs(len(left), CACHED // left.shape[1] + 1)
    ]
    return Drift(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _drift_of(
    left: Floats, weights: Floats, A: Floats, sampling: Floats, charge: float | None
) -> Drift:
    left, weights = np.ascontiguousarray(left), np.ascontiguousarray(weights)
    still = left**2 * weights / (1 + weights * np.outer(sampling, np.vecdot(A, A)))
    means, variances = _regressed(left, weights, still < OUTLYING**2, A, 1 / sampling)
    moved = np.zeros(len(left), dtype=bool)
    if charge is None:
        return Drift(means, variances, moved)
    noise = 1 / (weights @ A**2 + TINY)
    hints = ((weights * left) @ A * noise) ** 2 / (noise + sampling[:, None])
    k = np.flatnonzero(hints.max(axis=1) > HINTED * charge)
    if len(k):
        free, errors = _regressed(left[k], weights[k], weights[k] > 0, A, np.ones_like(sampling[k]))
        plain = np.sum(free**2 > charge * (errors + sampling[k, None]), axis=1)
        moving = (left[k] - free @ A.T) ** 2 * weights[k]
        saved = np.sum(np.minimum(still[k], charge) - np.minimum(moving, charge), axis=1)
        moved[k] = (plain > 0) & (saved > charge * plain)
        means[moved], variances[moved] = free[moved[k]], errors[moved[k]]
    return Drift(means, variances, moved)


def corrected(
    left: Floats, weights: Floats, A: Floats, drift: Drift, doubt: Floats
) -> tuple[Floats, Floats]:
    """The loadings and their variances, (n, m) each, once the contexts that move the confounders
    have had their say. `doubt` (n,) is the variance of each feature's loadings before that.
    """
    means = drift.means[drift.moved]
    if not len(means):
        return A, np.broadcast_to(doubt[:, None], A.shape)
    doubt = doubt.astype(left.dtype)
    misses, weights = (left[drift.moved] - means @ A.T.astype(left.dtype)).T, weights[drift.moved].T
    squares = misses**2 * weights / (1 + weights * np.outer(doubt, np.vecdot(means, means)))
    change, variances = _regressed(misses, weights, squares < OUTLYING**2, means, 1 / doubt, 1)
    return A + change, variances


def _regressed(
    left: Floats,
    weights: Floats,
    trusted: Bools,
    A: Floats,
    prior: Floats,
    reweightings: int = REWEIGHTINGS,
) -> tuple[Floats, Floats]:
    """Each row's `s` and its variance, under a `prior` precision, from its `trusted` entries and
    then from those that lie near the fit.
    """
    means, misses = np.zeros((len(left), A.shape[1]), left.dtype), left
    for turn in range(reweightings + 1):
        used = weights * trusted
        variances = 1 / (used @ A**2 + prior[:, None])
        means += _solved(used, A, prior, (used * misses) @ A - prior[:, None] * means, variances)
        if turn < reweightings:
            misses = left - means @ A.T
            squares = misses**2 * weights / (1 + weights * (variances @ A.T**2))
            # Far from the answer all residuals are large, so they are judged against each other.
            usual = np.median(squares[:, :: 1 + len(A) // (2 * TYPICAL)], axis=1, keepdims=True)
            trusted = squares < OUTLYING**2 * usual.clip(1)
    return means, variances


def _solved(weights: Floats, A: Floats, prior: Floats, pull: Floats, diagonal: Floats) -> Floats:
    """Solve `(A' diag(weights) A + prior) s = pull` for all rows, by conjugate gradients."""
    found, direction, before = np.zeros_like(pull), np.zeros_like(pull), np.ones_like(prior)
    for _ in range(MOST_STEPS):
        gains = np.vecdot(pull, pull * diagonal) + TINY
        if gains.max() < CONVERGED:
            break
        direction = pull * diagonal + (gains / before)[:, None] * direction
        image = (weights * (direction @ A.T)) @ A + prior[:, None] * direction
        step = (gains / (np.vecdot(direction, image) + TINY))[:, None]
        found, pull, before = found + step * direction, pull - step * image, gains
    return found
