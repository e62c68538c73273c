"""The measurement of counts: `E[x] = depth * exp(context + covariates)`.

A mean is the log of a gene's expected count in a row of typical depth.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import logsumexp

from unbraid.base.arrays import Floats, Ints
from unbraid.measure import composition
from unbraid.measure.count_passes import EMPTY, Rates, count_passes
from unbraid.measure.counting import (
    CountingNoise,
    CountResiduals,
    Depth,
    dense_counts,
    noise_floor,
    relative,
)
from unbraid.measure.dispersion import signed_roots
from unbraid.measure.measurement import Measurement
from unbraid.measure.normalize import take
from unbraid.measure.preparation import Preparation
from unbraid.measure.rates import PRIOR_COUNTS
from unbraid.measure.sparse_residuals import Lowered, SparseResiduals, sparse_departures
from unbraid.measure.terms import Predictor
from unbraid.measure.units import BetweenUnits, normal_scores
from unbraid.rows.rows import ChosenRows, Piece


@dataclass(frozen=True, kw_only=True, eq=False)
class CountMeasurement(Measurement):
    """Arrays are for the `summed` columns: the features, and the genes that depth is judged by."""

    depth: Depth
    summed: Ints
    at: Ints  # the features, among `summed`
    rates: Rates
    offsets: Floats  # (K,) the change from the reference that most genes share
    steady_weights: Floats | None  # (s,) a depth from the genes that contexts leave alone
    given_counting_variance: Floats | None = None  # a model's, when rows are measured for it

    @property
    def columns(self) -> Ints:
        return self.summed[self.at]

    @property
    def _width(self) -> int:
        return len(self.summed)

    @property
    def means(self) -> Floats:
        """Not kept, since in a large screen it is a tenth of the memory."""
        return self._means(slice(None))

    def _means(self, contexts: slice) -> Floats:
        return take(self.log_rates(contexts), self.at) - self.offsets[contexts, None]

    def log_rates(self, contexts: slice) -> Floats:
        """(k, s) before the offsets."""
        size, baseline = self.layout.n_contexts, self.layout.baseline
        own = self.rates.coefficients[:size][contexts].astype(float, copy=False)
        if baseline is None:
            return own
        return own + np.outer(
            np.arange(size)[contexts] != baseline, self.rates.coefficients[baseline]
        )

    @cached_property
    def feature_units(self) -> BetweenUnits:
        return self.between.of_features(self.at)

    def features_of(self, table: Floats, contexts: slice) -> Floats:
        return table[contexts] if table.shape[1] == 1 else table[contexts][:, self.at]

    @cached_property
    def slope_variance(self) -> Floats:
        """(p,) a row's variance as it bears on slopes.

        Where covariates make a gene's mean uneven, a few rows hold most of its counts, and those
        are the rows that pull hardest. The factor is that for a normal covariate.
        """
        rows, depth, squares = np.maximum(self.regression.totals, EMPTY).T
        even = rows @ (rows * squares / depth**2) / rows.sum()
        uneven = np.maximum(rows**2 @ self.rates.shares / rows.sum() / even, 1)
        by_rate = self.rates.dispersions.pooled * even * uneven * (1 + np.log(uneven))
        return ((1 / self.typical_rates + by_rate) * self.between.design_effect)[self.at]

    @cached_property
    def typical_rates(self) -> Floats:
        """(s,) the reference's, or the geometric mean of all if that is higher. Neither a
        fiftyfold rise nor a silencing in some context then sets it."""
        logs = self.log_rates(slice(None))
        return np.exp(np.maximum(self.counts @ logs / self.counts.sum(), logs[self.reference]))

    @cached_property
    def mean_depths(self) -> Floats:
        rows, depth, _ = self.regression.totals.T
        return np.maximum(depth, EMPTY) / np.maximum(rows, 1)

    @cached_property
    def counting_variance(self) -> Floats:
        if self.given_counting_variance is not None:
            return self.given_counting_variance
        rows, depth, _ = self.regression.patterns.totals.sum(axis=0)
        return rows / depth / self.typical_rates[self.at]

    @property
    def _stays_sparse(self) -> bool:
        plain = self.layout.baseline is None and len(self.rates.coefficients) == len(self.counts)
        return plain and self.rows.source.sparse

    @property
    def residuals(self) -> CountResiduals | SparseResiduals:
        if self._stays_sparse:
            return SparseResiduals.of(self.dense_residuals(), self._steady_depth)
        return self.dense_residuals()

    def dense_residuals(self) -> CountResiduals:
        # Without a column of depths, a row's own depth allows for its context's composition.
        depth = self.depth if self.steady_weights is None else None
        return CountResiduals(
            summed=self.summed,
            at=self.at,
            predictor=Predictor(self.layout, self.rates.coefficients),
            depth=depth,
            weights=self.steady_weights,
            spare=self._typical_count,
            floor=noise_floor(self.typical_rates),
            mean_depths=self.mean_depths,
        )

    @property
    def _typical_count(self) -> float:
        """What one more count adds to a depth that is measured from the counts."""
        if (weights := self.steady_weights) is None:
            return 0.0
        return float(np.average(weights, weights=weights * self.typical_rates))

    @cached_property
    def _slopes(self) -> Floats:
        """(Q, p) beside a depth from the steady genes, which the covariates move too."""
        size, weights = self.layout.n_contexts, self.steady_weights
        slopes = self.rates.coefficients[size:].astype(float)
        if weights is None:
            return slopes[:, self.at]
        shares = weights * np.exp(self.log_rates(slice(self.reference, self.reference + 1))[0])
        shifts = logsumexp(slopes, axis=1, b=shares)
        numeric = slice(self.regression.numeric.start - size, self.regression.numeric.stop - size)
        shifts[numeric] = slopes[numeric] @ shares
        return slopes[:, self.at] - shifts[:, None]

    @property
    def _steady_depth(self) -> Depth:
        if self.steady_weights is None:
            return self.depth
        weights = np.zeros(len(self.rows.source.columns))
        weights[self.summed] = self.steady_weights
        return replace(self.depth, weights=weights)

    def counting_noise(self, own: Floats, contexts: Ints) -> CountingNoise:
        """From the `own` part of these contexts' variances that `residuals` found to be noise."""
        size, weights = len(contexts), self.steady_weights
        if weights is None:
            none = np.zeros(size)
            return CountingNoise(own, self.counting_variance, 0 * own[0], none, none, 0 * own[0])
        rates = self.log_rates(slice(None))[np.ix_(contexts, np.flatnonzero(weights))]
        rates, used = np.exp(rates, out=rates), weights[weights > 0]
        total, depths = rates @ used, self.mean_depths[contexts]
        shares = weights * self.typical_rates / (weights @ self.typical_rates)
        absorbed = shares * self.rates.dispersions.pooled
        return CountingNoise(
            own,
            self.counting_variance,
            weights[self.at],
            1 / (depths * total),
            rates @ used**2 / (depths * total**2) + shares @ absorbed,
            absorbed[self.at],
        )

    def departures(self, control: int) -> Callable[[Piece], tuple[Floats | Lowered, Floats]]:
        mean = self._means(slice(control, control + 1))
        weights = np.zeros(len(self.summed)) if self.steady_weights is None else self.steady_weights
        spare = self._typical_count - weights[self.at]
        if self._stays_sparse:
            return partial(sparse_departures, self._steady_depth, spare, self.columns, mean[0])
        shifts = Predictor(self.layout, np.vstack([0 * mean, self._slopes]), alike=True)
        return partial(_departures, self._steady_depth, spare, self.columns, mean[0], shifts)

    def _compare(self, contexts: slice, control: int, leverage: Floats) -> tuple[Floats, ...]:
        """The test takes the control's dispersion, unless the context's own gives its counts more
        variance: a burst in one row is then no finding, and a few escaping cells hide none."""
        own, usual = (
            _Side.of(self, at, leverage) for at in (contexts, slice(control, control + 1))
        )
        estimate = own.means - usual.means
        raw = self.rates.dispersions.own[contexts][:, self.at]
        tested = np.maximum(usual.dispersion, raw * np.exp(2 * np.minimum(estimate, 0)))
        spread = tested * own.share + own.beyond
        usual_spread = usual.dispersion * usual.share + usual.beyond
        z_scores = signed_roots(
            (own.sums, own.exposure, spread), (usual.sums, usual.exposure, usual_spread)
        )
        by_rows = (usual.dispersion + np.exp(-usual.means)) * (own.share + usual.share)
        uncertainty = by_rows**2 / self.rates.dispersions.degrees
        uncertainty += self.feature_units.uncertainty(contexts, control)
        total = np.exp(-usual.means) * (own.share + usual.share) + spread + usual_spread
        variance = 1 / (own.sums + PRIOR_COUNTS) + own.dispersion * own.share + own.beyond
        return estimate, variance, normal_scores(z_scores, total**2 / uncertainty)

    def describe(self, preparation: Preparation) -> Preparation:
        preparation = replace(
            preparation.with_covariates(self.rows.design, self._slopes[: self.layout.n_covariates]),
            counting_variance=tuple(self.counting_variance.tolist()),
            depth=self.depth.typical,
        )
        weights, counted = self._steady_depth.weights, self.depth.counted
        if weights is None:
            return preparation
        shares = np.zeros(len(weights))
        shares[self.summed] = weights[self.summed] * self.typical_rates
        return replace(
            preparation,
            depth_features=tuple(self.rows.source.columns[i] for i in counted),
            depth_weights=tuple(weights[counted].tolist()),
            depth_shares=tuple((shares[counted] / shares.sum()).tolist()),
        )

    def of_features(self, at: Ints) -> Self:
        given = self.given_counting_variance
        return replace(
            self, at=self.at[at], given_counting_variance=None if given is None else given[at]
        )

    def again(self, rows: ChosenRows, columns: Ints | None = None) -> "CountMeasurement":
        return measure_counts(rows, self.columns if columns is None else columns, self.depth)


@dataclass(frozen=True)
class _Side:
    """One side of a contrast, for `k` contexts and the `p` features."""

    means: Floats
    sums: Floats
    exposure: Floats  # the sum to expect at a mean of 0
    dispersion: Floats
    share: Floats  # of a row's dispersion that the sum has
    beyond: Floats  # what covariates and units add to the sum's dispersion

    @classmethod
    def of(cls, found: CountMeasurement, contexts: slice, leverage: Floats) -> "_Side":
        rates, between, sums = found.rates, found.feature_units, found.rates.sums[contexts]
        dispersion = rates.dispersions.moderated(contexts, sums, found.counts[contexts, None])
        beyond = np.outer(leverage[contexts], found.slope_variance)
        beyond += np.outer(between.shares[contexts], between.variance)
        exposure = np.maximum(found.features_of(rates.exposures, contexts), EMPTY)
        return cls(
            found._means(contexts),
            sums[:, found.at].astype(float),
            exposure * np.exp(found.offsets[contexts, None]),
            dispersion[:, found.at],
            found.features_of(rates.shares, contexts).astype(float),
            beyond,
        )


def measure_counts(rows: ChosenRows, columns: Ints, depth: Depth) -> CountMeasurement:
    summed = np.union1d(columns, depth.reference)
    found = count_passes(rows, summed, depth)
    measured = CountMeasurement(
        rows=rows,
        regression=found.regression,
        reference=found.reference,
        between=found.between,
        omissions=tuple(found.omissions),
        depth=found.depth,
        summed=summed,
        at=np.searchsorted(summed, columns),
        rates=found.rates,
        offsets=np.zeros(len(found.rates.sums)),
        steady_weights=None,
    )
    return _with_composition(measured)


def _with_composition(found: CountMeasurement) -> CountMeasurement:
    """A depth that is given is taken at its word: a panel's genes may well all move together."""
    if (weights := found.depth.weights) is None:
        return found
    genes, reference = np.searchsorted(found.summed, found.depth.reference), found.reference
    changes = found.log_rates(slice(None))[:, genes]
    expected = np.exp(changes[reference]) * np.maximum(found.regression.totals[:, 1:2], EMPTY)
    changes -= changes[reference].copy()
    variance = 1 / (expected + PRIOR_COUNTS)
    variance += np.outer(found.row_shares(reference), found.rates.dispersions.pooled[genes])
    variance += np.outer(found.between.shares, found.between.variance[genes])
    variance += variance[reference].copy()
    # The log of a small sum runs low, and by more in a small context than in the control.
    low = np.minimum(expected, 1) ** 2 / (2 * expected + 1)
    offsets = composition.offsets(changes + low - low[reference], variance)
    changes -= offsets[:, None]
    steady = np.zeros(len(found.summed))
    steady[genes] = weights[found.depth.reference] * composition.unmoved(changes, variance)
    steady /= steady @ np.exp(found.log_rates(slice(reference, reference + 1))[0])
    return replace(found, offsets=offsets, steady_weights=steady)


def _departures(
    depth: Depth, spare: Floats, columns: Ints, mean: Floats, shifts: Predictor, piece: Piece
) -> tuple[Floats, Floats]:
    depths, counts = depth(piece), dense_counts(piece, columns, depth.dtype)
    moved = shifts(piece.design, depth.dtype) if len(shifts.coefficients) > 1 else None
    return relative(counts, depths, spare, mean, moved), depths
