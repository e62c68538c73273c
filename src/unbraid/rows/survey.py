"""The first pass: which labels there are, and what kind of numbers each column holds."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid import limits
from unbraid.base.arrays import Bools, Floats
from unbraid.rows.labels import LabelRule
from unbraid.sources.source import Block, Matrix, Tags, is_sparse, row_run

MAX_NUMBERED_LEVELS = 100  # whole numbers with more values than this count something
CACHED_ENTRIES = 150_000
PROBE_ROWS = 4  # enough to rule out most columns before looking at the whole of them


@dataclass(frozen=True, eq=False)
class Columns:
    """Facts about each column of some rows. They merge with `+`."""

    rows: int
    low: Floats
    high: Floats
    total: Floats
    squares: Floats  # their sum, taken only where `whole`
    nonzero: Floats  # counted only where `whole`
    whole: Bools  # non-negative integers
    steps: Floats  # rows that are one more than the row before, as row numbers are

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(
            self.rows + other.rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.squares + other.squares,
            self.nonzero + other.nonzero,
            self.whole & other.whole,
            self.steps + other.steps,
        )


@dataclass(frozen=True, eq=False)
class Quantity:
    """A numeric column of the design, merged as by Chan, Golub and LeVeque (1979)."""

    rows: int
    mean: float
    squares: float  # about the mean
    tallied: bool  # whether its values are few and whole, and so were counted as levels too

    def __add__(self, other: "Quantity") -> "Quantity":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.rows * other.rows / rows
        mean = self.mean + gap * other.rows / rows
        return Quantity(rows, mean, squares, self.tallied and other.tallied)


@dataclass(frozen=True, eq=False)
class Survey:
    """Labels and levels are as they were typed. All but `labels` is of the rows that are kept."""

    labels: Counter[str]
    levels: dict[str, Counter[tuple[str, str]]] = field(default_factory=dict)  # by role, label
    quantities: dict[str, Quantity] = field(default_factory=dict)  # by role
    worded: frozenset[str] = frozenset()  # the roles that were labels in some block
    guides: Any = 0  # the rows that carry each
    columns: Columns | None = None


def survey_block(rule: LabelRule, block: Block) -> Survey:
    contexts = block.tags["context"]
    sizes = np.bincount(contexts.codes, minlength=len(contexts.names)).tolist()
    labels: Counter[str] = Counter()
    for label, size in zip(contexts.names, sizes, strict=True):
        labels[label] += size
    _check_size(labels)
    if not (kept := contexts.each(rule.keeps, bool)).any():
        return Survey(labels)
    tags = {role: tags.take(kept) for role, tags in block.tags.items()}
    contexts, worded, quantities = tags.pop("context"), frozenset(tags), {}
    for role, numbers in block.numbers.items():
        numbers = numbers[kept]
        few = (numbers == np.rint(numbers)).all() and len(pd.unique(numbers)) <= MAX_NUMBERED_LEVELS
        quantities[role] = Quantity(len(numbers), numbers.mean(), numbers.var() * len(numbers), few)
        tags |= {role: Tags.of(numbers)} if few else {}
    return Survey(
        labels,
        {role: _tally(contexts, levels) for role, levels in tags.items()},
        quantities,
        worded,
        0 if block.guides is None else block.guides.T @ kept.astype(int),
        describe(block.values if kept.all() else block.values[kept]),
    )


def _tally(contexts: Tags, levels: Tags) -> Counter[tuple[str, str]]:
    width = len(levels.names)
    pairs, counts = np.unique(contexts.codes * np.int64(width) + levels.codes, return_counts=True)
    tally: Counter[tuple[str, str]] = Counter()
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        tally[contexts.names[pair // width], levels.names[pair % width]] += count
    return tally


def merge_surveys(first: Survey, second: Survey) -> Survey:
    labels = _summed(first.labels, second.labels)
    _check_size(labels)
    levels = first.levels | second.levels
    for role in first.levels.keys() & second.levels.keys():
        levels[role] = _summed(first.levels[role], second.levels[role])
    quantities = first.quantities | second.quantities
    for role in first.quantities.keys() & second.quantities.keys():
        quantities[role] = first.quantities[role] + second.quantities[role]
    with np.errstate(invalid="ignore"):
        both = first.columns and second.columns and first.columns + second.columns
    columns, guides = both or first.columns or second.columns, first.guides + second.guides
    return Survey(labels, levels, quantities, first.worded | second.worded, guides, columns)


def _summed(first: Counter[Any], second: Counter[Any]) -> Counter[Any]:
    """Unlike `+`, this keeps a label that has no rows."""
    total = first.copy()
    total.update(second)
    return total


def _check_size(labels: Counter[str]) -> None:
    if len(labels) > limits.MAX_CONTEXTS:
        limits.check_contexts(sum(map(bool, labels.values())))


def describe(values: Matrix) -> Columns:
    with np.errstate(invalid="ignore", over="ignore"):  # columns that go unused may hold anything
        return _sparse(values) if is_sparse(values) else _dense(values)


def _dense(values: Floats) -> Columns:
    rows, width = values.shape
    low, high = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
    probe, nonzero, steps = values[:PROBE_ROWS], np.zeros(width), np.zeros(width)
    whole = (low >= 0) & np.isfinite(high) & (probe == np.rint(probe)).all(axis=0)
    candidates = values if whole.all() else values[:, whole]
    nonzero[whole] = np.count_nonzero(candidates, axis=0)
    squares = np.zeros(width)
    squares[whole] = np.einsum("ij,ij->j", candidates, candidates, dtype=float)
    if values.dtype.kind == "f":
        whole[whole.copy()] = (candidates == np.rint(candidates)).all(axis=0)
    counting = (np.diff(probe, axis=0) == 1).all(axis=0)
    steps[counting] = (np.diff(values[:, counting], axis=0) == 1).sum(axis=0)
    total = values.sum(axis=0, dtype=float)
    return Columns(rows, low, high, total, squares, nonzero, whole, steps)


def _sparse(values: Matrix) -> Columns:
    """A run of rows at a time, whose temporary arrays stay in the cache."""
    rows, width = values.shape
    step = max(CACHED_ENTRIES, 8 * width) * rows // max(values.nnz, 1) + 1
    runs = (_sparse_run(row_run(values, start, start + step)) for start in range(0, rows, step))
    return reduce(operator.add, runs)


def _sparse_run(values: Matrix) -> Columns:
    rows, width = values.shape
    where, entries = values.indices.astype(np.intp), values.data
    stored = np.bincount(where, minlength=width)
    lowest = entries.min(initial=1)
    # Typed as the entries are, or NumPy takes a slow path.
    low, high = np.zeros(width, entries.dtype), np.zeros(width, entries.dtype)
    if (full := stored == rows).any():  # every row has these, so the first gives a start
        first = slice(values.indptr[1])
        low[where[first]] = high[where[first]] = np.where(full[where[first]], entries[first], 0)
    if full.any() or not lowest >= 0:
        np.minimum.at(low, where, entries)
    np.maximum.at(high, where, entries)
    whole = (low >= 0) & np.isfinite(high)
    if entries.dtype.kind == "f":
        whole[where[entries != np.rint(entries)]] = False
    nonzero = stored if lowest > 0 else np.bincount(where[entries != 0], minlength=width)
    doubles = sparse.csc_array(
        (entries.astype(float), values.indices, values.indptr), (width, rows)
    )
    total = doubles @ np.ones(rows)
    doubles.data *= doubles.data
    sums = (total, doubles @ np.ones(rows), nonzero.astype(float))
    return Columns(rows, low.astype(float), high.astype(float), *sums, whole, np.zeros(width))
