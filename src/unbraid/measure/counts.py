"""The measurement of counts: `E[x] = depth * exp(context + covariates)`.

A mean is the log of a gene's expected count in a row of typical depth. With no covariates, one pass
gives the means, their errors and the tests; otherwise the dispersions take a second.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure import composition
from unbraid.measure.counting import (
    CountingNoise,
    CountResiduals,
    Depth,
    dense_counts,
    noise_floor,
    relative,
)
from unbraid.measure.dispersion import Dispersions, dispersions, signed_roots
from unbraid.measure.measurement import (
    Measurement,
    changed,
    in_pieces,
    reference_of,
)
from unbraid.measure.normalize import take
from unbraid.measure.preparation import Preparation
from unbraid.measure.rates import HELD_CELLS, PRIOR_COUNTS, fit_rates
from unbraid.measure.regression import Regression, regression_of
from unbraid.measure.terms import Layout, PatternParts, Patterns, Predictor, sums_by, terms_of
from unbraid.measure.units import BetweenUnits, between_units, normal_scores
from unbraid.rows.rows import Piece, Rows
from unbraid.sources.source import Matrix, is_sparse

DENSE_SHARE = 0.25  # of entries; past it, sums are faster on a dense block
TELLING_COUNTS = 3.0  # that a typical unit must expect of a gene, for its variance to be its own
EMPTY = 1e-12  # stands for the depth of rows that have no counts


@dataclass(frozen=True, kw_only=True, eq=False)
class CountMeasurement(Measurement):
    """Arrays are for the `summed` columns: the features, and the genes that depth is judged by."""

    depth: Depth
    summed: Ints
    at: Ints  # the features, among `summed`
    sums: Floats  # (K, s)
    coefficients: Floats  # (K + Q, s)
    exposures: Floats  # (K, s), or (K, 1) with no covariates: the sum to expect at a rate of 1
    dispersions: Dispersions
    offsets: Floats  # (K,) the change from the reference that most genes share
    steady_weights: Floats | None  # (s,) a depth from the genes that contexts leave alone
    given_counting_variance: Floats | None = None  # a model's, when rows are measured for it

    @property
    def columns(self) -> Ints:
        return self.summed[self.at]

    @property
    def _width(self) -> int:
        return len(self.summed)

    @cached_property
    def means(self) -> Floats:
        return self._means(slice(None))

    def _means(self, contexts: slice) -> Floats:
        return self.log_rates(contexts)[:, self.at] - self.offsets[contexts, None]

    def log_rates(self, contexts: slice) -> Floats:
        """(k, s) before the offsets."""
        size, baseline = self.layout.n_contexts, self.layout.baseline
        own = self.coefficients[:size][contexts]
        if baseline is None:
            return own
        return own + np.outer(np.arange(size)[contexts] != baseline, self.coefficients[baseline])

    @cached_property
    def feature_units(self) -> BetweenUnits:
        return self.between.of_features(self.at)

    def exposures_of(self, contexts: slice) -> Floats:
        exposures = self.exposures[contexts]
        return exposures if exposures.shape[1] == 1 else exposures[:, self.at]

    @cached_property
    def typical_rates(self) -> Floats:
        """(s,) a geometric mean, so that one context's fiftyfold rise does not set it."""
        return np.exp(self.counts @ self.log_rates(slice(None)) / self.counts.sum())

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

    @cached_property
    def residuals(self) -> CountResiduals:
        # Without a column of depths, a row's own depth allows for its context's composition.
        depth = self.depth if self.steady_weights is None else None
        return CountResiduals(
            summed=self.summed,
            at=self.at,
            predictor=Predictor(self.layout, self.coefficients.astype(self.depth.dtype)),
            depth=depth,
            weights=self.steady_weights,
            floor=noise_floor(self.typical_rates),
            mean_depths=self.mean_depths,
        )

    @cached_property
    def _slopes(self) -> Floats:
        """(Q, p) beside a depth from the steady genes, which the covariates move too."""
        size, weights = self.layout.n_contexts, self.steady_weights
        slopes = self.coefficients[size:]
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
            return CountingNoise(own, self.counting_variance, 0 * own[0], none, none, 0.0)
        rates = np.exp(self.log_rates(slice(None))[contexts])
        total, depths = rates @ weights, self.mean_depths[contexts]
        shares = weights * self.typical_rates / (weights @ self.typical_rates)
        return CountingNoise(
            own,
            self.counting_variance,
            weights[self.at],
            1 / (depths * total),
            rates @ weights**2 / (depths * total**2),
            float(shares**2 @ self.dispersions.pooled),
        )

    def departures(self, control: int) -> Callable[[Piece], tuple[Floats, Floats]]:
        mean = self._means(slice(control, control + 1))
        shifts = Predictor(self.layout, np.vstack([0 * mean, self._slopes]), alike=True)
        return partial(_departures, self._steady_depth, self.columns, mean[0], shifts)

    def _compare(self, contexts: slice, control: int, leverage: Floats) -> tuple[Floats, ...]:
        """The test takes the control's dispersion, or the context's own if its rate is the higher
        and that is larger: a burst in one row is then no finding."""
        own, usual = (
            _Side.of(self, at, leverage) for at in (contexts, slice(control, control + 1))
        )
        estimate = own.means - usual.means
        raw = self.dispersions.own[contexts][:, self.at]
        tested = np.where(estimate > 0, np.maximum(usual.dispersion, raw), usual.dispersion)
        spread = tested * own.share + own.beyond
        usual_spread = usual.dispersion * usual.share + usual.beyond
        z_scores = signed_roots(
            (own.sums, own.exposure, spread), (usual.sums, usual.exposure, usual_spread)
        )
        by_rows = (usual.dispersion + np.exp(-usual.means)) * (own.share + usual.share)
        uncertainty = by_rows**2 / self.dispersions.degrees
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

    def again(self, rows: Rows, columns: Ints | None = None) -> "CountMeasurement":
        return measure_counts(rows, self.columns if columns is None else columns, self.depth)


@dataclass(frozen=True)
class _Side:
    """One side of a contrast, for `k` contexts and the `p` features."""

    means: Floats
    sums: Floats
    exposure: Floats  # the sum to expect at a mean of 0
    dispersion: Floats
    share: Floats  # (k, 1) of a row's dispersion that the sum has
    beyond: Floats  # what covariates and units add to the sum's dispersion

    @classmethod
    def of(cls, found: CountMeasurement, contexts: slice, leverage: Floats) -> "_Side":
        rows, depth, squares = np.maximum(found.regression.totals[contexts], EMPTY).T[:, :, None]
        means, sums, between = found._means(contexts), found.sums[contexts], found.between
        dispersion = found.dispersions.moderated(contexts, sums, rows)[:, found.at]
        sums = sums[:, found.at].astype(float)
        per_row = (1 / found.typical_rates + found.dispersions.pooled) * between.design_effect
        beyond = np.outer(leverage[contexts], per_row[found.at])
        beyond += np.outer(between.shares[contexts], between.variance[found.at])
        exposure = np.maximum(found.exposures_of(contexts), EMPTY) * np.exp(
            found.offsets[contexts, None]
        )
        return cls(means, sums, exposure, dispersion, squares / depth**2, beyond)


def measure_counts(rows: Rows, columns: Ints, depth: Depth) -> CountMeasurement:
    layout, summed = Layout.of(rows.design), np.union1d(columns, depth.reference)
    if (found := rows.fold(partial(_sums, layout, depth, summed))) is None:
        raise changed(rows)
    patterns = Patterns.joined(found[0].parts)
    n_rows, total, _ = patterns.totals.sum(axis=0)
    if total <= 0:
        raise InputError(f"{rows.source.origin} has no counts in the genes that give the depth.")
    scale = 1.0
    if depth.weights is None and depth.typical is None:
        depth = replace(depth, typical=(scale := float(total / n_rows)))
        patterns = replace(patterns, totals=patterns.totals / scale ** np.arange(3))
    reference = reference_of(rows.design, patterns.terms.members.T @ patterns.totals[:, 0])
    regression, omissions = regression_of(rows.design, patterns, reference)
    sums, size = regression.stacked(found[1], found[2]), layout.n_contexts
    coefficients, sums = fit_rates(regression, sums), sums[:size]
    exposures = regression.totals[:, 1:2]
    if layout.is_one_way:
        pairs = found[4].dense(size)
        pairs *= exposures * scale
    else:
        pairs, exposures = _dispersion_pass(rows, depth, summed, regression, coefficients)
    measured = CountMeasurement(
        rows=rows,
        regression=regression,
        reference=reference,
        between=BetweenUnits.none(size, len(summed)),
        omissions=tuple(omissions),
        depth=depth,
        summed=summed,
        at=np.searchsorted(summed, columns),
        sums=sums.astype(depth.dtype, copy=False),
        coefficients=coefficients,
        exposures=exposures,
        dispersions=dispersions(sums, pairs, regression.totals, regression.spent),
        offsets=np.zeros(size),
        steady_weights=None,
    )
    return _with_composition(_with_units(measured, found[3].sums))


def _counts(values: Matrix, summed: Ints, dtype: Any) -> Matrix:
    counts = take(values, summed).astype(dtype, copy=False)
    dense = is_sparse(counts) and counts.nnz > DENSE_SHARE * counts.shape[0] * counts.shape[1]
    return counts.toarray() if dense else counts


def _sums(layout: Layout, depth: Depth, summed: Ints, piece: Piece) -> tuple[Any, ...]:
    depths, terms = depth(piece), terms_of(layout, piece.design)
    counts = _counts(piece.values, summed, depth.dtype)
    patterns = PatternParts([Patterns.of(layout, piece.design, terms, depths)])
    sums = (patterns, *(sums_by(groups, counts) for groups in terms))
    if not layout.is_one_way:
        return sums
    entries = counts.data if is_sparse(counts) else counts
    pairs = entries - 1
    pairs *= entries
    if is_sparse(counts):
        pairs = sparse.csr_array((pairs, counts.indices, counts.indptr), counts.shape)
    return (*sums, sums_by(terms.members, pairs, 1 / np.where(depths > 0, depths, np.inf)))


def _dispersion_pass(
    rows: Rows, depth: Depth, summed: Ints, regression: Regression, coefficients: Floats
) -> tuple[Floats, Floats]:
    """The `pairs` that `dispersions` takes, and the exposures."""
    layout = regression.layout
    pairing = partial(_pairs, depth, summed, Predictor(layout, coefficients.astype(depth.dtype)))
    found = rows.fold(partial(in_pieces, len(summed), pairing))
    pairs, expected = (sums.dense(layout.n_contexts) for sums in found[1:])
    pairs *= expected
    return pairs, (expected * np.exp(-regression.means(coefficients))).astype(depth.dtype)


def _pairs(depth: Depth, summed: Ints, predictor: Predictor, piece: Piece) -> tuple[Any, ...]:
    counts, depths = dense_counts(piece, summed, depth.dtype), depth(piece)
    rates = np.exp(predictor(piece.design, depth.dtype))
    counts *= counts - 1
    counts /= rates
    members = predictor.layout.members(piece.design)
    pairs = sums_by(members, counts, 1 / np.where(depths > 0, depths, np.inf))
    return pairs, sums_by(members, rates, depths)


def _with_units(found: CountMeasurement, sums: Floats) -> CountMeasurement:
    """With the variance between replicates or control guides, from each unit's `sums`."""
    regression, (keys, members) = found.regression, found.regression.units
    if not len(keys):
        return found
    used = np.flatnonzero(np.diff(members.indptr))
    matrix, weights = regression.matrix[used], (members[used] * regression.weights[used, None]).T
    expected, step = np.empty(sums.shape), HELD_CELLS // len(used) + 1
    for genes in (slice(start, start + step) for start in range(0, sums.shape[1], step)):
        expected[:, genes] = weights @ np.exp(matrix @ found.coefficients[:, genes]) + EMPTY
    _, depth, squares = np.maximum(members.T @ regression.patterns.totals, EMPTY).T
    noise = 1 / expected + np.outer(squares / depth**2, found.dispersions.pooled)
    telling = np.median(expected, axis=0) > TELLING_COUNTS
    residuals, scale = sums / expected - 1, np.ones(len(telling))
    between = between_units(regression, found.reference, residuals, noise, scale, telling)
    return replace(found, between=between)


def _with_composition(found: CountMeasurement) -> CountMeasurement:
    """A depth that is given is taken at its word: a panel's genes may well all move together."""
    if (weights := found.depth.weights) is None:
        return found
    genes, reference = np.searchsorted(found.summed, found.depth.reference), found.reference
    changes = found.log_rates(slice(None))[:, genes]
    expected = np.exp(changes[reference]) * np.maximum(found.regression.totals[:, 1:2], EMPTY)
    changes -= changes[reference].copy()
    variance = 1 / (expected + PRIOR_COUNTS)
    variance += np.outer(found.row_shares(reference), found.dispersions.pooled[genes])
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
    depth: Depth, columns: Ints, mean: Floats, shifts: Predictor, piece: Piece
) -> tuple[Floats, Floats]:
    depths, counts = depth(piece), dense_counts(piece, columns, depth.dtype)
    moved = shifts(piece.design, depth.dtype) if len(shifts.coefficients) > 1 else None
    return relative(counts, depths, mean, moved), depths
