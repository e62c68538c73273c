"""Whether each context did anything to its targets."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from unbraid.base.arrays import Floats, Ints
from unbraid.confounded.detect.shifts import PLAIN, Shifts
from unbraid.confounded.observed import Observed
from unbraid.numerics.fourth import form_sums

RIDGE = 1e-9  # keeps the covariance of collinear features invertible


def moved_p_values(observed: Observed, shifts: Shifts) -> Floats:
    """(K,): the test that a context left all its targets as they were; NaN if it has none.

    An intervention changes its target's mean, or its variance, or, if it only cuts the target off
    from its causes, how well the other features predict it.
    """
    hit, scores, tests = shifts.hit, np.abs(shifts.z_scores), 1
    if observed.whole.like_covariances:
        unclear = hit & (scores.max(axis=1, where=hit, initial=0) < PLAIN)[:, None]
        if len(targets := np.flatnonzero(unclear.any(axis=0))):
            spreads = np.abs(_spread_scores(observed, shifts, targets))
            scores[:, targets] = np.maximum(scores[:, targets], spreads.max(axis=1))
        tests = 3
    best = scores.max(axis=1, where=hit, initial=0)
    return np.where(
        hit.any(axis=1), np.minimum(2 * ndtr(-best) * tests * hit.sum(axis=1), 1), np.nan
    )


def contrast(values: Floats, variances: Floats, counts: Floats, control: int) -> Floats:
    """z-scores of each context's `values` against the control's, from their `variances` a row."""
    # A small context of rare values may show no spread at all, so it gets the control's at least.
    own = np.maximum(variances, variances[control]) / counts[:, None]
    total = own + variances[control] / counts[control] + np.finfo(float).tiny
    return (values - values[control]) / np.sqrt(total)


def _spread_scores(observed: Observed, shifts: Shifts, targets: Ints) -> Floats:
    """(K, 2, targets): the change in variance of each target, and of its part not predicted."""
    identity, counts = np.eye(shifts.size), shifts.counts
    unpredicted = np.linalg.solve(RIDGE * identity + shifts.covariance, identity[:, targets])
    basis = np.hstack([identity[:, targets], unpredicted]) / shifts.scale[:, None]
    if observed.summarize is None:
        variances = np.einsum("kii->ki", observed.covariances(basis))
        spread = 2 * variances**2
    else:
        sums = form_sums(observed.summarize, partial(_squares, basis), len(counts))
        variances, fourth = (total / counts[:, None] for total in sums)
        spread = np.maximum(fourth - variances**2, 2 * variances**2)
    return contrast(variances, spread, counts, shifts.control).reshape(len(counts), 2, -1)


def _squares(basis: Floats, context: int, rows: Floats) -> Floats:
    return np.square(rows @ basis)
