"""How well each context's means and covariances follow the model, whatever the rows' tails."""

from functools import partial

import numpy as np
from scipy.special import chdtrc

from unbraid.base.arrays import Floats
from unbraid.confounded.likelihood.optimum import NetworkFit
from unbraid.numerics.fourth import Summarize, form_sums

NOISE_MARGIN = 3.0  # standard deviations above its null mean at which a statistic starts to count


def misfit(fit: NetworkFit, summarize: Summarize | None) -> tuple[Floats, Floats]:
    """(K,) each: the share that is explained of how the features other than a context's targets
    differ from the model's control, and the p-value of what is not explained.
    """
    data, root = fit.data, np.linalg.cholesky(fit.found.P)
    whiten, counts = root.T @ fit.at.W, data.counts
    # Once whitened, leaving out a residual or a feature is leaving out a direction.
    residuals = [np.linalg.qr(root[hit].T)[0] for hit in data.hit]
    features = [np.linalg.qr(whiten[:, hit])[0] for hit in data.hit]
    means = data.means @ whiten.T - fit.at.mu @ root
    found = np.array(
        [
            _departures(mean, whiten @ covariance @ whiten.T, without)
            for mean, covariance, *without in zip(
                means, data.covariances, residuals, features, strict=True
            )
        ]
    )
    (shift, spread, trace, square), change = found[:, 0].T, found[:, 1, :2].T
    # Each statistic's mean under the model, and its degrees of freedom as a scaled chi-squared.
    width = np.maximum(data.size - data.hit.sum(axis=1), 1)
    noise = np.maximum([trace, (trace**2 + square) / 2], 1)
    freedom = np.array([width, width * (width + 1) / 2])
    if summarize is not None:
        forms = partial(_lengths, (whiten / data.scale).T, residuals)
        fourth = form_sums(summarize, forms, len(counts))[1][:, 0]
        tails = (fourth / counts - square) / 2 - noise[1]
        # A small context may have missed the rare rows, and they may all lie in one direction.
        tails = np.maximum(tails, max(data.shares @ tails, 0))
        freedom[1] = (noise[1] + tails) ** 2 / (noise[1] ** 2 / freedom[1] + tails**2)
        noise[1] += tails

    left = np.array([shift, spread])
    p_values = np.minimum(2 * chdtrc(freedom, counts * left * freedom / noise).min(axis=0), 1)
    floor = noise * (1 + NOISE_MARGIN * np.sqrt(2 / freedom)) / counts
    unexplained, total = (np.maximum(part - floor, 0).sum(axis=0) for part in (left, change))
    return 1 - unexplained / np.maximum(total, unexplained + np.finfo(float).tiny), p_values


def _departures(mean: Floats, covariance: Floats, omitted: list[Floats]) -> Floats:
    """Outside each set of `omitted` orthonormal directions: the squared distances of the mean from
    0 and of the covariance from `I`, and the traces of the covariance and of its square.
    """
    found = []
    for without in omitted:
        side = covariance @ without
        corner = without.T @ side
        trace = covariance.trace() - corner.trace()
        square = np.vdot(covariance, covariance) - 2 * np.vdot(side, side) + np.sum(corner**2)
        spread = (square - 2 * trace + len(mean) - without.shape[1]) / 2
        found.append([mean @ mean - np.sum((mean @ without) ** 2), spread, trace, square])
    return np.maximum(found, 0)


def _lengths(basis: Floats, without: list[Floats], context: int, rows: Floats) -> Floats:
    own = rows @ basis
    return (np.vecdot(own, own) - np.sum((own @ without[context]) ** 2, axis=1))[:, None]
