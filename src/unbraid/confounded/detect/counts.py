"""What a count screen's effects need before they obey linear equations.

Some cells escape their guide, which bends the log of a mean rate; and a knockout may leave its own
transcript almost as it was.
"""

from dataclasses import replace

import numpy as np

from unbraid.base.arrays import Bools, Floats
from unbraid.confounded.detect.shifts import PLAIN, Shifts

LEAST_LEFT = 0.15  # of a rate in responding cells; below it the correction would magnify noise
HARDLY_MOVED = np.log(2)
# What a knockout is taken to do to its gene's activity, which nobody measured. About a quarter of
# the cells escape Cas9 or keep a working allele.
KNOCKOUT = float(np.log(4))


def _responding(shifts: Shifts) -> Floats:
    """(K,) the share of each context's cells that respond, from how much its target varies.

    If a share `s` of cells lose their target, its rate has mean `m` and a variance that is larger
    by `(1 - m)^2 (1 - s) / s`. The odds that this gives are noisy, so they are drawn toward those
    of the other contexts, which also stand in where a target hardly fell.
    """
    k, t = np.nonzero(shifts.alone & (shifts.z_scores < -PLAIN) & (shifts.estimate < -HARDLY_MOVED))
    if shifts.variation is None or not len(k):
        return shifts.responding
    lever = np.expm1(-shifts.estimate[k, t]) ** -2
    odds = lever * shifts.variation[k, t]
    rows = shifts.counts
    noise = 2 * (lever * (1 + rows[k] * shifts.variance[k, t])) ** 2 / rows[k]
    usual = np.average(odds, weights=1 / noise)
    between = max(np.average((odds - usual) ** 2 - noise, weights=noise**-2), 0.0)
    each = np.full(len(rows), usual)
    each[k] += between / (between + noise) * (odds - usual)
    return 1 / (1 + each.clip(0))


def straightened(shifts: Shifts, responding: Floats | None = None) -> Shifts:
    """From the log of each mean rate to the mean of its log. They differ only for large effects."""
    shifts = replace(shifts, responding=_responding(shifts) if responding is None else responding)
    if (shifts.responding == 1).all():
        return shifts
    k, j = np.nonzero(shifts.estimate**2 > PLAIN**2 * shifts.total_variance)
    share, effects, variance = (
        shifts.responding[k],
        np.copy(shifts.estimate),
        np.copy(shifts.variance),
    )
    left = np.maximum(1 + np.expm1(effects[k, j]) / share, LEAST_LEFT)
    anchor = 1 + (left - 1) * share  # the rate, or where the curve goes on as a straight line
    effects[k, j] = share * np.log(left) + anchor / left * (effects[k, j] - np.log(anchor))
    variance[k, j] *= (anchor / left) ** 2
    return replace(shifts, estimate=effects, variance=variance)


def hardly_moved(shifts: Shifts) -> Bools:
    """(n,) the targets of a count screen that none of their contexts halves or doubles."""
    own = np.abs(shifts.estimate * shifts.alone).max(axis=0)
    return shifts.alone.any(axis=0) & (own < HARDLY_MOVED) & shifts.are_counts


def knockouts(direct: Shifts, shifts: Shifts) -> Bools:
    """(n,) the targets whose transcript understates what was done to them.

    Such a transcript hardly moves among the `direct` effects, and something else moves more among
    all the `shifts`. A screen has one technology, so where that holds for most targets that hardly
    move, it is taken to hold for the rest.
    """
    if not (weak := hardly_moved(direct)).any():
        return weak
    k, t = np.nonzero(shifts.alone & weak)
    sizes, errors = np.abs(shifts.estimate[k]), np.sqrt(shifts.total_variance[k])
    beyond_chance = float(np.sqrt(PLAIN**2 + 2 * np.log(shifts.size)))
    plain = ~shifts.hit[k] & (sizes > beyond_chance * errors)
    own, others = np.zeros((2, shifts.size))
    np.maximum.at(own, t, np.abs(direct.estimate[k, t]))
    np.maximum.at(others, t, np.max(sizes - errors, axis=1, where=plain, initial=0))
    weak &= others > 0
    exceeded = weak & (others > own)
    return weak if 2 * exceeded.sum() > weak.sum() else exceeded


def as_knocked_out(shifts: Shifts, knocked: Bools) -> Shifts:
    """Each `knocked` target moves as a knockout does: down, unless most other targets rise."""
    if not knocked.any():
        return shifts
    own = shifts.z_scores[shifts.hit & ~knocked]
    way = 1 if np.sign(own[np.abs(own) > PLAIN]).sum() > 0 else -1
    return replace(shifts, estimate=np.where(shifts.hit & knocked, way * KNOCKOUT, shifts.estimate))
