"""What the contexts show without any graph: which features moved, and the total effects."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.standardised import Standardised
from unbraid.numerics.fourth import Summarize, form_sums

# A ratio to a shift of fewer standard errors than this has no honest normal interval.
STRONG_SHIFT = 4.0


def shift_scores(data: Standardised) -> Floats:
    """(K, n): each mean's change from the control, in standard errors."""
    return _contrast(data.means, data.variances, data)


def disturbed(data: Standardised) -> Bools:
    """Laid out as `B`: whether a context on the cause changes the effect's mean or variance."""
    spreads = _contrast(data.variances, 2 * data.variances**2, data)
    return (np.hypot(shift_scores(data), spreads) > STRONG_SHIFT).T @ data.hit


def moved_p_values(data: Standardised, summarize: Summarize | None) -> Floats:
    """(K,): the test that a context left all its targets as they were; NaN for the control.

    An intervention changes its target's mean, or its variance, or, if it only cuts the target off
    from its causes, how well the other features predict it.
    """
    tested = data.hit.any(axis=1)
    scores = np.abs(shift_scores(data))
    unclear = data.hit & (scores.max(axis=1, where=data.hit, initial=0) < STRONG_SHIFT)[:, None]
    if len(targets := np.flatnonzero(unclear.any(axis=0))):
        spreads = np.abs(_spread_scores(data, targets, summarize))
        scores[:, targets] = np.maximum(scores[:, targets], spreads.max(axis=1))
    best = scores.max(axis=1, where=data.hit, initial=0)
    return np.where(tested, np.minimum(2 * ndtr(-best) * 3 * data.hit.sum(axis=1), 1.0), np.nan)


def total_effects(data: Standardised) -> tuple[Floats, Floats, Bools]:
    """Column `t` of the first two arrays has the total effects of `t` and their standard errors.

    They are ratios of mean changes, with the contexts on `t` alone as instruments. The last array
    marks the features whose mean those contexts moved enough for that.
    """
    effects, errors = np.zeros((data.size, data.size)), np.zeros((data.size, data.size))
    alone = data.hit & (data.hit.sum(axis=1) == 1)[:, None]
    measured = (alone & (np.abs(shift_scores(data)) > STRONG_SHIFT)).any(axis=0)
    variances = data.variances
    for t in np.flatnonzero(measured):
        used = np.concatenate([[data.control], np.flatnonzero(alone[:, t])])
        counts = data.counts[used]
        shifts = data.means[used] - counts @ data.means[used] / counts.sum()
        weights = counts * shifts[:, t] / (counts @ shifts[:, t] ** 2)
        g = effects[:, t] = weights @ shifts
        left = variances[used] - 2 * g * data.covariances[used, t] + g**2 * variances[used, t, None]
        errors[:, t] = np.sqrt(weights**2 / counts @ np.maximum(left, left[0]).clip(0))
    return effects, errors, measured


def shown_in_means(data: Standardised) -> Bools:
    """Laid out as `B`: whether a context that targets the cause plainly moves the effect."""
    return (np.abs(shift_scores(data)) > STRONG_SHIFT).T @ data.hit


def implied_means(data: Standardised) -> Floats:
    """(K, n): the means, but a context that did not shift its one target is given a shift along
    the total effects that its covariance shows, if it cut the target off from its causes.
    """
    means = data.means.copy()
    silent = data.hit & (np.abs(shift_scores(data)) < STRONG_SHIFT)
    for k, t in np.argwhere(silent & (data.hit.sum(axis=1) == 1)[:, None]):
        own, usual = data.covariances[k], data.covariances[data.control]
        if data.clamped[k, t]:
            # A clamp adds `u u'` to the covariance given the target, and the shift is `slope ± u`.
            slope = usual[t] / np.sqrt(usual[t, t])
            values, vectors = np.linalg.eigh(own - usual + np.outer(slope, slope))
            u = vectors[:, -1] * np.sqrt(max(values[-1], 0.0))
            means[k] += min(slope + u, slope - u, key=lambda shift: np.sqrt(np.abs(shift)).sum())
        else:
            means[k] += own[t] / np.sqrt(own[t, t])
    return means


def _contrast(values: Floats, variances: Floats, data: Standardised) -> Floats:
    control, counts = data.control, data.counts
    # A small context of sparse counts may show no spread at all, so it gets the control's at least.
    own = np.maximum(variances, variances[control]) / counts[:, None]
    return (values - values[control]) / np.sqrt(own + variances[control] / counts[control])


def _spread_scores(data: Standardised, targets: Ints, summarize: Summarize | None) -> Floats:
    """(K, 2, targets): the change in variance of each target, and of its part not predicted."""
    within = np.tensordot(data.shares, data.covariances, 1)
    itself = np.eye(data.size)[:, targets]
    basis = np.hstack([itself, np.linalg.solve(within, itself)])
    variances, counts = np.sum(basis * (data.covariances @ basis), axis=1), data.counts
    spread = 2 * variances**2
    if summarize is not None:
        _, fourth = form_sums(
            summarize, partial(_squares, basis / data.scale[:, None]), len(counts)
        )
        spread = np.maximum(fourth / counts[:, None] - variances**2, spread)
    return _contrast(variances, spread, data).reshape(len(counts), 2, -1)


def _squares(basis: Floats, context: int, rows: Floats) -> Floats:
    return np.square(rows @ basis)
