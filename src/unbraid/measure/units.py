"""The variance between replicates, or between control guides, which rows cannot show.

A unit is one context in one replicate, or one control guide. How far units stray from their
context, beyond their rows' noise, gives each feature a variance (DerSimonian and Laird, 1986).
Units are few, so features lend each other strength, as far as they prove alike (Smyth, 2004).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln, chdtri, digamma, expit

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.measure.regression import LEAST_DEGREES, Regression

UNLIKE = 1e-3  # a feature that strays beyond this tail of the others' law keeps its own variance
LEAST_RATIO = 1e-4  # of a mean square to its expectation, since its logarithm is taken
LENT = np.geomspace(1, 1000, 31)  # degrees of freedom to try; a finer step changes no test
KEPT_UNITS = 200  # enough to show how the features stray together


@dataclass(frozen=True, eq=False)
class BetweenUnits:
    shares: Floats  # (K,) of the variance that a context's mean keeps: 1 / its number of units
    variance: Floats  # (p,)
    noise: Floats  # (p,) a typical unit's variance from its rows alone
    degrees: Floats  # (p,) of freedom behind `variance + noise`
    strays: Floats  # (U, p) some units' departures from their context, of mean square 1
    stray_degrees: float  # of freedom in those
    design_effect: Floats  # (p,) the factor by which units widen the error of a covariate's slope
    agree: bool = False  # there are units, and they stray no more than their rows would by chance

    @classmethod
    def none(cls, n_contexts: int, width: int) -> "BetweenUnits":
        zeros, ones = np.zeros(width), np.ones(width)
        return cls(np.zeros(n_contexts), zeros, zeros, ones, np.zeros((0, width)), 0.0, ones)

    def of_features(self, at: Ints) -> "BetweenUnits":
        by_feature = ("variance", "noise", "degrees", "strays", "design_effect")
        return replace(self, **{name: getattr(self, name)[..., at] for name in by_feature})

    def uncertainty(self, contexts: slice, control: int) -> Floats:
        """Satterthwaite's `part^2 / degrees` for these contexts' contrasts."""
        shares = self.shares[contexts, None] + self.shares[control]
        return (shares * (self.variance + self.noise)) ** 2 / self.degrees


def between_units(
    regression: Regression,
    control: int,
    residuals: Floats,
    noise: Floats,
    scales: Sequence[Floats],
    telling: Bools,
) -> BetweenUnits:
    """From each unit's mean `residuals` and their rows' `noise` variance, both (U, p).

    Features are taken as alike in units of whichever of `scales`, all variances, fits best.
    Only the `telling` ones have rows enough for a variance of their own.
    """
    size, degrees = regression.layout.n_contexts, regression.unit_degrees(control)
    if degrees < LEAST_DEGREES or not telling.any():
        return BetweenUnits.none(size, len(telling))
    owners = regression.unit_contexts(control)
    share = (
        regression.units[1].T
        @ regression.weights
        / np.maximum(regression.totals[owners, 1], 1e-300)
    )
    free = np.maximum(1 - share, 0)
    strays = residuals / np.sqrt(noise)
    typical = free.sum() / (free @ (1 / noise))
    own = np.square(strays[free > 0]).sum(axis=0) / degrees * typical
    variance, behind = _moderated(own, typical, scales, degrees, telling)
    shares = np.bincount(owners, share**2, size).astype(float)
    replicated = regression.layout.n_replicates > 0
    if not replicated:
        shares[np.arange(size) != control] = 1.0  # for all that is known, a context is one guide
    kept = np.flatnonzero(free > 0)
    kept, every = kept[:: 1 + len(kept) // KEPT_UNITS], len(kept)
    spread = np.sqrt(np.maximum(np.square(strays[kept]).mean(axis=0), np.finfo(float).tiny))
    pooled = degrees * telling.sum()
    return BetweenUnits(
        shares,
        np.maximum(variance - typical, 0),
        typical,
        behind,
        strays[kept] / spread,
        min(degrees, len(kept) * (degrees / every) ** (len(kept) == every)),
        np.maximum(variance / typical, 1) ** replicated,
        bool(np.mean((own / typical)[telling]) * pooled < chdtri(pooled, UNLIKE)),
    )


def _moderated(
    own: Floats, noise: Floats, scales: Sequence[Floats], degrees: float, telling: Bools
) -> tuple[Floats, Floats]:
    """Each mean square, drawn towards `noise + common * scale`, and its degrees of freedom."""
    logs = np.log(np.maximum(own, LEAST_RATIO * noise))[telling] - _mean_log(degrees)
    trends = (noise + _common(logs, noise[telling], scale[telling]) * scale for scale in scales)
    trend = min(trends, key=lambda trend: np.var(logs - np.log(trend[telling])))
    excess = logs - np.log(trend[telling])
    most = degrees * (len(excess) - 1) if len(excess) > 20 else len(excess) - 1.0
    if most < 1:
        return own, np.full(len(own), degrees)
    level, lent = _prior(excess + _mean_log(degrees), degrees, most)
    prior = trend * level
    blend = (degrees * own + lent * prior) / (degrees + lent)
    unlike = own * degrees > blend * chdtri(degrees, UNLIKE)
    moderated = np.where(telling, np.where(unlike, own, blend), trend)
    return moderated, np.where(unlike & telling, degrees, degrees + lent)


def _prior(logs: Floats, degrees: float, most: float) -> tuple[float, float]:
    """The likeliest level and degrees, up to `most`, of the features' true mean squares.

    Those are an inverse chi-square, so the observed ones, given as `logs`, are a scaled F. The
    variance of the logs would not do: with two or three units it is set by the mean squares that
    are near 0 by chance, and alike features would often lend each other nothing.
    """

    def likeliest(lent: float) -> tuple[float, float, float]:
        odds, total = logs + np.log(degrees / lent), degrees + lent
        level = brentq(
            lambda at: total * expit(odds - at).mean() - degrees, logs.min() - 1, logs.max() + 1
        )
        density = degrees * (odds - level) - total * np.logaddexp(0, odds - level)
        return density.mean() / 2 - betaln(degrees / 2, lent / 2), float(np.exp(level)), lent

    return max(map(likeliest, [*LENT[most > LENT], most]))[1:]


def _common(logs: Floats, noise: Floats, scale: Floats) -> float:
    """The multiple of `scale`, at least 0, that gives `noise` plus it the mean of `logs`."""

    def excess(common: float) -> float:
        return float(np.mean(logs - np.log(noise + common * scale)))

    most = 2 * float(np.max(np.exp(logs) / scale))
    return float(brentq(excess, 0, most, xtol=1e-14 * most)) if excess(0) > 0 else 0.0


def _mean_log(degrees: float) -> float:
    """Of a chi-square over its degrees of freedom."""
    return float(digamma(degrees / 2) - np.log(degrees / 2))


def normal_scores(t: Floats, degrees: Floats | float) -> Floats:
    """Standard normal scores with the tails of Student's `t`, by Wallace's (1959) formula."""
    squares = degrees * np.log1p(t**2 / degrees)
    slack = 0.184 * (8 * degrees + 3) / degrees / np.sqrt(np.maximum(squares / degrees, 1e-30))
    shrink = 1 - 2 * np.sqrt(-np.expm1(-(slack**2))) / (8 * degrees + 3)
    return np.copysign(np.sqrt(squares) * shrink, t)
