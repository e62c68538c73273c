"""The first pass: which labels there are, and what kind of numbers each column holds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from unbraid import limits
from unbraid.base.arrays import Bools, Floats
from unbraid.rows.labels import LabelRule
from unbraid.sources.source import Block, Matrix, is_sparse

PROBE_ROWS = 4  # enough to rule out most columns before looking at the whole of them


@dataclass(frozen=True, eq=False)
class Columns:
    """Facts about each column of some rows. They merge with `+`."""

    rows: int
    low: Floats
    high: Floats
    total: Floats
    nonzero: Floats  # counted only where `whole`
    whole: Bools  # non-negative integers
    steps: Floats  # rows that are one more than the row before, as row numbers are

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(
            self.rows + other.rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.nonzero + other.nonzero,
            self.whole & other.whole,
            self.steps + other.steps,
        )


@dataclass(frozen=True, eq=False)
class Survey:
    labels: Counter[tuple[str, str]]  # rows by context label and batch label, as typed
    columns: Columns | None  # of the rows that are kept


def survey_block(rule: LabelRule, block: Block) -> Survey:
    contexts, batches = block.tags["context"], block.tags.get("batch")
    kept = contexts.each(rule.keeps, bool)
    labels: Counter[tuple[str, str]] = Counter({(name, ""): 0 for name in contexts.names})
    if batches is not None:
        kept &= ~batches.each(rule.is_missing, bool)
    width = len(batches.names) if batches else 1
    pairs = contexts.codes * width + (batches.codes if batches else 0)
    found, counts = np.unique(pairs, return_counts=True)
    for pair, count in zip(found.tolist(), counts.tolist(), strict=True):
        labels[contexts.names[pair // width], batches.names[pair % width] if batches else ""] += (
            count
        )
    limits.check_contexts(len({contexts.names[code] for code in set((found // width).tolist())}))
    values = block.values if kept.all() else block.values[kept]
    return Survey(labels, describe(values) if kept.any() else None)


def merge_surveys(first: Survey, second: Survey) -> Survey:
    labels = first.labels.copy()
    labels.update(second.labels)
    if len(labels) > limits.MAX_CONTEXTS:
        limits.check_contexts(len({label for (label, _), count in labels.items() if count}))
    if first.columns is None or second.columns is None:
        return Survey(labels, first.columns or second.columns)
    with np.errstate(invalid="ignore"):
        return Survey(labels, first.columns + second.columns)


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
    if values.dtype.kind == "f":
        whole[whole.copy()] = (candidates == np.rint(candidates)).all(axis=0)
    counting = (np.diff(probe, axis=0) == 1).all(axis=0)
    steps[counting] = (np.diff(values[:, counting], axis=0) == 1).sum(axis=0)
    return Columns(rows, low, high, values.sum(axis=0, dtype=float), nonzero, whole, steps)


def _sparse(values: Matrix) -> Columns:
    rows, width = values.shape
    where, entries = values.indices.astype(np.intp), values.data.astype(float)
    stored = np.bincount(where, minlength=width)
    low = np.where(stored < rows, 0.0, np.inf)
    high = -low
    np.minimum.at(low, where, entries)
    np.maximum.at(high, where, entries)
    whole = (low >= 0) & np.isfinite(high)
    whole[where[entries != np.rint(entries)]] = False
    nonzero = stored - np.bincount(where[entries == 0], minlength=width)
    total = np.bincount(where, entries, width).astype(float)
    return Columns(rows, low, high, total, nonzero.astype(float), whole, np.zeros(width))
