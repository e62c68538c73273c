"""Batches that differ in spread, brought to one covariance.

A context that lies mostly in a noisy batch would otherwise seem to have changed its covariance.
Each batch's rows are scaled as a whole, then whitened in the leading directions, and scaled by one
number in the rest. What a batch does is fitted jointly with the contexts, as its mean is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Floats, Ints, groups
from unbraid.measure.measurement import Measurement
from unbraid.measure.rates import fit_rates
from unbraid.measure.regression import Regression
from unbraid.measure.terms import Layout, scatters_by, sums_by
from unbraid.numerics.factors import factor_analysis, identifiable_factors
from unbraid.rows.design import RowDesign
from unbraid.rows.rows import Piece

DIRECTIONS = 40
SPANNED = 1e-9  # share of the largest eigenvalue below which a direction is rounding
UNEVEN_ROWS = 3.0  # rows of unequal spread that tell as much as one would of equal spread
ROUNDS = 3  # the fit is additive and spread multiplies, so each round mends the last
SPREAD_LEVEL = 0.01  # a difference in spread that is likelier than this is left alone
LEAST_VARIANCE = 0.1  # that one round may find in a batch, beside the average
LEAST_LOG_VARIANCE = ROUNDS * np.log(LEAST_VARIANCE)

Residuals = Callable[[Piece], Floats]


@dataclass(frozen=True, eq=False)
class Equalizer:
    basis: Floats  # (p, r): `residuals @ basis` is white
    embedding: Floats  # (r, p), its inverse
    scale: Floats  # (p,) of the features' own noise, or of the features
    maps: tuple[Floats, ...]  # for each categorical covariate, (levels, r, r)
    gains: tuple[Floats, ...]  # likewise, (levels,) for what the directions leave

    def __call__(self, residuals: Floats, rows: RowDesign) -> Floats:
        scores, rest = self.split(residuals, rows)
        return (rest + scores @ self.embedding).astype(residuals.dtype, copy=False)

    def split(self, residuals: Floats, rows: RowDesign) -> tuple[Floats, Floats]:
        scores = residuals @ self.basis
        rest = residuals - scores @ self.embedding
        for codes, maps, gains in zip(_levels(rows), self.maps, self.gains, strict=False):
            rest *= gains[codes, None]
            for level, at in groups(codes):
                scores[at] = scores[at] @ maps[level]
        return scores, rest


def _levels(rows: RowDesign) -> list[Ints]:
    return [*rows.categories.T, *([] if rows.replicates is None else [rows.replicates])]


def equalizer_of(measurement: Measurement, residuals: Residuals) -> Equalizer | None:
    """None if the batches are alike. It takes a pass or two for the directions, and one a round."""
    regression, n_rows = measurement.regression, measurement.n_rows
    sizes = [regression.telling_rows(factor) for factor in regression.factors]
    scatter, *squares = measurement.fold(partial(_scatter, measurement.layout, residuals, ()))
    # Otherwise the noisiest batch would choose the directions, and its noise pass for shapes.
    overall = _overall_gains(regression, scatter, regression.stacked(*squares), sizes)
    if scaled := any((own != 1).any() for own in overall):
        scatter = measurement.fold(partial(_scatter, measurement.layout, residuals, overall))[0]
    scale, axes, roots, n_left = _directions(scatter / n_rows, n_rows)
    width = len(roots)
    found = Equalizer(
        axes / roots / scale[:, None],
        (axes * roots).T * scale,
        scale,
        tuple(own[:, None, None] * np.eye(width) for own in overall),
        overall,
    )
    trust: list[tuple[Floats, Floats]] = []
    for _ in range(ROUNDS):
        sums = measurement.fold(partial(_spreads, measurement.layout, residuals, found))
        fitted = regression.solve(regression.stacked(*sums))
        regression.centre(fitted, logs=False)
        usual = np.average(regression.means(fitted), axis=0, weights=measurement.counts)
        fitted[:, :-1] *= width / np.trace(usual[:-1].reshape(width, width))
        fitted[:, -1] *= 1 / usual[-1] if n_left else 0.0
        shifts = [
            (fitted[factor, :-1].reshape(-1, width, width), fitted[factor, -1:, None])
            for factor in regression.factors
        ]
        trust = trust or [
            (_trust(leading, rows), _trust(left, rows * max(n_left, 1)))
            for (leading, left), rows in zip(shifts, sizes, strict=True)
        ]
        if not any(shares.any() for pair in trust for shares in pair):
            return found if scaled else None
        maps = (
            m @ _whitening(s[0], t[0]) for m, s, t in zip(found.maps, shifts, trust, strict=True)
        )
        gains = (
            g * _whitening(s[1], t[1]).ravel()
            for g, s, t in zip(found.gains, shifts, trust, strict=True)
        )
        found = replace(found, maps=tuple(maps), gains=tuple(gains))
    return found


def _overall_gains(
    regression: Regression, scatter: Floats, squares: Floats, sizes: list[Floats]
) -> tuple[Floats, ...]:
    """For each factor, what brings its levels to one total variance. Variances multiply as rates
    do, so they are fitted as rates are, to the `squares` by context and covariate."""
    inverse = 1 / np.where(scatter.diagonal() > 0, scatter.diagonal(), np.inf)
    dimensions = np.count_nonzero(inverse) ** 2 / (inverse @ scatter**2 @ inverse)
    logs = fit_rates(regression, squares @ inverse[:, None] * regression.weights.sum())[:, 0]
    gains = []
    for factor, rows in zip(regression.factors, sizes, strict=True):
        trust = _trust(np.expm1(logs[factor])[:, None, None], rows * dimensions)[0].ravel()
        gains.append(np.exp(-trust * np.maximum(logs[factor], LEAST_LOG_VARIANCE) / 2))
    return tuple(gains)


def _directions(covariance: Floats, n_rows: int) -> tuple[Floats, Floats, Floats, int]:
    """The features' units, and in those the axes, their standard deviations and how many are left.

    Among many features only the shared factors are taken. Further axes would be those that the
    noisiest batch happens to lean to, and equalising them would make factors of them.
    """
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    correlation = covariance / scale / scale[:, None]
    values, vectors = np.linalg.eigh(correlation)
    spanned = values > SPANNED * values[-1]
    if (rank := int(spanned.sum())) <= DIRECTIONS:
        return scale, vectors[:, spanned], np.sqrt(values[spanned]), 0
    correlation[np.diag_indices_from(correlation)] = 1.0
    most = min(DIRECTIONS, identifiable_factors(rank))
    factors = factor_analysis(correlation, np.ones(len(scale)), n_rows / UNEVEN_ROWS, 1, most)
    roots = np.sqrt(1 + factors.strengths)
    return scale * np.sqrt(factors.noise), factors.axes, roots, rank - len(roots)


def _scatter(
    layout: Layout, residuals: Residuals, gains: tuple[Floats, ...], piece: Piece
) -> tuple[Any, ...]:
    """The products of all rows, and their squares by context and by covariate."""
    values = residuals(piece)
    for codes, own in zip(_levels(piece.design), gains, strict=False):
        values *= own[codes, None]
    by_group = layout.members(piece.design), layout.covariates(piece.design)
    products, squares = (values.T @ values).astype(float), np.square(values, out=values)
    return products, *(sums_by(members, squares) for members in by_group)


def _spreads(
    layout: Layout, residuals: Residuals, equalizer: Equalizer, piece: Piece
) -> tuple[Any, ...]:
    """By context and by covariate: the scores' products, and last the squares of the rest."""
    scores, rest = equalizer.split(residuals(piece), piece.design)
    left = np.square(rest / equalizer.scale).sum(axis=1, keepdims=True)
    sums = []
    for members in (layout.members(piece.design), layout.covariates(piece.design)):
        scatters = scatters_by(members, scores)
        flat = scatters.sums.reshape(len(scatters.keys), -1)
        sums.append(replace(scatters, sums=np.hstack([flat, sums_by(members, left).sums])))
    return tuple(sums)


def _size_and_shape(shifts: Floats) -> tuple[Floats, Floats]:
    size = np.einsum("bii->b", shifts)[:, None, None] / shifts.shape[1]
    return size, shifts - size * np.eye(shifts.shape[1])


def _trust(shifts: Floats, rows: Floats) -> Floats:
    """(2, levels, 1, 1) the shares of their size and shape that are not noise, by James-Stein."""
    (size, shape), width = _size_and_shape(shifts), shifts.shape[1]
    noise = 2 * np.maximum(1 + size, LEAST_VARIANCE) ** 2 / np.maximum(rows, 1)[:, None, None]
    squares = np.array([width * size**2, np.square(shape).sum(axis=(1, 2), keepdims=True)]) / noise
    degrees = np.array([1, max(width * (width + 1) / 2 - 1, 1)]).reshape(2, 1, 1, 1)
    return (squares > chdtri(degrees, SPREAD_LEVEL)) * (1 - degrees / np.maximum(squares, degrees))


def _whitening(shifts: Floats, trust: Floats) -> Floats:
    """`(I + shift)^(-1/2)` for each, as far as it is trusted."""
    size, shape = _size_and_shape(shifts)
    identity = np.eye(shifts.shape[1])
    values, vectors = np.linalg.eigh((1 + trust[0] * size) * identity + trust[1] * shape)
    return vectors / np.sqrt(np.maximum(values, LEAST_VARIANCE))[:, None] @ vectors.mT
