"""The measurement of values that are already normalised, or that a logarithm normalises.

Sums give the means by least squares, and a second pass gives the variances from centred rows, so
that a large offset costs no accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.limits import MIN_ROWS
from unbraid.measure.measurement import Measurement, changed, in_pieces, reference_of
from unbraid.measure.normalize import Normalizer
from unbraid.measure.preparation import Preparation
from unbraid.measure.regression import Regression, regression_of
from unbraid.measure.spread import Equalizer, equalizer_of
from unbraid.measure.terms import Layout, PatternParts, Patterns, Predictor, sums_by, terms_of
from unbraid.measure.units import BetweenUnits, between_units, normal_scores
from unbraid.rows.rows import ChosenRows, Piece
from unbraid.sources.source import is_sparse

# A constant's residuals are all the mean's rounding error, so their spread is far below that.
CONSTANT = 1e-4
EQUALIZING = 2.0  # times a mean's leverage: spread is fitted with equal weights, which wastes rows
RESOLUTION = 1e-13  # relative: what float64 leaves of a constant once covariates are removed


@dataclass(frozen=True, eq=False)
class ValueResiduals:
    normalizer: Normalizer
    predictor: Predictor
    equalizer: Equalizer | None = None

    def __call__(self, piece: Piece) -> Floats:
        values = self.normalizer(piece.values)
        residuals = self.predictor(piece.design, values.dtype)
        np.subtract(values.toarray() if is_sparse(values) else values, residuals, out=residuals)
        return residuals if self.equalizer is None else self.equalizer(residuals, piece.design)


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueMeasurement(Measurement):
    normalizer: Normalizer
    coefficients: Floats  # (K + Q, p)
    variances: Floats  # (K, p) of the rows about their fitted means, divided by the count
    well_shifts: Floats | None  # (R, p) of replicates that each hold one context
    equalize: bool  # whether batches that differ in spread are brought to one

    @property
    def columns(self) -> Ints:
        return self.normalizer.columns

    @cached_property
    def means(self) -> Floats:
        return self.regression.means(self.coefficients)

    @property
    def counting_variance(self) -> Floats:
        return np.zeros(len(self.columns))

    @cached_property
    def is_balanced(self) -> bool:
        return self.regression.is_balanced(self.reference)

    @cached_property
    def residuals(self) -> ValueResiduals:
        shifts = [] if self.well_shifts is None else [self.well_shifts]
        predictor = Predictor(self.layout, np.vstack([self.coefficients, *shifts]))
        plain = ValueResiduals(self.normalizer, predictor)
        if self.is_balanced or not (self.equalize and self.regression.factors):
            return plain
        return replace(plain, equalizer=equalizer_of(self, plain))

    def covariance_leverage(self, control: int) -> Floats:
        """(K,) what the error of equalising the batches adds to 1 / rows in a covariance's."""
        if self.residuals.equalizer is None:
            return np.zeros(len(self.counts))
        return EQUALIZING * self.regression.leverage(control)

    def varies(self) -> Bools:
        """Whether each feature varies within some context by more than rounding."""
        return np.sqrt(self.variances.max(axis=0)) > RESOLUTION * np.abs(self.means).max(axis=0)

    def departures(self, control: int) -> Callable[[Piece], tuple[Floats, Floats]]:
        slopes = self.coefficients[self.layout.n_contexts :]
        predictor = Predictor(self.layout, np.vstack([self.means[control], slopes]), alike=True)
        return partial(_departures, ValueResiduals(self.normalizer, predictor))

    @cached_property
    def _noise(self) -> tuple[Floats, Floats]:
        return _row_variances(self.regression, self.variances)

    def _compare(self, contexts: slice, control: int, leverage: Floats) -> tuple[Floats, ...]:
        """Welch's test, but a context that varies less than the control is pooled with it.

        A few rows of a skewed feature often miss its tail, and their own variance would then make
        a finding of their low mean.
        """
        (each, pooled), between = self._noise, self.between
        n = np.maximum(self.counts, 1)[:, None]
        free = np.maximum(n - 1, 1) * max(1 - self.regression.spent, np.finfo(float).eps)

        def beyond_rows(at: slice | int) -> Floats:
            # The rows that link a context to the control share its batch, and so its noise. That
            # is taken a standard error low, or the greater of the two would run high.
            noise = each[at] / (1 + np.sqrt(2 / free[at]))
            linking = np.maximum(noise, pooled) * between.design_effect
            by_covariates = leverage[at, None] * linking
            return by_covariates + np.multiply.outer(between.shares[at], between.variance)

        own, usual = each[contexts], each[control]
        degrees = free[contexts] + free[control]
        joint = (own * free[contexts] + usual * free[control]) / degrees
        parts = own / n[contexts], usual / n[control]
        by_rows = np.where(own > usual, sum(parts), joint * (1 / n[contexts] + 1 / n[control]))
        welch = parts[0] ** 2 / free[contexts] + parts[1] ** 2 / free[control]
        uncertainty = np.where(own > usual, welch, by_rows**2 / degrees)
        uncertainty += between.uncertainty(contexts, control)
        total = by_rows + beyond_rows(contexts) + beyond_rows(control)
        estimate = self.means[contexts] - self.means[control]
        steady = (uncertainty <= 0) | (total <= 0)
        total[steady] = uncertainty[steady] = 1.0
        z_scores = normal_scores(estimate / np.sqrt(total), total**2 / uncertainty)
        moved = np.abs(estimate) > RESOLUTION * (np.abs(self.means[control]) + np.sqrt(pooled))
        z_scores[steady] = np.where(moved, np.copysign(np.inf, estimate), 0.0)[steady]
        return estimate, parts[0] + beyond_rows(contexts), z_scores

    def describe(self, preparation: Preparation) -> Preparation:
        counts, layout = self.counts, self.layout
        centre = np.average(self.means, axis=0, weights=counts)
        sizable = counts >= min(MIN_ROWS, float(counts.max()))
        variances, offsets = self.variances[sizable], self.means[sizable] - centre
        slopes = self.coefficients[layout.n_contexts :][: layout.n_covariates]
        return replace(
            preparation.with_covariates(self.rows.design, slopes),
            equalize=self.equalize,
            centre=tuple(centre.tolist()),
            narrowest=tuple(np.sqrt(variances.min(axis=0)).tolist()),
            widest=tuple(np.sqrt((variances + offsets**2).max(axis=0)).tolist()),
        )

    def of_features(self, at: Ints) -> Self:
        return replace(
            self,
            normalizer=replace(self.normalizer, columns=self.columns[at]),
            coefficients=self.coefficients[:, at],
            variances=self.variances[:, at],
            well_shifts=None if self.well_shifts is None else self.well_shifts[:, at],
            between=self.between.of_features(at),
        )

    def again(self, rows: ChosenRows, columns: Ints | None = None) -> "ValueMeasurement":
        chosen = self.normalizer if columns is None else replace(self.normalizer, columns=columns)
        return measure_values(rows, chosen, self.equalize)


def measure_values(
    rows: ChosenRows, normalizer: Normalizer, equalize: bool = True
) -> ValueMeasurement:
    """Two passes."""
    layout = Layout.of(rows.design)
    size = layout.n_contexts
    if (found := rows.fold(partial(_sums, layout, normalizer))) is None:
        raise changed(rows)
    patterns = Patterns.joined(found[0].parts)
    reference = reference_of(rows.design, patterns.terms.members.T @ patterns.totals[:, 0])
    regression, omissions = regression_of(rows.design, patterns, reference)
    coefficients = regression.solve(regression.stacked(*found[1:]))
    residuals = ValueResiduals(normalizer, Predictor(layout, coefficients))
    with np.errstate(over="ignore", invalid="ignore"):
        squaring = partial(in_pieces, len(normalizer.columns), partial(_squares, layout, residuals))
        n_rows, sums, squares, by_unit = rows.fold(squaring)
    if n_rows != patterns.totals[:, 0].sum():
        raise changed(rows)
    if not np.isfinite(squares.sums).all():
        raise InputError("Some values are too large to square. Rescale or correct them.")
    counts = np.maximum(regression.totals[:, :1], 1)
    error = sums.dense() / counts
    variances = squares.dense() / counts - error**2
    variances[variances <= CONSTANT * error**2] = 0.0
    coefficients[:size] += regression.solve_contexts(error * counts)
    regression.centre(coefficients, logs=False)
    between, shifts = _between(regression, reference, by_unit.of(regression.units[0]), variances)
    return ValueMeasurement(
        rows=rows,
        regression=regression,
        reference=reference,
        between=between,
        omissions=tuple(omissions),
        normalizer=normalizer,
        coefficients=coefficients,
        variances=variances,
        well_shifts=shifts,
        equalize=equalize,
    )


def _sums(layout: Layout, normalizer: Normalizer, piece: Piece) -> tuple[Any, ...]:
    values, terms = normalizer(piece.values), terms_of(layout, piece.design)
    patterns = Patterns.of(layout, piece.design, terms, np.ones(values.shape[0]))
    values = values.astype(float, copy=False)
    return PatternParts([patterns]), *(sums_by(groups, values) for groups in terms[:2])


def _squares(layout: Layout, residuals: ValueResiduals, piece: Piece) -> tuple[Any, ...]:
    values, members = residuals(piece), layout.members(piece.design)
    by_unit = sums_by(layout.units(piece.design, members), values)
    return sums_by(members, values), sums_by(members, np.square(values, out=values)), by_unit


def _departures(residuals: ValueResiduals, piece: Piece) -> tuple[Floats, Floats]:
    return residuals(piece), np.ones(piece.values.shape[0])


def _row_variances(regression: Regression, variances: Floats) -> tuple[Floats, Floats]:
    """Unbiased: each context's, (K, p), and that of all. A single row is given that of all."""
    counts = regression.totals[:, 0]
    kept = max(1 - regression.spent, np.finfo(float).eps)
    free = np.maximum(counts - 1, 0) * kept
    pooled = counts @ variances / max(free.sum(), kept)
    each = variances * (counts / np.maximum(free, kept))[:, None]
    each[counts < 2] = pooled
    return each, pooled


def _between(
    regression: Regression, control: int, sums: Floats, variances: Floats
) -> tuple[BetweenUnits, Floats | None]:
    """Also the shifts to take out of the rows of wells, so that they add to no covariance."""
    layout, (keys, members) = regression.layout, regression.units
    if not len(keys):
        return BetweenUnits.none(layout.n_contexts, variances.shape[1]), None
    sizes = (members.T @ regression.weights)[:, None]
    each, pooled = _row_variances(regression, variances)
    scale = np.where(pooled > 0, pooled, 1.0)
    # A feature that a context clamps would otherwise give that context's units all the weight.
    noise = np.maximum(each[regression.unit_contexts(control)], scale / 100) / sizes
    between = between_units(regression, control, sums / sizes, noise, [scale], pooled > 0)
    if regression.blocked or not layout.n_replicates:
        return between, None
    wells = np.zeros((layout.n_replicates, len(scale)))
    np.add.at(wells, keys % layout.n_replicates, sums)
    rows = np.bincount(keys % layout.n_replicates, sizes[:, 0], layout.n_replicates)
    return between, wells / np.where(rows >= MIN_ROWS, rows, np.inf)[:, None]
