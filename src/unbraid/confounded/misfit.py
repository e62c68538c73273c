"""How well each context's means and covariances follow the model, whatever the rows' tails."""

from functools import partial

import numpy as np
from scipy.special import chdtrc

from unbraid.arrays import Floats, Ints
from unbraid.confounded.moments import Summarize, by_context
from unbraid.confounded.refine import Fit

NOISE_MARGIN = 3.0  # standard deviations above its null mean at which a statistic starts to count


def misfit(fit: Fit, summarize: Summarize | None) -> tuple[Floats, Floats]:
    """(K,) each: the share that is explained of how the features other than a context's targets
    differ from the model's control, and the p-value of what is not explained.
    """
    data, root = fit.data, np.linalg.cholesky(fit.found.P)
    whiten, counts = root.T @ fit.at.W, data.counts
    # Once whitened, leaving out a residual or a feature is leaving out a direction.
    residuals = [np.linalg.qr(root[hit].T)[0] for hit in data.hit]
    features = [np.linalg.qr(whiten[:, hit])[0] for hit in data.hit]
    fourth = None
    if summarize is not None:
        fourth = summarize(partial(_fourth_powers, (whiten / data.scale).T, residuals))[0] / counts

    explained, p_values = np.ones(len(counts)), np.ones(len(counts))
    for k, count in enumerate(counts):
        if not (width := data.size - residuals[k].shape[1]):
            continue
        mean = whiten @ data.means[k] - root.T @ fit.at.mu
        covariance = whiten @ data.covariances[k] @ whiten.T
        left, trace, square = _departures(mean, covariance, residuals[k])
        freedom = np.array([width, width * (width + 1) / 2])
        # What `left` would be, times the count, from sampling alone.
        noise = np.array([trace, (trace**2 + square) / 2])
        if fourth is not None:
            noise[1] = max(noise[1], (fourth[k] - square) / 2)
        p_values[k] = min(2 * chdtrc(freedom, count * left * freedom / noise).min(), 1.0)
        floor = noise * (1 + NOISE_MARGIN * np.sqrt(2 / freedom)) / count
        if unexplained := np.maximum(left - floor, 0).sum():
            change = np.maximum(_departures(mean, covariance, features[k])[0] - floor, 0).sum()
            explained[k] = 1 - unexplained / max(change, unexplained)
    return explained, p_values


def _departures(mean: Floats, covariance: Floats, without: Floats) -> tuple[Floats, float, float]:
    """Outside the orthonormal directions `without`: the squared distances of the mean from 0 and of
    the covariance from `I`, and the traces of the covariance and of its square.
    """
    side = covariance @ without
    corner = without.T @ side
    trace = float(covariance.trace() - corner.trace())
    square = float(np.vdot(covariance, covariance) - 2 * np.vdot(side, side) + np.sum(corner**2))
    spread = (square - 2 * trace + len(mean) - without.shape[1]) / 2
    return np.maximum([mean @ mean - np.sum((mean @ without) ** 2), spread], 0), trace, square


def _fourth_powers(
    basis: Floats, without: list[Floats], rows: Floats, contexts: Ints
) -> tuple[Floats]:
    sums = np.zeros(len(without))
    for k, own in by_context(rows @ basis, contexts):
        lengths = np.einsum("ij,ij->i", own, own) - np.sum((own @ without[k]) ** 2, axis=1)
        sums[k] = lengths @ lengths
    return (sums,)
