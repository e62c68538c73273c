"""Each context's mean effects with their sampling errors, as the network's equations take them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.confounded.observed import Observed

# Exact moments count as this many rows, shared among the contexts. More would show fainter edges
# than the 1e-3 or so that these do, but rounding in the likelihood would outweigh an edge's charge.
ROWS_IF_EXACT = 1e10
PLAIN = 4.0  # standard errors beyond which one move is taken as real
UNKNOWN = 1e6  # times the largest variance, for an effect that was not given
LEAST_COVARIANCE = -0.5  # of relative rates; only a rare gene's noise goes lower
LEAST_OWN = 0.25  # of a context's stated variance; the rest of a small total is the control's


@dataclass(frozen=True, kw_only=True)
class Shifts:
    """`K` contexts and `n` features, in units of `scale`: log rates, or standard deviations."""

    scale: Floats  # (n,)
    estimate: Floats  # (K, n), 0 in the control's row
    variance: Floats  # (K, n) each context's own part; the control's row is the part all share
    hit: Bools  # (K, n) each context's targets
    counts: Floats  # (K,) rows
    responding: Floats  # (K,) the share of them on which a context acts
    # (K, n) for counts: the relative rise from the control of each rate's E[x^2] / E[x]^2.
    variation: Floats | None
    control: int
    rows: float  # that `covariance` rests on
    covariance: Floats  # (n, n) within contexts; between them if only the effects are known
    spread: Floats  # (n,) the variance of a row; of an effect, if only those are known
    counting: Floats  # (n,) the part of `spread` that is noise of measurement, and causes nothing
    are_counts: bool
    are_centred: bool  # on the change that most genes have, for want of a given depth
    has_moments: bool

    @property
    def size(self) -> int:
        return len(self.scale)

    @property
    def total_variance(self) -> Floats:
        return self.variance + self.variance[self.control]

    @property
    def z_scores(self) -> Floats:
        return self.estimate / np.sqrt(self.total_variance)

    @property
    def counted(self) -> Floats:
        """(K, n) the part of `variance` that is noise of measurement."""
        return self.variance * self.like_effects(self.counting / self.spread)

    @cached_property
    def by_chance(self) -> Floats:
        """(K,) the sampling variance of an effect on anything whose own variance is 1."""
        return np.median(self.total_variance / self.like_effects(self.spread), axis=1).astype(float)

    @cached_property
    def causes(self) -> Ints:
        """The features that some context targets."""
        return np.flatnonzero(self.hit.any(axis=0))

    @cached_property
    def alone(self) -> Bools:
        """`hit`, for the contexts that have one target."""
        return self.hit & (self.hit.sum(axis=1) == 1)[:, None]

    @cached_property
    def aims(self) -> Ints:
        """(K,) a number that contexts with the same targets share, as a gene's guides do."""
        seen: dict[bytes, int] = {}
        rows = np.packbits(np.ascontiguousarray(self.hit), axis=1)
        return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])

    def like_effects(self, values: Floats | float) -> Floats:
        """In the precision of the effects."""
        return np.asarray(values, dtype=self.estimate.dtype)

    def of_contexts(self, kept: Bools) -> "Shifts":
        if kept.all():
            return self
        return replace(
            self,
            estimate=np.asfortranarray(self.estimate[kept]),
            variance=np.asfortranarray(self.variance[kept]),
            hit=np.asfortranarray(self.hit[kept]),
            counts=self.counts[kept],
            variation=None if self.variation is None else self.variation[kept],
            responding=self.responding[kept],
            control=int(kept[: self.control].sum()),
        )


def shifts_of(observed: Observed) -> Shifts:
    whole, control, counts = observed.whole, observed.control, finite_counts(observed.counts)
    precision = np.float32 if whole.is_counts else np.float64  # no count screen needs more

    def picked(table: Floats) -> Floats:
        """A feature's contexts lie together, since the equations go feature by feature."""
        return np.asfortranarray(observed.picked(table), dtype=precision)

    estimate, variance = picked(whole.contrasts.estimate), picked(whole.contrasts.variance)
    variation = None
    if whole.has_moments:
        counting, rows = (
            whole.counting_variance[observed.features],
            finite_counts(whole.counts).sum(),
        )
        covariance = whole.pooled[np.ix_(observed.features, observed.features)]
        if whole.is_counts:
            covariance, squares = _of_logs(covariance, counting), picked(whole.variances)
            squares += 1 - counting
            variation = squares / squares[control].clip(1) - 1
        spread = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0)
    else:
        known = np.isfinite(variance)
        variance[~known] = UNKNOWN * variance[known].max()
        counting = spread = np.median(variance, axis=0).astype(float) + np.finfo(float).tiny
        covariance, rows = _between_contexts(estimate * ~observed.hit, spread), len(counts)
    if whole.is_counts:
        # The calibrated score knows better than the variance how sure a rare gene's change is.
        z_scores = picked(whole.contrasts.z_scores)
        shown = np.abs(z_scores) > 1
        own = (estimate / np.where(shown, z_scores, 1)) ** 2 - variance[control]
        variance = np.where(shown, np.maximum(own, LEAST_OWN * variance), variance)
    elif whole.has_moments:
        # A clamp, or a small context of rare values, may show no spread at all.
        variance = np.maximum(variance, spread / counts[:, None])
    scale = np.ones(len(spread)) if whole.is_counts else np.sqrt(spread)
    estimate /= scale
    variance /= scale**2
    return Shifts(
        scale=scale,
        estimate=estimate,
        variance=np.maximum(variance, 1 / ROWS_IF_EXACT),
        hit=np.asfortranarray(observed.hit),
        counts=counts,
        variation=variation,
        responding=np.ones(len(counts)),
        control=control,
        rows=float(rows),
        covariance=covariance / scale / scale[:, None],
        spread=spread / scale**2,
        counting=counting / scale**2,
        are_counts=whole.is_counts,
        are_centred=whole.is_counts and not observed.depth_given,
        has_moments=whole.has_moments,
    )


def _of_logs(covariance: Floats, counting: Floats) -> Floats:
    """From the covariance of relative rates, which is overwritten. Counting noise stays."""
    diagonal = np.s_[:: len(counting) + 1]
    covariance.flat[diagonal] -= counting
    np.log1p(covariance.clip(LEAST_COVARIANCE, out=covariance), out=covariance)
    covariance.flat[diagonal] = covariance.diagonal().clip(0) + counting
    return covariance


def _between_contexts(effects: Floats, variances: Floats) -> Floats:
    """With no rows, confounders show only by moving in most contexts. This is the covariance of
    the effects without those that stand out, as edges do."""
    centred = effects - np.median(effects, axis=0)
    usual = np.maximum(np.median(centred**2, axis=0) / chdtri(1, 0.5), variances)
    centred *= centred**2 < PLAIN**2 * usual
    covariance = centred.T @ centred / len(centred)
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), variances))
    return covariance


def rescaled(B: Floats, scale: Floats, new: Floats) -> Floats:
    """Weights between features in units of `scale`, for the same in units of `new`."""
    units = scale / new
    return B * units[:, None] / units


def finite_counts(counts: Floats) -> Floats:
    return np.where(np.isfinite(counts), counts, ROWS_IF_EXACT / len(counts))
