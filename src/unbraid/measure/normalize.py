"""The normalisations that work on each value: none, logarithms, and log(1 + scaled counts).

The last serves to rank genes by variability, and is what models of format 1 did with counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.rows.selection import Selection
from unbraid.rows.survey import Columns
from unbraid.sources.source import Matrix, Source, is_sparse

DEPTH_DIGITS = 3  # rounded, so that the order of rows cannot change it


@dataclass(frozen=True, eq=False)
class Normalizer:
    """From a source's columns to features. A sparse block stays sparse if zeros stay zero."""

    columns: Ints
    normalize: str = "none"
    depth: float = 1.0
    counted: Bools | None = None  # the columns that sum to a row's depth
    single: bool = False  # whether counts and float32 values may be worked on as float32

    @property
    def inputs(self) -> Ints:
        """Every column that it reads."""
        if self.counted is None:
            return self.columns
        return np.union1d(self.columns, np.flatnonzero(self.counted))

    def features(self, source: Source) -> tuple[str, ...]:
        return tuple(source.columns[i] for i in self.columns)

    def __call__(self, values: Matrix) -> Matrix:
        exact = values.dtype.itemsize <= 4 and values.dtype.kind == "f"
        dtype = np.float32 if self.single and (exact or self.normalize == "counts") else np.float64
        chosen = take(values, self.columns).astype(dtype, copy=False)
        if self.normalize == "none":
            return chosen
        if self.normalize == "log":
            return np.log(chosen.toarray() if is_sparse(chosen) else chosen)
        scale = self._scale(values).astype(dtype)
        if not is_sparse(chosen):
            scaled = chosen * scale[:, None]
            return np.log1p(scaled, out=scaled)
        entries = chosen.data * np.repeat(scale, np.diff(chosen.indptr))
        arrays = (np.log1p(entries, out=entries), chosen.indices, chosen.indptr)
        return sparse.csr_array(arrays, shape=chosen.shape)

    def _scale(self, values: Matrix) -> Floats:
        if self.counted is None:
            return np.ones(values.shape[0])
        counts = take(values, np.flatnonzero(self.counted))
        if is_sparse(counts):
            depths = counts @ np.ones(counts.shape[1])
        else:
            depths = counts.sum(axis=1, dtype=float)
        return self.depth / np.where(depths > 0, depths, np.inf)


def take(values: Matrix, columns: Ints) -> Matrix:
    everything = len(columns) == values.shape[1] and (np.diff(columns) == 1).all()
    return values if everything else values[:, columns]


def typical_depth(facts: Columns, counted: Bools) -> float:
    """The mean depth. A fixed target would turn a shallow cell's single count into a large one."""
    return float(f"{facts.total[counted].sum() / facts.rows:.{DEPTH_DIGITS}g}")


def normalizer_of(chosen: Selection, facts: Columns) -> Normalizer:
    if chosen.counted is None:
        return Normalizer(chosen.columns, chosen.normalize)
    depth = typical_depth(facts, chosen.counted)
    return Normalizer(chosen.columns, chosen.normalize, depth, chosen.counted)
