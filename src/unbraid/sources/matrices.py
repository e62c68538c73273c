"""Matrices as sources: in memory, on disk or in Dask, each cut into spans of rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unbraid.base.errors import InputError
from unbraid.base.names import column, text, unnamed_features
from unbraid.sources.source import (
    BLOCK_CELLS,
    Block,
    Matrix,
    Part,
    Request,
    Source,
    Tags,
    is_dask,
    is_sparse,
)

MAX_SPARSE_ROWS = 8192
MIN_SPARSE_BLOCKS = 8  # so that even a small sparse matrix is never dense all at once
MIN_PARTS = 16  # to keep several workers busy
MAX_BLOCKS_IN_A_PART = 32  # to lose little with a worker


class Span(NamedTuple):
    """Rows `start` to `stop`, which `load(data)` yields a block at a time."""

    start: int
    stop: int
    load: Callable[[Any], Iterator[Matrix]]
    data: Any


@dataclass(frozen=True, eq=False)
class RowInfo:
    """The labels and names of a run of rows."""

    tags: Mapping[str, Tags]
    names: "pd.Index[Any] | None" = None

    @classmethod
    def of(cls, frame: pd.DataFrame, request: Request, origin: str) -> "RowInfo":
        names = [text(name) for name in frame.columns]
        found = {role: column(name, names, origin) for role, name in request.tags.items()}
        return cls({role: Tags.of(frame.iloc[:, i]) for role, i in found.items()}, frame.index)

    def between(self, start: int, stop: int) -> "RowInfo":
        rows = slice(start, stop)
        tags = {role: tags.take(rows) for role, tags in self.tags.items()}
        return RowInfo(tags, None if self.names is None else self.names[rows])

    def load(self) -> "RowInfo":
        return self


def block_rows(shape: tuple[int, int], stored: int | None = None) -> int:
    """How many rows to read at once. `stored` counts the entries of a sparse matrix."""
    rows, width = shape
    if stored is None:
        return max(BLOCK_CELLS // max(width, 1), 1)
    fitting = BLOCK_CELLS * rows // max(stored, 1)
    return max(min(fitting, MAX_SPARSE_ROWS, ceil(rows / MIN_SPARSE_BLOCKS)), 1)


def part_bounds(rows: int, step: int) -> list[tuple[int, int]]:
    size = step * min(max(rows // (step * MIN_PARTS), 1), MAX_BLOCKS_IN_A_PART)
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


def memory_spans(matrix: Any) -> list[Span]:
    """The spans of a NumPy, SciPy or Dask matrix."""
    if not is_dask(matrix):
        return [Span(0, matrix.shape[0], slices, matrix.tocsr() if is_sparse(matrix) else matrix)]
    if np.isnan(matrix.shape).any():
        matrix = matrix.compute_chunk_sizes()
    matrix = matrix.rechunk({1: -1})
    bounds = np.cumsum([0, *matrix.chunks[0]]).tolist()
    return [
        Span(bounds[i], bounds[i + 1], slices, chunk)
        for i, chunk in enumerate(matrix.to_delayed().ravel())
    ]


def slices(matrix: Any) -> Iterator[Matrix]:
    if is_sparse(matrix):
        matrix = matrix.tocsr()
    step = block_rows(matrix.shape, matrix.nnz if is_sparse(matrix) else None)
    for start in range(0, max(matrix.shape[0], 1), step):
        yield matrix[start : start + step]


def span_parts(spans: Sequence[Span], info: Any, origin: str) -> tuple[Part, ...]:
    """`info.between(start, stop).load()` is the `RowInfo` of those rows."""
    return tuple(
        Part(partial(_blocks, load, info.between(start, stop), origin, start), data)
        for start, stop, load, data in spans
    )


def array_source(array: Any, request: Request, origin: str) -> Source:
    """A bare matrix, with no labels of its own."""
    if not (is_dask(array) or is_sparse(array)):
        try:
            array = np.ma.filled(array.astype(float), np.nan) if np.ma.isMA(array) else array
            array = np.asarray(array)
            array = array if array.dtype.kind in "iufc" else array.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {origin}, a {type(array).__name__}, as numbers: {error}. "
                "Give a path, a DataFrame, an AnnData, or a mapping from label to rows."
            ) from error
    if array.ndim == 1 and not array.size:
        array = array.reshape(0, 0)
    if array.ndim != 2 or array.dtype.kind == "c":
        raise InputError(
            f"{origin} must be real, with a row a sample and a column a feature, "
            f"but it has shape {array.shape} and type {array.dtype}."
        )
    if request.tags:
        raise InputError(
            f"An array has no column {next(iter(request.tags.values()))!r}. "
            "Give `context` as one label for each row."
        )
    return Source(
        origin=origin,
        columns=feature_names(request, array.shape[1]) or unnamed_features(array.shape[1]),
        parts=span_parts(memory_spans(array), RowInfo({}), origin),
        named=request.feature_names is not None,
        sparse=is_sparse(array),
        local=not is_dask(array),
        in_memory=not is_dask(array),
    )


def feature_names(request: Request, width: int) -> tuple[str, ...] | None:
    """The names that the user listed, if they did."""
    names = request.feature_names
    if names is None or isinstance(names, str):
        return None
    if len(names) != width:
        raise InputError(f"`feature_names` has {len(names)} names for {width} columns.")
    return tuple(map(text, names))


def _blocks(
    load: Callable[[Any], Iterator[Matrix]], info: Any, origin: str, offset: int, data: Any
) -> Iterator[Block]:
    loaded, start = info.load(), 0
    for values in load(data):
        stop = start + values.shape[0]
        if is_sparse(values):
            values = sparse.csr_array(values)
            if not values.has_canonical_format:
                values = values.copy()
                values.sum_duplicates()
        rows = loaded.between(start, stop)
        positions = pd.RangeIndex(offset + start, offset + stop)
        yield Block(values, rows.tags, origin, positions, rows.names)
        start = stop
