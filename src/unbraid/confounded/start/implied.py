"""What covariances show of the total effects, for a context that shifts no mean."""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.confounded.detect.moved import contrast
from unbraid.confounded.detect.shifts import PLAIN, Shifts, rescaled
from unbraid.confounded.likelihood.standardised import Standardised
from unbraid.confounded.start.rounds import from_effects


def first_graphs(B: Floats, shifts: Shifts, data: Standardised, cycles: bool) -> list[Floats]:
    """The likelihood's starts: `B` from the effects, and another if a context shifts no mean."""
    starts = [B]
    if (implied := _implied_shifts(data) * (data.scale / shifts.scale)).any():
        starts.append(
            from_effects(replace(shifts, estimate=shifts.estimate + implied), 0, cycles).B
        )
    return [rescaled(start, shifts.scale, data.scale) for start in starts]


def _implied_shifts(data: Standardised) -> Floats:
    """(K, n): for a context that did not shift its one target, a shift along the total effects
    that its covariance shows if it cut the target off from its causes. For the others, 0.
    """
    shifts = np.zeros_like(data.means)
    scores = contrast(data.means, data.variances, data.counts, data.control)
    silent = data.hit & (np.abs(scores) < PLAIN)
    for k, t in np.argwhere(silent & (data.hit.sum(axis=1) == 1)[:, None]):
        own, usual = data.covariances[k], data.covariances[data.control]
        if data.clamped[k, t]:
            # A clamp adds `u u'` to the covariance given the target, and the shift is `slope ± u`.
            slope = usual[t] / np.sqrt(usual[t, t])
            values, vectors = np.linalg.eigh(own - usual + np.outer(slope, slope))
            u = vectors[:, -1] * np.sqrt(max(values[-1], 0.0))
            shifts[k] = min(slope + u, slope - u, key=lambda shift: np.sqrt(np.abs(shift)).sum())
        else:
            shifts[k] = own[t] / np.sqrt(own[t, t])
    return shifts
