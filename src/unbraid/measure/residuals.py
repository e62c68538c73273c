"""An experiment's rows: how to read them again, normalised and centred, and sum over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unbraid.base.arrays import Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure.normalize import Normalizer
from unbraid.rows import passes
from unbraid.rows.rows import Piece, Rows, groups
from unbraid.sources.source import is_sparse

HELD_CELLS = 12_000_000  # up to 96 MB of rows stay in memory rather than being read again
HELD_BLOCK_CELLS = 1_000_000
DENSE_CELLS = 1 << 24  # the most of a sparse block that is dense at once


@dataclass(frozen=True, eq=False)
class Residuals:
    """The rows less their context's mean and their batch's shift."""

    rows: Rows
    normalizer: Normalizer
    counts: Floats  # (K,)
    means: Floats  # (K, p)
    shifts: Floats | None  # (B, p)
    held: Floats | None = None  # (n, p) in order of context, if small

    def subset(self, contexts: list[int]) -> "Residuals":
        """Those of these contexts, ascending. The batch shifts stay as all contexts gave them."""
        rows = replace(self.rows, design=self.rows.design.subset(contexts))
        counts, means = self.counts[contexts], self.means[contexts]
        return Residuals(rows, self.normalizer, counts, means, self.shifts).holding()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "held": None}  # a worker gets the rows once, in the source

    def holding(self) -> "Residuals":
        """The same, kept in memory if small. Sparse data stays sparse."""
        source, size = self.rows.source, int(self.counts.sum())
        if source.sparse or not source.in_memory or size * self.means.shape[1] > HELD_CELLS:
            return self
        held = np.empty((size, self.means.shape[1]))
        free = np.cumsum(self.counts, dtype=np.intp) - self.counts.astype(np.intp)
        for piece in self.rows.pieces():
            prepared = piece._replace(values=self.normalizer(piece.values))
            for context, rows in groups(prepared.contexts):
                values = prepared.values[rows]
                into = held[free[context] : free[context] + len(values)]
                np.subtract(values, self.means[context], out=into)
                if self.shifts is not None and prepared.batches is not None:
                    into -= self.shifts[prepared.batches[rows]]
                free[context] += len(values)
        held.flags.writeable = False
        return replace(self, held=held)

    def fold(self, function: Callable[[Floats, Ints], Any]) -> Any:
        """The sum of `function(residuals, contexts)`, which gives a tuple, over dense blocks."""
        if self.held is not None:
            contexts = np.repeat(np.arange(len(self.counts)), self.counts.astype(np.intp))
            step = max(HELD_BLOCK_CELLS // self.held.shape[1], self.held.shape[1])
            pieces = (slice(start, start + step) for start in range(0, len(contexts), step))
            return passes.merged(passes.add, (function(self.held[i], contexts[i]) for i in pieces))
        found = fold_features(
            self.rows, self.normalizer, partial(_centred, self.means, self.shifts, function)
        )
        if found is None or found[0] != self.counts.sum():
            raise InputError(f"{self.rows.source.origin} has changed since it was read. Rerun.")
        return found[1:]


def _centred(
    means: Floats, shifts: Floats | None, function: Callable[[Floats, Ints], Any], block: Piece
) -> Any:
    size, width = block.values.shape
    step = max(DENSE_CELLS // width, width // 2)
    pieces = [block] if size <= step else (block.take(i, i + step) for i in range(0, size, step))
    totals = (function(_residuals(piece, means, shifts), piece.contexts) for piece in pieces)
    return (size, *passes.merged(passes.add, totals))


def _residuals(block: Piece, means: Floats, shifts: Floats | None) -> Floats:
    values = block.values
    residuals = np.negative(means, dtype=values.dtype, order="C")[block.contexts]
    if shifts is not None and block.batches is not None:
        residuals -= shifts.astype(values.dtype)[block.batches]
    if is_sparse(values):
        starts = np.arange(0, residuals.size, residuals.shape[1])
        residuals.ravel()[np.repeat(starts, np.diff(values.indptr)) + values.indices] += values.data
    else:
        residuals += values
    return residuals


def fold_features(rows: Rows, normalizer: Normalizer, function: Callable[[Piece], Any]) -> Any:
    return rows.fold(partial(_on_features, normalizer, function))


def _on_features(normalizer: Normalizer, function: Callable[[Piece], Any], piece: Piece) -> Any:
    return function(piece._replace(values=normalizer(piece.values)))
