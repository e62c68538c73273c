"""An experiment's rows: how to read them again, normalised and centred, and sum over them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from unbraid.base.arrays import Bools, Floats, Ints
from unbraid.base.errors import InputError
from unbraid.measure.normalize import Normalizer
from unbraid.rows import passes
from unbraid.sources.source import Block, Matrix, Source, is_sparse

HELD_CELLS = 12_000_000  # up to 96 MB of rows stay in memory rather than being read again
HELD_BLOCK_CELLS = 1_000_000
DENSE_CELLS = 1 << 24  # the most of a sparse block that is dense at once


class Prepared(NamedTuple):
    values: Matrix
    contexts: Ints
    batches: Ints | None

    def take(self, start: int, stop: int) -> "Prepared":
        batches = None if self.batches is None else self.batches[start:stop]
        return Prepared(self.values[start:stop], self.contexts[start:stop], batches)


@dataclass(frozen=True, eq=False)
class Recipe:
    """From a block as it was read to the features of the rows that count."""

    normalizer: Normalizer
    contexts: Mapping[str, int]  # by label as typed; rows with any other label are left out
    batches: Mapping[str, int] = field(default_factory=dict)

    def indices(self, block: Block) -> tuple[Ints, Ints | None]:
        """Each row's context, or -1 if it is left out, and its batch."""
        contexts = block.tags["context"].each(lambda name: self.contexts.get(name, -1), np.intp)
        if not self.batches:
            return contexts, None
        batches = block.tags["batch"].each(lambda name: self.batches.get(name, -1), np.intp)
        return np.where(batches < 0, -1, contexts), batches

    def __call__(self, block: Block) -> Prepared | None:
        contexts, batches = self.indices(block)
        values, kept = block.values, contexts >= 0
        if not kept.any():
            return None
        if not kept.all():
            values, contexts = values[kept], contexts[kept]
            batches = None if batches is None else batches[kept]
        return Prepared(self.normalizer(values), contexts, batches)


@dataclass(frozen=True, eq=False)
class Rows:
    source: Source
    recipe: Recipe

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(self.source.columns[i] for i in self.recipe.normalizer.columns)

    def normalized(self, normalizer: Normalizer) -> "Rows":
        return Rows(self.source, replace(self.recipe, normalizer=normalizer))

    def keeping(self, features: Bools) -> "Rows":
        normalizer = self.recipe.normalizer
        return self.normalized(replace(normalizer, columns=normalizer.columns[features]))

    def fold(self, function: Callable[[Prepared], Any], client: Any) -> Any:
        """The sum of `function`, which gives a tuple, over blocks of features."""
        source = passes.coalesced(self.source, client)
        return passes.fold(source, partial(_apply, self.recipe, function), client)


def _apply(recipe: Recipe, function: Callable[[Prepared], Any], block: Block) -> Any:
    prepared = recipe(block)
    return None if prepared is None else function(prepared)


@dataclass(frozen=True, eq=False)
class Residuals:
    """The rows less their context's mean and their batch's shift."""

    rows: Rows
    counts: Floats  # (K,)
    means: Floats  # (K, p)
    shifts: Floats | None  # (B, p)
    held: Floats | None = None  # (n, p) in order of context, if small

    def subset(self, contexts: list[int]) -> "Residuals":
        """Those of these contexts, ascending. The batch shifts stay as all contexts gave them."""
        new = {old: index for index, old in enumerate(contexts)}
        recipe = self.rows.recipe
        indices = {label: new[old] for label, old in recipe.contexts.items() if old in new}
        rows = Rows(self.rows.source, replace(recipe, contexts=indices))
        return Residuals(rows, self.counts[contexts], self.means[contexts], self.shifts).holding()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "held": None}  # a worker gets the rows once, in the source

    def holding(self) -> "Residuals":
        """The same, kept in memory if small. Sparse data stays sparse."""
        source, size = self.rows.source, int(self.counts.sum())
        if source.sparse or not source.in_memory or size * self.means.shape[1] > HELD_CELLS:
            return self
        held = np.empty((size, self.means.shape[1]))
        free = np.cumsum(self.counts, dtype=np.intp) - self.counts.astype(np.intp)
        for block in passes.blocks(source):
            if (prepared := self.rows.recipe(block)) is not None:
                for context, rows in groups(prepared.contexts):
                    values = prepared.values[rows]
                    into = held[free[context] : free[context] + len(values)]
                    np.subtract(values, self.means[context], out=into)
                    if self.shifts is not None and prepared.batches is not None:
                        into -= self.shifts[prepared.batches[rows]]
                    free[context] += len(values)
        held.flags.writeable = False
        return replace(self, held=held)

    def fold(self, function: Callable[[Floats, Ints], Any], client: Any) -> Any:
        """The sum of `function(residuals, contexts)`, which gives a tuple, over dense blocks."""
        if self.held is not None:
            contexts = np.repeat(np.arange(len(self.counts)), self.counts.astype(np.intp))
            step = max(HELD_BLOCK_CELLS // self.held.shape[1], self.held.shape[1])
            pieces = (slice(start, start + step) for start in range(0, len(contexts), step))
            return passes.merged(passes.add, (function(self.held[i], contexts[i]) for i in pieces))
        found = self.rows.fold(partial(_centred, self.means, self.shifts, function), client)
        if found is None or found[0] != self.counts.sum():
            raise InputError(f"{self.rows.source.origin} has changed since it was read. Rerun.")
        return found[1:]


def _centred(
    means: Floats, shifts: Floats | None, function: Callable[[Floats, Ints], Any], block: Prepared
) -> Any:
    size, width = block.values.shape
    step = max(DENSE_CELLS // width, width // 2)
    pieces = [block] if size <= step else (block.take(i, i + step) for i in range(0, size, step))
    totals = (function(_residuals(piece, means, shifts), piece.contexts) for piece in pieces)
    return (size, *passes.merged(passes.add, totals))


def _residuals(block: Prepared, means: Floats, shifts: Floats | None) -> Floats:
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


def groups(contexts: Ints) -> Iterator[tuple[int, slice | Ints]]:
    """Each context that is present, with its rows: a slice if `contexts` is ascending."""
    order = None if (np.diff(contexts) >= 0).all() else np.argsort(contexts, kind="stable")
    ascending = contexts if order is None else contexts[order]
    bounds = [0, *(np.flatnonzero(np.diff(ascending)) + 1).tolist(), len(contexts)]
    for start, stop in pairwise(bounds):
        yield int(ascending[start]), slice(start, stop) if order is None else order[start:stop]
