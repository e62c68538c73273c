"""The residuals of sparse counts with no covariates, at a cost that follows the stored entries.

A count of zero has the same residual on nearly every gene of its row. So residuals are a sparse
matrix less one number a row, and they are summed and projected in that form. `CountResiduals` and
`relative` define them, for any design.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Floats, Ints
from unbraid.measure.counting import CountResiduals, Depth, rates_of
from unbraid.measure.normalize import take
from unbraid.measure.terms import Csr, along_rows, cached_runs, with_entries
from unbraid.rows.rows import Piece

SPARSE_WORK = 6.0  # density times dimensions, past which BLAS on the dense rows is faster


@dataclass(frozen=True, eq=False)
class Lowered:
    """The (n, p) matrix `entries - levels[:, None]`."""

    entries: Csr
    levels: Floats

    @property
    def dtype(self) -> Any:
        return self.entries.dtype

    def toarray(self) -> Floats:
        dense: Floats = self.entries.toarray()
        dense -= self.levels[:, None]
        return dense

    def __matmul__(self, basis: Floats) -> Floats:
        entries = self.entries
        if entries.nnz * basis.shape[1] > SPARSE_WORK * entries.shape[0] * entries.shape[1]:
            entries = entries.toarray()
        return entries @ basis - np.outer(self.levels, basis.sum(axis=0))

    def squared(self) -> "Lowered":
        squares = self.entries.data - along_rows(self.entries, 2 * self.levels)
        squares *= self.entries.data
        return Lowered(with_entries(self.entries, squares), -np.square(self.levels))


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseResiduals:
    """`CountResiduals`, from tables with a row for each context."""

    columns: Ints  # of the source
    depth: Depth
    totals: Floats  # (K,) what `depth` gives for a context's own rates
    scales: Floats  # (K, p) of a count: 1 over its rate, unless it is damped
    damping: Csr  # (K, p) the share of a zero count's residual that is taken away
    spare: float
    mean_depths: Floats  # (K,)

    @classmethod
    def of(cls, dense: CountResiduals, depth: Depth) -> "SparseResiduals":
        """`depth` is that of `dense`, on the source's columns."""
        logs, floor = dense.predictor.coefficients, dense.floor[dense.at].astype(depth.dtype)
        scales, totals = np.empty((len(logs), len(floor)), depth.dtype), np.ones(len(logs))
        damping = []
        for run in cached_runs(*logs.shape):
            rates = rates_of(logs[run].astype(depth.dtype))
            if dense.weights is not None:
                totals[run] = rates @ dense.weights
            rates = take(rates, dense.at)
            scales[run] = 1 / np.sqrt(np.maximum(rates, floor) * rates)
            damping.append(sparse.csr_array(np.maximum(1 - np.sqrt(rates / floor), 0)))
        return cls(
            columns=dense.summed[dense.at],
            depth=depth,
            totals=totals,
            scales=scales,
            damping=sparse.vstack(damping, format="csr"),
            spare=dense.spare,
            mean_depths=dense.mean_depths,
        )

    def __call__(self, piece: Piece) -> Lowered:
        return self.with_noise(piece, wanted=False)[0]

    def with_noise(self, piece: Piece, wanted: bool = True) -> tuple[Lowered, Csr]:
        contexts, dtype = np.asarray(piece.design.contexts), self.scales.dtype
        counts, depths = _counts(piece, self.columns), self.depth(piece) / self.totals[contexts]
        sizes = np.where(depths > 0, (depths + self.spare) * self.mean_depths[contexts], np.inf)
        weights, levels = (sizes**-0.5).astype(dtype), (depths * sizes**-0.5).astype(dtype)
        places = along_rows(counts, contexts * len(self.columns))
        places += counts.indices
        factors = self.scales.take(places)
        factors *= along_rows(counts, weights)
        scaled = np.multiply(counts.data, factors, dtype=dtype)
        noise = with_entries(counts, np.multiply(scaled, factors, out=factors)) if wanted else None
        entries, damped = with_entries(counts, scaled), self.damping[contexts]
        if damped.nnz:
            damped.data *= along_rows(damped, levels)
            entries = entries + damped
        return Lowered(entries, levels), noise


def sparse_departures(
    depth: Depth, spare: Floats, columns: Ints, mean: Floats, piece: Piece
) -> tuple[Lowered, Floats]:
    """`relative`, and the rows' depths."""
    counts, depths, dtype = _counts(piece, columns), depth(piece), depth.dtype
    genes = counts.indices.astype(np.intp)
    sizes = along_rows(counts, np.where(depths > 0, depths, np.inf).astype(dtype))
    sizes += spare.astype(dtype).take(genes)
    ratios = np.exp(-mean).astype(dtype).take(genes)
    ratios /= np.maximum(sizes, np.finfo(np.float32).eps, out=sizes)
    ratios *= counts.data
    return Lowered(with_entries(counts, ratios), (depths > 0).astype(dtype)), depths


def _counts(piece: Piece, columns: Ints) -> Csr:
    """Of several files, some may be dense."""
    counts = take(piece.values, columns)
    return counts if sparse.issparse(counts) else sparse.csr_array(counts)
