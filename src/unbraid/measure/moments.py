"""Per-context moments in two passes: sums give the means, then centred rows give the rest.

Both are plain sums over blocks, so they merge in any grouping, and a large offset costs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure.batch import additive_fit
from unbraid.measure.normalize import Normalizer
from unbraid.measure.residuals import Residuals, fold_features
from unbraid.rows.rows import Piece, Rows, groups
from unbraid.sources.source import Matrix, is_sparse

KEPT_COVARIANCE_CELLS = 8_000_000  # 64 MB; past this, `covariances` takes a pass
# A constant's residuals are all the mean's rounding error, so their spread is far below that.
CONSTANT = 1e-4
RESOLUTION = 1e-13  # relative: what float64 leaves of a constant once batch shifts are removed


@dataclass(frozen=True, eq=False)
class Moments:
    counts: Floats
    means: Floats
    variances: Floats
    pooled: Floats
    covariances: Floats | None

    def varies(self) -> Bools:
        """Whether each feature varies within some context by more than rounding."""
        return np.sqrt(self.variances.max(axis=0)) > RESOLUTION * np.abs(self.means).max(axis=0)


class Scatters(dict[int, Floats]):
    """The scatter matrix of each context that is present. A block seldom has them all."""

    def __add__(self, other: "Scatters") -> "Scatters":
        return Scatters(self | {k: self[k] + v if k in self else v for k, v in other.items()})

    def covariances(self, counts: Floats) -> Floats:
        stack = np.stack([self[k] for k in range(len(counts))], dtype=float)
        stack /= counts[:, None, None]
        return stack


def centre(rows: Rows, normalizer: Normalizer) -> Residuals:
    """One pass, for each context's mean and each batch's shift."""
    design = rows.design
    shape = (
        max(design.contexts.values()) + 1,
        len(design.categorical[0].levels) if design.categorical else 1,
    )
    table, by_context, *by_batch = fold_features(rows, normalizer, partial(_sums, shape))
    counts = table.sum(axis=1)
    if not by_batch:
        return Residuals(rows, normalizer, counts, by_context / counts[:, None], None).holding()
    return Residuals(
        rows, normalizer, counts, *additive_fit(table, by_context, by_batch[0])
    ).holding()


def measure(residuals: Residuals) -> tuple[Moments, Residuals]:
    """One pass, for the second moments."""
    counts, (size, width) = residuals.counts, residuals.means.shape
    each = size * width**2 <= KEPT_COVARIANCE_CELLS
    with np.errstate(over="ignore", invalid="ignore"):
        sums, squares, scatter = residuals.fold(partial(_second, size, each))
    if not np.isfinite(squares).all():
        raise InputError("Some values are too large to square. Rescale or correct them.")
    error = sums / counts[:, None]
    variances = squares / counts[:, None] - error**2
    variances[variances <= CONSTANT * error**2] = 0.0
    covariances = scatter.covariances(counts) if each else None
    if covariances is not None:
        varies = variances > 0
        covariances *= varies[:, :, None] & varies[:, None, :]
        scatter = np.tensordot(counts, covariances, axes=1)
    means = residuals.means + error
    moments = Moments(counts, means, variances, scatter / counts.sum(), covariances)
    return moments, replace(residuals, means=means)


def covariances(residuals: Residuals, basis: Floats | None) -> Floats:
    """One pass, for each context's covariance of `x @ basis`."""
    (scatters,) = residuals.fold(partial(_projected_scatters, basis))
    return scatters.covariances(residuals.counts)


def overall_variances(rows: Rows, normalizer: Normalizer) -> Floats:
    """One pass, for each feature's variance over all rows. It makes nothing dense."""
    (spread,) = fold_features(rows, normalizer, _spread)
    return spread.squares / spread.count


def on_scores(
    function: Callable[[Floats, Ints], Any], basis: Floats | None, rows: Floats, contexts: Ints
) -> Any:
    """`function` of `rows @ basis`, in order of context."""
    scores = _project(rows, basis)
    if (np.diff(contexts) < 0).any():
        order = np.argsort(contexts, kind="stable")
        scores, contexts = scores[order], contexts[order]
    return function(scores, contexts)


def _project(rows: Floats, basis: Floats | None) -> Floats:
    scores = rows if basis is None else rows @ basis.astype(rows.dtype, copy=False)
    return scores.astype(float, copy=False)


def _group_sums(values: Matrix, index: Ints, size: int) -> Floats:
    rows = len(index)
    if is_sparse(values):
        cells = np.repeat(index * values.shape[1], np.diff(values.indptr)) + values.indices
        sums = np.bincount(cells, values.data, size * values.shape[1])
        return sums.reshape(size, -1).astype(float, copy=False)
    member = sparse.csc_array(
        (np.ones(rows, values.dtype), index, np.arange(rows + 1)), (size, rows)
    )
    return (member @ values).astype(float, copy=False)


def _sums(shape: tuple[int, int], block: Piece) -> tuple[Floats, ...]:
    values, contexts, batches = block.values, block.contexts, block.batches
    cells = contexts * shape[1] + (0 if batches is None else batches)
    table = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(float)
    by_batch = () if batches is None else (_group_sums(values, batches, shape[1]),)
    return table, _group_sums(values, contexts, shape[0]), *by_batch


def _second(size: int, each: bool, rows: Floats, contexts: Ints) -> tuple[Any, ...]:
    sums, squares = _group_sums(rows, contexts, size), _group_sums(rows**2, contexts, size)
    if each:
        return sums, squares, *_projected_scatters(None, rows, contexts)
    return sums, squares, (rows.T @ rows).astype(float, copy=False)


def _projected_scatters(basis: Floats | None, rows: Floats, contexts: Ints) -> tuple[Scatters]:
    scores = _project(rows, basis)
    own = ((context, scores[where]) for context, where in groups(contexts))
    return (Scatters({context: part.T @ part for context, part in own}),)


@dataclass(frozen=True, eq=False)
class Spread:
    """Merged as by Chan, Golub and LeVeque (1979), since the mean is not yet known."""

    count: int
    mean: Floats
    squares: Floats

    def __add__(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Spread(count, self.mean + gap * (other.count / count), squares)


def _spread(block: Piece) -> tuple[Spread]:
    return (spread_of(block.values),)


def spread_of(values: Matrix) -> Spread:
    count, width = values.shape
    if not is_sparse(values):
        return Spread(count, values.mean(axis=0), values.var(axis=0) * count)
    where = values.indices.astype(np.intp)
    mean = np.bincount(where, values.data, width) / count
    zeros = count - np.bincount(where, minlength=width)
    squares = np.bincount(where, (values.data - mean[where]) ** 2, width) + zeros * mean**2
    return Spread(count, mean, squares)
