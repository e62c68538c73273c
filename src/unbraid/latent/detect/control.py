"""Which contexts could be the control: those from which every other differs in one direction.

This is Proposition 10 with a likelihood in place of ranks. It can tie, and a full fit then decides.
"""

import numpy as np

from unbraid.base.arrays import Floats
from unbraid.latent.algebra import critical, dots, power
from unbraid.latent.directions import changes, shrunk
from unbraid.numerics.moments import Moments

CENTRAL = 8  # contexts that are examined; the control is nearer to the others than they are
MOST_RIVALS = 3
# Misfit says little about which is the control, so a rival may have this many times more of it.
CLOSE = 4.0


def by_centrality(moments: Moments) -> list[int]:
    """Contexts by their summed symmetric divergence from all the others, least first."""
    moments = shrunk(moments)
    precisions = np.linalg.inv(moments.covariances)
    centred = moments.means - moments.means.mean(axis=0)
    pulls = (precisions @ centred[..., None])[..., 0]
    scatter = moments.covariances.mean(axis=0) + centred.T @ centred / len(centred)
    outward = np.tensordot(precisions, scatter) + dots(pulls, centred)
    mean_precision = precisions.mean(axis=0)
    inward = np.tensordot(moments.covariances, mean_precision)
    inward += dots(centred @ mean_precision - 2 * pulls.mean(axis=0), centred)
    return np.argsort(outward + inward, kind="stable").tolist()


def control_candidates(moments: Moments, kurtosis: Floats) -> list[int]:
    """The likeliest controls, most central first. The largest stands for any that look alike."""
    width, seen = moments.width, np.zeros(len(kurtosis), bool)
    misfits: dict[int, float] = {}
    moments = shrunk(moments)
    for candidate in by_centrality(moments):
        if len(misfits) == CENTRAL:
            break
        if seen[candidate]:
            continue
        change = _deviances(moments, candidate, kurtosis)[0]
        alike = ~seen & (change < critical(width * (width + 3) / 2))
        seen |= alike
        largest = int(np.argmax(np.where(alike, moments.counts - 1e-9 * change, -np.inf)))
        misfits[largest] = float(_deviances(moments, largest, kurtosis)[1].sum())
    degrees, best = len(kurtosis) * width * (width - 1) / 2, min(misfits.values())
    bar = best + critical(degrees) - degrees + CLOSE * max(best - degrees, 0)
    return [k for k in misfits if misfits[k] <= bar][:MOST_RIVALS]


def _deviances(moments: Moments, control: int, kurtosis: Floats) -> tuple[Floats, Floats]:
    """Each context's deviance from `control`, and what one direction leaves of it."""
    whitening = power(moments.covariances[control], -0.5)
    each = changes(moments.mapped(whitening, moments.means[control]))
    means, counts = each.moments.means, moments.counts
    total = (each.values - 1 - np.log(each.values)).sum(axis=1) + dots(means, means)
    rows = 1 / (1 / counts + 1 / counts[control]) / kurtosis
    return rows * total, rows * (total - each.gains / counts)
