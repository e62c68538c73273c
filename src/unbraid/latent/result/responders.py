"""Rows that escape their intervention: each context as a mixture of responders and the rest.

Along the axis that best tells a context from the control, the control is standard normal. A share
of the context's rows follows another law, and the rest the control's. Given that share, the
context's mean and variance fix that law's, so only the share and its skewness are searched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from unbraid.base.arrays import Floats, Ints

SHARES = np.linspace(0.025, 1, 40)
ALL_RESPOND = 0.02  # the prior probability of a single normal law; other shares are all alike
LOG_SPREAD = 0.5  # how far the log of the responders' spread may be from the control's
SKEWS = (0.0, 0.5, 1.0)  # of their law: counts rise exponentially with a latent
BINS = 96
REACH = 6.0  # standard deviations, and times the mean shift, that the bins cover
RUN = 512  # rows at a time, which stay in the cache
WILD = 1e-3  # share of rows that may lie anywhere, so that no one row decides
SumScores = Callable[..., tuple[Floats, ...]]


@dataclass(frozen=True)
class Response:
    """For each context that has a shift. A row's place is `axes @ scores - offset`."""

    axes: Floats  # (K, d)
    offset: Floats
    share: Floats
    share_error: Floats
    mean: Floats  # of the responders' places
    spread: Floats


def find_responders(
    sum_scores: SumScores, unmixing: Floats, covariance: Floats, shifts: Floats, hit: Ints
) -> Response:
    """`covariance` is that of the scores in the control, and `shifts` their means in the contexts
    at the indices `hit`."""
    axes = shifts @ np.linalg.pinv(covariance, hermitian=True)
    sizes = np.sqrt(np.sum(axes * shifts, axis=1))
    axes /= np.where(sizes > 0, sizes, 1)[:, None]
    steps = REACH * (2 + sizes / 2) / BINS
    summand = partial(_sums, axes=axes, steps=steps, hit=hit)
    tallies, powers, usual = sum_scores(summand, unmixing.T)
    usual = usual / max(usual[0, 0], 1)
    offset = axes @ usual[0, 1:]
    scale = np.sqrt(np.maximum(np.sum(axes @ usual[1:, 1:] * axes, axis=1) - offset**2, 0))
    scale = np.where(scale > 0, scale, 1)
    rows, first, second = powers
    mean = (first / rows - offset) / scale
    variance = np.maximum(second / rows - (first / rows) ** 2, 0) / scale**2
    places = ((np.arange(BINS) + 0.5) * steps[:, None] - REACH - offset[:, None]) / scale[:, None]
    posterior = _share_posterior(tallies, places, steps / scale, mean, variance)
    share = posterior @ SHARES
    error = np.sqrt(posterior @ SHARES**2 - share**2 + np.diff(SHARES)[0] ** 2 / 12)
    share = np.minimum(share, 1 - WILD)
    own_mean, own_variance = _responders_law(share, mean, variance)
    spread = np.sqrt(np.maximum(own_variance, np.exp(-4 * LOG_SPREAD)))
    return Response(axes / scale[:, None], offset / scale, share, error, own_mean, spread)


def _responders_law(share: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    own = mean / share
    return own, (variance + mean**2 - (1 - share)) / share - own**2


def _share_posterior(
    tallies: Floats, places: Floats, widths: Floats, mean: Floats, variance: Floats
) -> Floats:
    """(K, shares), from each context's tallies of rows at `places`."""
    logs = np.empty((len(mean), len(SHARES), len(SKEWS)))
    blur, usual = widths**2 / 12, _density(places, 0.0)
    for i, share in enumerate(SHARES):
        own_mean, own_variance = _responders_law(share, mean, variance)
        spread = np.sqrt(np.maximum(own_variance, 0) + blur)[:, None]
        standard = (places - own_mean[:, None]) / spread
        rest = (1 - share) * usual + WILD / BINS / widths[:, None]
        for j, skew in enumerate(SKEWS):
            density = share / spread * _density(standard, skew) + rest
            logs[:, i, j] = np.sum(tallies * np.log(density), axis=1)
        if share < 1:
            logs[:, i] -= (np.log(spread) / LOG_SPREAD) ** 2 / 2
    logs[:, -1, SKEWS.index(0.0)] += np.log(ALL_RESPOND / (1 - ALL_RESPOND) * logs[0].size)
    return softmax(logs, axis=(1, 2)).sum(axis=2)


def _density(places: Floats, skew: float) -> Floats:
    """With mean 0 and variance 1: a normal law, or a log-normal one of about this skewness."""
    if not skew:
        return np.exp(-(places**2) / 2) / np.sqrt(2 * np.pi)
    scaled, variance = np.maximum(1 + skew / 3 * places, 1e-9), np.log1p(skew**2 / 9)
    normal = _density((np.log(scaled) + variance / 2) / np.sqrt(variance), 0.0)
    return normal * abs(skew) / 3 / scaled / np.sqrt(variance)


def _sums(
    scores: Floats, membership: Any, _depths: Floats, *, axes: Floats, steps: Floats, hit: Ints
) -> tuple[Floats, ...]:
    """Tallies and powers of the places by context, and the other rows' scatter with a 1 first."""
    rows, contexts = membership[:, hit].nonzero()
    runs = (slice(start, start + RUN) for start in range(0, len(rows) + 1, RUN))
    places = np.concatenate([np.vecdot(scores[rows[run]], axes[contexts[run]]) for run in runs])
    places = np.clip(places, -REACH, BINS * steps[contexts] - REACH)
    bins = np.minimum(np.nan_to_num((places + REACH) / steps[contexts]), BINS - 1).astype(np.intp)
    tallies = np.bincount(contexts * BINS + bins, minlength=len(hit) * BINS).reshape(-1, BINS)
    powers = [np.bincount(contexts, places**power, len(hit)) for power in range(3)]
    others = scores[np.bincount(rows, minlength=len(scores)) == 0]
    others = np.hstack([np.ones((len(others), 1)), others])
    return tallies.astype(float), np.array(powers, float), others.T @ others
