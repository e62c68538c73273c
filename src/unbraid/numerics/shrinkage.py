"""Empirical Bayes for effects of which most are zero.

The true effects in a row are drawn from `sum_m weight_m N(0, scale_m^2)`, where the first scale is
0 and the others double. The weights are fitted to each row by EM, as in Stephens (2017).
"""

from dataclasses import dataclass

import numpy as np

from unbraid.base.arrays import Floats, runs

MOST_SCALES = 12  # past a range of 2^11 between noise and signal, the steps between scales grow
NULL_PRIOR = 5.0  # effects counted as zero beforehand, which settles what the data cannot
SETTLED = 0.02  # nats that an EM step must gain for a row to take another
MAX_STEPS = 100
HELD_ENTRIES = 500_000  # of rows x scales x features, to stay within the cache


@dataclass(frozen=True)
class Posterior:
    """Of each true effect, given its estimate and the rest of its row."""

    mean: Floats
    variance: Floats
    null: Floats  # the probability that it is zero


def shrink(estimate: Floats, variance: Floats) -> Posterior:
    """Both are (K, p), with all features in one unit. An infinite variance marks a missing entry.

    >>> noisy = np.random.default_rng(0).normal(size=(1, 500)) + 8 * (np.arange(500) < 5)
    >>> found = shrink(noisy, np.ones((1, 500))).mean[0]
    >>> bool(found[:5].min() > 6 and np.abs(found[5:]).mean() < 0.05)
    True
    """
    scales = scale_grid(estimate, variance)
    found = Posterior(*(np.empty(estimate.shape) for _ in range(3)))
    step = max(HELD_ENTRIES // max(len(scales) * estimate.shape[1], 1), 1)
    for rows in runs(len(estimate), step):
        density = densities(estimate[rows], variance[rows], scales)[0]
        shares = responsibilities(density, fitted_weights(density))
        part = posterior(estimate[rows], variance[rows], scales, shares)
        found.mean[rows], found.variance[rows] = part.mean, part.variance
        found.null[rows] = part.null
    return found


def scale_grid(estimate: Floats, variance: Floats) -> Floats:
    """0, then scales from the error of the better measured effects up to the largest effect."""
    measured = np.isfinite(variance) & (variance > 0)
    if not measured.any():
        return np.array([0.0, 1.0])
    thinned = variance[measured][:: 1 + variance.size // HELD_ENTRIES]
    least = float(np.sqrt(np.quantile(thinned, 0.25)))
    most = float(np.sqrt(np.max(estimate**2 - variance, where=measured, initial=4 * least**2)))
    size = min(int(np.ceil(np.log2(most / least))) + 1, MOST_SCALES)
    return np.append(0.0, np.geomspace(least, most, size))


def densities(estimate: Floats, variance: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Each estimate's density under each scale, (..., M, p), over the largest; and that one's log.

    Constants are dropped, and a missing entry has density 1 under every scale.
    """
    measured = np.isfinite(variance)
    total = np.where(measured, np.maximum(variance, np.finfo(np.float32).tiny), 1.0)
    total = total[..., None, :] + scales[:, None] ** 2
    logs = np.log(total)
    logs += (estimate**2)[..., None, :] / total
    logs *= -0.5 * measured[..., None, :]
    peak = logs.max(axis=-2)
    logs -= peak[..., None, :]
    return np.exp(logs, out=logs), peak


def fitted_weights(density: Floats) -> Floats:
    """(K, M) from `densities` of K rows."""
    size, n_scales, _ = density.shape
    weights = np.tile(first_weights(n_scales), (size, 1))
    going, before = np.arange(size), np.full(size, -np.inf)
    for _ in range(MAX_STEPS):
        mixed = weights[going, None] @ density
        weights[going] = reweighted(weights[going] * (density @ (1 / mixed).mT)[..., 0])
        value = np.log(mixed).sum(axis=(1, 2))
        gaining = np.abs(value - before[going]) > SETTLED
        before[going] = value
        if not gaining.any():
            break
        if not gaining.all():
            going, density = going[gaining], density[gaining]
    return weights


def first_weights(n_scales: int) -> Floats:
    """Mostly null, since EM leaves the null quickly and returns to it slowly."""
    return np.append(0.95, np.full(n_scales - 1, 0.05 / (n_scales - 1)))


def reweighted(counts: Floats) -> Floats:
    """The M step, from how many effects each scale accounts for. No weight reaches 0."""
    counts = counts + np.finfo(np.float32).eps
    counts[..., 0] += NULL_PRIOR
    return counts / counts.sum(axis=-1, keepdims=True)


def responsibilities(density: Floats, weights: Floats) -> Floats:
    """The E step: each scale's probability for each effect, (..., M, p)."""
    joint = density * weights[..., None]
    return joint / joint.sum(axis=-2, keepdims=True)


def posterior(estimate: Floats, variance: Floats, scales: Floats, shares: Floats) -> Posterior:
    """From the `responsibilities`."""
    prior = scales[:, None] ** 2
    kept = prior / (prior + np.maximum(variance, np.finfo(np.float32).tiny)[..., None, :])
    weighted = shares * kept
    mean = weighted.sum(axis=-2) * estimate
    second = (weighted * kept).sum(axis=-2) * estimate**2 + scales**2 @ (shares - weighted)
    return Posterior(mean, np.maximum(second - mean**2, 0), shares[..., 0, :])
