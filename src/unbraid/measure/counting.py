"""A row of counts as relative changes in its rates, and the Poisson noise that those carry.

`x / expected - 1` is linear in the counts, so its mean does not depend on depth. To first order it
is the change in log rate plus Poisson noise, whose variance is known and can be taken out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from unbraid.base.arrays import Floats, Ints
from unbraid.measure.dispersion import TYPICAL
from unbraid.measure.normalize import take
from unbraid.measure.terms import Predictor, cached_runs
from unbraid.rows.rows import Piece
from unbraid.sources.source import Matrix, is_sparse

# A gene that is nearly silent in a context or batch would be all noise there. Its residuals are
# damped, so that its counting noise stays within this many times its usual variance.
NOISIEST = 4.0
LARGEST_LOG = 25.0
LEAST_NOISE = 0.1  # share of the common counting noise that every covariance keeps


@dataclass(frozen=True, eq=False)
class Depth:
    """A row's depth over the typical one: a weighted sum of its counts, or a column of the data."""

    weights: Floats | None  # for each column of the source; None if depth is a column
    counted: Ints  # the columns that are genes
    reference: Ints  # those of them that composition is judged by
    typical: float | None = None  # of the column, once it is known
    precisions: Floats | None = None  # for each column, 1 over its variance, if junk is sought
    dtype: Any = np.float64  # that the rows are worked on in

    def __call__(self, piece: Piece) -> Floats:
        if piece.design.depth is not None and self.weights is None:
            return piece.design.depth / (self.typical or 1.0)
        return self.of_counts(piece.values)

    def of_counts(self, values: Matrix) -> Floats:
        weights = np.asarray(self.weights, self.dtype)
        with np.errstate(invalid="ignore"):
            depths = values @ weights
        if not np.isfinite(depths).all():  # a column that is no gene may hold anything
            depths = take(values, self.counted) @ weights[self.counted]
        return depths.astype(float, copy=False)


def dense_counts(piece: Piece, columns: Ints, dtype: Any) -> Floats:
    """A copy that may be written to."""
    if is_sparse(piece.values):
        return take(piece.values, columns).astype(dtype, copy=False).toarray()
    return np.array(take(piece.values, columns), dtype, order="C")


def rates_of(logs: Floats) -> Floats:
    """Overwrites `logs`. A slope may take a row with an outlying covariate past float32's range."""
    return np.exp(np.clip(logs, -LARGEST_LOG, LARGEST_LOG, out=logs), out=logs)


def noise_floor(rates: Floats) -> Floats:
    """The rate below which a gene's residuals are damped."""
    return 1 / (NOISIEST * (1 / rates + TYPICAL))


def relative(
    counts: Floats, depths: Floats, spare: Floats, mean: Floats, shifts: Floats | None
) -> Floats:
    """`counts`, overwritten with `x / expected - 1`, or 0 for a row that has no depth.

    `mean` (p,) and the covariates' `shifts` (n, p) sum to the log of what a typical row expects.
    The inverse of a depth of few counts runs high, unless the count is itself among them. `spare`
    (p,) mends that: it is the weight of a typical count, less that of the gene's own.
    """
    sizes = np.add.outer(depths.astype(counts.dtype), spare.astype(counts.dtype))
    counts /= np.maximum(sizes, np.finfo(np.float32).eps, out=sizes)
    counts *= np.exp(-mean).astype(counts.dtype)
    factors = 1.0 if shifts is None else rates_of(shifts)
    counts -= factors
    if shifts is not None:
        counts /= np.maximum(factors, 1 / NOISIEST)
    counts[depths <= 0] = 0.0
    return counts


@dataclass(frozen=True, kw_only=True, eq=False)
class CountResiduals:
    """`sqrt(depth / the context's mean depth) * (x / expected - 1)`.

    With that weight every row of a context has the same counting noise, and a nearly empty row
    counts for nearly nothing.
    """

    summed: Ints
    at: Ints
    predictor: Predictor
    depth: Depth | None  # if it is a column
    weights: Floats | None  # (s,) otherwise
    spare: float  # the depth of one typical count, so that a row with few is no outlier
    floor: Floats  # (s,)
    mean_depths: Floats  # (K,)

    def __call__(self, piece: Piece) -> Floats:
        return self.with_noise(piece, wanted=False)[0]

    def with_noise(self, piece: Piece, wanted: bool = True) -> tuple[Floats, Floats]:
        """Also, for each residual, an unbiased estimate of the Poisson part of its square."""
        design, dtype = piece.design, self.predictor.coefficients.dtype
        counts, logs = dense_counts(piece, self.summed, dtype), self.predictor(design, dtype)
        contexts = self.predictor.layout.baseline if design.contexts is None else design.contexts
        usual = np.broadcast_to(self.mean_depths[contexts], len(counts)).astype(dtype)[:, None]
        given = None if self.depth is None else self.depth(piece).astype(dtype)
        weights, floor = np.asarray(self.weights, dtype), self.floor[self.at].astype(dtype)
        # Each run of rows is overwritten while it is in the cache.
        scores, noise = counts[:, : len(self.at)], logs[:, : len(self.at)]
        for run in cached_runs(len(counts), len(self.summed)):
            x, rates = counts[run], rates_of(logs[run].copy())
            depths = (x @ weights / (rates @ weights) if given is None else given[run])[:, None]
            x, rates = take(x, self.at), take(rates, self.at)
            squares = np.maximum(rates, floor)
            squares *= rates
            squares *= np.where(depths > 0, (depths + self.spare) * usual[run], np.inf)
            if wanted:
                np.divide(x, squares, out=noise[run])
            rates = rates * depths
            np.divide(x - rates, np.sqrt(squares, out=squares), out=scores[run])
        return scores, noise


@dataclass(frozen=True, eq=False)
class CountingNoise:
    """What turns contexts' covariances of residuals into covariances at one depth.

    Each context's own Poisson part goes, and a `common` diagonal comes in. A depth that is measured
    from the counts themselves also takes a common part out of every row's noise, which is put back.
    That part is `c 1' + 1 c' - overall 1 1'`, with `c = cross * weights + absorbed`.
    """

    own: Floats  # (K, p)
    common: Floats  # (p,)
    weights: Floats  # (p,)
    cross: Floats  # (K,)
    overall: Floats  # (K,)
    absorbed: Floats  # (p,) from the genes' own variation, where the rest is from counting

    def variances(self, raw: Floats) -> Floats:
        """`raw` is overwritten."""
        for row, own, cross, overall in zip(raw, self.own, self.cross, self.overall, strict=True):
            row += self.common - own + 2 * (cross * self.weights + self.absorbed) - overall
        return np.maximum(raw, LEAST_NOISE * self.common, out=raw)

    def pooled(self, raw: Floats, shares: Floats) -> Floats:
        """`raw` is overwritten."""
        cross = (shares @ self.cross) * self.weights + self.absorbed
        raw += cross - shares @ self.overall
        raw += cross[:, None]
        raw[np.diag_indices_from(raw)] += self.common - shares.astype(self.own.dtype) @ self.own
        return at_least(raw, np.diag(self.common))

    def covariances(self, raw: Floats, basis: Floats | None, contexts: Ints) -> Floats:
        """`raw`, for these contexts, is overwritten."""
        vectors = np.array([np.ones(len(self.common)), self.weights, self.absorbed])
        ones, weights, absorbed = vectors if basis is None else vectors @ basis
        common = np.diag(self.common) if basis is None else basis.T * self.common @ basis
        for matrix, k in zip(raw, contexts, strict=True):
            matrix -= np.diag(self.own[k]) if basis is None else basis.T * self.own[k] @ basis
            half = np.outer(self.cross[k] * weights + absorbed - self.overall[k] / 2 * ones, ones)
            matrix[:] = at_least(matrix + common + half + half.T, common)
        return raw


def at_least(matrix: Floats, noise: Floats) -> Floats:
    """The nearest that holds `LEAST_NOISE` of `noise`, which few rows can leave it short of."""
    try:
        np.linalg.cholesky(matrix - LEAST_NOISE * noise)
    except np.linalg.LinAlgError:
        metric = noise + np.diag(noise.diagonal() * 1e-9 + np.finfo(np.float32).tiny)
        values, vectors = linalg.eigh(matrix, metric)
        axes = metric @ vectors
        return axes * np.maximum(values, LEAST_NOISE) @ axes.T
    return matrix
