"""From rows of counts to each context's rates and dispersions.

With one context a row and no covariates that takes one pass. Otherwise the dispersions, which are
measured about each row's fitted mean, take a second.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.base.omission import Omission
from unbraid.measure.counting import Depth, dense_counts, rates_of
from unbraid.measure.dispersion import Dispersions, dispersions
from unbraid.measure.measurement import changed, in_pieces, reference_of
from unbraid.measure.normalize import take
from unbraid.measure.rates import expected_sums, fit_rates, fit_shares
from unbraid.measure.regression import Regression, regression_of
from unbraid.measure.terms import (
    CACHED_CELLS,
    Layout,
    PatternParts,
    Patterns,
    Predictor,
    sums_by,
    terms_of,
    with_entries,
)
from unbraid.measure.units import BetweenUnits, between_units
from unbraid.rows.rows import ChosenRows, Piece
from unbraid.sources.source import Matrix, is_sparse

DENSE_SHARE = 0.25  # of entries; past it, sums are faster on a dense block
TELLING_COUNTS = 3.0  # that a typical unit must expect of a gene, for its variance to be its own
EMPTY = 1e-12  # stands for the depth of rows that have no counts


@dataclass(frozen=True, kw_only=True, eq=False)
class Rates:
    """Of `s` genes. With no covariates, `exposures` and `shares` have one column for them all."""

    sums: Floats  # (K, s)
    coefficients: Floats  # (K + Q, s)
    exposures: Floats  # (K, s) the sum to expect at a rate of 1
    shares: Floats  # (K, s) of a row's dispersion that the sum has: 1 / rows, if they are alike
    dispersions: Dispersions
    influence: tuple[float, float]  # the mean and the largest of the rows' `influences`


@dataclass(frozen=True, eq=False)
class Passes:
    depth: Depth  # with its typical value, if it is a column
    regression: Regression
    reference: int
    rates: Rates
    between: BetweenUnits
    omissions: list[Omission]


def count_passes(rows: ChosenRows, summed: Ints, depth: Depth) -> Passes:
    layout = Layout.of(rows.design)
    if (found := rows.fold(partial(_sums, layout, depth, summed))) is None:
        raise changed(rows)
    parts, by_context, by_covariate, by_unit, influence, *pairs = found
    patterns, size, scale = Patterns.joined(parts.parts), layout.n_contexts, 1.0
    n_rows, total, _ = patterns.totals.sum(axis=0)
    if total <= 0:
        raise InputError(f"{rows.source.origin} has no counts in the genes that give the depth.")
    if depth.weights is None and depth.typical is None:
        depth = replace(depth, typical=(scale := float(total / n_rows)))
        patterns = patterns.deepened(np.array([1 / scale]))
    reference = reference_of(rows.design, patterns.terms.members.T @ patterns.totals[:, 0])
    if not (patterns.terms.members.T @ patterns.totals[:, 1])[reference] > 0:
        raise InputError(f"The rows of {rows.design.labels[reference]!r} have no counts at all.")
    regression, omissions = regression_of(rows.design, patterns, reference)
    sums, weights = regression.stacked(by_context, by_covariate), None
    coefficients = fit_rates(regression, sums)
    if layout.n_numeric and depth.weights is not None:
        genes = np.isin(summed, depth.reference)
        weights = genes * depth.weights[summed]
        weights *= regression.weights.sum() / (weights @ regression.overall(sums))
        regression, coefficients = fit_shares(regression, sums, weights, coefficients)
    if layout.is_one_way:
        _, exposures, squares = np.maximum(regression.totals, EMPTY).T[:, :, None]
        products, shares = pairs[0].dense(), squares / exposures**2
        products *= exposures * scale
    else:
        predictor = Predictor(layout, coefficients.astype(depth.dtype))
        pairing = partial(_pairs, depth, summed, weights, predictor)
        second = rows.fold(partial(in_pieces, len(summed), pairing))
        products, expected, squares = (each.dense() for each in second[1:])
        products *= expected
        shares = (squares / np.maximum(expected, EMPTY) ** 2).astype(depth.dtype)
        exposures = (expected * np.exp(-regression.means(coefficients))).astype(depth.dtype)
    rates = Rates(
        sums=sums[:size].astype(depth.dtype, copy=False),
        coefficients=coefficients.astype(depth.dtype, copy=False),
        exposures=exposures,
        shares=shares,
        influence=(influence.total / n_rows * scale, influence.largest * scale),
        dispersions=dispersions(sums[:size], products, regression, shares),
    )
    between = _between(regression, reference, rates, by_unit.of(regression.units[0]))
    return Passes(depth, regression, reference, rates, between, omissions)


def _counts(values: Matrix, summed: Ints, dtype: Any) -> Matrix:
    counts = take(values, summed).astype(dtype, copy=False)
    dense = is_sparse(counts) and counts.nnz > DENSE_SHARE * counts.shape[0] * counts.shape[1]
    return counts.toarray() if dense else counts


def _sums(layout: Layout, depth: Depth, summed: Ints, piece: Piece) -> tuple[Any, ...]:
    depths, terms = depth(piece), terms_of(layout, piece.design)
    counts = _counts(piece.values, summed, depth.dtype)
    patterns = PatternParts([Patterns.of(layout, piece.design, terms, depths)])
    sums = [sums_by(groups, counts) for groups in terms]
    pairs = _pairs_of(counts, overwrite=is_sparse(piece.values))
    inverse = 1 / np.where(depths > 0, depths, np.inf)
    influence = _influences(depth, summed, pairs) * inverse
    by_context = [sums_by(terms.members, pairs, inverse)] if layout.is_one_way else []
    return patterns, *sums, _Extent(influence.sum(), influence.max()), *by_context


@dataclass(frozen=True)
class _Extent:
    total: float
    largest: float

    def __add__(self, other: "_Extent") -> "_Extent":
        return _Extent(self.total + other.total, max(self.largest, other.largest))


def _pairs_of(counts: Matrix, overwrite: bool = False) -> Matrix:
    """`x (x - 1)`, in place if `overwrite` and they are dense."""
    if overwrite and not is_sparse(counts):
        for run in np.array_split(counts, counts.size // CACHED_CELLS + 1):
            run *= run - 1
        return counts
    entries = counts.data if is_sparse(counts) else counts
    pairs = entries - 1
    pairs *= entries
    if is_sparse(counts):
        return with_entries(counts, pairs)
    return pairs


def influences(depth: Depth, summed: Ints, piece: Piece) -> Floats:
    """What each row adds to the genes' dispersions. It is large for a deep or an odd row."""
    depths, pairs = depth(piece), _pairs_of(_counts(piece.values, summed, depth.dtype))
    return _influences(depth, summed, pairs) / np.where(depths > 0, depths, np.inf)


def _influences(depth: Depth, summed: Ints, pairs: Matrix) -> Floats:
    if depth.precisions is None:
        return np.zeros(pairs.shape[0])
    return pairs @ depth.precisions[summed].astype(depth.dtype)


def _pairs(
    depth: Depth, summed: Ints, weights: Floats | None, predictor: Predictor, piece: Piece
) -> tuple[Any, ...]:
    """By context, the sums of `x (x - 1) / m`, of `m` and of `m^2`, for fitted means `m`."""
    counts, depths = dense_counts(piece, summed, depth.dtype), depth(piece)
    rates = rates_of(predictor(piece.design, depth.dtype))
    if weights is not None:
        depths = depths / (rates @ weights.astype(depth.dtype))
    counts *= counts - 1
    counts /= rates
    members = predictor.layout.members(piece.design)
    return (
        sums_by(members, counts, 1 / np.where(depths > 0, depths, np.inf)),
        sums_by(members, rates, depths),
        sums_by(members, np.square(rates, out=rates), depths**2),
    )


def _between(regression: Regression, control: int, rates: Rates, sums: Floats) -> BetweenUnits:
    """The variance between replicates or control guides, from each unit's `sums`."""
    keys, members = regression.units
    if not len(keys):
        return BetweenUnits.none(*rates.sums.shape)
    expected = expected_sums(regression, rates.coefficients, members) + EMPTY
    owners, dispersion = regression.unit_contexts(control), rates.dispersions.pooled
    parts = regression.totals[owners, 0] / np.maximum(
        members.T @ regression.patterns.totals[:, 0], 1
    )
    noise = 1 / expected + parts[:, None] * rates.shares[owners] * dispersion
    telling = np.median(expected, axis=0) > TELLING_COUNTS
    # Wells may move every gene alike, or most move those that vary most from cell to cell.
    scales = np.ones(len(telling)), dispersion + np.median(dispersion) / 2 + EMPTY
    return between_units(regression, control, sums / expected - 1, noise, scales, telling)
