"""Rows that escape their intervention: each context as a mixture of responders and the rest.

Along the axis that best tells a context from the control, the control is standard normal. A share
of the context's rows follows another law, and the rest the control's. Given that share, the
context's mean and variance fix that law's, so only the share and its skewness are searched.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import softmax

from unbraid.base.arrays import Floats, Ints, runs
from unbraid.numerics.fourth import by_context
from unbraid.numerics.measured import Measured

SHARES = np.linspace(0.025, 1, 40)
ALL_RESPOND = 0.02  # the prior probability of a single normal law; other shares are all alike
LOG_SPREAD = 0.5  # how far the log of the responders' spread may be from the control's
SKEWS = (0.0, 0.5, 1.0)  # of their law: counts rise exponentially with a latent
BINS = 96
REACH = 6.0  # standard deviations, and times the mean shift, that the bins cover
RUN = 512  # rows at a time, which stay in the cache
WILD = 1e-3  # share of rows that may lie anywhere, so that no one row decides
FAINTEST = 60.0  # nats below its peak at which a density is as good as 0
CONTEXTS_AT_ONCE = 16  # whose densities stay in the cache


class ScoredRows(Measured, Protocol):
    def sum_scores(self, function: Any, basis: Floats | None = None) -> tuple[Any, ...]: ...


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
    data: ScoredRows,
    control: int,
    hit: Ints,
    unmixing: Floats,
    origin: Floats,
    covariance: Floats,
    leverage: float,
) -> Response:
    """For the contexts at the indices `hit`. Scores are `unmixing @ (x - origin)`, and have this
    `covariance` in the control.

    Rows to which a read-out was fitted lie nearer to their context's mean than new rows would, by
    about the share `leverage`. Those that escape would then pass for faint responders.
    """
    shifts = (data.means - origin) @ unmixing.T
    axes = shifts[hit] @ np.linalg.pinv(covariance, hermitian=True)
    sizes = np.sqrt(np.sum(axes * shifts[hit], axis=1))
    axes /= np.where(sizes > 0, sizes, 1)[:, None]
    steps = REACH * (2 + sizes / 2) / BINS
    tally = _Tally(axes, steps, hit)
    tallies, powers, usual = (
        data.summarize(partial(tally.of_residuals, unmixing, shifts - shifts[control]))
        if data.like_rows
        else data.sum_scores(tally.of_scores, unmixing.T)
    )
    usual = usual / max(usual[0, 0], 1)
    offset = axes @ usual[0, 1:]
    scale = np.sqrt(np.maximum(np.sum(axes @ usual[1:, 1:] * axes, axis=1) - offset**2, 0))
    scale = np.where(scale > 0, scale, 1)
    rows, first, second = powers
    offset += leverage * (first / rows - offset)
    mean = (first / rows - offset) / scale
    variance = np.maximum(second / rows - (first / rows) ** 2, 0) / scale**2
    places = ((np.arange(BINS) + 0.5) * steps[:, None] - REACH - offset[:, None]) / scale[:, None]
    posterior = _share_posterior(tallies, places, steps / scale, mean, variance)
    share = posterior @ SHARES
    error = np.sqrt(posterior @ SHARES**2 - share**2 + np.diff(SHARES)[0] ** 2 / 12)
    share = np.minimum(share, 1 - WILD)
    own_mean, own_variance = _responders_law(share, mean, variance)
    spread = np.sqrt(np.maximum(own_variance, np.exp(-4 * LOG_SPREAD)))
    # The pass centres rows on the control's own mean, and not on `origin`.
    offset += axes @ shifts[control]
    return Response(axes / scale[:, None], offset / scale, share, error, own_mean, spread)


def _responders_law(share: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    own = mean / share
    return own, (variance + mean**2 - (1 - share)) / share - own**2


def _share_posterior(
    tallies: Floats, places: Floats, widths: Floats, mean: Floats, variance: Floats
) -> Floats:
    """(K, shares), from each context's tallies of rows at `places`."""
    logs = np.empty((len(mean), len(SHARES), len(SKEWS)))
    shares = SHARES[:, None]
    own_mean, own_variance = _responders_law(shares, mean, variance)
    spread = np.sqrt(np.maximum(own_variance, 0) + widths**2 / 12)
    for run in runs(len(mean), CONTEXTS_AT_ONCE):
        context, filled = np.nonzero(tallies[run])
        sums = np.zeros((len(context), len(mean[run])), np.float32)
        sums[np.arange(len(context)), context] = tallies[run][context, filled]
        at, context = places[run][context, filled], context + run.start
        scale = spread[:, context]
        standard = ((at - own_mean[:, context]) / scale).astype(np.float32)
        height = (shares / scale).astype(np.float32)
        rest = ((1 - shares) * _density(at, 0.0) + WILD / BINS / widths[context]).astype(np.float32)
        for j, skew in enumerate(SKEWS):
            logs[run, :, j] = (np.log(height * _density(standard, skew) + rest) @ sums).T
    logs[:, :-1] -= (np.log(spread[:-1].T[..., None]) / LOG_SPREAD) ** 2 / 2
    logs[:, -1, SKEWS.index(0.0)] += np.log(ALL_RESPOND / (1 - ALL_RESPOND) * logs[0].size)
    return softmax(logs, axis=(1, 2)).sum(axis=2)


def _density(places: Floats, skew: float) -> Floats:
    """With mean 0 and variance 1: a normal law, or a log-normal one of about this skewness."""
    if not skew:
        # Far out it is capped, since numbers too small for full precision are slow.
        return np.exp(np.maximum(places**2 / -2, -FAINTEST)) / math.sqrt(2 * math.pi)
    scaled, variance = np.maximum(1 + skew / 3 * places, 1e-9), math.log1p(skew**2 / 9)
    normal = _density((np.log(scaled) + variance / 2) / math.sqrt(variance), 0.0)
    return normal / scaled * (abs(skew) / 3 / math.sqrt(variance))


@dataclass(frozen=True)
class _Tally:
    """Sums over a block: tallies and powers of the places by context, and the scatter of the other
    rows' scores with a 1 first."""

    axes: Floats
    steps: Floats
    hit: Ints

    def of_scores(self, scores: Floats, membership: Any, _depths: Floats) -> tuple[Floats, ...]:
        rows, contexts = membership[:, self.hit].nonzero()
        each = runs(len(rows) + 1, RUN)  # at least one, so that there is something to join
        places = [np.vecdot(scores[rows[run]], self.axes[contexts[run]]) for run in each]
        others = scores[np.bincount(rows, minlength=len(scores)) == 0]
        return self._sums(np.concatenate(places), contexts, others)

    def of_residuals(
        self, unmixing: Floats, shifts: Floats, residuals: Floats, contexts: Ints
    ) -> tuple[Floats, ...]:
        """The same from rows about their own context's mean, whose scores are `shifts`. A row that
        is hit then needs one score and not all."""
        order = np.full(len(shifts), -1)
        order[self.hit] = np.arange(len(self.hit))
        others = order[contexts] < 0
        places = [
            rows @ (self.axes[order[k]] @ unmixing) + self.axes[order[k]] @ shifts[k]
            for k, rows in by_context(residuals, contexts)
            if order[k] >= 0
        ]
        scores = residuals[others] @ unmixing.T + shifts[contexts[others]]
        return self._sums(np.concatenate([[], *places]), order[contexts[~others]], scores)

    def _sums(self, places: Floats, contexts: Ints, others: Floats) -> tuple[Floats, ...]:
        size, steps = len(self.hit), self.steps[contexts]
        places = np.clip(places, -REACH, BINS * steps - REACH)
        bins = np.minimum(np.nan_to_num((places + REACH) / steps), BINS - 1).astype(np.intp)
        tallies = np.bincount(contexts * BINS + bins, minlength=size * BINS).reshape(-1, BINS)
        powers = [np.bincount(contexts, weights, size) for weights in (None, places, places**2)]
        others = np.hstack([np.ones((len(others), 1)), others])
        return tallies.astype(float), np.array(powers, float), others.T @ others
